"""Inline placement: lays functions out afresh with their edits in line, so that a site costs no jump.

A function stays where it is if it still fits, and otherwise moves to vacated or appended space. A kernel's
descriptor is pointed at it; anything that can be called or pointed to leaves a jump at its old entry.

Three numberings meet here, all in words: *positions* in the original text or in the draft; *places* in the
draft once islands and longer sequences have been spaced in; and addresses in the image.
"""

from functools import cached_property

import numpy as np

from hotswap.elf import CodeMap
from hotswap.isa import encode, op
from hotswap.rewriter import jumps
from hotswap.rewriter.arrays import Flags, Indices, Words, distinct, find, flagged, indices, ranges
from hotswap.rewriter.draft import Draft
from hotswap.rewriter.islands import Islands
from hotswap.rewriter.obstacles import Extents, Obstacles
from hotswap.rewriter.patching import IS_CLAUSE, clause_members
from hotswap.rewriter.program import Program
from hotswap.rewriter.references import Locator, References
from hotswap.rewriter.scalars import USABLE, aligned_runs, lowest
from hotswap.rewriter.space import allocate
from hotswap.rewriter.text import S_CODE_END, S_NOP
from hotswap.rewriter.transfers import Transfer

LEAST_GUARD = 96  # words that the instruction fetcher may read past the last instruction
LONGEST_ENTRY_JUMP = 7
IS_SHORT = flagged(
    indices([Transfer.BRANCH, Transfer.JUMP, Transfer.CALL, Transfer.ADD_PC]), Transfer.FILL + 1
)


