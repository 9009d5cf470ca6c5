"""The physical VGPRs of many instructions at once.

Invariant: where the bank is in doubt, an operand counts as lying in every bank. Answers err towards overlap.
"""

import struct
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotswap.isa import READ, WRITE, Code, vector_operands
from hotswap.isa.hardware import VGPR_BANK, VGPR_BLOCK, VGPR_COUNT
from hotswap.rewriter.arrays import Flags, Indices

# A set of accesses has a bit for the read of each VGPR, and from here on one for its write.
_WRITES = 2 * VGPR_COUNT
EVERY_ACCESS = -1

_EVERY_BLOCK = ~np.uint64(0)
_RUN_OF_BITS = np.array([0, 0b1, 0b11, 0b111, 0b1111], np.uint64)  # by length
_EVERY_BANK = sum(1 << first for first in range(0, VGPR_COUNT, VGPR_BANK))
_WITHIN_BANK = VGPR_BANK - 1
_OPERAND = np.dtype(
    [("first", np.int16), ("width", np.uint8), ("in_any_bank", np.bool_), ("access", np.uint8)]
)
_OPERAND_FORMAT = "=" + "".join(_OPERAND[field].char for field in _OPERAND.names or ())


class Registers(NamedTuple):
    """The VGPRs of one instruction, a bit for each."""

    reads: int
    writes: int

    def accesses(self) -> int:
        return self.reads | self.writes << _WRITES

    def barred(self) -> int:
        """The accesses that clash with the instruction while it runs."""
        return self.writes | (self.reads | self.writes) << _WRITES


class Operands(NamedTuple):
    """A row for each operand and a column for each instruction. Width 0 is no operand."""

    first: NDArray[np.int16]
    width: NDArray[np.uint8]
    in_any_bank: Flags  # the mode is in doubt, so only the low 8 bits of `first` are known
    role: NDArray[np.uint8]
    access: NDArray[np.uint8]

    @classmethod
    def of(cls, code: Code, instructions: Indices, possibilities: Indices) -> "Operands":
        """`possibilities` are those of each instruction's bank mode, as `analysis.modes` has them."""
        found = vector_operands(code, instructions)
        width = np.ascontiguousarray(found.count.T)
        used = np.flatnonzero(width.any(axis=1)).max(initial=0) + 1
        role, access = (np.ascontiguousarray(part[:, :used].T) for part in (found.role, found.access))
        modes = possibilities.astype(np.uint16)
        may_be_zero, may_be_one = modes >> np.uint16(8), modes & np.uint16(0xFF)
        bank = _field(may_be_one, role)
        first = (bank * VGPR_BANK).astype(np.int16) + found.first[:, :used].T
        return cls(first, width[:used], bank & _field(may_be_zero, role) != 0, role, access)

    def blocks(self) -> NDArray[np.uint64]:
        """A bit for each block of 16 registers that an operand may touch."""
        first, last = self.first // VGPR_BLOCK, (self.first + self.width - 1) // VGPR_BLOCK
        bits = _RUN_OF_BITS.take(last - first + 1) << first.astype(np.uint8)
        return np.where(self.in_any_bank, _EVERY_BLOCK, bits) if self.in_any_bank.any() else bits

    def overlap(self, ones: Indices, others: Indices) -> Flags:
        """For pairs of instructions, whether each operand of the one may overlap each of the other."""
        width = self.width.take(ones, axis=1)[:, None].astype(np.int16)
        other_width = self.width.take(others, axis=1).astype(np.int16)
        distance = self.first.take(others, axis=1) - self.first.take(ones, axis=1)[:, None]
        overlaps = (distance < width) & (-distance < other_width)
        if self.in_any_bank.any():
            is_doubtful = self.in_any_bank[:, None, ones] | self.in_any_bank[:, others]
            ahead, behind = distance & _WITHIN_BANK, -distance & _WITHIN_BANK
            overlaps |= is_doubtful & ((ahead < width) | (behind < other_width))
        return np.logical_and(overlaps, (width > 0) & (other_width > 0))

    def registers(self) -> list[Registers]:
        """For each instruction."""
        return unpacked(self.packed())

    def packed(self) -> NDArray[np.void]:
        """Each instruction's operands as bytes. Most are the same as another's, so they key a cache."""
        table = np.empty(self.first.T.shape, _OPERAND)
        table["first"], table["width"] = self.first.T, self.width.T
        table["in_any_bank"], table["access"] = self.in_any_bank.T, self.access.T
        whole_row = np.dtype((np.void, _OPERAND.itemsize * len(self.first)))
        return table.view(whole_row).ravel()


def unpacked(packed: NDArray[np.void]) -> list[Registers]:
    return list(map(_registers, packed.tolist()))


def _field(modes: NDArray[np.uint16], role: NDArray[np.uint8]) -> NDArray[np.uint16]:
    """A mode has two bits for each of the roles 0 to 3. An unbanked operand's role is higher, and gives 0."""
    return (modes >> 2 * role) & np.uint16(0b11)


@lru_cache(maxsize=1 << 14)
def _registers(operands: bytes) -> Registers:
    reads = writes = 0
    for first, width, in_any_bank, access in struct.iter_unpack(_OPERAND_FORMAT, operands):
        run = (1 << width) - 1
        registers = (run << first % VGPR_BANK) * _EVERY_BANK if in_any_bank else run << first
        if access & READ:
            reads |= registers
        if access & WRITE:
            writes |= registers
    return Registers(reads, writes)
