"""A draft read back as instructions, with the original's control flow, for the passes that see the edits.

Invariant: an edit adds no transfer of control and leaves the bank mode as it found it. So a label moves to
the first instruction of its site's edit, a transfer is the last of its own, and the input's analysis
still holds. Every array here is indexed by drafted instruction.
"""

from functools import cached_property

import numpy as np

from hotswap.isa import scan
from hotswap.rewriter.analysis.control.transfers import Transfer
from hotswap.rewriter.analysis.modes import MAY_SET_STATE, MODE_ZERO, bank_writes, latest
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.arrays import Flags, Indices, distinct, flagged, indices, looked_up, offsets
from hotswap.rewriter.editing.coordinates import Drafted, Gaps, Originals
from hotswap.rewriter.editing.draft import Draft
from hotswap.rewriter.editing.operands import Operands


class Stream:
    def __init__(self, program: Program, draft: Draft) -> None:
        flow, self._program = program.flow, program
        self.code = scan(draft.words, draft.position(flow.forced_starts))
        size = len(self.code)
        self._sites = draft.sites
        firsts = self.code.starts.searchsorted(draft.position(flow.code.starts[draft.sites]))
        ends = self.code.starts.searchsorted(draft.position(flow.code.starts[draft.sites + 1]))
        gained = ends - firsts - 1  # instructions, by site
        self._added = offsets(gained)  # before each site
        self._site_ends = ends

        def last_of(originals: Indices) -> Indices:
            return self.first_of(originals + 1) - 1

        self.reachable: Flags = np.insert(flow.reachable, draft.sites.repeat(gained), True)
        self.falls = ~flagged(last_of(np.flatnonzero(~flow.falls)), size)
        self.is_pure_jump = flagged(last_of(np.flatnonzero(program.paths.is_pure_jump)), size)
        self.target: Indices = np.full(size, -1, np.int32)
        self.target[last_of(flow.sources)] = self.first_of(flow.targets)
        # Calls, returns and computed jumps: what runs next is not followed.
        calls = flow.of_kind(Transfer.CALL, Transfer.SWAP_PC)
        self.leaves = flagged(
            last_of(np.concatenate([calls[flow.falls[calls]], flow.unknown_transfers])), size
        )
        self._writes = bank_writes(
            self.code,
            self.select(MAY_SET_STATE),
            lambda found: program.modes.has_one_bank(self.origin(Drafted(found))),
        )

    def select(self, opcodes: Flags) -> Drafted:
        return Drafted(np.flatnonzero(looked_up(opcodes, self.code.opcodes) & self.reachable))

    def successors(self, instruction: int) -> list[int]:
        """What can run next, after an instruction that does not leave."""
        following = [instruction + 1] if self.falls.item(instruction) else []
        target = self.target.item(instruction)
        return following if target < 0 else [*following, target]

    def arrivals(self) -> Drafted:
        """Where a return, a computed jump or a call through a pointer may lead."""
        flow, functions = self._program.flow, self._program.functions
        callable_ = np.setdiff1d(flow.entries, functions.firsts[functions.of_kernels])
        labels = self.first_of(np.concatenate([callable_, flow.taken, flow.opaque_instructions]))
        return Drafted(np.concatenate([labels, np.flatnonzero(self.leaves & self.falls) + 1]))

    def position(self, gaps: Gaps) -> Indices:
        """Where each gap is among the draft's words."""
        following = np.where(gaps.is_after, gaps.instructions + 1, gaps.instructions)
        return self.code.starts[following]

    def origin(self, instructions: Drafted) -> Originals:
        """The original instruction whose place each has taken."""
        passed = self._site_ends.searchsorted(instructions, "right")
        originals = instructions - self._added[passed]
        next_site = np.append(self._sites, len(self.code))[passed]
        return Originals(indices(np.minimum(originals, next_site)))

    def first_of(self, originals: Indices) -> Indices:
        return indices(originals + self._added[self._sites.searchsorted(originals)])

    def operands(self, instructions: Drafted) -> Operands:
        return Operands.of(self.code, instructions, self._modes.take(instructions))

    @cached_property
    def _modes(self) -> Indices:
        """The possibilities for each instruction's bank mode, which changes only at a block or a write."""
        writers, values = self._writes
        if (values == MODE_ZERO).all():
            return np.full(len(self.code), MODE_ZERO, np.uint16)
        firsts = self.first_of(self._program.graph.firsts)
        changes = distinct(indices([0]), firsts, writers + 1)
        blocks = firsts.searchsorted(changes, "right") - 1
        modes = latest(self._writes, firsts[blocks], changes, self._program.modes.entering_blocks[blocks])
        return modes.astype(np.uint16).repeat(np.diff(changes, append=len(self.code)))
