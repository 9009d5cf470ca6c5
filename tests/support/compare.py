"""Runs a few instructions as B0 and their rewrite as A0, and compares all that they leave behind.

The kernel around them is in expert scheduling mode, has a partial EXEC mask, and keeps VCC and SCC live. It
uses v255 and s[98:101] for itself. s[2:3] points at 4096 seeded words of memory.
"""

from typing import NamedTuple

import numpy as np

import hotswap
import support
from hotswap.emulator import launch
from support.trace import PLACEMENTS, assert_verifies, lines

LANES = 32
PARTIAL = 0xF0F5_7FFE
ALL = 0xFFFF_FFFF
FINISH = ["s_wait_alu 0", "s_wait_loadcnt_dscnt 0", "s_wait_xcnt 0"]


class State(NamedTuple):
    vgprs: dict  # by physical number, a word for each lane
    sgprs: dict  # by name
    memory: np.ndarray


def assert_same(body, vgprs, *, sgprs=(), banks=0, exec_mask=PARTIAL, setup=(), lds=0, **options):
    """The rewrite of `body` verifies, and leaves what `body` does. Returns that `State`.

    `vgprs` are the physical registers to fill and compare: a list for seeded values, or a dictionary of
    values with None for seeded ones. `sgprs` names more registers to compare. `setup` runs in all lanes and
    in bank 0, and `body` under the bank mode `banks`. `options` go to `hotswap.rewrite`.
    """
    __tracebackhide__ = True
    vgprs = vgprs if isinstance(vgprs, dict) else dict.fromkeys(vgprs)
    sgprs = ["vcc_lo", "s98", "s99", *sgprs]  # the second holds SCC and the third EXEC
    source = _around(body, vgprs, sgprs, banks, exec_mask, setup)
    original = support.build(source, vgprs=1024, sgprs=104, lds=lds, args=("pointer", "pointer"))
    expected = _run(original, "b0", vgprs, sgprs)
    for placement in PLACEMENTS:
        output = hotswap.rewrite(original, **{"placement": placement} | options).data
        assert_verifies(original, output)
        actual = _run(output, "a0", vgprs, sgprs)
        for index in vgprs:
            np.testing.assert_array_equal(actual.vgprs[index], expected.vgprs[index], f"v{index}")
        assert actual.sgprs == expected.sgprs
        np.testing.assert_array_equal(actual.memory, expected.memory, "memory")
    return actual


def _around(body, vgprs, sgprs, banks, exec_mask, setup):
    loads, stores = [], []
    for row, index in enumerate(vgprs):
        bank, name, place = index // 256, f"v{index % 256}", f"s[100:101] offset:{4 * LANES * row}"
        loads.append(_in_mode(bank << 6, f"global_load_b32 {name}, v255, {place}"))
        stores.append(_in_mode(bank << 2, f"global_store_b32 v255, {name}, {place}"))
    for row, name in enumerate(sgprs, len(vgprs)):
        place = f"s[100:101] offset:{4 * LANES * row}"
        stores.append([FINISH, f"v_mov_b32 v0, {name}", FINISH, f"global_store_b32 v255, v0, {place}"])
    return lines(
        "s_setreg_imm32_b32 hwreg(26, 0, 2), 2",
        "s_load_b64 s[100:101], s[0:1], 0",
        "s_load_b64 s[2:3], s[0:1], 8",
        "v_lshlrev_b32 v255, 2, v0",
        "s_wait_kmcnt 0",
        FINISH,
        loads,
        FINISH,
        "s_mov_b32 vcc_lo, 0x13579bdf",
        "s_cmp_eq_u32 0, 0",
        setup,
        FINISH,
        f"s_mov_b32 exec_lo, {exec_mask:#x}",
        _in_mode(banks, [body, FINISH]),
        "s_cselect_b32 s98, 1, 0",
        "s_mov_b32 s99, exec_lo",
        "s_mov_b32 exec_lo, -1",
        stores,
        "s_endpgm",
    )


def _in_mode(mode, code):
    if not mode:
        return code
    return ["s_wait_xcnt 0", f"s_set_vgpr_msb {mode}", code, "s_wait_xcnt 0", f"s_set_vgpr_msb {mode << 8}"]


def _run(image, stepping, vgprs, sgprs):
    random = np.random.default_rng(0)
    rows = random.integers(1 << 32, size=(len(vgprs) + len(sgprs), LANES), dtype=np.uint32)
    memory = random.integers(1 << 32, size=4096, dtype=np.uint32)
    for row, values in enumerate(vgprs.values()):
        if values is not None:
            rows[row] = values
    launch(image, "kernel", args=[rows, memory], stepping=stepping)
    scalars = dict(zip(sgprs, rows[len(vgprs) :, 0].tolist(), strict=True))
    return State(dict(zip(vgprs, rows, strict=False)), scalars, memory)
