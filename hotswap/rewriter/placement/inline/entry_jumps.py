"""The jump that a moved function leaves at its old entry, so that calls and pointers to it stay valid."""

import numpy as np

from hotswap.isa import encode, op
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.analysis.sgpr_liveness import USABLE, aligned_runs, lowest
from hotswap.rewriter.arrays import Indices, indices
from hotswap.rewriter.placement import jumps
from hotswap.rewriter.placement.inline.coordinates import WordAddresses
from hotswap.rewriter.placement.inline.extents import Extents
from hotswap.rewriter.placement.jumps import Borrowed, Jump


class EntryJumps:
    """Leads each function in `leaving` to its address in `targets`. Those that it cannot lead are `stuck`."""

    def __init__(self, program: Program, extents: Extents, leaving: Indices, targets: WordAddresses) -> None:
        self._program, functions = program, program.functions
        self.jumps: list[Jump] = []  # at positions in the text
        self.borrowed: list[Borrowed] = []
        self.added_instructions = np.zeros(len(functions), np.int64)
        stuck = []
        sources = functions.addresses[leaving] // 4
        is_far = np.abs(targets - sources) >= jumps.SHORT_REACH.stop
        if is_far.any():
            program.scalars.name_all(program.graph.family_of_function[leaving[is_far]])
        rows = np.stack([leaving, functions.starts[leaving], sources, targets, is_far], 1)
        for function, position, source, target, far in rows.tolist():
            words, count = self._far(function, source, target) if far else (jumps.branch(source, target), 1)
            if not words or position + len(words) > extents.limits[function]:
                stuck.append(function)
            self.added_instructions[function] = count
            self.jumps.append(Jump(position, words))
        self.stuck = indices(stuck)

    def _far(self, function: int, source: int, target: int) -> tuple[list[int], int]:
        """The words, and how many instructions they are. There are none if every pair is live."""
        first = int(self._program.functions.firsts[function])
        scalars, family = self._program.scalars, self._program.family_of(first)
        pairs = aligned_runs(USABLE & ~scalars.named(family), 2)
        if not pairs:
            pairs = aligned_runs(scalars.free_before(family, first), 2)
        waits: list[int] = []
        if not pairs:
            # A dead pair may still be awaiting a load, or be needed for the replay of one.
            waits = [*encode(op.s_wait_kmcnt(0)), *encode(op.s_wait_xcnt(0))]
            pairs = aligned_runs(USABLE & ~scalars.live(family).before(first), 2)
        if not pairs:
            return [], 0
        self.borrowed.append(Borrowed(first, jumps.pair_mask(lowest(pairs))))
        is_wide = not 0 < 4 * (target - source - len(waits) - 1) < 1 << 31
        jump = jumps.far_jump(lowest(pairs), source + len(waits), target, is_wide=is_wide)
        return waits + jump, len(waits) + jumps.FAR_INSTRUCTIONS
