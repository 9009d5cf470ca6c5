"""The edges of a control graph in bulk, since compiled code has a branch every twenty instructions."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from hotswap.verifier.reading.image import NOWHERE, Image, Kind, as_sequence


class Branches:
    """The conditional branches whose targets are instructions. Control always passes on from one."""

    def __init__(self, image: Image) -> None:
        branches = np.flatnonzero(np.frombuffer(image.kinds, np.uint8) == Kind.BRANCH.value)
        targets = image.short_target_indices(branches)
        branches, targets = branches[targets != NOWHERE], targets[targets != NOWHERE]
        self._branches, self._nexts, self._targets = map(as_sequence, (branches, branches + 1, targets))
        self.other_specials = bytearray(image.is_special)
        np.frombuffer(self.other_specials, np.bool_)[branches] = False

    def follow(self, first: int, end: int, edges: dict[int, Sequence[int]]) -> Sequence[int]:
        """Put the branches among some instructions in `edges`, and return their targets."""
        rows = slice(bisect_left(self._branches, first), bisect_left(self._branches, end))
        exits = zip(self._nexts[rows], self._targets[rows], strict=True)
        edges.update(zip(self._branches[rows], exits, strict=True))
        return self._targets[rows]


class Edges:
    """A row for each edge."""

    def __init__(self, exits: Mapping[int, Sequence[int]]) -> None:
        counts = np.fromiter(map(len, exits.values()), np.intp)
        self.sources = np.repeat(np.fromiter(exits, np.intp), counts)
        self.targets = np.fromiter(chain.from_iterable(exits.values()), np.intp)

    def sources_of(self, target: int) -> list[int]:
        sources, targets = self._by_target
        return list(sources[bisect_left(targets, target) : bisect_right(targets, target)])

    @cached_property
    def _by_target(self) -> tuple[Sequence[int], Sequence[int]]:
        order = np.argsort(self.targets, kind="stable")
        return as_sequence(self.sources[order]), as_sequence(self.targets[order])
