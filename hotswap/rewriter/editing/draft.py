"""The code with every edit in line, before anything has an address. Both placements copy from it.

A *position* counts words of a draft. Invariant: every added word belongs to the edit of one original
instruction, its site, and each edit is one run of words. So positions follow from `sites` and `growth` alone.
"""

from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from hotswap.isa import Code
from hotswap.rewriter.arrays import Indices, Words, distinct, find, indices, offsets, ranges, with_room
from hotswap.rewriter.patching.memo import Patched


class Insertions(NamedTuple):
    """Put `counts` copies of `word` at each of `positions` in a draft, as part of the edit at `owners`."""

    word: int
    positions: Indices
    counts: Indices
    owners: Indices


class Draft:
    """Each instruction in `sites` has been replaced by words that are `growth` longer than it was."""

    def __init__(self, code: Code, edits: Words, sites: Indices, growth: Indices) -> None:
        """`edits` are the words of all sites, joined."""
        self._code, self._edits, self.sites, self.growth = code, edits, sites, growth
        self._starts, self._shifts = code.starts[sites], offsets(growth)
        self._also_changed = indices()  # instructions that are no sites, and whose words follow in `_edits`

    @classmethod
    def _of_words(cls, code: Code, words: Words, sites: Indices, growth: Indices) -> "Draft":
        draft = cls(code, words[:0].copy(), sites, growth)
        draft.words = words
        return draft

    @classmethod
    def of(cls, code: Code, patched: Patched) -> "Draft":
        lengths = indices([len(outcome.words) for outcome in patched.outcomes])
        bodies = np.fromiter(chain.from_iterable(outcome.words for outcome in patched.outcomes), np.uint32)
        edited = lengths[patched.kinds] > 0
        sites, kinds = patched.sites[edited], patched.kinds[edited]
        growth = lengths[kinds] - code.lengths[sites]
        return cls(code, bodies[ranges(offsets(lengths)[kinds], lengths[kinds])], sites, growth)

    @cached_property
    def words(self) -> Words:
        words = with_room(self._code.words, self._starts, self.growth, 0)
        words[self._edited_positions()] = self._edits
        return words

    def _edited_positions(self) -> Indices:
        code, others = self._code, self._also_changed
        own = ranges(self._starts + self._shifts[:-1], code.lengths[self.sites] + self.growth)
        if not len(others):
            return own
        return np.append(own, ranges(self.position(code.starts[others]), indices(code.lengths[others])))

    def position(self, original: Indices) -> Indices:
        """Where the start of an instruction now is, counting anything put before it as its own."""
        return original + self._shifts[self._starts.searchsorted(original)]

    def origin(self, positions: Indices) -> Indices:
        """The reverse, for the starts of instructions. Within an edit it gives somewhere near."""
        return indices(positions - self._shifts[np.searchsorted(self._starts + self._shifts[:-1], positions)])

    def with_sites(self, added: Indices) -> "Draft":
        """The same words, with more instructions counted as edited."""
        if not len(added):
            return self
        sites = distinct(self.sites, added)
        growth = np.zeros_like(sites)
        growth[np.searchsorted(sites, self.sites)] = self.growth
        return self._of_words(self._code, self.words, sites, growth)

    def compact(self, also_changed: Indices) -> None:
        """Hold only the edits until `words`, which is as large as the code, is asked for again."""
        words = self.words
        self._also_changed = also_changed[find(self.sites, also_changed) < 0]
        self._edits = words[self._edited_positions()]
        del self.words

    def with_insertions(self, *groups: Insertions) -> "Draft":
        """Where several insert at one position and for one owner, they come in the order given."""
        positions = np.concatenate([np.repeat(group.positions, group.counts) for group in groups])
        owners = np.concatenate([np.repeat(group.owners, group.counts) for group in groups])
        words = np.concatenate([np.full(group.counts.sum(), group.word, np.uint32) for group in groups])
        order = np.lexsort((owners, positions))
        sites = distinct(self.sites, owners)
        growth = np.bincount(np.searchsorted(sites, owners), minlength=len(sites))
        growth[np.searchsorted(sites, self.sites)] += self.growth
        return self._of_words(
            self._code, np.insert(self.words, positions[order], words[order]), sites, growth
        )
