"""The draft with room made for islands and longer sequences, and each function's own branches aimed.

Invariant: nothing here depends on where a function goes. Every branch within an inline function reaches its
target, directly or through islands, unless it is in `stuck`.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from hotswap.isa.hardware import S_CODE_END, S_NOP
from hotswap.rewriter.analysis.clauses import IS_CLAUSE, clause_members
from hotswap.rewriter.analysis.control.transfers import Transfer
from hotswap.rewriter.analysis.entries import opening_writes
from hotswap.rewriter.analysis.followers import leaders
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.arrays import Flags, Indices, find, flagged, indices, ranges, with_room
from hotswap.rewriter.editing.draft import Draft
from hotswap.rewriter.placement import jumps
from hotswap.rewriter.placement.inline.coordinates import DraftPositions, Places, TextPositions
from hotswap.rewriter.placement.inline.islands import Berths, Islands

IS_SHORT = flagged(
    indices([Transfer.BRANCH, Transfer.JUMP, Transfer.CALL, Transfer.ADD_PC]), Transfer.FILL + 1
)


class Extension(NamedTuple):
    """What an instruction gains when its reference is repaired."""

    words: int
    instructions: int


class Branches(NamedTuple):
    """Instructions, and those that they lead to."""

    sources: Indices
    targets: Indices


class Spaced:
    def __init__(
        self, program: Program, draft: Draft, is_inline: Flags, extensions: dict[int, Extension]
    ) -> None:
        self._program, self._draft, self.functions = program, draft, np.flatnonzero(is_inline)
        extended = indices(list(extensions))
        # Branches to other functions can be aimed only once addresses are known.
        inner, self.outward = self._short_branches(is_inline, extended)

        after = self._drafted(extended + 1).tolist()
        reserved = {at: extension.words for at, extension in zip(after, extensions.values(), strict=True)}
        islands = Islands(reserved, self._find_berths)
        sources = self._own_positions(inner.sources)
        first_hops, is_stuck = islands.route(sources, self._drafted(inner.targets))
        self.stuck: Indices = inner.sources[is_stuck]

        spacing = self._spacing = islands.spacing
        # Only branches and address sequences are changed, and trampolines copy neither, so the draft can be
        # shared.
        self.words = draft.words
        if spacing.counts:
            self.words = with_room(draft.words, spacing.positions, spacing.sizes, S_CODE_END)
        places = spacing(sources)
        self.aim(inner.sources, places, first_hops - places - 1)
        for jump in islands.words():
            self.words[jump.at : jump.at + len(jump.words)] = jump.words

        code, functions = program.code, program.functions
        self._origins = TextPositions(draft.origin(spacing.positions))  # before which room was made
        is_island = find(indices(sorted(islands.destinations)), spacing.positions) >= 0
        hosts = functions.of(np.searchsorted(code.starts, self._origins[is_island]))
        self.added_jumps = np.zeros(len(functions), np.int64)
        np.add.at(self.added_jumps, hosts, spacing.sizes[is_island])
        self.added_instructions = self.added_jumps.copy()
        counts = [extension.instructions for extension in extensions.values()]
        np.add.at(self.added_instructions, functions.of(extended), counts)

    def start(self, positions: TextPositions) -> Places:
        """The places of the instructions at these positions, with any edits before them."""
        return self._spacing(DraftPositions(self._draft.position(positions)))

    def place(self, instructions: Indices) -> Places:
        """The places of control instructions themselves."""
        return self._spacing(self._own_positions(instructions))

    def shifted(self) -> TextPositions:
        """The instructions' starts that have come to lie further from what is before them."""
        grown = self._draft.sites[self._draft.growth > 0]
        return TextPositions(np.append(self._program.code.starts[grown + 1], self._origins))

    def aim(self, branches: Indices, places: Places, distances: Indices) -> None:
        program = self._program
        is_add = program.flow.kinds[branches] == Transfer.ADD_PC
        self.words[ranges(places[is_add], program.code.lengths[branches[is_add]].astype(np.int64))] = S_NOP
        self.words[places[is_add]] = jumps.S_BRANCH
        self.words[places] = self.words[places] & 0xFFFF0000 | distances.astype(np.uint16)

    def release(self) -> None:
        """Once the words are written, free all that is as large as the code."""
        del self.words
        vars(self).pop("_is_unbreakable", None)

    def _short_branches(self, is_inline: Flags, extended: Indices) -> tuple[Branches, Branches]:
        """Those that stay within their function, and those that leave it. An extended call is neither."""
        flow, functions = self._program.flow, self._program.functions
        owners = functions.of(flow.sources)
        is_short = is_inline[owners] & IS_SHORT.take(flow.kinds[flow.sources])
        rows = find(flow.sources, extended)
        is_short[rows[rows >= 0]] = False
        stays = (flow.targets >= functions.firsts[owners]) & (flow.targets < functions.ends[owners])
        is_inner, is_outward = is_short & stays, is_short & ~stays
        return (
            Branches(flow.sources[is_inner], flow.targets[is_inner]),
            Branches(flow.sources[is_outward], flow.targets[is_outward]),
        )

    def _drafted(self, instructions: Indices) -> DraftPositions:
        """Where instructions start in the draft, with any edits before them."""
        return DraftPositions(self._draft.position(self._program.code.starts[instructions]))

    def _own_positions(self, instructions: Indices) -> DraftPositions:
        """Where control instructions are in the draft. Edits may come before one, but never after."""
        code = self._program.code
        lengths = code.lengths[instructions].astype(np.int64)
        return DraftPositions(self._draft.position(code.starts[instructions] + lengths) - lengths)

    def _find_berths(self, low: int, high: int) -> Berths:
        flow = self._program.flow
        first, end = np.searchsorted(flow.code.starts, self._draft.origin(indices([low, high + 1])))
        berths = first + np.flatnonzero(flow.reachable[first:end] & ~self._is_unbreakable[first:end])
        positions = self._drafted(berths)
        is_sheltered = ~flow.falls[berths - 1] | ~flow.reachable[berths - 1]
        is_within = (positions >= low) & (positions <= high)
        return Berths(
            DraftPositions(positions[is_within & is_sheltered]), DraftPositions(positions[is_within])
        )

    @cached_property
    def _is_unbreakable(self) -> Flags:
        """The instructions before which no island may go."""
        program, flow = self._program, self._program.flow
        clauses = flow.select(IS_CLAUSE)
        kept = clauses[find(self._draft.sites, clauses) < 0]
        inside = flagged(clause_members(program, kept)[0], len(flow.code))
        for found in flow.sequences:
            inside[found.start + 1 : max(found.transfer or 0, *found.steps, *found.prefetches, 0) + 1] = True
        inside[leaders(program) + 1] = inside[opening_writes(program)] = True
        return inside
