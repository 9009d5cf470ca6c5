import pytest

import hotswap
from support import trace
from support.matrix import BOTH_FP4, UNKNOWN_BANKS
from support.trace import lines, nops

WMMA = "v_wmma_f32_16x16x32_f16 v[0:7], v[8:15], v[16:23], v[24:31]"
SCALED = "v_wmma_scale_f32_16x16x128_f8f6f4 v[0:7]"
SPARSE = "v_swmmac_f32_16x16x64_f16 v[0:7], v[8:15], v[16:31], v32"
USE = "v_mov_b32 v100, v0"
MATRIX_USE = "v_wmma_f32_16x16x32_f16 v[100:107], v[0:7], v[108:115], 0"
FILLER = "v_mov_b32 v101, 0"
RETURN = "s_set_pc_i64 s[30:31]"
SLOTS = {
    WMMA: 4,
    "v_wmma_f32_16x16x32_bf16 v[0:7], v[8:15], v[16:23], 0": 4,
    "v_wmma_f32_16x16x64_fp8_bf8 v[0:7], v[8:15], v[16:23], 0": 4,
    f"{SCALED}, v[8:23], v[24:31], 0, 0, 0 matrix_b_fmt:MATRIX_FMT_FP4": 8,
    f"{SCALED}, v[8:15], v[24:39], 0, 0, 0 matrix_a_fmt:MATRIX_FMT_FP4 matrix_b_fmt:MATRIX_FMT_BF8": 8,
    f"{SCALED}, v[8:15], v[24:31], 0, 0, 0 {BOTH_FP4}": 4,
    f"{SCALED}, v[8:19], v[24:31], 0, 0, 0 matrix_a_fmt:MATRIX_FMT_FP6 matrix_b_fmt:MATRIX_FMT_FP4": 4,
    "v_wmma_i32_16x16x64_iu8 v[0:7], v[8:15], v[16:23], 0": 8,
    SPARSE: 2,
    "v_swmmac_f32_16x16x128_fp8_fp8 v[0:7], v[8:15], v[16:31], v[32:33]": 2,
    "v_swmmac_i32_16x16x128_iu8 v[0:7], v[8:15], v[16:31], v[32:33]": 4,
}


def assert_padded(*parts):
    """A number among the parts stands for that many `v_nop`, which the rewrite must add there."""
    before = [part for part in parts if not isinstance(part, int)]
    after = [nops(part) if isinstance(part, int) else part for part in parts]
    trace.assert_rewrites(before, after)


@pytest.mark.parametrize(("producer", "slots"), SLOTS.items())
def test_distance_to_a_dependent_valu_instruction(producer, slots):
    assert_padded(producer, slots, USE)


@pytest.mark.parametrize(("producer", "slots"), SLOTS.items())
def test_dependent_matrix_instruction_needs_one_slot_more(producer, slots):
    assert_padded(producer, slots + 1, MATRIX_USE)


def test_f32_inputs_need_no_distance():
    assert_padded("v_wmma_f32_16x16x4_f32 v[0:7], v[8:9], v[10:11], 0", 0, USE)


@pytest.mark.parametrize(
    "consumer",
    [
        pytest.param("v_mov_b32 v100, v7", id="reads D"),
        pytest.param("v_mov_b32 v7, 0", id="writes D"),
        pytest.param("v_mov_b32 v8, 0", id="writes A"),
        pytest.param("v_mov_b32 v23, 0", id="writes B"),
        pytest.param("v_mov_b32 v31, 0", id="writes C"),
        pytest.param("v_exp_f32 v100, v0", id="transcendental"),
        pytest.param("v_readfirstlane_b32 s0, v0", id="scalar result"),
        pytest.param("v_dual_mov_b32 v100, v40 :: v_dual_mov_b32 v101, v1", id="second of a pair"),
        pytest.param("v_movrels_b32 v100, v101", id="relative"),
    ],
)
def test_valu_dependency_is_padded(consumer):
    assert_padded(WMMA, 4, consumer)


def test_write_of_the_sparse_index_is_padded():
    assert_padded(SPARSE, 2, "v_mov_b32 v32, 0")


def test_write_of_a_scale_is_padded():
    assert_padded(f"{SCALED}, v[8:23], v[24:39], 0, v40, v41", 8, "v_mov_b32 v41, 0")


@pytest.mark.parametrize(
    "consumer",
    [
        pytest.param("v_wmma_f32_16x16x32_f16 v[100:107], v[108:115], v[0:7], 0", id="B"),
        pytest.param("v_swmmac_f32_16x16x64_f16 v[100:107], v[108:115], v[116:131], v7", id="index"),
        pytest.param("v_wmma_scale_f32_16x16x128_f8f6f4 v[40:47], v[8:23], v[24:39], 0, v7, 0", id="scale"),
    ],
)
def test_result_as_a_matrix_input_is_padded(consumer):
    assert_padded(WMMA, 5, consumer)


