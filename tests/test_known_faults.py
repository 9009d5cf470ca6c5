"""Inputs on which other rewriters have gone wrong."""

import struct

import numpy as np
import pytest
from rewriter.helpers import (
    BEYOND_REACH,
    LABEL,
    S_CODE_END,
    SITE,
    checked,
    elf,
    memory,
    metadata,
    nops,
    reads_all_but,
    refusals,
    symbols,
    verified,
    walk,
)

import hotswap
from hotswap.emulator import launch
from hotswap.isa import Vgpr, decode, effects, scan
from support import addresses, build
from support.trace import assert_kept, assert_rewrites, kernel, lines, traces

TENSOR_LOAD = "tensor_load_to_lds s[0:3], s[4:11]"
OUTPUT = "s_load_b64 s[2:3], s[0:1], 0\ns_wait_kmcnt 0"


def instructions(data):
    (path,) = traces(data).values()
    code = scan(np.array(path, np.uint32))
    return [decode(code.words_of(index)) for index in range(len(code))]


def stored(source, register, padding="", **options):
    """What lane 0 has in a register at the end of the rewritten kernel, run as A0."""
    store = f"v_mov_b32 v20, 0\nglobal_store_b32 v20, {register}, s[2:3]\ns_endpgm"
    data, output = (
        build(lines(OUTPUT, source, store, padding), args=("pointer",), **options),
        np.zeros(1, np.uint32),
    )
    launch(verified(data).data, "kernel", block=1, args=[output], stepping="a0")
    return int(output[0])


def test_device_variable_is_still_found_after_code_is_appended():
    source = f"""
        {SITE}
        s_get_pc_i64 s[4:5]
        here: s_add_nc_u64 s[4:5], s[4:5], {{data - here}}
        s_load_b32 s6, s[4:5], 0
        s_wait_kmcnt 0
        v_add_nc_u32 v5, s6, 1
    """
    assert stored(["v_mov_b32 v2, 0", source], "v5", data=struct.pack("<I", 10), lds=8) == 11


def test_full_drain_after_a_split_stays_a_full_drain():
    halves = ["ds_load_b32 v0, v2", "ds_load_b32 v1, v2 offset:256"]
    assert_rewrites(
        ["ds_load_2addr_stride64_b32 v[0:1], v2 offset1:1", "s_wait_dscnt 0"], [halves, "s_wait_dscnt 0"]
    )


@pytest.mark.parametrize(("register", "expected"), [("v0", 100), ("v1", 200), ("v8", 2), ("v9", 1)])
def test_exchange_with_crossed_operands_keeps_all_four_values(register, expected):
    source = [
        ["v_mov_b32 v4, 0", "v_mov_b32 v0, 1", "v_mov_b32 v1, 2", "v_mov_b32 v8, 100", "v_mov_b32 v9, 200"],
        ["ds_store_b64 v4, v[8:9]", "ds_storexchg_2addr_rtn_b32 v[0:1], v4, v1, v0 offset1:1"],
        ["s_wait_dscnt 0", "ds_load_b64 v[8:9], v4", "s_wait_dscnt 0"],
    ]
    assert stored(source, register, lds=8) == expected


def test_kernel_of_size_0_with_all_1024_vgprs_keeps_its_live_registers():
    data = build(
        lines(TENSOR_LOAD, reads_all_but(*range(40, 108)), "s_endpgm"), sized=False, vgprs=1024, sgprs=40
    )
    output = verified(data).data
    assert str(instructions(output)[0]) == "s_mov_b32 s40, s4"
    assert metadata(output, ".sgpr_count") == {"kernel": 41}


def test_conversion_takes_no_scratch_from_the_live_sgprs():
    live = [f"s_cmp_eq_u32 s{index}, 0" for index in range(8, 21)]
    found = instructions(verified(kernel(["v_cvt_pk_fp8_f32 v0, v1, v2 clamp", live])).data)
    assert len(found) > len(live) + 2
    assert not any(effects(each).scalar_writes & (1 << 21) - (1 << 8) for each in found)


def test_split_whose_upper_half_passes_v255_leaves_no_illegal_instruction():
    output = verified(kernel("v_wmma_f32_16x16x128_fp8_fp8 v[162:169], v[250:265], v[114:129], 0")).data
    names = [each.name for each in instructions(output) if each.name.startswith(("v_wmma", "s_set_vgpr"))]
    assert names == ["v_wmma_f32_16x16x64_fp8_fp8", "s_set_vgpr_msb"] * 2


def test_split_load_keeps_the_banks_that_it_came_with():
    source = [
        ["s_set_vgpr_msb 0x40", "v_mov_b32 v2, 0", "s_set_vgpr_msb 0x4000"],
        ["v_mov_b32 v2, 0", "v_mov_b32 v3, 77", "ds_store_b32 v2, v3 offset:12", "v_mov_b32 v2, 16"],
        ["s_set_vgpr_msb 0x41", "ds_load_2addr_b64 v[254:257], v2 offset1:1", "s_wait_dscnt 0"],
        ["s_set_vgpr_msb 0x4102", "v_mov_b32 v5, v1", "s_set_vgpr_msb 0x200"],
    ]
    assert stored(source, "v5", vgprs=528, lds=32) == 77


