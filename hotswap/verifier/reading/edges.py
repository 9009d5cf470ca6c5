"""The edges of a control graph in bulk, since compiled code has a branch every twenty instructions."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from hotswap.verifier.reading.image import NOWHERE, Image, Kind, as_sequence


def branch_exits(image: Image) -> dict[int, tuple[int, int]]:
    """The two ways on from each conditional branch whose target is an instruction."""
    branches = np.flatnonzero(np.frombuffer(image.kinds, np.uint8) == Kind.BRANCH.value)
    targets = image.short_target_indices(branches)
    branches, targets = branches[targets != NOWHERE], targets[targets != NOWHERE]
    exits = zip((branches + 1).tolist(), targets.tolist(), strict=True)
    return dict(zip(branches.tolist(), exits, strict=True))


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