@pytest.mark.parametrize(
    "follower",
    [
        pytest.param("v_add_f32 v100, v8, v16", id="reads inputs"),
        pytest.param("v_mov_b32 v32, 0", id="next register"),
        pytest.param("v_wmma_f32_16x16x32_f16 v[0:7], v[8:15], v[16:23], v[0:7]", id="accumulates"),
        pytest.param(SPARSE, id="accumulates sparsely"),
        pytest.param("ds_store_b32 v100, v0", id="memory"),
    ],
)
def test_independent_instruction_is_not_padded(follower):
    assert_padded(WMMA, 0, follower)


@pytest.mark.parametrize(
    "filler",
    [
        "v_nop",
        FILLER,
        "v_exp_f32 v101, v102",
        "v_dual_mov_b32 v102, v40 :: v_dual_mov_b32 v101, v41",
        "v_wmma_f32_16x16x32_f16 v[40:47], v[8:15], v[16:23], 0",
    ],
)
def test_independent_vector_instruction_is_one_slot(filler):
    assert_padded(WMMA, filler, 3, USE)


@pytest.mark.parametrize(
    "filler", ["s_nop 7", "s_mov_b32 s0, 0", "s_wait_alu 0x0f9f", "s_wait_idle", "ds_load_b32 v101, v102"]
)
def test_scalar_and_memory_instructions_count_for_nothing(filler):
    assert_padded(WMMA, [filler] * 5, 4, USE)


def test_padding_for_one_consumer_counts_for_the_next():
    assert_padded(WMMA, 4, USE, 0, MATRIX_USE)


def test_padding_for_one_producer_counts_for_another():
    slow = "v_wmma_i32_16x16x64_iu8 v[40:47], v[8:15], v[16:23], 0"
    assert_padded(slow, WMMA, 4, USE, 2, "v_mov_b32 v101, v40")


def test_same_number_in_another_bank_is_independent():
    assert_padded(WMMA, "s_set_vgpr_msb 1", 0, USE)


def test_same_bank_through_another_role_is_dependent():
    assert_padded("s_set_vgpr_msb 0x40", WMMA, "s_set_vgpr_msb 0x4001", 4, USE)


def test_result_that_crosses_v255_is_found_in_the_next_bank():
    assert_padded("v_wmma_f32_16x16x32_f16 v[252:259], v[8:15], v[16:23], 0", "s_set_vgpr_msb 1", 4, USE)


def test_unknown_bank_may_be_that_of_the_result():
    assert_padded("s_set_vgpr_msb 0x40", WMMA, UNKNOWN_BANKS, 2, USE)


def test_different_numbers_are_independent_in_unknown_banks():
    assert_padded(UNKNOWN_BANKS, WMMA, 0, FILLER)


def test_both_sides_of_a_branch_are_padded():
    assert_padded(WMMA, "s_cbranch_scc1 other", FILLER, 3, USE, "s_endpgm", "other:", 4, USE)


def test_join_is_padded_for_the_shorter_path():
    assert_padded(WMMA, "s_cbranch_scc1 join", [FILLER] * 4, "join:", 4, USE)


def test_padding_on_one_path_does_not_count_for_another():
    assert_padded(WMMA, "s_cbranch_scc1 join", 4, USE, "join:", 4, "v_mov_b32 v101, v1")


def test_consumer_that_is_jumped_over_is_not_padded():
    assert_padded("s_cbranch_scc1 other", WMMA, "s_branch end", "other:", 0, USE, "end:")


def test_loop_back_edge_is_followed():
    assert_padded("loop:", 3, USE, WMMA, FILLER, "s_cbranch_scc1 loop")


def test_wmma_in_a_loop_can_depend_on_itself():
    assert_padded("loop:", 5, "v_wmma_f32_16x16x32_f16 v[0:7], v[0:7], v[16:23], 0", "s_cbranch_scc1 loop")


def test_distance_is_made_up_before_a_call():
    assert_padded(WMMA, 4, FILLER, "s_call_i64 s[30:31], callee", "s_endpgm", ".function callee", USE, RETURN)


def test_distance_is_made_up_before_a_return():
    assert_padded("s_call_i64 s[30:31], callee", USE, "s_endpgm", ".function callee", WMMA, 5, RETURN)


def test_unknown_instruction_may_be_a_dependent_matrix_instruction():
    unknown = ".long 0xCC7F0000, 0"
    assert_padded("s_call_i64 s[30:31], callee", "s_endpgm", ".function callee", WMMA, 5, unknown, RETURN)


def test_jumps_around_a_rewritten_site_add_no_distance():
    store = ["ds_store_b32 v40, v41", "ds_store_b32 v40, v42 offset:4"]
    before = lines(WMMA, "ds_store_2addr_b32 v40, v41, v42 offset1:1", USE)
    trace.assert_rewrites(before, [WMMA, store, nops(4), USE])


def test_producers_that_each_sit_behind_a_branch_share_their_padding():
    guarded = [[f"s_cbranch_scc1 skip{number}", WMMA, f"skip{number}:"] for number in range(300)]
    source = [guarded, USE, USE]
    result = trace.rewritten(source, placement="inline")
    assert result.counts == {"wmma-hazard": 1}
    trace.assert_verifies(trace.kernel(source), result.data)
    straight, joined = hotswap.verify(
        trace.kernel(source), trace.kernel([guarded, nops(3), USE, USE])
    ).failures
    assert "only 3 of 4" in straight.reason and "1 more" in joined.reason
