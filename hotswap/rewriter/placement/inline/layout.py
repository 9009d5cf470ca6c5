"""Inline placement: lays functions out afresh with their edits in line, so that a site costs no jump.

A function stays where it is if it still fits, and otherwise moves to vacated or appended space. A kernel's
descriptor is pointed at it; anything that can be called or pointed to leaves a jump at its old entry.

Three numberings meet here, all in words: *positions* in the original text or in the draft; *places* in the
draft once islands and longer sequences have been spaced in; and addresses in the image.
"""

import numpy as np

from hotswap.elf import CodeMap
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.analysis.text import S_CODE_END
from hotswap.rewriter.arrays import Flags, Indices, Words, distinct, find, flagged, indices
from hotswap.rewriter.editing.draft import Draft
from hotswap.rewriter.placement import jumps
from hotswap.rewriter.placement.inline.entry_jumps import LONGEST_ENTRY_JUMP, EntryJumps
from hotswap.rewriter.placement.inline.fixups import Locator, References
from hotswap.rewriter.placement.inline.free_space import allocate
from hotswap.rewriter.placement.inline.obstacles import Extents, Obstacles
from hotswap.rewriter.placement.inline.relaxation import Spaced

LEAST_GUARD = 96  # words that the instruction fetcher may read past the last instruction


class Inline:
    """Lays out the functions in `is_inline`. Any that turn out not to allow it are added to `obstacles`."""

    def __init__(
        self, program: Program, draft: Draft, extents: Extents, obstacles: Obstacles, is_inline: Flags
    ) -> None:
        self._program, self._draft, self._extents, self._obstacles = program, draft, extents, obstacles
        self._is_inline, self.functions = is_inline, np.flatnonzero(is_inline)
        self._references = References(program, is_inline)
        self._spaced = Spaced(program, draft, obstacles, is_inline, self._references)
        self._words = self._spaced.words

    def settle(self, start: int) -> None:
        """Give out the addresses, appending from `start` on."""
        self._find_addresses(start)
        self._aim_outward(*self._spaced.outward)
        failed = self._references.repair(
            Locator(self._words, self._spaced.place, self._address, self._follow)
        )
        self._obstacles.add(
            self._program.functions.of(indices(failed)), "a prefetch would be out of reach of its target"
        )
        leaving, places = self.functions[self._keeps_entry], self.addresses[self._keeps_entry]
        self._entries = EntryJumps(self._program, self._extents, self._obstacles, leaving, places)
        self.borrowed = self._entries.borrowed
        self.added_jumps = self._spaced.added_jumps + flagged(leaving, len(self._is_inline))
        self.added_instructions = self._spaced.added_instructions + self._entries.added_instructions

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
        for position, words in self._entries.jumps:
            text[position : position + len(words)] = words

    def code_map(self) -> CodeMap:
        program, functions, draft = self._program, self.functions, self._draft
        starts, ends = program.functions.starts[functions], self._extents.ends[functions]
        grown = draft.sites[draft.growth > 0]
        steps = distinct(starts, program.code.starts[grown + 1], self._spaced.origins)
        rows = np.searchsorted(starts, steps, "right") - 1
        is_inside = (rows >= 0) & (steps < ends[rows])
        steps, rows = steps[is_inside], rows[is_inside]
        new = self._spaced.start(steps) - self._firsts[rows] + self.addresses[rows]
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

    def _find_addresses(self, start: int) -> None:
        program, extents, functions = self._program, self._extents, self.functions
        starts, limits = program.functions.starts[functions], extents.limits[functions]
        self._firsts = self._spaced.start(starts)
        # An abort, or a call that never returns, must not come to run on into another function.
        self._needs_fence = program.flow.falls[extents.lasts[functions]]
        self._sizes = self._spaced.start(extents.ends[functions]) - self._firsts + self._needs_fence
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
        # Holes must not join across the end of a section, even one with no padding.
        lows, highs = self.addresses + kept, stops - np.maximum(guards, extents.ends_section[functions])
        vacated = np.stack([lows, highs], 1)[self.is_moved & (lows < highs)]
        # A far jump backwards is a word longer than one forwards.
        must_append = (self._keeps_entry & (kept < LONGEST_ENTRY_JUMP))[self.is_moved]
        is_kernel = program.functions.is_kernel[functions[self.is_moved]]
        self.addresses[self.is_moved], self.end = allocate(
            vacated, self._sizes[self.is_moved], is_kernel, must_append, self.end
        )
        self.needs_guard = bool(max(overflow, self.end) > start)

    def _aim_outward(self, branches: Indices, targets: Indices) -> None:
        places, owners = self._spaced.place(branches), self._program.functions.of(branches)
        rows = np.searchsorted(self.functions, owners)
        distances = (
            self._program.flow.address(targets) // 4
            - (places - self._firsts[rows] + self.addresses[rows])
            - 1
        )
        is_far = (distances < jumps.SHORT_REACH.start) | (distances >= jumps.SHORT_REACH.stop)
        self._obstacles.add(owners[is_far], "a branch to another function would be out of range")
        self._spaced.aim(branches, places, distances)

    def _address(self, instructions: Indices) -> Indices:
        rows = self.functions.searchsorted(self._program.functions.of(instructions))
        return indices(4 * (self._spaced.place(instructions) - self._firsts[rows] + self.addresses[rows]))

    def _follow(self, instructions: Indices, addresses: Indices) -> Indices:
        """Where the code that was at each address now is, as seen from each instruction."""
        program, starts = self._program, self._program.code.starts
        positions, functions = program.text.positions(addresses & ~3), program.functions.at(addresses)
        rows = find(self.functions, functions)
        holders = starts[starts.searchsorted(positions, "right") - 1]
        places = self._spaced.start(holders) + positions - holders
        moved = 4 * (places - self._firsts[rows] + self.addresses[rows]) + addresses % 4
        is_code = (positions >= 0) & (positions < self._extents.ends[functions])
        elsewhere = self._follow_past_end(program.functions.of(instructions), addresses)
        return np.where(is_code, np.where(rows >= 0, moved, addresses), elsewhere)

    def _follow_past_end(self, owners: Indices, addresses: Indices) -> Indices:
        """An address after a function, where no code is, keeps its distance from the function's end."""
        functions, rows = self._program.functions, self.functions.searchsorted(owners)
        beyond = addresses - functions.addresses[owners] - 4 * (self._extents.ends - functions.starts)[owners]
        moved = 4 * (self.addresses[rows] + self._sizes[rows]) + beyond
        return np.where(beyond < 0, addresses, np.minimum(moved, np.maximum(addresses, 4 * self.end)))
