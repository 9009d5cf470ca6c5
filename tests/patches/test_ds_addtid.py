import numpy as np
import pytest

from hotswap.emulator.wave import lanes_of
from support.compare import FINISH, PARTIAL, assert_same
from support.trace import assert_rewrites

ACTIVE = lanes_of(PARTIAL)
BASES = [0x40, 0x10040, 0xFFF10040]  # the last has bits that neither stepping uses


def address(register):
    return [
        f"v_mbcnt_lo_u32_b32 {register}, -1, 0",
        f"v_lshl_add_u32 {register}, {register}, 2, m0",
        f"v_and_b32 {register}, 0xfffff, {register}",
    ]


def test_load_computes_the_address_in_its_result_once_earlier_loads_are_done():
    waits = ["s_wait_loadcnt_dscnt 0", "s_wait_xcnt 0"]
    assert_rewrites("ds_load_addtid_b32 v5 offset:64", [waits, address("v5"), "ds_load_b32 v5, v5 offset:64"])


def test_store_computes_the_address_in_scratch():
    assert_rewrites(
        "ds_store_addtid_b32 v0 offset:65535", [address("v1"), "ds_store_b32 v1, v0 offset:65535"]
    )


def run(body, base, registers, before=()):
    """v1 holds each lane's address."""
    setup = [f"s_mov_b32 m0, {base:#x}", f"v_add_nc_u32 v1, {base & 0xFFFFF:#x}, v255", FINISH, before]
    return assert_same(body, [1, *registers], sgprs=["m0"], banks=0xC4, setup=setup, lds=0x11000).vgprs


@pytest.mark.parametrize("base", BASES)
def test_load_reads_what_b0_reads(base):
    found = run("ds_load_addtid_b32 v5 offset:8", base, [2, 5, 773], "ds_store_b32 v1, v2 offset:8")
    np.testing.assert_array_equal(found[773][ACTIVE], found[2][ACTIVE])


@pytest.mark.parametrize("base", BASES)
def test_store_writes_what_b0_writes(base):
    found = run(["ds_store_addtid_b32 v5 offset:8", "ds_load_b32 v6, v1 offset:8"], base, [5, 261, 774])
    np.testing.assert_array_equal(found[774][ACTIVE], found[261][ACTIVE])
