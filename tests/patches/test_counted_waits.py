"""The waits that the compiler policy puts before memory instructions that may meet a pending WMMA."""

import random

import pytest

import hotswap
from support import sections, trace
from support.matrix import UNKNOWN_BANKS, switch
from support.trace import nops

EXPERT = "s_setreg_imm32_b32 hwreg(26, 0, 2), 2"
STORE = "ds_store_b32 v200, v0"
TICK = "s_mov_b32 s0, 0"
F16 = "v_wmma_f32_16x16x32_f16 v[120:127], v[128:135], v[136:143], 0"
SCALED = "v_wmma_scale_f32_16x16x128_f8f6f4 v[0:7], v[8:23], v[24:39], 0, v40, v41"
CALL, RETURN = "s_call_i64 s[30:31], callee", "s_set_pc_i64 s[30:31]"


def wmma(d, c="0"):
    return f"v_wmma_f32_16x16x64_fp8_fp8 v[{d}:{d + 7}], v[100:107], v[108:115], {c}"


def wait(count):
    return f"s_wait_alu {count << 12 | 0xF9F:#06x}"


def assert_waits(*parts):
    """A number among the parts stands for a wait with that count, which the rewrite must add there."""
    before = [part for part in parts if not isinstance(part, int)]
    after = [wait(part) if isinstance(part, int) else part for part in parts]
    trace.assert_rewrites([EXPERT, before], [EXPERT, after])


def test_the_hardware_interlocks_outside_expert_mode():
    trace.assert_kept([wmma(0), STORE])


@pytest.mark.parametrize(
    "user",
    [
        pytest.param("ds_store_b32 v200, v7", id="reads D"),
        pytest.param("ds_load_b32 v200, v0", id="addresses by D"),
        pytest.param("ds_load_b32 v7, v200", id="writes D"),
        pytest.param("ds_load_b32 v100, v200", id="writes A"),
        pytest.param("global_load_b32 v115, v200, s[0:1]", id="writes B"),
        pytest.param("ds_load_b32 v8, v200", id="writes C"),
        pytest.param("global_load_async_to_lds_b32 v0, v200, s[0:1]", id="asynchronous"),
    ],
)
def test_a_memory_instruction_that_meets_a_wmma_waits(user):
    assert_waits(wmma(0, "v[8:15]"), 0, user)


@pytest.mark.parametrize("other", ["ds_store_b32 v200, v100", "ds_load_b32 v8, v200", wmma(0, "v[0:7]")])
def test_nothing_else_waits(other):
    assert_waits(wmma(0), other)


def test_a_load_over_a_scale_waits():
    assert_waits(SCALED, 0, "ds_load_b32 v41, v200")


def test_a_wmma_that_is_as_fast_on_a0_needs_no_wait():
    assert_waits(F16, "ds_load_b32 v128, v200")


def test_every_later_wmma_counts_once_and_other_valu_instructions_not_at_all():
    assert_waits(wmma(48), F16, SCALED, "v_mov_b32 v201, 0", 2, "ds_store_b32 v200, v48")


def test_an_added_wait_counts_for_later_users():
    assert_waits(wmma(0), wmma(8), wmma(16), 1, "ds_store_b32 v200, v8", STORE, 0, "ds_store_b32 v200, v16")


@pytest.mark.parametrize("existing", [wait(1), wait(0), "s_wait_idle"])
def test_an_existing_wait_serves(existing):
    assert_waits(wmma(0), wmma(8), existing, TICK, STORE)


def test_a_wait_beside_the_user_is_tightened_and_keeps_its_other_counters():
    start = [EXPERT, wmma(0), wmma(8)]
    after = ["s_wait_dscnt 0", STORE]
    trace.assert_rewrites([start, "s_wait_alu 0x2f83", after], [start, "s_wait_alu 0x1f83", after])


def test_a_wait_that_other_paths_pass_by_is_not_tightened():
    assert_waits(wmma(0), "s_cbranch_scc1 join", wait(3), "join:", 0, STORE)


@pytest.mark.parametrize("label", [[], ["s_cbranch_scc1 next", "next:"]])
@pytest.mark.parametrize(("producer", "cycles"), [(wmma(0), 32), (SCALED, 64)])
def test_time_finishes_a_wmma(producer, cycles, label):
    assert_waits(producer, TICK, label, [TICK] * (cycles - 2), STORE)
    assert_waits(producer, TICK, label, [TICK] * (cycles - 3), ["s_nop 7", "s_wait_dscnt 0"], 0, STORE)


