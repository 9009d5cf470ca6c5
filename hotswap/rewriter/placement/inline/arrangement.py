"""Gives each inline function its address: its old one if it still fits, or else vacated or appended space.

Invariant: no two functions overlap, and none covers an entry jump or the guard at the end of a section.
A function is in one piece, so a single shift takes all of its places to addresses.
"""

from bisect import bisect_left, insort
from typing import NamedTuple

import numpy as np

from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.arrays import Flags, Indices, indices
from hotswap.rewriter.placement.inline.coordinates import Places, TextPositions, WordAddresses
from hotswap.rewriter.placement.inline.extents import Extents
from hotswap.rewriter.placement.inline.relaxation import Spaced

# In words
LEAST_GUARD = 96  # what the instruction fetcher may read past the last instruction
LONGEST_ENTRY_JUMP = 7  # two waits and a wide far jump
KERNEL_ALIGNMENT = 64
SMALLEST_HOLE = 8


class Arrangement(NamedTuple):
    """Each array has a row for each inline function."""

    functions: Indices  # ascending
    firsts: Places
    sizes: Indices  # with the fence
    addresses: WordAddresses
    has_fence: Flags  # it ends in an added s_code_end
    is_moved: Flags
    keeps_entry: Flags  # it has moved, and must leave a jump at its old address
    end: int  # the word address after the appended functions
    needs_guard: bool  # some function, or what is fetched after it, reaches into the appended space

    def address(self, functions: Indices, places: Places) -> WordAddresses:
        """Of a place in each of some inline functions."""
        rows = self.functions.searchsorted(functions)
        return WordAddresses(places - self.firsts[rows] + self.addresses[rows])


class Hole(NamedTuple):
    """Holes sort by size."""

    size: int
    address: int


def arrange(
    program: Program, extents: Extents, spaced: Spaced, is_referenced: Flags, start: int
) -> Arrangement:
    """What fits nowhere else is appended, from the word address `start` on."""
    functions = spaced.functions
    starts, ends = TextPositions(extents.starts[functions]), TextPositions(extents.ends[functions])
    limits, ends_section = extents.limits[functions], extents.ends_section[functions]
    firsts = spaced.start(starts)
    # An abort, or a call that never returns, must not come to run on into another function.
    has_fence = program.flow.falls[extents.lasts[functions]]
    sizes = spaced.start(ends) - firsts + np.where(has_fence, 1, 0)

    old_addresses, capacities = program.functions.addresses[functions] // 4, limits - starts
    old_limits = old_addresses + capacities
    guards = np.where(ends_section, np.minimum(limits - ends, LEAST_GUARD), 0)
    # The last function can simply grow when the appended code starts where it ends.
    can_grow = old_limits == start
    grown_ends = (old_addresses + sizes)[can_grow]
    is_moved = (sizes > capacities - guards) & ~can_grow
    keeps_entry = is_moved & is_referenced[functions]

    entry_words = np.where(keeps_entry, np.minimum(capacities, LONGEST_ENTRY_JUMP), 0)
    # Holes must not join across the end of a section, even one with no padding.
    tail_words = np.where(ends_section, np.maximum(guards, 1), 0)
    holes = _holes((old_addresses + entry_words)[is_moved], (old_limits - tail_words)[is_moved])
    # A far jump backwards is a word longer than one forwards.
    must_append = keeps_entry & (entry_words < LONGEST_ENTRY_JUMP)
    is_kernel = program.functions.is_kernel[functions]

    addresses = WordAddresses(old_addresses.copy())
    addresses[is_moved], end = _allocate(
        holes, sizes[is_moved], is_kernel[is_moved], must_append[is_moved], int(grown_ends.max(initial=start))
    )
    needs_guard = end > start or bool((grown_ends + guards[can_grow] > start).any())
    return Arrangement(
        functions, firsts, sizes, addresses, has_fence, is_moved, keeps_entry, end, needs_guard
    )


def _aligned(words: int) -> int:
    return words + -words % KERNEL_ALIGNMENT


def _holes(starts: Indices, ends: Indices) -> list[Hole]:
    """The ascending vacated ranges, joined where they touch, aligned for a kernel and sorted."""
    is_empty = starts >= ends
    starts, ends = starts[~is_empty], ends[~is_empty]
    if not len(starts):
        return []
    is_apart = starts[1:] != ends[:-1]
    starts, ends = starts[np.append(True, is_apart)], ends[np.append(is_apart, True)]
    aligned = map(_aligned, starts.tolist())
    return sorted(Hole(end - start, start) for start, end in zip(aligned, ends.tolist(), strict=True))


def _allocate(
    holes: list[Hole], sizes: Indices, is_kernel: Flags, must_append: Flags, end: int
) -> tuple[WordAddresses, int]:
    """Addresses for the functions, in `holes` or from `end` on, and the new end.

    The largest go first, each into the smallest hole that holds it, so one function's old place takes the
    next.
    """
    addresses, appended = [0] * len(sizes), []
    lengths: list[int] = sizes.tolist()
    for row in np.argsort(-sizes, kind="stable").tolist():
        best = bisect_left(holes, Hole(lengths[row], 0))
        if best == len(holes) or must_append[row]:
            appended.append(row)
            continue
        hole, used = holes.pop(best), _aligned(lengths[row])
        addresses[row] = hole.address
        if hole.size - used >= SMALLEST_HOLE:
            insort(holes, Hole(hole.size - used, hole.address + used))
    for row in sorted(appended):
        addresses[row] = _aligned(end) if is_kernel[row] else end
        end = addresses[row] + lengths[row]
    return WordAddresses(indices(addresses)), end
