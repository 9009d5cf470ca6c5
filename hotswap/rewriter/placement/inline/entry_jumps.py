"""The jump that a moved function leaves at its old entry, so that calls and pointers to it stay valid."""

import numpy as np

from hotswap.isa import encode, op
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.analysis.sgpr_liveness import USABLE, aligned_runs, lowest
from hotswap.rewriter.arrays import Indices, indices
from hotswap.rewriter.placement import jumps
from hotswap.rewriter.placement.inline.obstacles import Extents, Obstacles

LONGEST_ENTRY_JUMP = 7  # words: two waits and a wide far jump


class EntryJumps:
    """Leads each function in `leaving` to its word address in `targets`, or adds it to `obstacles`."""

    def __init__(
        self, program: Program, extents: Extents, obstacles: Obstacles, leaving: Indices, targets: Indices
    ) -> None:
        self._program, functions = program, program.functions
        self.jumps: list[tuple[int, list[int]]] = []  # a position, and the words to put there
        self.borrowed: list[tuple[int, int]] = []  # an instruction, and the SGPRs that a jump uses before it
        self.added_instructions = np.zeros(len(functions), np.int64)
        if not obstacles.can_name_copies:
            obstacles.add(leaving, "it would have to move, and no symbol table could name its new place")
        sources = functions.addresses[leaving] // 4
        is_far = np.abs(targets - sources) >= jumps.SHORT_REACH.stop
        if is_far.any():
            program.scalars.name_all(program.graph.family_of_function[leaving[is_far]])
        rows = np.stack([leaving, functions.starts[leaving], sources, targets, is_far], 1)
        for function, position, source, target, far in rows.tolist():
            words, count = self._far(function, source, target) if far else (jumps.branch(source, target), 1)
            if not words or position + len(words) > extents.limits[function]:
                obstacles.add(indices([function]), "it would have to move, and no jump fits at its old entry")
            self.added_instructions[function] = count
            self.jumps.append((position, words))

    def _far(self, function: int, source: int, target: int) -> tuple[list[int], int]:
        """The words, and how many instructions they are. There are none if every pair is live."""
        first = int(self._program.functions.firsts[function])
        scalars, family = self._program.scalars, self._program.family_of(first)
        pairs = aligned_runs(USABLE & ~scalars.named(family), 2)
        pairs = pairs or aligned_runs(scalars.free_before(family, first), 2)
        waits = [] if pairs else [*encode(op.s_wait_kmcnt(0)), *encode(op.s_wait_xcnt(0))]
        pairs = pairs or aligned_runs(USABLE & ~scalars.live(family).before(first), 2)
        if not pairs:
            return [], 0
        self.borrowed.append((first, 3 << lowest(pairs)))
        is_wide = not 0 < 4 * (target - source - len(waits) - 1) < 1 << 31
        jump = jumps.far_jump(lowest(pairs), source + len(waits), target, is_wide=is_wide)
        return waits + jump, len(waits) + 3