@pytest.mark.parametrize("label", [[], ["s_cbranch_scc1 next", "next:"]])
def test_wmmas_wait_for_the_matrix_unit(label):
    assert_waits(wmma(0), F16, label, F16, F16, [TICK] * 7, STORE)
    assert_waits(wmma(0), F16, label, F16, F16, [TICK] * 6, 3, STORE)


def test_padding_takes_time():
    rest = ["v_mov_b32 v201, v0", [TICK] * 26, STORE]
    trace.assert_rewrites([EXPERT, wmma(0), rest], [EXPERT, wmma(0), nops(4), rest])


def test_a_join_waits_for_the_path_with_fewest_wmmas():
    assert_waits(wmma(0), wmma(8), "s_cbranch_scc1 join", wmma(16), "join:", 1, STORE)


def test_a_path_on_which_time_has_passed_does_not_lower_the_count():
    paths = ["s_cbranch_scc1 slow", F16, "s_branch join", "slow:", [TICK] * 31, "join:"]
    assert_waits(wmma(0), paths, 1, STORE)


def test_the_back_edge_of_a_loop_is_followed():
    assert_waits("loop:", wmma(8), 1, STORE, wmma(0), "s_cbranch_scc1 loop")


def test_a_callee_waits_for_its_callers_wmma():
    assert_waits(wmma(0), nops(5), CALL, "s_endpgm", ".function callee", 0, STORE, RETURN)


def test_a_caller_waits_for_its_callees_wmma():
    assert_waits(CALL, 0, STORE, "s_endpgm", ".function callee", wmma(0), nops(5), RETURN)


def test_a_call_through_a_pointer_waits_for_everything():
    assert_waits(wmma(0), nops(4), F16, nops(5), 1, "s_swap_pc_i64 s[30:31], s[0:1]")


@pytest.mark.parametrize(
    ("before_call", "placement"),
    [
        pytest.param(["s_cbranch_scc1 join", TICK, "join:"], "trampoline", id="branch target"),
        pytest.param(["s_get_pc_i64 s[6:7]", TICK], "auto", id="function that cannot move"),
    ],
)
def test_a_call_with_no_room_for_its_wait_gets_the_cautious_policy(before_call, placement):
    original = trace.kernel([EXPERT, wmma(0), nops(5), before_call, "s_swap_pc_i64 s[30:31], s[0:1]"])
    result = hotswap.rewrite(original, placement=placement)
    cautious = hotswap.rewrite(original, placement=placement, policy="cautious")
    assert sections(result.data) == sections(cautious.data)
    assert result.report["policy"] == "cautious"
    assert any("cautious policy was used" in warning for warning in result.warnings)
    assert not hotswap.verify(original, result.data).failures
    assert not hotswap.scan(result.data).needs_rewrite


def test_banks_tell_registers_apart():
    assert_waits(switch(0, 0x40), wmma(0), switch(0x40, 0), STORE, switch(0, 4), 0, STORE)


def test_an_unknown_bank_may_be_that_of_the_result():
    assert_waits(switch(0, 0x40), wmma(0), UNKNOWN_BANKS, "ds_store_b32 v200, v8", 0, STORE)


def test_a_load_over_the_first_half_of_a_k_split_does_not_wait_for_the_second():
    half, load = "v_wmma_f32_16x16x64_fp8_fp8 v[0:7]", "ds_load_b32 v8, v200"
    trace.assert_rewrites(
        [EXPERT, "v_wmma_f32_16x16x128_fp8_fp8 v[0:7], v[8:23], v[24:39], 0", load],
        [EXPERT, f"{half}, v[8:15], v[24:31], 0", f"{half}, v[16:23], v[32:39], v[0:7]", wait(1), load],
    )


def random_code(seed, blocks=8):
    chance = random.Random(seed)
    choices = [wmma(0), wmma(8), wmma(16), F16, SCALED, wait(2), TICK, [TICK] * 9]
    choices += [STORE, "ds_store_b32 v200, v8", "ds_store_b32 v200, v16", "ds_load_b32 v100, v200"]
    return [
        [f"b{block}:", chance.choices(choices, k=4), f"s_cbranch_scc1 b{chance.randrange(blocks)}"]
        for block in range(blocks)
    ]


@pytest.mark.parametrize("seed", range(12))
def test_random_code_verifies_and_needs_no_second_rewrite(seed):
    original = trace.kernel([EXPERT, random_code(seed)])
    for policy in ("compiler", "cautious"):
        output = hotswap.rewrite(original, policy=policy).data
        trace.assert_verifies(original, output)
        assert not hotswap.scan(output).needs_rewrite
