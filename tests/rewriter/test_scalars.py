"""A far jump takes the lowest free pair, so the pair that it overwrites shows what was thought free."""

import pytest
from rewriter.helpers import (
    BEYOND_REACH,
    LABEL,
    SITE,
    VCC,
    checked,
    metadata,
    nops,
    reads_all_but,
    rewrite,
)

from support import addresses, build

FAR_SITE = f"{LABEL}\nsite: {SITE}\n{nops(2)}\n{LABEL}"
RETURN = "s_set_pc_i64 s[30:31]"


def kernel(before, *dead):
    # A pair that the kernel never names would be taken first.
    return build(f"{reads_all_but()}\n{before}\n{FAR_SITE}\n{reads_all_but(*dead)}\ns_endpgm\n{BEYOND_REACH}")


def pairs_at_site(source, **options):
    source += f"\n{BEYOND_REACH}"
    return checked(build(source, **options), addresses(source, **options)["site"])[1].pairs


def test_dead_pair_is_used():
    assert checked(kernel("", 10, 20))[1].pairs == {10}


@pytest.mark.parametrize(
    ("busy", "wait"),
    [
        ("s_load_b64 s[10:11], s[0:1], 0x0", "s_wait_kmcnt 0x0"),
        ("s_load_b32 s11, s[0:1], 0x0", "s_wait_kmcnt 0x0"),
        ("s_load_b32 s4, s[10:11], 0x0", "s_wait_xcnt 0x0"),
        ("global_load_b32 v4, v5, s[10:11]", "s_wait_xcnt 0x0"),
    ],
)
def test_dead_pair_is_not_free_until_its_memory_instruction_is_waited_for(busy, wait):
    assert checked(kernel(busy, 10, 20))[1].pairs == {20}
    assert checked(kernel(f"{busy}\n{wait}", 10, 20))[1].pairs == {10}


def test_partial_wait_does_not_free_the_target_of_a_scalar_load():
    assert checked(kernel("s_load_b64 s[10:11], s[0:1], 0x0\ns_wait_kmcnt 0x1", 10, 20))[1].pairs == {20}


def test_load_in_flight_on_one_path_is_enough():
    before = "s_load_b64 s[10:11], s[0:1], 0x0\ns_cbranch_scc1 1\ns_wait_kmcnt 0x0"
    assert checked(kernel(before, 10, 20))[1].pairs == {20}


def test_conditional_write_does_not_kill_a_value():
    source = f"{FAR_SITE}\ns_cmov_b64 s[10:11], 0\n{reads_all_but(20)}\ns_endpgm"
    assert pairs_at_site(source) == {20}


def test_s102_and_s103_are_never_used():
    assert checked(kernel("", 102, 104))[1].pairs == {104}


def test_dead_vcc_is_used():
    assert checked(kernel("", VCC))[1].pairs == {VCC}


@pytest.mark.parametrize("use", ["s_cbranch_vccz 0", "v_cndmask_b32_e32 v4, v5, v6, vcc_lo"])
def test_implicit_read_keeps_vcc_live(use):
    assert pairs_at_site(f"{FAR_SITE}\n{use}\n{reads_all_but(VCC)}\ns_endpgm") == set()


def test_site_with_no_free_pair_overwrites_none():
    assert checked(kernel("", 102))[1].pairs == set()


@pytest.mark.parametrize(
    ("call", "pointer"),
    [
        ("s_call_i64 s[30:31], f", ""),
        ("s_swap_pc_i64 s[30:31], s[4:5]", ".pointer f"),
        ("s_swap_pc_i64 s[30:31], s[4:5]", ""),
    ],
    ids=["direct", "through a relocation", "through an address of unknown origin"],
)
def test_callee_keeps_the_registers_of_its_caller(call, pointer):
    source = f"{call}\n{reads_all_but(20)}\ns_endpgm\n.function f\n{FAR_SITE}\n{RETURN}\n{pointer}"
    assert pairs_at_site(source) == {20}


def test_exported_function_keeps_the_registers_that_a_callee_must_save():
    source = f".function f global\ns_wait_idle\n{FAR_SITE}\n{reads_all_but(*range(30, 106))}\n{RETURN}"
    assert pairs_at_site(source) == {40}  # LLVM's callees save s30 to s39, and not s40 to s47


def test_sgpr_count_rises_for_every_kernel_that_shares_a_function():
    reads = reads_all_but(*range(40, 108))
    callers = "".join(f".kernel {name}\ns_call_i64 s[30:31], f\n{reads}\ns_endpgm\n" for name in "ab")
    source = f"{callers}.kernel other\ns_endpgm\n.function f\n{FAR_SITE}\n{RETURN}\n{BEYOND_REACH}"
    assert metadata(rewrite(build(source, sgprs=40)).data, ".sgpr_count") == {"a": 42, "b": 42, "other": 40}


def test_sgpr_count_includes_two_for_vcc():
    assert metadata(rewrite(kernel("", 60)).data, ".sgpr_count")["kernel"] >= 64
