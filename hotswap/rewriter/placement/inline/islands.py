"""Relaxes branches that edits have pushed out of range, by letting them hop through *islands*.

An island is an `s_branch` set among the function's own instructions, so relaxing needs no register. Where the
instruction before can fall through, a further branch leads over it.

Invariant: islands are only ever added, and a position has at most one for each destination, so routing ends.
Adding one makes `spacing` stale, so only a round that adds none gives the result.
Positions are those of the draft.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from hotswap.rewriter.arrays import Flags, Indices, indices, offsets
from hotswap.rewriter.placement import jumps
from hotswap.rewriter.placement.inline.coordinates import DraftPositions, Places
from hotswap.rewriter.placement.jumps import Jump

HOP = 30_000  # words; the rest of the reach is for islands that are added later
LONGEST_SPACED_HOP = 31_000
SHORTEST_HOP = 4_000


class Berths(NamedTuple):
    """The positions in some range before which an island may go."""

    sheltered: DraftPositions  # nothing falls into these
    anywhere: DraftPositions


class Stop(NamedTuple):
    """A branch, an island or a destination."""

    position: int
    place: int


class Spacing:
    """Words to be put before some positions of the draft. What was at such a position comes after them."""

    def __init__(self, counts: dict[int, int]) -> None:
        self.counts = counts
        self.positions = DraftPositions(indices(sorted(counts)))
        self.sizes = indices([counts[position] for position in sorted(counts)])
        self._shifts = offsets(self.sizes)

    def __call__(self, positions: DraftPositions) -> Places:
        if not self.counts:
            return Places(positions)
        return Places(positions + self._shifts[np.searchsorted(self.positions, positions, "right")])

    def one(self, position: int) -> int:
        return position + int(self._shifts[self.positions.searchsorted(position, "right")])


class Islands:
    def __init__(self, reserved: dict[int, int], find_berths: Callable[[int, int], Berths]) -> None:
        """`reserved` gives the words that something else needs before some positions."""
        self._reserved, self._find_berths = reserved, find_berths
        self.destinations: dict[int, list[int]] = {}  # of the islands at each position
        self._in_use: list[int] = []  # those positions, in order
        self._skipped: set[int] = set()  # the positions whose islands need a branch over them
        self._serving: dict[int, list[int]] = {}  # the positions with an island for each destination
        self.spacing = Spacing(reserved)

    def route(self, sources: DraftPositions, targets: DraftPositions) -> tuple[Places, Flags]:
        """Where each branch should lead, and whether it is stuck, with no way to its target."""
        while True:
            places, first_hops = self.spacing(sources), Places(self.spacing(targets).copy())
            is_stuck = np.zeros(len(sources), np.bool_)
            count = self._count()
            for row in np.flatnonzero(~jumps.are_short(first_hops - places - 1)).tolist():
                hop = self._chain(Stop(int(sources[row]), int(places[row])), int(targets[row]))
                is_stuck[row] = hop is None
                first_hops[row] = places[row] if hop is None else hop.place
            if self._count() == count:
                return first_hops, is_stuck
            self.spacing = Spacing(self._reserved | {at: self._size(at) for at in self.destinations})

    def words(self) -> list[Jump]:
        """Each group of islands, at its place."""
        groups = []
        for at, served in self.destinations.items():
            end = self.spacing.one(at)
            first = end - self._size(at)
            words = jumps.branch(first, end) if at in self._skipped else []
            for destination in served:
                place = self._island(at, destination).place
                hop = self._next_hop(place, destination)
                words += jumps.branch(place, end if hop is None else hop.place)
            groups.append(Jump(first, words))
        return groups

    def _count(self) -> int:
        return sum(map(len, self.destinations.values()))

    def _size(self, at: int) -> int:
        islands = len(self.destinations[at])
        return islands + 1 if at in self._skipped else islands

    def _island(self, at: int, destination: int) -> Stop:
        served = self.destinations[at]
        return Stop(at, self.spacing.one(at) - len(served) + served.index(destination))

    def _next_hop(self, place: int, destination: int) -> Stop | None:
        """The stop that is within reach and nearest to the destination."""
        goal = self.spacing.one(destination)
        if jumps.reaches(place, goal):
            return Stop(destination, goal)
        islands = (self._island(at, destination) for at in self._serving.get(destination, ()))
        in_reach = (island for island in islands if jumps.reaches(place, island.place))
        nearer = (island for island in in_reach if abs(goal - island.place) < abs(goal - place))
        return min(nearer, key=lambda island: abs(goal - island.place), default=None)

    def _chain(self, here: Stop, destination: int) -> Stop | None:
        """The first hop of a chain, adding whatever islands it lacks."""
        hops: list[Stop] = []
        while not hops or here.place != self.spacing.one(destination):
            hop = self._next_hop(here.place, destination) or self._add(here, destination)
            if hop is None:
                return None
            hops.append(hop)
            here = hop
        return hops[0]

    def _add(self, here: Stop, destination: int) -> Stop | None:
        """A new island, as far on as may be."""
        is_forward = destination > here.position
        hops = SHORTEST_HOP, min(HOP, abs(destination - here.position) - 1)
        low, high = sorted(here.position + hop if is_forward else here.position - hop for hop in hops)
        for berths, needs_skip in self._berths(low, high):
            furthest_first = berths[::-1] if is_forward else berths
            for at in map(int, furthest_first):
                is_usable = at not in self._reserved and destination not in self.destinations.get(at, ())
                if is_usable and abs(self.spacing.one(at) - here.place) <= LONGEST_SPACED_HOP:
                    if at not in self.destinations:
                        insort(self._in_use, at)
                        if needs_skip:
                            self._skipped.add(at)
                    self.destinations.setdefault(at, []).append(destination)
                    self._serving.setdefault(destination, []).append(at)
                    return self._island(at, destination)
        return None

    def _berths(self, low: int, high: int) -> Iterator[tuple[Indices, bool]]:
        """Beside other islands, or else sheltered, or else anywhere; and whether a new one needs a skip."""
        yield indices(self._in_use[bisect_left(self._in_use, low) : bisect_right(self._in_use, high)]), False
        sheltered, anywhere = self._find_berths(low, high)
        yield sheltered, False
        yield anywhere, True
