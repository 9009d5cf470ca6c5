"""Clusters: workgroups that run at the same time, know their places, and share a barrier."""

import math
from itertools import product
from typing import NamedTuple

from hotswap.errors import BadInput

Extents = tuple[int, int, int]

MAX_CLUSTER = 16  # workgroups
NO_CLUSTER = (1, 1, 1)

_IN_CLUSTER, _RANK_SHIFT = 1 << 6, 21  # in IB_STS2


class Place(NamedTuple):
    """Where a workgroup lies. In a launch without clusters, each is a cluster of its own."""

    cluster: Extents
    within: Extents
    shape: Extents

    @property
    def rank(self) -> int:
        """The workgroup's number in its cluster, which is its bit in a multicast mask."""
        x, y, z = self.within
        return x + self.shape[0] * (y + self.shape[1] * z)

    @property
    def ttmp6(self) -> int:
        largest_ids = (extent - 1 for extent in self.shape)
        nibbles = (*self.within, *largest_ids, math.prod(self.shape) - 1)
        return sum(nibble << 4 * number for number, nibble in enumerate(nibbles))

    @property
    def ib_sts2(self) -> int:
        return 0 if self.shape == NO_CLUSTER else _IN_CLUSTER | self.rank << _RANK_SHIFT


class Clusters:
    """A grid, divided. Along an axis where it is smaller than a cluster, the other workgroups are absent."""

    def __init__(self, grid: Extents, asked: Extents | None, declared: object) -> None:
        self.shape = shape = _shape(asked, declared)
        if any(count > extent and count % extent for count, extent in zip(grid, shape, strict=True)):
            raise BadInput(
                f"a grid of {list(grid)} workgroups does not divide into clusters of {list(shape)}"
            )
        self._counts = [max(count // extent, 1) for count, extent in zip(grid, shape, strict=True)]
        along_x, along_y, along_z = (range(min(pair)) for pair in zip(grid, shape, strict=True))
        self._members = [(x, y, z) for z, y, x in product(along_z, along_y, along_x)]
        self.count, self.size = math.prod(self._counts), len(self._members)

    def places(self, number: int) -> list[Place]:
        width, height, _ = self._counts
        cluster = (number % width, number // width % height, number // width // height)
        return [Place(cluster, within, self.shape) for within in self._members]


def _shape(asked: Extents | None, declared: object) -> Extents:
    match declared:
        case None | [0, 0, 0]:
            return asked or NO_CLUSTER
        case [int(x), int(y), int(z)] if min(x, y, z) > 0 and x * y * z <= MAX_CLUSTER:
            if asked not in (None, (x, y, z)):
                raise BadInput(f"the kernel requires clusters of {[x, y, z]}")
            return x, y, z
    raise BadInput(f"the kernel's .cluster_dims, {declared!a:.60}, are not 1 to {MAX_CLUSTER} workgroups")
