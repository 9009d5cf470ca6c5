"""The draft with room made for islands and longer sequences, and each function's own branches aimed.

None of this depends on where a function goes. A *place* is an index into `words`.
"""

from functools import cached_property

import numpy as np

from hotswap.rewriter.analysis.clauses import IS_CLAUSE, clause_members
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.analysis.text import S_CODE_END, S_NOP
from hotswap.rewriter.analysis.transfers import Transfer
from hotswap.rewriter.arrays import Flags, Indices, find, flagged, indices, ranges
from hotswap.rewriter.editing.draft import Draft
from hotswap.rewriter.placement import jumps
from hotswap.rewriter.placement.inline.fixups import References
from hotswap.rewriter.placement.inline.islands import Islands
from hotswap.rewriter.placement.inline.obstacles import Obstacles

IS_SHORT = flagged(
    indices([Transfer.BRANCH, Transfer.JUMP, Transfer.CALL, Transfer.ADD_PC]), Transfer.FILL + 1
)


class Spaced:
    def __init__(
        self, program: Program, draft: Draft, obstacles: Obstacles, is_inline: Flags, references: References
    ) -> None:
        self._program, self._draft = program, draft
        code, flow, functions = program.code, program.flow, program.functions
        owners = functions.of(flow.sources)
        is_short = is_inline[owners] & IS_SHORT.take(flow.kinds[flow.sources])
        is_short[find(flow.sources, indices(list(references.long_calls)))] = False
        is_inner = is_short & (flow.targets >= functions.firsts[owners])
        is_inner &= flow.targets < functions.ends[owners]
        # Branches to other functions, and their targets. They can be aimed only once addresses are known.
        self.outward = flow.sources[is_short & ~is_inner], flow.targets[is_short & ~is_inner]

        extra = references.extra_words()
        extended = indices(list(extra))
        after = draft.position(code.starts[extended + 1])
        islands = Islands(dict(zip(after.tolist(), extra.values(), strict=True)), self._find_berths)
        sources = self._own_positions(flow.sources[is_inner])
        goals, stuck = islands.route(sources, draft.position(code.starts[flow.targets[is_inner]]))
        obstacles.add(owners[is_inner][find(np.sort(stuck), sources) >= 0], "a branch would be out of range")

        spacing = self._spacing = islands.spacing
        # Only branches and address sequences are changed, and trampolines copy neither, so the draft can be
        # shared.
        self.words = draft.words
        if spacing.counts:
            self.words = np.insert(draft.words, np.repeat(spacing.positions, spacing.sizes), S_CODE_END)
        self.aim(flow.sources[is_inner], spacing(sources), goals - spacing(sources) - 1)
        for first, words in islands.words():
            self.words[first : first + len(words)] = words

        self.origins = draft.origin(spacing.positions)  # the original positions before which room was made
        is_island = find(indices(sorted(islands.destinations)), spacing.positions) >= 0
        hosts = functions.of(np.searchsorted(code.starts, self.origins[is_island]))
        self.added_jumps = np.zeros(len(functions), np.int64)
        np.add.at(self.added_jumps, hosts, spacing.sizes[is_island])
        self.added_instructions = self.added_jumps.copy()
        counts = [2 if index in references.long_calls else 1 for index in extra]
        np.add.at(self.added_instructions, functions.of(extended), counts)

    def start(self, positions: Indices) -> Indices:
        """The places of the instructions at these original positions, with any edits before them."""
        return self._spacing(self._draft.position(positions))

    def place(self, instructions: Indices) -> Indices:
        """The places of control instructions themselves."""
        return self._spacing(self._own_positions(instructions))

    def aim(self, branches: Indices, places: Indices, distances: Indices) -> None:
        program = self._program
        is_add = program.flow.kinds[branches] == Transfer.ADD_PC
        self.words[ranges(places[is_add], program.code.lengths[branches[is_add]].astype(np.int64))] = S_NOP
        self.words[places[is_add]] = jumps.branch(0, 1)[0]
        self.words[places] = self.words[places] & 0xFFFF0000 | distances.astype(np.uint16)

    def _own_positions(self, instructions: Indices) -> Indices:
        """Where control instructions are in the draft. Edits may come before one, but never after."""
        code = self._program.code
        lengths = code.lengths[instructions].astype(np.int64)
        return self._draft.position(code.starts[instructions] + lengths) - lengths

    def _find_berths(self, low: int, high: int) -> tuple[Indices, Indices]:
        flow = self._program.flow
        first, end = np.searchsorted(flow.code.starts, self._draft.origin(indices([low, high + 1])))
        berths = first + np.flatnonzero(flow.reachable[first:end] & ~self._is_unbreakable[first:end])
        positions = self._draft.position(flow.code.starts[berths])
        is_sheltered = ~flow.falls[berths - 1] | ~flow.reachable[berths - 1]
        is_within = (positions >= low) & (positions <= high)
        return positions[is_within & is_sheltered], positions[is_within]

    @cached_property
    def _is_unbreakable(self) -> Flags:
        """The instructions before which no island may go."""
        program, flow = self._program, self._program.flow
        clauses = flow.select(IS_CLAUSE)
        kept = clauses[find(self._draft.sites, clauses) < 0]
        inside = flagged(clause_members(program, kept)[0], len(flow.code))
        for found in flow.sequences:
            inside[found.start + 1 : max(found.transfer or 0, *found.steps, *found.prefetches, 0) + 1] = True
        return inside
