import re

import numpy as np
import pytest
from rewriter.helpers import elf, metadata, reads_all_but, refusals, symbols, verified, walk

from hotswap.emulator import launch
from hotswap.isa import decode, scan
from support import build, words
from support.trace import lines, traces

NEEDS_A_VGPR = "ds_store_addtid_b32 v0"
NEEDS_AN_SGPR = "tensor_load_to_lds s[0:3], s[4:11]"
CALL, RETURN = "s_call_i64 s[30:31], f", "s_set_pc_i64 s[30:31]"
EXPERT = "s_setreg_imm32_b32 hwreg(26, 0, 2), 2"


def reads(count, *spared):
    return [f"v_cmp_eq_u32 vcc_lo, 0, v{index}" for index in range(count) if index not in spared]


def kernel(*parts, vgprs=16, **options):
    return build(lines(*parts, "s_endpgm"), vgprs=vgprs, **options)


def executed(data, name="kernel"):
    """The instructions on the path that takes no branch, with physical registers."""
    code, found, mode = scan(np.array(min(traces(data, name).items())[1], np.uint32)), [], 0
    for index in range(len(code)):
        found.append(decode(code.words_of(index), mode))
        mode = code.words_of(index)[0] & 0xFF if found[-1].name == "s_set_vgpr_msb" else mode
    return found


def scratch(data, name="kernel"):
    """The VGPR that holds the address of the store, or the parked SGPR."""
    for instruction in executed(verified(data).data, name):
        if instruction.name in ("ds_store_b32", "v_writelane_b32"):
            return instruction.operands[0].index
    raise AssertionError("no scratch VGPR is used")


def allocated(data, name="kernel"):
    (offset,) = elf(data).address_offsets(symbols(data)[f"{name}.kd"]["st_value"])
    return 16 * ((data[offset + 48] & 0x3F) + 1)


def test_dead_vgpr_comes_before_a_larger_allocation():
    data = kernel(reads(16), NEEDS_A_VGPR, reads(16, 9))
    assert (scratch(data), allocated(verified(data).data)) == (9, 16)


def test_vgpr_that_is_overwritten_before_its_next_use_is_dead():
    assert scratch(kernel(NEEDS_A_VGPR, "v_mov_b32 v9, 0", reads(16))) == 9


@pytest.mark.parametrize(
    "narrowing", ["s_mov_b32 exec_lo, s4", "s_and_saveexec_b32 s5, s4", "v_cmpx_eq_u32 0, v0"]
)
def test_write_under_another_exec_ends_no_value(narrowing):
    assert (
        scratch(kernel(NEEDS_A_VGPR, narrowing, "v_mov_b32 v9, 0", "s_mov_b32 exec_lo, -1", reads(16))) == 16
    )


def test_write_of_one_lane_ends_no_value():
    assert scratch(kernel(NEEDS_A_VGPR, "v_writelane_b32 v9, s0, 3", reads(16))) == 16


def test_vgpr_is_live_round_a_loop():
    assert scratch(kernel("loop:", reads(16), NEEDS_A_VGPR, "s_cbranch_scc1 loop")) == 16


@pytest.mark.parametrize("unseen", ["v_movrels_b32 v1, v2", "s_set_pc_i64 s[4:5]"])
def test_relative_move_or_computed_jump_may_read_the_whole_allocation(unseen):
    assert scratch(kernel(NEEDS_A_VGPR, unseen)) == 16


@pytest.mark.parametrize("load", ["global_load_b32 v9, v1, s[0:1]", "ds_load_b32 v9, v1"])
def test_target_of_a_load_in_flight_is_used_only_after_a_wait(load):
    expected = words(lines(load, "s_wait_loadcnt_dscnt 0", "s_wait_xcnt 0"))
    assert walk(verified(kernel(load, NEEDS_A_VGPR, reads(16, 9))).data).executed[: len(expected)] == expected


def test_vgpr_that_nothing_names_needs_no_wait_for_loads():
    data = kernel("global_load_b32 v1, v1, s[0:1]", NEEDS_A_VGPR, reads(16, 1, 9))
    assert scratch(data) == 9
    assert words("s_wait_loadcnt_dscnt 0")[0] not in walk(verified(data).data).executed


def test_same_number_in_another_bank_is_another_register():
    in_bank_1 = ["s_set_vgpr_msb 0x04", "v_cmp_eq_u32 vcc_lo, 0, v9", "s_set_vgpr_msb 0x400"]
    assert scratch(kernel(NEEDS_A_VGPR, in_bank_1, reads(256, 9), vgprs=512)) == 9


