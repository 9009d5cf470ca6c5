"""Which lane and which bits of a WMMA's registers hold each element of its matrices."""

from functools import cache

import numpy as np

from hotswap.emulator.number_formats import Array
from hotswap.isa.hardware import LANES

# By element width: how many consecutive values of K a lane holds before the other half-wave takes over.
_RUNS = {32: 2, 16: 8, 8: 16, 6: 32, 4: 32}


def _addresses(lane: Array, bit: Array) -> Array:
    """Where a bit of a lane's registers lies in the register file, counted from the first of them."""
    addresses: Array = (bit // 32 * LANES + lane) * 32 + bit % 32
    return addresses


class FactorLayout:
    """A, or the transpose of B: `rows` by `depth` elements of `bits` bits."""

    def __init__(self, rows: int, depth: int, bits: int) -> None:
        row, k = np.indices((rows, depth))
        run = _RUNS[bits]
        lane = row % 16 + 16 * (k // run % 2)
        bit = (row // 16 * (depth // 2) + k // (2 * run) * run + k % run) * bits
        self._bits = bits
        self._unit = np.dtype(f"u{max(bits // 8, 1)}")
        first = _addresses(lane, bit)
        self._first = first // (8 * self._unit.itemsize)
        # The elements of a word are neighbours in the matrix too, unless they have 6 bits.
        self._words = (first // 32)[:, :: 32 // bits].copy()
        self._last = _addresses(lane, bit + bits - 1) // 8
        self._shift = (first % 8).astype(np.uint8)

    def codes(self, registers: Array) -> Array:
        if self._bits >= 8:
            elements: Array = registers.take(self._words).view(self._unit)
            return elements
        units = registers.view(self._unit)
        codes: Array = units.take(self._first)
        if self._bits == 6:  # these straddle bytes, and registers too
            codes = codes | units.take(self._last).astype(np.uint16) << 8
        codes = codes >> self._shift & (1 << self._bits) - 1
        return codes


class AccumulatorLayout:
    """C or D: `rows` by 16 elements of 16 or 32 bits."""

    def __init__(self, rows: int, bits: int) -> None:
        row, column = np.indices((rows, 16))
        self._unit = np.dtype(f"u{bits // 8}")
        self._places = _addresses(column + 16 * (row // 8 % 2), (row // 16 * 8 + row % 8) * bits) // bits
        self._elements = np.argsort(self._places, axis=None)

    def codes(self, registers: Array) -> Array:
        return registers.view(self._unit).take(self._places)

    def registers(self, codes: Array) -> Array:
        return codes.take(self._elements).view(np.uint32).reshape(-1, LANES)


factor_layout = cache(FactorLayout)
accumulator_layout = cache(AccumulatorLayout)


@cache
def scale_places(rows: int, block: int, upper_lanes: bool) -> Array:
    """For each element of a factor with K = 128, the byte of the scale registers that applies to it."""
    row, k = np.indices((rows, 128))
    return _addresses(row + 16 if upper_lanes and rows == 16 else row, k // block * 8) // 8
