"""A draft read back as instructions, with the original's control flow, for the passes that see the edits."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotswap.isa import scan, vector_operands
from hotswap.rewriter.analysis.modes import MAY_SET_STATE, MODE_ZERO, bank_writes, latest
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.analysis.transfers import Transfer
from hotswap.rewriter.arrays import Flags, Indices, flagged, indices, looked_up, offsets
from hotswap.rewriter.editing.draft import Draft

_SPANS = np.array([0, 1, 3, 7, 15], np.uint64)


class Operands(NamedTuple):
    """Physical VGPRs: a row for each operand and a column for each instruction. Width 0 is no operand."""

    first: NDArray[np.int16]
    width: NDArray[np.uint8]
    in_any_bank: Flags  # the mode is in doubt, so only the low 8 bits of `first` are known
    role: NDArray[np.uint8]
    access: NDArray[np.uint8]

    def blocks(self) -> NDArray[np.uint64]:
        """A bit for each block of 16 registers that an operand may touch."""
        first, last = self.first >> 4, self.first + self.width - 1 >> 4
        bits = _SPANS.take(last - first + 1) << first.astype(np.uint8)
        return np.where(self.in_any_bank, ~np.uint64(0), bits) if self.in_any_bank.any() else bits

    def overlap(self, ones: Indices, others: Indices) -> Flags:
        """For pairs of instructions, whether each operand of the one may overlap each of the other."""
        width, other_width = (
            self.width[:, None, ones].astype(np.int16),
            self.width[:, others].astype(np.int16),
        )
        distance = self.first[:, others] - self.first[:, None, ones]
        overlaps = (distance < width) & (-distance < other_width)
        if self.in_any_bank.any():
            is_doubtful = self.in_any_bank[:, None, ones] | self.in_any_bank[:, others]
            overlaps |= is_doubtful & ((distance & 255 < width) | (-distance & 255 < other_width))
        return np.logical_and(overlaps, (width > 0) & (other_width > 0))


class Stream:
    def __init__(self, program: Program, draft: Draft) -> None:
        flow, self._program = program.flow, program
        self.code = scan(draft.words, draft.position(flow.forced_starts))
        size = len(self.code)
        self._sites = draft.sites
        edges = flow.code.starts[draft.sites + np.array([[0], [1]])]
        firsts, ends = self.code.starts.searchsorted(draft.position(edges))
        self._added = offsets(ends - firsts - 1)  # instructions, before each site
        self._site_ends = ends

        def last_of(originals: Indices) -> Indices:
            return self._first_of(originals + 1) - 1

        self.reachable: Flags = np.insert(flow.reachable, draft.sites.repeat(ends - firsts - 1), True)
        self.falls = ~flagged(last_of(np.flatnonzero(~flow.falls)), size)
        self.is_pure_jump = flagged(last_of(np.flatnonzero(program.paths.is_pure_jump)), size)
        self.target: Indices = np.full(size, -1, np.int32)
        self.target[last_of(flow.sources)] = self._first_of(flow.targets)
        # Calls, returns and computed jumps: what runs next is not followed.
        calls = flow.of_kind(Transfer.CALL, Transfer.SWAP_PC)
        self.leaves = flagged(
            last_of(np.concatenate([calls[flow.falls[calls]], flow.unknown_transfers])), size
        )
        self._writes = bank_writes(self.code, self.select(MAY_SET_STATE), program.modes.most_vgprs)

    def select(self, opcodes: Flags) -> Indices:
        return np.flatnonzero(looked_up(opcodes, self.code.opcodes) & self.reachable)

    def origin(self, instructions: Indices) -> Indices:
        """The original instruction whose place each has taken."""
        passed = self._site_ends.searchsorted(instructions, "right")
        originals = instructions - self._added[passed]
        return indices(np.minimum(originals, np.append(self._sites, len(self.code))[passed]))

    def _first_of(self, originals: Indices) -> Indices:
        return indices(originals + self._added[self._sites.searchsorted(originals)])

    def operands(self, instructions: Indices) -> Operands:
        found = vector_operands(self.code, instructions)
        used = np.bitwise_or.reduce(found.count.view(np.uint64), axis=None).item().bit_length() + 7 >> 3
        rows: list[NDArray[Any]] = [np.ascontiguousarray(part[:, : max(used, 1)].T) for part in found]
        first, width, role, access = rows
        possibilities = self._modes(instructions).astype(np.uint16)
        # An unbanked operand's role shifts both halves of the possibilities out of sight.
        ones, zeros = (half >> 2 * role & 3 for half in (possibilities & 0xFF, possibilities >> 8))
        return Operands(first + (ones << 8).astype(np.int16), width, ones & zeros != 0, role, access)

    def _modes(self, instructions: Indices) -> Indices:
        if (self._writes[1] == MODE_ZERO).all():
            return np.full(len(instructions), MODE_ZERO)
        # Every edit leaves the mode as it found it, so blocks are entered in the same modes as before.
        graph, modes = self._program.graph, self._program.modes
        firsts = self._first_of(graph.firsts)
        blocks = firsts.searchsorted(instructions, "right") - 1
        return latest(self._writes, firsts[blocks], instructions, modes.entering_blocks[blocks])