def test_write_in_another_bank_ends_no_value():
    in_bank_1 = ["s_set_vgpr_msb 0x40", "v_mov_b32 v9, 0", "s_set_vgpr_msb 0x4000"]
    assert scratch(kernel(NEEDS_A_VGPR, in_bank_1, reads(256), vgprs=512)) == 256


def test_growth_raises_descriptor_and_metadata_together():
    output = verified(kernel(NEEDS_A_VGPR, reads(16))).data
    assert (allocated(output), metadata(output, ".vgpr_count")) == (32, {"kernel": 17})


def test_growth_goes_as_far_as_the_largest_workgroup_allows():
    assert scratch(kernel(NEEDS_A_VGPR, reads(128), vgprs=128, max_workgroup=896)) == 128


@pytest.mark.parametrize("options", [{"max_workgroup": 1024}, {"max_workgroup": 897}, {"metadata": False}])
def test_growth_that_leaves_no_room_for_the_largest_workgroup_is_refused(options):
    (site,) = refusals(kernel(NEEDS_A_VGPR, reads(128), vgprs=128, **options))
    assert "at most 128" in site.reason


def test_refusal_gives_the_numbers():
    (site,) = refusals(kernel(NEEDS_A_VGPR, reads(128), vgprs=128, max_workgroup=1024))
    assert re.search(
        "needs 1 .* 0 of the 128 allocated .* at most 128: a workgroup of 1024 needs 8", site.reason
    )


def test_kernel_that_sizes_its_own_allocation_is_refused():
    (site,) = refusals(kernel("s_alloc_vgpr 16", NEEDS_A_VGPR, reads(16)))
    assert "s_alloc_vgpr" in site.reason


def test_lost_occupancy_is_reported():
    result = verified(kernel(NEEDS_A_VGPR, reads(128), vgprs=128))
    (entry,) = result.report["kernels"]
    assert [entry[f"registers_{when}"]["waves_on_a_simd"] for when in ("before", "after")] == [8, 7]
    assert ["kernel from 8 to 7 waves" in warning for warning in result.warnings] == [True]


E5M3 = "v_cvt_f32_fp8_e64 v0, v1 clamp"
FAR_STORE = "ds_store_2addr_stride64_b64 v0, v[2:3], v[4:5] offset1:200"


@pytest.mark.parametrize("site", [E5M3, FAR_STORE], ids=["parking", "another form"])
@pytest.mark.parametrize(("before", "after"), [(48, 64), (64, 64), (128, 128), (176, 192)])
def test_allocation_grows_only_within_its_occupancy_where_anything_else_will_do(site, before, after):
    result = verified(kernel(site, reads(before), vgprs=before))
    assert (allocated(result.data), result.warnings) == (after, ())


def test_occupancy_is_given_up_where_there_is_nowhere_to_park():
    result = verified(kernel(E5M3, reads(64), reads_all_but(20, 21, 22, 23), vgprs=64, sgprs=108))
    assert allocated(result.data) == 80 and "from 16 to 12 waves" in result.warnings[0]


def test_growth_that_costs_no_occupancy_draws_no_warning():
    assert verified(kernel(NEEDS_A_VGPR, reads(16))).warnings == ()


def shared(one, two, **options):
    callers = [".kernel one", CALL, one, "s_endpgm", ".kernel two", CALL, two, "s_endpgm"]
    return kernel(callers, ".kernel apart", "s_endpgm", ".function f", NEEDS_A_VGPR, RETURN, **options)


def test_shared_function_keeps_the_vgprs_of_every_caller():
    assert scratch(shared(reads(16, 5, 9), reads(16, 7, 9)), "one") == 9


def test_shared_function_enlarges_each_of_its_callers_and_no_other_kernel():
    output = verified(shared(reads(16, 5), reads(16, 7))).data
    assert [allocated(output, name) for name in ("one", "two", "apart")] == [32, 32, 16]


def test_shared_function_must_fit_the_caller_with_the_largest_workgroup():
    data, key = shared(reads(128), [], vgprs=128, max_workgroup=512), b".max_flat_workgroup_size\xcd"
    first, second, rest = data.split(key + b"\x02\x00", 2)
    (site,) = refusals(first + key + b"\x02\x00" + second + key + b"\x04\x00" + rest)
    assert "a workgroup of 1024" in site.reason


