"""The probe loads across the end of a bank, so the switches in its replacement show the mode found."""

import pytest
from rewriter.helpers import LABEL, SITE, checked, refusals, rewrite, walk

from support import addresses, build, words

# ds_load_2addr_b32 v[255:256], v2 offset1:1, which LLVM's assembler does not accept
PROBE = "probe: .long 0xD8DC0100, 0xFF000002\ns_endpgm"
RETURN = "s_set_pc_i64 s[30:31]"


def assert_mode(source, mode):
    raised = mode + 0x40
    expected = f"""
        ds_load_b32 v255, v2
        s_wait_xcnt 0
        s_set_vgpr_msb {mode << 8 | raised}
        ds_load_b32 v0, v2 offset:4
        s_wait_xcnt 0
        s_set_vgpr_msb {raised << 8 | mode}
        s_endpgm
    """
    output = rewrite(build(source, vgprs=1024)).data
    assert walk(output, addresses(source, vgprs=1024)["probe"]).executed == words(expected)


def assert_unknown(source):
    (site,) = refusals(build(source, vgprs=1024))
    assert "bank mode" in site.reason


def test_kernel_starts_in_mode_zero_whatever_the_one_before_left():
    assert_mode(f".kernel a\ns_set_vgpr_msb 0x41\ns_endpgm\n.kernel b\n{PROBE}", 0)


def test_only_the_low_byte_of_a_switch_counts():
    assert_mode(f"s_set_vgpr_msb 0x8241\n{PROBE}", 0x41)


def test_paths_that_agree_keep_the_mode():
    assert_mode(
        f"s_cbranch_scc1 other\ns_set_vgpr_msb 0x41\ns_branch probe\nother: s_set_vgpr_msb 0x41\n{PROBE}",
        0x41,
    )


def test_paths_that_disagree_lose_the_mode():
    assert_unknown(f"s_cbranch_scc1 probe\ns_set_vgpr_msb 0x41\n{PROBE}")


def test_back_edge_brings_its_mode():
    assert_unknown(PROBE.replace("s_endpgm", "s_set_vgpr_msb 0x41\ns_cbranch_scc1 probe\ns_endpgm"))


def test_doubt_about_an_unused_role_does_not_matter():
    checked(build(f"s_cbranch_scc1 join\ns_set_vgpr_msb 0x10\njoin: {SITE}\ns_endpgm"))


@pytest.mark.parametrize(("literal", "mode"), [(0x1000, 0x40), (0x4000, 0x01), (0x80000, 0x20)])
def test_literal_written_to_mode_sets_the_banks_whatever_field_it_names(literal, mode):
    assert_mode(f"s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 0, 2), {literal}\n{LABEL}\n{PROBE}", mode)


def test_register_written_to_mode_loses_the_mode():
    assert_unknown(f"s_setreg_b32 hwreg(HW_REG_WAVE_MODE), s4\n{PROBE}")


def test_write_of_another_hardware_register_keeps_the_mode():
    assert_mode(f"s_set_vgpr_msb 0x41\ns_setreg_b32 hwreg(HW_REG_WAVE_STATUS), s4\n{PROBE}", 0x41)


def test_switch_directly_after_a_write_of_mode_may_be_lost():
    assert_unknown(f"s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE), 0\ns_set_vgpr_msb 0x41\n{PROBE}")


def test_callee_leaves_its_mode_to_the_caller():
    assert_mode(f"s_call_i64 s[30:31], f\n{PROBE}\n.function f\ns_set_vgpr_msb 0x41\n{RETURN}", 0x41)


def test_local_callee_starts_in_the_mode_of_its_caller():
    assert_mode(f"s_set_vgpr_msb 0x41\ns_call_i64 s[30:31], f\ns_endpgm\n.function f\n{PROBE}", 0x41)


def test_computed_jump_may_bring_any_mode_of_its_function():
    assert_unknown(f"s_set_vgpr_msb 0x41\ns_set_pc_i64 s[4:5]\ns_set_vgpr_msb 0\n{PROBE}")
