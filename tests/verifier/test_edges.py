"""Damage that shows only at the edges of a state, in moves between instructions, or in an odd encoding."""

import pytest

import hotswap
from support import build
from support.trace import lines

DRAIN = "s_wait_dscnt 0"
STORE = "global_store_b64 v[8:9], v[4:5], off"
EXPERT = "s_setreg_imm32_b32 hwreg(26, 0, 2), 2"
LOAD = "global_load_b32 v7, v[8:9], off"
FIRST, SECOND = "ds_store_b32 v1, v0", "ds_store_b32 v1, v3 offset:4"
EXCHANGES = ["ds_storexchg_rtn_b32 v4, v1, v2 offset:8", "ds_storexchg_rtn_b32 v5, v1, v3"]
LANE = "v_mbcnt_lo_u32_b32 v4, -1, 0"


def reasons(old, new):
    found = hotswap.verify(
        *(build(lines(each, STORE, "s_endpgm"), vgprs=16, sgprs=16) for each in (old, new))
    )
    return " ".join(each.reason for each in found.failures + found.unchecked)


def addtid(mask, *more):
    address = [LANE, *more, "v_lshl_add_u32 v4, v4, 2, m0", f"v_and_b32 v4, {mask:#x}, v4"]
    return [address, "ds_load_b32 v4, v4"]


@pytest.mark.parametrize(
    ("original", "halves"),
    [
        ("ds_store_2addr_b32 v1, v0, v3 offset1:1", [FIRST, SECOND]),
        ("ds_storexchg_2addr_rtn_b32 v[4:5], v1, v2, v3 offset0:2", EXCHANGES),
    ],
)
def test_halves_keep_their_order(original, halves):
    assert reasons(original, [halves, DRAIN]) == ""
    assert reasons(original, [halves[::-1], DRAIN])


@pytest.mark.parametrize("mask", [0x3FFFF, 0x7FFFF, 0x1FFFFF, 0xFFFFC])
def test_address_mask_has_exactly_twenty_bits(mask):
    assert reasons("ds_load_addtid_b32 v4", addtid(0xFFFFF)) == ""
    assert reasons("ds_load_addtid_b32 v4", addtid(mask))


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (["v_add_nc_u32 v4, 0, v4"], ["v_add_f32 v4, 0, v4"]),  # unless denormals are flushed
        (  # unless the sum is rounded up
            ["v_cvt_f32_u32 v4, v4", "v_cvt_u32_f32 v4, v4"],
            [
                "v_cvt_f32_u32 v4, v4",
                "v_add_f32 v4, 0x4b000000, v4",
                "v_add_f32 v4, 0x3e000000, v4",
                "v_and_b32 v4, 63, v4",
            ],
        ),
    ],
)
def test_replacement_holds_under_every_mode(right, wrong):
    assert reasons("ds_load_addtid_b32 v4", addtid(0xFFFFF, right)) == ""
    assert reasons("ds_load_addtid_b32 v4", addtid(0xFFFFF, wrong))


@pytest.mark.parametrize(
    ("before", "inserted", "reason"),
    [
        ([], "v_mov_b32 v7, 0", ""),
        ([], "v_mov_b32 v200, 0", "needs 201 VGPRs"),
        ([], "v_mov_b32 v7, v200", "needs 201 VGPRs"),
        ([], "s_mov_b32 s40, 0", "needs 41 SGPRs"),
        ([LOAD], "v_mov_b32 v7, 0", "load in flight"),
        ([LOAD], "v_mov_b32 v6, v7", "load in flight"),
        ([LOAD], ["s_wait_loadcnt 0", "v_mov_b32 v7, 0"], ""),
        (["s_load_b32 s2, s[0:1], 0"], "s_mov_b32 s2, 0", "load in flight"),
        ([EXPERT], "v_mov_b32 v7, 0", "vm_vsrc"),
        ([EXPERT], ["s_wait_alu 0", "v_mov_b32 v7, 0"], "va_vdst"),
        ([EXPERT], ["s_wait_alu 0", "v_mov_b32 v7, 0", "s_wait_alu 0"], ""),
        ([], ".long 0x7e0e02fe, 1, 1", "64-bit literal"),  # v_mov_b32 v7
        ([], ".long 0xbe8200fe, 1, 1", "64-bit literal"),  # s_mov_b32 s2
    ],
    ids=str,
)
def test_inserted_move_meets_the_terms_of_a_replacement(before, inserted, reason):
    found = reasons(before, [before, "s_wait_xcnt 0", inserted])
    assert reason in found if reason else found == ""


def test_wide_literal_in_a_replacement_is_rejected():
    wide_mask = ".long 0x360808fe, 0xfffff, 1"  # v_and_b32 v4, v4
    new = [LANE, "v_lshl_add_u32 v4, v4, 2, m0", wide_mask, "ds_load_b32 v4, v4"]
    assert "64-bit literal" in reasons("ds_load_addtid_b32 v4", new)