def test_function_with_no_known_kernel_uses_a_vgpr_that_its_callers_must_have():
    output = verified(kernel(".function f global", "v_mov_b32 v31, v35", NEEDS_A_VGPR, RETURN)).data
    assert lines(map(hex, words("ds_store_b32 v32, v0"))) in lines(map(hex, walk(output, "f").executed))


def test_function_with_no_known_kernel_cannot_grow():
    (site,) = refusals(kernel(".function f global", "v_mov_b32 v31, 0", NEEDS_A_VGPR, RETURN))
    assert "not all known" in site.reason


def test_kernel_that_shares_a_callee_says_nothing_of_what_other_callers_have():
    exported = [".function outer global", "s_call_i64 s[34:35], f", "v_mov_b32 v31, 0", NEEDS_A_VGPR, RETURN]
    (site,) = refusals(
        kernel("s_call_i64 s[34:35], f", "s_endpgm", exported, ".function f", "s_set_pc_i64 s[34:35]")
    )
    assert "not all known" in site.reason


def test_bank_in_doubt_says_nothing_of_what_the_callers_have():
    doubt = ["s_cbranch_scc1 join", "s_set_vgpr_msb 0x40", "join: v_mov_b32 v1, 0", "s_set_vgpr_msb 0"]
    (site,) = refusals(kernel(".function f global", doubt, NEEDS_A_VGPR, reads(32), RETURN))
    assert "at most 32:" in site.reason


@pytest.mark.parametrize("before", ["", EXPERT, "s_set_vgpr_msb 0x55"], ids=["plain", "expert", "banks"])
def test_sgpr_is_parked_when_all_are_live(before):
    after = ["s_set_vgpr_msb 0", reads(16, 9), reads_all_but()]
    assert scratch(kernel(before, NEEDS_AN_SGPR, after, sgprs=108)) == 9


def test_parking_avoids_a_vgpr_whose_inactive_lanes_are_live():
    narrowed = ["s_mov_b32 exec_lo, s20", NEEDS_AN_SGPR, "v_mov_b32 v9, 0", "s_mov_b32 exec_lo, -1"]
    assert scratch(kernel(narrowed, reads(16), reads_all_but(), sgprs=108)) == 16


def test_function_with_unseen_callers_keeps_their_inactive_lanes():
    (site,) = refusals(
        kernel(".function f global", "v_mov_b32 v35, 0", NEEDS_AN_SGPR, reads_all_but(), RETURN)
    )
    assert "to park one" in site.reason


def test_refusal_to_park_gives_both_shortages():
    (site,) = refusals(kernel(NEEDS_AN_SGPR, reads(128), reads_all_but(), vgprs=128, max_workgroup=1024))
    assert re.search("needs 1 scratch SGPR.*to park one, it needs 1 scratch VGPR.* at most 128", site.reason)


@pytest.mark.parametrize("mask", ["-1", "-2", "0"], ids=["all lanes", "lane 0 inactive", "no lanes"])
def test_parking_keeps_every_sgpr_and_every_lane(mask):
    values = dict.fromkeys(range(2, 106), 0) | {index: 1000 + index for index in range(12, 106)}
    values[4] = 0x3  # a multicast mask, on a tile with no elements
    source = [
        ["s_load_b64 s[0:1], s[0:1], 0", "s_wait_kmcnt 0", "v_mov_b32 v1, s0", "v_mov_b32 v2, s1"],
        ["s_mov_b64 s[0:1], 0", [f"s_mov_b32 s{index}, {value}" for index, value in values.items()]],
        ["v_mov_b32 v3, 7", f"s_mov_b32 exec_lo, {mask}", NEEDS_AN_SGPR, "v_mov_b32 v3, 9"],
        ["s_mov_b32 exec_lo, -1", [f"v_add_nc_u32 v3, s{index}, v3" for index in range(106)]],
        ["v_readfirstlane_b32 s0, v1", "v_readfirstlane_b32 s1, v2"],
        "global_store_b32 v0, v3, s[0:1] scale_offset",
    ]
    data, output = kernel(source, sgprs=108, args=("pointer",)), np.zeros(32, np.uint32)
    assert scratch(data) == 4
    launch(verified(data).data, "kernel", block=32, args=[output], stepping="a0")
    assert output.tolist() == [
        sum(values.values()) + (9 if int(mask) >> lane & 1 else 7) for lane in range(32)
    ]
