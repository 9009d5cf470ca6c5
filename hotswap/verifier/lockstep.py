"""Pairs whole kernels at once, where the new code is the old but for LDS accesses that are split in two.

Each instruction's counterpart is first guessed, by counting from the kernel's entry. The guess is then tested
and never trusted: a kernel that fails in any way is left to the walk of `alignment.py`, which says why.

Invariant: in a kernel that is paired here, every instruction that can run either recurs as its counterpart or
is shown to equal the two accesses there. Control stays within the kernel, and wherever it can go next, the
new code goes to the counterpart of that.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from hotswap.isa import opcode_mask
from hotswap.verifier.reading.control import Control
from hotswap.verifier.reading.image import NOWHERE, Kind
from hotswap.verifier.replacements.sites import Sites

Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]

IS_SPLIT = opcode_mask("ds_(load|store)_2addr_.*")
_KINDS = np.arange(len(Kind))
_IS_SIMPLE = np.isin(_KINDS, (Kind.PLAIN, Kind.BRANCH, Kind.JUMP, Kind.END, Kind.PADDING))
_HAS_TARGET = np.isin(_KINDS, (Kind.BRANCH, Kind.JUMP))
_FALLS_THROUGH = np.isin(_KINDS, (Kind.PLAIN, Kind.BRANCH))


class Lockstep:
    """The arrays have a row for each instruction that can run, from the first kernel on."""

    def __init__(self, old: Control, new: Control, sites: Sites) -> None:
        self._before, self._after = before, after = old.image, new.image
        entries, moved = before.object.kernels.entries, after.object.kernels.entries
        old_firsts, new_firsts = before.indices_at(entries), after.indices_at(moved)
        # A kernel reaches to the next function. Of several with one entry, only one is tried.
        tried = np.flatnonzero((old_firsts != NOWHERE) & (new_firsts != NOWHERE))
        tried = tried[np.unique(old_firsts[tried], return_index=True)[1]]
        tried = tried[np.frombuffer(old.visited, np.bool_)[old_firsts[tried]]]
        bounds = np.array(sorted({*old.functions, *old.kernels, len(before)}), np.intp)
        firsts = old_firsts[tried]
        running = np.flatnonzero(np.frombuffer(old.visited, np.bool_))
        lows = running.searchsorted(firsts)
        counts = running.searchsorted(bounds[bounds.searchsorted(firsts, "right")]) - lows
        first_rows = np.cumsum(counts) - counts

        self._old = running[np.arange(counts.sum()) + np.repeat(lows - first_rows, counts)]
        self._kernel = np.repeat(tried, counts)
        self._kinds = np.frombuffer(before.kinds, np.uint8).take(self._old)
        self._is_split = IS_SPLIT.take(before.code.opcodes.take(self._old))
        grown = self._old + np.cumsum(self._is_split) - self._is_split
        self._new = grown + np.repeat(new_firsts[tried] - grown[first_rows], counts)

        self._is_paired = np.zeros(len(entries), np.bool_)  # by kernel
        self._is_paired[tried] = True
        self._give_up(self._new + 2 >= len(after))
        np.minimum(self._new, len(after) - 3, out=self._new)
        self._give_up(~_IS_SIMPLE.take(self._kinds))
        self._compare_words()
        self._compare_next()
        self._compare_targets()
        self._compare_splits(sites)

    def other_entries(self) -> list[tuple[int, int]]:
        """For each kernel that is not paired, its first instruction and its new address."""
        old, new = (image.object.kernels.entries[~self._is_paired] for image in (self._before, self._after))
        return list(zip(map(self._before.containing, old.tolist()), new.tolist(), strict=True))

    def splits(self) -> Iterator[tuple[int, int]]:
        """Each access that is split, and the first of its halves."""
        rows = self._paired(self._is_split)
        return zip(self._old[rows].tolist(), self._new[rows].tolist(), strict=True)

    def runs(self) -> Iterator[tuple[int, int, int]]:
        """As (old, new, length). A split ends a run, and a jump is in none."""
        rows = self._paired(self._kinds != Kind.JUMP.value)
        old, new = self._old[rows], self._new[rows]
        firsts = np.flatnonzero((np.diff(old, prepend=-2) != 1) | (np.diff(new, prepend=-2) != 1))
        lengths = np.diff(firsts, append=len(rows))
        return zip(old[firsts].tolist(), new[firsts].tolist(), lengths.tolist(), strict=True)

    def _paired(self, is_wanted: Flags) -> Indices:
        return np.flatnonzero(is_wanted & self._is_paired.take(self._kernel))

    def _give_up(self, rows: Flags | Indices) -> None:
        self._is_paired[self._kernel[rows]] = False

    def _compare_words(self) -> None:
        before, after = self._before.code, self._after.code
        is_same = before.opcodes.take(self._old) == after.opcodes.take(self._new)
        lengths = before.lengths.take(self._old)
        is_same &= lengths == after.lengths.take(self._new)
        self._give_up(~is_same & ~self._is_split)
        # All that a branch holds besides its opcode is its target.
        rows = np.flatnonzero(is_same & ~self._is_split & ~_HAS_TARGET.take(self._kinds))
        old, new = before.starts.take(self._old.take(rows)), after.starts.take(self._new.take(rows))
        compared = 0
        while len(rows):
            self._give_up(rows[before.words.take(old + compared) != after.words.take(new + compared)])
            compared += 1
            longer = np.flatnonzero(lengths.take(rows) > compared)
            rows, old, new = rows.take(longer), old.take(longer), new.take(longer)

    def _compare_next(self) -> None:
        """What an instruction falls into must be in its kernel, and start where it ends, on both sides."""
        is_followed = np.zeros(len(self._old), np.bool_)
        is_followed[:-1] = (np.diff(self._old) == 1) & (np.diff(self._kernel) == 0)
        self._give_up(_FALLS_THROUGH.take(self._kinds) & ~is_followed)
        self._give_up(self._before.is_cut_short.take(self._old))
        is_cut_short = self._after.is_cut_short
        self._give_up(is_cut_short.take(self._new) | is_cut_short.take(self._new + self._is_split))

    def _compare_targets(self) -> None:
        rows = self._paired(_HAS_TARGET.take(self._kinds))
        old = self._before.short_target_indices(self._old[rows])
        new = self._after.short_target_indices(self._new[rows])
        targets = np.minimum(self._old.searchsorted(old), len(self._old) - 1)
        is_right = (self._old[targets] == old) & (self._new[targets] == new)
        is_right &= ~self._before.are_marked(old)
        self._give_up(rows[~is_right | (self._kernel[targets] != self._kernel[rows])])

    def _compare_splits(self, sites: Sites) -> None:
        rows, words = self._paired(self._is_split), self._after.words
        places = zip(self._old[rows].tolist(), self._new[rows].tolist(), strict=True)
        is_proven = [sites.is_plain_split(old, words(new), words(new + 1)) for old, new in places]
        self._give_up(rows[~np.array(is_proven, np.bool_)])
