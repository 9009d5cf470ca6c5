"""Each wait that a DS split or a tensor load keeps has a reason, so `verify` rejects anything weaker."""

import pytest
from verifier.cases import LOAD, reasons, replaced

import hotswap
from support.trace import assert_verifies, kernel

EXPERT = "s_setreg_imm32_b32 hwreg(26, 0, 2), 2"
EXCHANGE = "ds_storexchg_2addr_rtn_b32 v[0:1], v4, v1, v0 offset1:1"
FAR_LOAD = "ds_load_2addr_stride64_b64 v[0:3], v4 offset1:129"
FAR_STORE = "ds_store_2addr_stride64_b64 v4, v[0:1], v[2:3] offset1:128"
# A wait, and the same with its count raised by one.
FIRST_HALF = "s_wait_dscnt 1", "s_wait_dscnt 2"
REPLAYS = "s_wait_xcnt 0", "s_wait_xcnt 1"
SOURCES = "s_wait_alu 0xff83", "s_wait_alu 0xff87"
RESULTS = "s_wait_alu 0x0f9f", "s_wait_alu 0x1f9f"
LOADS = "s_wait_loadcnt_dscnt 0", "s_wait_loadcnt_dscnt 1"

# The source, the last wait of this kind in its rewrite, and a part of the reason.
NEEDED = {
    "result held in scratch": (EXCHANGE, FIRST_HALF, "before a wait covers its load"),
    "data overwritten": ([EXPERT, EXCHANGE], SOURCES, "vm_vsrc"),
    "result moved": ([EXPERT, EXCHANGE], RESULTS, "va_vdst"),
    "address overwritten": ([EXPERT, "ds_load_2addr_b32 v[4:5], v4 offset1:1"], SOURCES, "vm_vsrc"),
    "address computed": ([EXPERT, FAR_STORE], RESULTS, "va_vdst"),
    "address left in scratch": ([EXPERT, FAR_STORE], SOURCES, "vm_vsrc"),
    "address left in the result": ([EXPERT, FAR_LOAD], SOURCES, "vm_vsrc"),
    "earlier load of the result": (["ds_load_b32 v2, v9", FAR_LOAD], LOADS, "load in flight"),
    "earlier use of the result": (["global_store_b32 v2, v9, s[0:1]", FAR_LOAD], REPLAYS, "may replay"),
    "mask that is an address": (["global_load_b32 v0, v1, s[4:5]", LOAD], REPLAYS, "may replay"),
}


@pytest.mark.parametrize(("source", "waits", "reason"), NEEDED.values(), ids=NEEDED)
def test_wait_can_be_neither_removed_nor_raised(source, waits, reason):
    original, (needed, raised) = kernel(source), waits
    output = hotswap.rewrite(original, placement="trampoline").data
    assert_verifies(original, output)
    for weaker in ("", raised):
        assert reason in reasons(original, replaced(output, needed, weaker))


@pytest.mark.parametrize("weaker", ["s_nop 0", "s_wait_xcnt 1"])
def test_first_bank_switch_of_a_split_needs_its_wait(weaker):
    original, switch = kernel("ds_load_2addr_b64 v[254:257], v4 offset1:1"), "s_set_vgpr_msb 0x40"
    output = replaced(hotswap.rewrite(original).data, ["s_wait_xcnt 0", switch], [weaker, switch])
    assert "no s_wait_xcnt 0 before" in reasons(original, output)


def test_later_wait_cannot_be_raised_to_make_up_for_a_split():
    original = kernel(["ds_load_2addr_b32 v[0:1], v4 offset1:1", "ds_load_b32 v2, v4", "s_wait_dscnt 1"])
    assert "s_wait_dscnt 0x1" in reasons(original, replaced(hotswap.rewrite(original).data, *FIRST_HALF))


def test_split_may_not_leave_a_load_of_another_register_in_flight():
    original = kernel(["ds_load_2addr_b32 v[0:1], v4 offset1:1", ["s_nop 0"] * 4])
    output = kernel(
        ["ds_load_b32 v0, v4", "ds_load_b32 v2, v4", "ds_load_b32 v1, v4 offset:4", ["s_nop 0"] * 4]
    )
    assert "in flight on dscnt" in reasons(original, output)
