"""DPP: an instruction's first source comes from other lanes."""

import numpy as np

from hotswap.emulator.number_formats import Array
from hotswap.emulator.semantics.vector.operands import Modifiers, Reader
from hotswap.emulator.wave import NotModelled, Wave
from hotswap.isa.hardware import LANES

_LANE = np.arange(LANES)


class Shuffle:
    def __init__(self, modifiers: Modifiers) -> None:
        self._fetch_inactive = modifiers.take("fi")
        if modifiers.instruction.opcode.dpp == 8:
            column = modifiers.take("dpp8") >> 3 * (_LANE % 8) & 7
            self._sources, self._in_range = _LANE & ~7 | column, np.full(LANES, True)
            self._enabled, self._zero_if_missing = np.full(LANES, True), True
        else:
            column = _source_columns(modifiers.take("dpp_ctrl"))
            self._sources, self._in_range = _LANE & 16 | column & 15, (column >= 0) & (column < 16)
            rows, banks = modifiers.take("row_mask"), modifiers.take("bank_mask")
            self._enabled = rows >> _LANE // 16 & banks >> _LANE // 4 % 4 & 1 != 0
            self._zero_if_missing = bool(modifiers.take("bound_ctrl"))

    def reader(self, registers: Reader) -> Reader:
        return lambda wave: np.where(self._present(wave), registers(wave)[..., self._sources], 0)

    def written(self, wave: Wave) -> Array:
        lanes: Array = wave.active & self._enabled
        return lanes if self._zero_if_missing else lanes & self._present(wave)

    def _present(self, wave: Wave) -> Array:
        present: Array = (
            self._in_range if self._fetch_inactive else self._in_range & wave.active[self._sources]
        )
        return present


def _source_columns(control: int) -> Array:
    """Where in its row of 16 each lane reads. A column outside the row has no value."""
    column, amount = _LANE % 16, control & 15
    if control < 0x100:
        return column & 12 | control >> 2 * (column % 4) & 3  # quad_perm
    patterns: dict[int, Array] = {
        0x100 + amount: column + amount,  # row_shl
        0x110 + amount: column - amount,  # row_shr
        0x120 + amount: (column - amount) % 16,  # row_ror
        0x140: column ^ 15,  # row_mirror
        0x141: column ^ 7,  # row_half_mirror
        0x150 + amount: np.full(LANES, amount),  # row_share
        0x160 + amount: column ^ amount,  # row_xmask
    }
    if control not in patterns:
        raise NotModelled(f"DPP control {control:#x}")
    return patterns[control]
