import pytest

import hotswap
from support.trace import assert_kept, assert_rewrites, kernel, nops

WRITE = "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 25, 1), 1"


@pytest.mark.parametrize("write", [WRITE, "s_setreg_b32 hwreg(HW_REG_WAVE_MODE, 0, 4), s0"])
@pytest.mark.parametrize("present", [0, 1, 2, 3])
def test_nops_are_topped_up_to_two(write, present):
    assert_rewrites([nops(present), write], [nops(max(present, 2)), write], policy="cautious")


@pytest.mark.parametrize("other", ["s_nop 1", "v_mov_b32 v0, 0"])
def test_only_nops_directly_before_count(other):
    assert_rewrites([nops(2), other, WRITE], [nops(2), other, nops(2), WRITE])


def test_nops_that_a_branch_can_skip_do_not_count():
    skip = ["s_cbranch_scc1 write", nops(2), "write:"]
    assert_rewrites([skip, WRITE], [skip, nops(2), WRITE])


def test_nops_before_the_only_jump_to_the_write_count():
    assert_kept([nops(2), "s_branch write", "s_endpgm", "write:", WRITE])


def test_each_of_two_writes_is_padded():
    assert_rewrites([WRITE, WRITE], [nops(2), WRITE] * 2, policy="cautious")


def test_write_that_opens_a_kernel_is_not_padded():
    assert_kept(WRITE)
    assert_rewrites([WRITE, WRITE], [WRITE, nops(2), WRITE])


@pytest.mark.parametrize(
    "source",
    [["again:", WRITE, "s_cbranch_scc1 again"], ["s_nop 0", WRITE], ["v_nop", WRITE]],
    ids=["loop", "second", "half padded"],
)
def test_write_that_anything_can_run_before_needs_its_padding(source):
    original = kernel(source)
    assert "two v_nop" in str(hotswap.verify(original, original).failures)
    result = hotswap.rewrite(original)
    assert result.counts == {"mode-write": 1}
    assert hotswap.verify(original, result.data).ok


@pytest.mark.parametrize(
    "other",
    ["s_setreg_imm32_b32 hwreg(26, 0, 2), 2", "s_round_mode 0", "s_denorm_mode 0", "s_set_vgpr_msb 1"],
)
def test_other_state_changes_are_kept(other):
    assert_kept(other)
