"""Pairs whole kernels at once, where the new code is the old but for its jumps and for split LDS accesses.

Each instruction's counterpart is first guessed, by counting from the kernel's entry and passing over jumps.
The guess is then tested and never trusted: a kernel that fails in any way is left to the walk of
`alignment.py`, which says why.

Invariant: in a kernel that is paired here, every instruction that can run, jumps aside, either recurs as its
counterpart or is shown to equal the two accesses there. From the entry and from each such instruction,
control goes on to another of the same kernel, and the new code goes to the counterpart of that.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from hotswap.isa import opcode_mask
from hotswap.verifier.reading.control import Control
from hotswap.verifier.reading.image import NOWHERE, Kind
from hotswap.verifier.replacements.sites import Mismatch, Sites

Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]

IS_SPLIT = opcode_mask("ds_(load|store)_2addr_.*")
_KINDS = np.arange(len(Kind))
_IS_SIMPLE = np.isin(_KINDS, (Kind.PLAIN, Kind.BRANCH, Kind.END, Kind.PADDING))
_FALLS_THROUGH = np.isin(_KINDS, (Kind.PLAIN, Kind.BRANCH))


class Lockstep:
    """The arrays have a row for each instruction of a kernel that can run and is no part of a jump."""

    def __init__(self, old: Control, new: Control, sites: Sites) -> None:
        self._old_control, self._new_control, self._sites = old, new, sites
        self._before, self._after = before, after = old.image, new.image
        old_entries, new_entries = (each.indices_at(each.object.kernels.entries) for each in (before, after))
        self._is_paired = np.zeros(len(old_entries), np.bool_)  # by kernel
        tried = self._guess(old_entries, new_entries)
        self._is_paired[tried] = True

        self._give_up(~_IS_SIMPLE.take(self._kinds))
        self._compare_words()
        self._compare_ways(tried, old_entries[tried], new_entries[tried])
        self._compare_next()
        self._compare_targets()
        self._compare_splits()

    def other_entries(self) -> list[tuple[int, int]]:
        """For each kernel that is not paired, its first instruction and its new address."""
        old, new = (image.object.kernels.entries[~self._is_paired] for image in (self._before, self._after))
        return list(zip(map(self._before.containing, old.tolist()), new.tolist(), strict=True))

    def splits(self) -> Iterator[tuple[int, int]]:
        """Each access that is split, and the first of its halves."""
        rows = self._paired(self._is_split)
        return zip(self._old[rows].tolist(), self._new[rows].tolist(), strict=True)

    def runs(self) -> Iterator[tuple[int, int, int]]:
        """As (old, new, length). A split ends a run."""
        is_paired = self._is_paired.take(self._kernel)
        old, new = self._old[is_paired], self._new[is_paired]
        firsts = np.flatnonzero((np.diff(old, prepend=-2) != 1) | (np.diff(new, prepend=-2) != 1))
        lengths = np.diff(firsts, append=len(old))
        return zip(old[firsts].tolist(), new[firsts].tolist(), lengths.tolist(), strict=True)

    def _guess(self, old_entries: Indices, new_entries: Indices) -> Indices:
        """Lay out the rows, and return their kernels. Of several with one entry, only one is tried."""
        old, before = self._old_control, self._before
        old_work, new_work = _work(old), np.append(_work(self._new_control), 0)
        tried = np.flatnonzero((old_entries != NOWHERE) & (new_entries != NOWHERE))
        tried = tried[np.unique(old_entries[tried], return_index=True)[1]]
        # A kernel reaches to the next function.
        bounds = np.array(sorted({*old.functions, *old.kernels, len(before)}), np.intp)
        lows = old_work.searchsorted(old_entries[tried])
        counts = old_work.searchsorted(bounds[bounds.searchsorted(old_entries[tried], "right")]) - lows
        tried, lows, counts = tried[counts > 0], lows[counts > 0], counts[counts > 0]
        first_rows, rows = np.cumsum(counts) - counts, np.arange(counts.sum())

        self._kernel = np.repeat(tried, counts)
        self._old = old_work.take(rows + np.repeat(lows - first_rows, counts))
        self._kinds = np.frombuffer(before.kinds, np.uint8).take(self._old)
        self._is_split = IS_SPLIT.take(before.code.opcodes.take(self._old))
        grown = rows + np.cumsum(self._is_split) - self._is_split
        new_lows = new_work[:-1].searchsorted(new_entries[tried])
        self._new = new_work.take(grown + np.repeat(new_lows - grown[first_rows], counts), mode="clip")
        return tried

    def _paired(self, is_wanted: Flags) -> Indices:
        rows = np.flatnonzero(is_wanted)
        return rows[self._is_paired[self._kernel[rows]]]

    def _give_up(self, rows: Flags | Indices) -> None:
        self._is_paired[self._kernel[rows]] = False

    def _compare_words(self) -> None:
        before, after = self._before.code, self._after.code
        is_same = before.opcodes.take(self._old) == after.opcodes.take(self._new)
        lengths = before.lengths.take(self._old)
        is_same &= lengths == after.lengths.take(self._new)
        self._give_up(~is_same & ~self._is_split)
        # All that a branch holds besides its opcode is its target.
        rows = np.flatnonzero(is_same & ~self._is_split & (self._kinds != Kind.BRANCH.value))
        old, new = before.starts.take(self._old.take(rows)), after.starts.take(self._new.take(rows))
        compared = 0
        while len(rows):
            self._give_up(rows[before.words.take(old + compared) != after.words.take(new + compared)])
            compared += 1
            longer = np.flatnonzero(lengths.take(rows) > compared)
            rows, old, new = rows.take(longer), old.take(longer), new.take(longer)

    def _compare_next(self) -> None:
        """The next instruction must also start where this one ends, on both sides."""
        last = self._new + self._is_split
        self._give_up(self._before.is_cut_short.take(self._old))
        self._give_up(
            self._after.is_cut_short.take(self._new) | self._after.is_cut_short.take(last, mode="clip")
        )
        leads_to_next_row = np.zeros(len(self._old), np.bool_)
        leads_to_next_row[:-1] = (
            (np.diff(self._old) == 1) & (self._new[1:] - last[:-1] == 1) & (np.diff(self._kernel) == 0)
        )
        rows = self._paired(_FALLS_THROUGH.take(self._kinds) & ~leads_to_next_row)
        self._compare_ways(self._kernel[rows], self._old[rows] + 1, last[rows] + 1)

    def _compare_targets(self) -> None:
        rows = self._paired(self._kinds == Kind.BRANCH.value)
        old = self._before.short_target_indices(self._old[rows])
        new = self._after.short_target_indices(self._new[rows])
        self._give_up(rows[self._before.are_marked(old)])
        self._compare_ways(self._kernel[rows], old, new)

    def _compare_ways(self, kernels: Indices, old: Indices, new: Indices) -> None:
        """Control goes from somewhere in each kernel to `old` and `new`, and on through any jumps there."""
        others = ~self._are_counterparts(kernels, old, new) & self._is_paired[kernels]
        kernels, ways = kernels[others], zip(old[others].tolist(), new[others].tolist(), strict=True)
        old, new = np.array([self._after_jumps(*way) for way in ways], np.intp).reshape(-1, 2).T
        self._is_paired[kernels[~self._are_counterparts(kernels, old, new)]] = False

    def _are_counterparts(self, kernels: Indices, old: Indices, new: Indices) -> Flags:
        rows = np.minimum(self._old.searchsorted(old), len(self._old) - 1)
        found: Flags = (self._old[rows] == old) & (self._new[rows] == new) & (self._kernel[rows] == kernels)
        return found

    def _after_jumps(self, old: int, new: int) -> tuple[int, int]:
        """A long jump leaves its target's address in registers, which must be dead."""
        before, after = self._old_control.land(old, ()), self._new_control.land(new, ())
        if before.target is None or after.target is None or before.written != after.written:
            return NOWHERE, NOWHERE
        if before.written:
            try:
                self._sites.spare(before.target, (), before.written, 0)
            except Mismatch:
                return NOWHERE, NOWHERE
        return before.target, after.target

    def _compare_splits(self) -> None:
        rows, words = self._paired(self._is_split), self._after.words
        places = zip(self._old[rows].tolist(), self._new[rows].tolist(), strict=True)
        is_proven = [self._sites.is_plain_split(old, words(new), words(new + 1)) for old, new in places]
        self._give_up(rows[~np.array(is_proven, np.bool_)])


def _work(control: Control) -> Indices:
    """The instructions that can run, less those that only jump."""
    is_work = np.array(control.visited, np.uint8).view(np.bool_)
    is_work[list(control.glue)] = False
    return np.flatnonzero(is_work)