class Inline:
    """Lays out the functions in `is_inline`. Any that turn out not to allow it are added to `obstacles`."""

    def __init__(
        self, program: Program, draft: Draft, extents: Extents, obstacles: Obstacles, is_inline: Flags
    ) -> None:
        self._program, self._draft, self._extents, self._obstacles = program, draft, extents, obstacles
        self._is_inline, self.functions = is_inline, np.flatnonzero(is_inline)
        self._references = References(program, is_inline)
        # Jumps, and instructions other than the draft's, for each function.
        self._added_within = np.zeros((2, len(is_inline)), np.int64)
        self._outward = self._space_out(self._references)

    def settle(self, start: int) -> None:
        """Give out the addresses, appending from `start` on."""
        self.added_jumps, self.added_instructions = self._added_within.copy()
        self.borrowed: list[tuple[int, int]] = []  # an instruction, and the SGPRs that a jump uses before it
        self._entry_jumps: list[tuple[int, list[int]]] = []
        self._find_addresses(start)
        self._aim_outward(*self._outward)
        failed = self._references.repair(Locator(self._words, self._place, self._address, self._follow))
        self._obstacles.add(
            self._program.functions.of(indices(failed)), "a prefetch would be out of reach of its target"
        )
        self._plan_entry_jumps()

    def write(self, text: Words, appended: Words, start: int) -> None:
        """`appended` holds the words from the address `start` on."""
        program, moved = self._program, self.functions[self.is_moved]
        starts = program.functions.starts[moved]
        for low, high in zip(starts.tolist(), self._extents.limits[moved].tolist(), strict=True):
            text[low:high] = S_CODE_END
        positions = program.text.positions(4 * self.addresses)
        rows = np.stack([self._firsts, self._sizes, self.addresses - start, positions], 1)
        for first, size, beyond, position in rows.tolist():
            within = min(size, max(-beyond, 0))
            text[position : position + within] = self._words[first : first + within]
            if within < size:
                appended[beyond + within : beyond + size] = self._words[first + within : first + size]
        ends = (self.addresses + self._sizes)[self._needs_fence]
        text[program.text.positions(4 * (ends[ends <= start] - 1))] = S_CODE_END
        appended[ends[ends > start] - 1 - start] = S_CODE_END
        for position, words in self._entry_jumps:
            text[position : position + len(words)] = words

    def code_map(self) -> CodeMap:
        program, functions, draft = self._program, self.functions, self._draft
        starts, ends = program.functions.starts[functions], self._extents.ends[functions]
        grown = draft.sites[draft.growth > 0]
        steps = distinct(starts, program.code.starts[grown + 1], self._spaced_positions)
        rows = np.searchsorted(starts, steps, "right") - 1
        is_inside = (rows >= 0) & (steps < ends[rows])
        steps, rows = steps[is_inside], rows[is_inside]
        new = self._spacing(draft.position(steps)) - self._firsts[rows] + self.addresses[rows]
        old = program.text.addresses(steps)
        old_starts = program.functions.addresses[functions]
        new_ends = 4 * (self.addresses + self._sizes - self._needs_fence)
        return CodeMap(
            old_starts,
            old_starts + 4 * (ends - starts),
            4 * self.addresses,
            new_ends,
            self._keeps_entry,
            old,
            4 * new - old,
        )

    def _own_positions(self, instructions: Indices) -> Indices:
        """Where control instructions are in the draft. Edits may come before one, but never after."""
        code = self._program.code
        lengths = code.lengths[instructions].astype(np.int64)
        return self._draft.position(code.starts[instructions] + lengths) - lengths

    def _space_out(self, references: References) -> tuple[Indices, Indices]:
        """Make room for longer sequences and islands, and aim the inner branches. Returns the others."""
        program, draft = self._program, self._draft
        code, flow, functions = program.code, program.flow, program.functions
        extra = references.extra_words()
        extended = indices(list(extra))
        owners = functions.of(flow.sources)
        is_short = self._is_inline[owners] & IS_SHORT.take(flow.kinds[flow.sources])
        is_short[find(flow.sources, indices(list(references.long_calls)))] = False
        is_inner = (
            is_short & (flow.targets >= functions.firsts[owners]) & (flow.targets < functions.ends[owners])
        )

        after = draft.position(code.starts[extended + 1])
        islands = Islands(dict(zip(after.tolist(), extra.values(), strict=True)), self._find_berths)
        sources = self._own_positions(flow.sources[is_inner])
        goals, stuck = islands.route(sources, draft.position(code.starts[flow.targets[is_inner]]))
        self._obstacles.add(owners[is_inner][np.isin(sources, stuck)], "a branch would be out of range")
        spacing = self._spacing = islands.spacing
        self._words = np.insert(draft.words, np.repeat(spacing.positions, spacing.sizes), S_CODE_END)
        self._aim(flow.sources[is_inner], spacing(sources), goals - spacing(sources) - 1)

        self._spaced_positions = draft.origin(spacing.positions)
        spaced = np.searchsorted(code.starts, self._spaced_positions)
        for first, words in islands.words():
            self._words[first : first + len(words)] = words
        is_island = np.isin(spacing.positions, list(islands.destinations))
        added_jumps, added_instructions = self._added_within
        np.add.at(added_jumps, functions.of(spaced[is_island]), spacing.sizes[is_island])
        added_instructions += added_jumps
        np.add.at(
            added_instructions,
            functions.of(extended),
            [2 if i in references.long_calls else 1 for i in extra],
        )
        return flow.sources[is_short & ~is_inner], flow.targets[is_short & ~is_inner]

    def _aim(self, branches: Indices, places: Indices, distances: Indices) -> None:
        program = self._program
        is_add = program.flow.kinds[branches] == Transfer.ADD_PC
        self._words[ranges(places[is_add], program.code.lengths[branches[is_add]].astype(np.int64))] = S_NOP
        self._words[places[is_add]] = jumps.branch(0, 1)[0]
        self._words[places] = self._words[places] & 0xFFFF0000 | distances.astype(np.uint16)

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
        inside = flagged(
            clause_members(program, clauses[find(self._draft.sites, clauses) < 0])[0], len(flow.code)
        )
        for found in flow.sequences:
            inside[found.start + 1 : max(found.transfer or 0, *found.steps, *found.prefetches, 0) + 1] = True
        return inside

    def _find_addresses(self, start: int) -> None:
        program, extents, functions = self._program, self._extents, self.functions
        starts, limits = program.functions.starts[functions], extents.limits[functions]
        self._firsts = self._spacing(self._draft.position(starts))
        # An abort, or a call that never returns, must not come to run on into another function.
        self._needs_fence = program.flow.falls[extents.lasts[functions]]
        self._sizes = (
            self._spacing(self._draft.position(extents.ends[functions])) - self._firsts + self._needs_fence
        )
        self.addresses = program.functions.addresses[functions] // 4
        stops = self.addresses + limits - starts
        guards = np.minimum(limits - extents.ends[functions], LEAST_GUARD) * extents.ends_section[functions]
        # The last function can simply grow when the appended code starts where it ends.
        can_grow = stops == start
        self.is_moved = (self._sizes > limits - starts - guards) & ~can_grow
        self._keeps_entry = self.is_moved & self._obstacles.is_referenced[functions]
        overflow = (self.addresses + self._sizes + guards)[can_grow].max(initial=start)
        self.end = max(start, int((self.addresses + self._sizes)[can_grow].max(initial=0)))

        kept = np.minimum(limits - starts, LONGEST_ENTRY_JUMP) * self._keeps_entry
        vacated = np.stack([self.addresses + kept, np.maximum(stops - guards, self.addresses + kept)], 1)[
            self.is_moved
        ]
        # A far jump backwards is a word longer than one forwards.
        must_append = (self._keeps_entry & (kept < LONGEST_ENTRY_JUMP))[self.is_moved]
        is_kernel = program.functions.is_kernel[functions[self.is_moved]]
        self.addresses[self.is_moved], self.end = allocate(
            vacated, self._sizes[self.is_moved], is_kernel, must_append, self.end
        )
        self.needs_guard = bool(max(overflow, self.end) > start)

    def _aim_outward(self, branches: Indices, targets: Indices) -> None:
        places, owners = self._spacing(self._own_positions(branches)), self._program.functions.of(branches)
        rows = np.searchsorted(self.functions, owners)
        distances = (
            self._program.flow.address(targets) // 4
            - (places - self._firsts[rows] + self.addresses[rows])
            - 1
        )
        is_far = (distances < jumps.SHORT_REACH.start) | (distances >= jumps.SHORT_REACH.stop)
        self._obstacles.add(owners[is_far], "a branch to another function would be out of range")
        self._aim(branches, places, distances)

    def _plan_entry_jumps(self) -> None:
        program, functions = self._program, self._program.functions
        leaving = self.functions[self._keeps_entry]
        if not self._obstacles.can_name_copies:
            self._obstacles.add(
                leaving, "it would have to move, and no symbol table could name its new place"
            )
        self.added_jumps[leaving] += 1
        sources, targets = functions.addresses[leaving] // 4, self.addresses[self._keeps_entry]
        is_far = np.abs(targets - sources) >= jumps.SHORT_REACH.stop
        if is_far.any():
            program.scalars.name_all(program.graph.family_of_function[leaving[is_far]])
        rows = np.stack([leaving, functions.firsts[leaving], functions.starts[leaving], sources, targets], 1)
        for (function, first, position, source, target), far in zip(
            rows.tolist(), is_far.tolist(), strict=True
        ):
            words = self._far_entry(first, source, target) if far else jumps.branch(source, target)
            if not words or position + len(words) > self._extents.limits[function]:
                self._obstacles.add(
                    indices([function]), "it would have to move, and no jump fits at its old entry"
                )
            self.added_instructions[function] += 1 if not far else 3 + 2 * (len(words) > 5)
            self._entry_jumps.append((position, words))

    def _far_entry(self, first: int, source: int, target: int) -> list[int]:
        scalars, family = self._program.scalars, self._program.family_of(first)
        pairs = aligned_runs(USABLE & ~scalars.named(family), 2) or aligned_runs(
            scalars.free_before(family, first), 2
        )
        waits = [] if pairs else [*encode(op.s_wait_kmcnt(0)), *encode(op.s_wait_xcnt(0))]
        pairs = pairs or aligned_runs(USABLE & ~scalars.live(family).before(first), 2)
        if not pairs:
            return []
        self.borrowed.append((first, 3 << lowest(pairs)))
        is_wide = not 0 < 4 * (target - source - len(waits) - 1) < 1 << 31
        return waits + jumps.far_jump(lowest(pairs), source + len(waits), target, is_wide=is_wide)

    def _place(self, index: int) -> int:
        return int(self._spacing(self._own_positions(indices([index])))[0])

    def _address(self, index: int) -> int:
        row = int(self.functions.searchsorted(self._program.functions.of(indices([index]))[0]))
        return 4 * int(self._place(index) - self._firsts[row] + self.addresses[row])

    def _follow(self, index: int, address: int) -> int:
        """Past the end of the instruction's own function, an address keeps its distance from that end."""
        program = self._program
        own = int(program.functions.of(indices([index]))[0])
        position = int(program.text.positions(indices([address & ~3]))[0])
        function = int(program.functions.at(indices([address]))[0]) if position >= 0 else -1
        if function < 0 or position >= self._extents.ends[function]:
            row, old_start = int(self.functions.searchsorted(own)), int(program.functions.addresses[own])
            beyond = address - old_start - 4 * int(self._extents.ends[own] - program.functions.starts[own])
            return (
                address
                if beyond < 0
                else min(4 * int(self.addresses[row] + self._sizes[row]) + beyond, max(address, 4 * self.end))
            )
        if not self._is_inline[function]:
            return address
        row, holder = (
            int(self.functions.searchsorted(function)),
            program.code.starts.searchsorted(position, "right") - 1,
        )
        start = program.code.starts[holder : holder + 1]
        place = self._spacing(self._draft.position(start))[0] + position - start[0]
        return 4 * int(place - self._firsts[row] + self.addresses[row]) + address % 4
