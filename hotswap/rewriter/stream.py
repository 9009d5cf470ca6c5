"""A draft read back as instructions, with the original's control flow, for the passes that see the edits."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotswap.isa import scan, vector_operands
from hotswap.rewriter.arrays import Flags, Indices, flagged
from hotswap.rewriter.draft import Draft
from hotswap.rewriter.modes import MAY_SET_STATE, MODE_ZERO, bank_writes, latest
from hotswap.rewriter.program import Program
from hotswap.rewriter.transfers import Transfer

UNBANKED = 4


class Operands(NamedTuple):
    """Physical VGPRs: a row for each instruction and a column for each operand."""

    first: NDArray[np.int16]
    width: NDArray[np.int16]
    in_any_bank: Flags  # the mode is in doubt, so only the low 8 bits of `first` are known
    role: NDArray[np.int16]
    access: NDArray[np.int16]

    def rows(self, which: Indices) -> "Operands":
        return Operands._make(np.take(field, which, axis=0) for field in self)


class Stream:
    def __init__(self, program: Program, draft: Draft) -> None:
        flow, self._program = program.flow, program
        self.code = scan(draft.words, draft.position(flow.forced_starts))
        size = len(self.code)
        self._first_of = np.searchsorted(self.code.starts, draft.position(flow.code.starts))
        counts = np.diff(self._first_of, append=size)
        last_of = self._first_of + counts - 1
        self.origin: Indices = np.repeat(np.arange(len(counts)), counts)
        self.reachable: Flags = np.repeat(flow.reachable, counts)
        self.falls = ~flagged(last_of[~flow.falls], size)
        self.is_pure_jump = flagged(last_of[program.paths.is_pure_jump], size)
        self.target: Indices = np.full(size, -1)
        self.target[last_of[flow.sources]] = self._first_of[flow.targets]
        # Calls, returns and computed jumps: what runs next is not followed.
        calls = flow.of_kind(Transfer.CALL, Transfer.SWAP_PC)
        self.leaves = flagged(
            last_of[np.concatenate([calls[flow.falls[calls]], flow.unknown_transfers])], size
        )
        self._writes = bank_writes(self.code, self.select(MAY_SET_STATE), program.modes.most_vgprs)

    def select(self, opcodes: Flags) -> Indices:
        return np.flatnonzero(opcodes.take(self.code.opcodes) & self.reachable)

    def operands(self, instructions: Indices) -> Operands:
        first, count, role, access = (
            part.astype(np.int16) for part in vector_operands(self.code, instructions)
        )
        possibilities = self._modes(instructions)[:, None]
        is_banked = role != UNBANKED
        ones = (possibilities >> 2 * role & 3).astype(np.int16) * is_banked
        zeros = possibilities >> 8 + 2 * role & 3
        return Operands(first + 256 * ones, count, ones & zeros != 0, role, access)

    def _modes(self, instructions: Indices) -> Indices:
        if (self._writes[1] == MODE_ZERO).all():
            return np.full(len(instructions), MODE_ZERO)
        # Every edit leaves the mode as it found it, so blocks are entered in the same modes as before.
        graph, modes = self._program.graph, self._program.modes
        blocks = graph.block_of(self.origin[instructions])
        return latest(
            self._writes, self._first_of[graph.firsts[blocks]], instructions, modes.entering_blocks[blocks]
        )
