"""Inline placement: lays functions out afresh with their edits in line, so that a site costs no jump.

A function stays where it is if it still fits, and otherwise moves to vacated or appended space. A kernel's
descriptor is pointed at it; anything that can be called or pointed to leaves a jump at its old entry.

Invariant: in a layout with no `obstacles`, every branch, call, prefetch and entry jump reaches its target.
Any other must not be written; the caller tries again without the functions that the obstacles name.
"""

from typing import NamedTuple

import numpy as np

from hotswap.elf import CodeMap
from hotswap.isa.hardware import S_CODE_END
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.arrays import Flags, Indices, Words, distinct
from hotswap.rewriter.editing.draft import Draft
from hotswap.rewriter.placement import jumps
from hotswap.rewriter.placement.inline.arrangement import arrange
from hotswap.rewriter.placement.inline.coordinates import TextPositions, WordAddresses
from hotswap.rewriter.placement.inline.entry_jumps import EntryJumps
from hotswap.rewriter.placement.inline.extents import Extents
from hotswap.rewriter.placement.inline.fixups import References
from hotswap.rewriter.placement.inline.locator import Locator
from hotswap.rewriter.placement.inline.obstacles import Obstacle, Obstacles
from hotswap.rewriter.placement.inline.relaxation import Spaced


class Prepared(NamedTuple):
    """The part of a layout that does not depend on addresses, and so serves for every room that is tried."""

    is_inline: Flags
    references: References
    spaced: Spaced


def prepare(program: Program, draft: Draft, is_inline: Flags) -> Prepared:
    references = References(program, is_inline)
    return Prepared(is_inline, references, Spaced(program, draft, is_inline, references.extensions()))


class Inline:
    """A layout that appends from the word address `start` on. It outdates earlier ones of `prepared`."""

    def __init__(
        self, program: Program, extents: Extents, known: Obstacles, prepared: Prepared, start: int
    ) -> None:
        self._program, self._extents = program, extents
        spaced = self._spaced = prepared.spaced
        arranged = self._arrangement = arrange(program, extents, spaced, known.is_referenced, start)
        self.functions, self.addresses = arranged.functions, arranged.addresses
        self.end, self.needs_guard = arranged.end, arranged.needs_guard

        far_branches = self._aim_outward()
        far_prefetches = prepared.references.repair(Locator(program, extents, spaced, arranged))
        leaving = arranged.functions[arranged.keeps_entry]
        entries = EntryJumps(program, extents, leaving, WordAddresses(self.addresses[arranged.keeps_entry]))
        self._entry_jumps, self.borrowed = entries.jumps, entries.borrowed
        self.added_instructions = spaced.added_instructions + entries.added_instructions
        self.added_jumps = spaced.added_jumps.copy()
        self.added_jumps[leaving] += 1

        owners = program.functions.of
        unnamed = leaving[:0] if known.can_name_copies else leaving
        found = [
            Obstacle(owners(spaced.stuck), "a branch would be out of range"),
            Obstacle(owners(far_branches), "a branch to another function would be out of range"),
            Obstacle(owners(far_prefetches), "a prefetch would be out of reach of its target"),
            Obstacle(unnamed, "it would have to move, and no symbol table could name its new place"),
            Obstacle(entries.stuck, "it would have to move, and no jump fits at its old entry"),
        ]
        self.obstacles = [obstacle for obstacle in found if len(obstacle.functions)]

    def write(self, text: Words, appended: Words, origin: int) -> None:
        """`appended` holds the words from the word address `origin` on."""
        arranged, extents = self._arrangement, self._extents
        moved = arranged.functions[arranged.is_moved]
        for start, limit in zip(extents.starts[moved].tolist(), extents.limits[moved].tolist(), strict=True):
            text[start:limit] = S_CODE_END

        rows = np.stack(
            [arranged.firsts, arranged.sizes, arranged.addresses, self._positions(arranged.addresses)], 1
        )
        for first, size, address, position in rows.tolist():
            words = self._spaced.words[first : first + size]
            # A function that grows in place starts in the text and ends in the appended words.
            in_text = min(size, max(origin - address, 0))
            text[position : position + in_text] = words[:in_text]
            if in_text < size:
                appended[address + in_text - origin : address + size - origin] = words[in_text:]

        fences = (arranged.addresses + arranged.sizes - 1)[arranged.has_fence]
        text[self._positions(WordAddresses(fences[fences < origin]))] = S_CODE_END
        appended[fences[fences >= origin] - origin] = S_CODE_END
        for jump in self._entry_jumps:
            text[jump.at : jump.at + len(jump.words)] = jump.words

    def code_map(self) -> CodeMap:
        program, arranged, functions = self._program, self._arrangement, self.functions
        starts, ends = self._extents.starts[functions], self._extents.ends[functions]
        # The distance by which code has moved changes only at these.
        steps = distinct(starts, self._spaced.shifted())
        rows = np.searchsorted(starts, steps, "right") - 1
        is_inside = (rows >= 0) & (steps < ends[rows])
        inner_steps, owners = TextPositions(steps[is_inside]), functions[rows[is_inside]]
        old_steps = program.text.addresses(inner_steps)
        new_steps = 4 * arranged.address(owners, self._spaced.start(inner_steps))
        old_starts = program.functions.addresses[functions]
        own_sizes = np.where(arranged.has_fence, arranged.sizes - 1, arranged.sizes)
        return CodeMap(
            old_starts=old_starts,
            old_ends=old_starts + 4 * (ends - starts),
            new_starts=4 * arranged.addresses,
            new_ends=4 * (arranged.addresses + own_sizes),
            keeps_entry=arranged.keeps_entry,
            steps=old_steps,
            shifts=new_steps - old_steps,
        )

    def _aim_outward(self) -> Indices:
        """Aim the branches to other functions' old entries. Returns those that cannot reach."""
        program, (branches, targets) = self._program, self._spaced.outward
        places = self._spaced.place(branches)
        sources = self._arrangement.address(program.functions.of(branches), places)
        distances = program.flow.address(targets) // 4 - sources - 1
        self._spaced.aim(branches, places, distances)
        return branches[~jumps.are_short(distances)]

    def _positions(self, addresses: WordAddresses) -> TextPositions:
        return TextPositions(self._program.text.positions(4 * addresses))