def test_scales_of_a_split_take_no_bank_from_its_sources():
    wmma = "v_wmma_scale16_f32_32x16x128_f4 v[0:15], v[16:31], v[32:39], 0, v[40:41], v[42:43]"
    found = instructions(verified(kernel(["s_set_vgpr_msb 0x5", wmma])).data)
    assert [each["scale_src0"] for each in found if each.name.startswith("v_wmma")] == [Vgpr(40, 2)] * 2


def test_carry_of_stochastic_rounding_reaches_the_exponent():
    just_below_two, two_as_e5m3 = 0x3FFFFFFF, 16 << 3
    source = ["v_mov_b32 v5, 0", f"v_mov_b32 v1, {just_below_two}", "v_mov_b32 v2, -1"]
    assert stored([source, "v_cvt_sr_fp8_f32 v5, v1, v2 clamp"], "v5") == two_as_e5m3


def test_election_at_the_workgroup_barrier_is_kept():
    assert_kept(["s_cmp_eq_u32 0, 0", "s_barrier_signal_isfirst -1", "s_barrier_wait -1", "s_cbranch_scc1 0"])


def test_election_at_the_cluster_barrier_is_refused_when_it_is_used():
    (site,) = refusals(kernel(["s_barrier_signal_isfirst -3", "s_barrier_wait -3", "s_cbranch_scc1 0"]))
    assert site.instruction == "s_barrier_signal_isfirst -3"


def test_scratch_passes_over_the_pair_that_delays_the_flat_scratch_base():
    source = [TENSOR_LOAD, reads_all_but(102, 104), "s_mov_b32 s0, src_flat_scratch_base_lo", "s_endpgm"]
    assert str(instructions(verified(build(lines(source), sgprs=104)).data)[0]) == "s_mov_b32 s104, s4"


def test_appended_code_is_followed_by_all_that_the_largest_prefetch_reads():
    data = bytearray(build("v_nop\ns_endpgm"))
    (descriptor,) = elf(data).address_offsets(symbols(data)["kernel.kd"]["st_value"])
    struct.pack_into("<I", data, descriptor + 44, 255 << 4)
    output = verified(bytes(data), enable=["entry-prologue"]).data
    assert list(memory(output).values())[-255 * 32 :] == [S_CODE_END] * 255 * 32


def test_nops_that_another_kernel_runs_are_not_taken_for_padding():
    data = build(f"{SITE}\ns_endpgm\n.kernel other\n.rept 64\ns_nop 0\n.endr\ns_endpgm")
    assert walk(checked(data)[0].data, "other") == walk(data, "other")


def test_far_jump_keeps_a_live_scc():
    source = ["v_mov_b32 v2, 0", "s_cmp_eq_u32 0, 0", LABEL, SITE, LABEL, "s_cselect_b32 s6, 7, 9", nops(8)]
    assert stored([source, "v_mov_b32 v5, s6"], "v5", padding=BEYOND_REACH, lds=8) == 7


def test_register_call_can_still_enter_between_two_far_sites():
    source = f"""
        s_get_pc_i64 s[4:5]
        here: s_add_nc_u64 s[4:5], s[4:5], {{second - here}}
        s_swap_pc_i64 s[30:31], s[4:5]
        s_endpgm
        .function f
        {nops(8)}
        {SITE}
        second: {SITE}
        {nops(8)}
        s_set_pc_i64 s[30:31]
        {BEYOND_REACH}
    """
    checked(build(source), addresses(source)["second"])


def test_call_through_an_address_spilled_to_lanes_and_memory_hinders_nothing():
    source = f"""
        s_get_pc_i64 s[4:5]
        here: s_add_nc_u64 s[4:5], s[4:5], {{f - here}}
        v_writelane_b32 v40, s4, 0
        v_writelane_b32 v40, s5, 1
        scratch_store_b32 off, v40, s33
        s_call_i64 s[30:31], f
        scratch_load_b32 v40, off, s33
        s_wait_loadcnt 0
        v_readlane_b32 s6, v40, 0
        v_readlane_b32 s7, v40, 1
        s_swap_pc_i64 s[30:31], s[6:7]
        {SITE}
        s_endpgm
        .function f
        {SITE}
        s_set_pc_i64 s[30:31]
    """
    assert checked(build(source, sgprs=36), addresses(source, sgprs=36)["f"])[0].counts == {"ds-2addr": 2}


@pytest.mark.parametrize(
    "site",
    [
        "cluster_load_b32 v0, v[2:3], off",
        "v_wmma_i32_16x16x64_iu8 v[0:7], v[8:15], v[16:23], v[0:7]\nv_add_nc_u32 v30, v0, v1",
    ],
)
def test_later_passes_find_nothing_more_to_do(site):
    first = verified(kernel(site))
    assert first.counts and not hotswap.scan(first.data).counts


def test_refusal_names_the_kernel_the_address_the_instruction_and_the_reason():
    source = ".kernel gemm\nv_nop\nsite: s_add_pc_i64 s[4:5]"
    with pytest.raises(
        hotswap.Refused, match=rf"gemm at {addresses(source)['site']:#x}: s_add_pc_i64 s\[4:5\]: its"
    ):
        hotswap.rewrite(build(source), placement="trampoline")
