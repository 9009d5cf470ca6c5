"""Relaxes branches that edits have pushed out of range, by letting them hop through *islands*.

An island is an `s_branch` set among the function's own instructions, so relaxing needs no register. Where the
instruction before can fall through, a further branch leads over it. Positions are those of the draft.
"""

from collections.abc import Callable

import numpy as np

from hotswap.rewriter.arrays import Indices, indices, offsets
from hotswap.rewriter.placement import jumps

HOP = 30_000  # words; the rest of the reach is for islands that are added later
SHORTEST_HOP = 4_000


class Spacing:
    """Words to be put before some positions of the draft. What was at such a position comes after them."""

    def __init__(self, counts: dict[int, int]) -> None:
        self.counts = counts
        self.positions = indices(sorted(counts))
        self.sizes = indices([counts[position] for position in sorted(counts)])
        self._shifts = offsets(self.sizes)

    def __call__(self, positions: Indices) -> Indices:
        if not self.counts:
            return positions
        return positions + self._shifts[np.searchsorted(self.positions, positions, "right")]

    def one(self, position: int) -> int:
        return position + int(self._shifts[self.positions.searchsorted(position, "right")])


class Islands:
    def __init__(
        self, others: dict[int, int], find_berths: Callable[[int, int], tuple[Indices, Indices]]
    ) -> None:
        """`find_berths` gives a range's positions for islands: those that nothing falls into, and all."""
        self._others, self._find_berths = others, find_berths
        self.destinations: dict[int, list[int]] = {}  # of the islands at each position
        self.skipped: set[int] = set()
        self._serving: dict[int, list[int]] = {}  # the positions with an island for each destination
        self.spacing = Spacing(others)

    def route(self, sources: Indices, targets: Indices) -> tuple[Indices, Indices]:
        """Where each branch should lead, once spaced, and the sources for which no way was found."""
        while True:
            starts, goals = self.spacing(sources), self.spacing(targets)
            distances = goals - starts - 1
            far = np.flatnonzero(
                (distances < jumps.SHORT_REACH.start) | (distances >= jumps.SHORT_REACH.stop)
            )
            count, stuck = sum(map(len, self.destinations.values())), []
            goals = goals.copy()
            for row in far.tolist():
                hop = self._chain(int(sources[row]), int(starts[row]), int(targets[row]))
                goals[row] = starts[row] if hop is None else hop
                stuck += [sources[row]] * (hop is None)
            if count == sum(map(len, self.destinations.values())):
                return goals, indices(stuck)
            sizes = {at: len(served) + (at in self.skipped) for at, served in self.destinations.items()}
            self.spacing = Spacing(self._others | sizes)

    def words(self) -> list[tuple[int, list[int]]]:
        """Each group of islands, with its spaced position."""
        groups = []
        for at, served in self.destinations.items():
            end = self.spacing.one(at)
            first = end - len(served) - (at in self.skipped)
            words = jumps.branch(first, end) if at in self.skipped else []
            for destination in served:
                place = self._place(at, destination)
                hop = self._next_hop(place, destination)
                words += jumps.branch(place, end if hop is None else hop[1])
            groups.append((first, words))
        return groups

    def _place(self, at: int, destination: int) -> int:
        served = self.destinations[at]
        return self.spacing.one(at) - len(served) + served.index(destination)

    def _next_hop(self, place: int, destination: int) -> tuple[int, int] | None:
        """The position, before and after spacing, that is within reach and nearest to the destination."""
        goal = self.spacing.one(destination)
        if jumps.reaches(place, goal):
            return destination, goal
        hops = ((at, self._place(at, destination)) for at in self._serving.get(destination, ()))
        nearer = [
            hop for hop in hops if jumps.reaches(place, hop[1]) and abs(goal - hop[1]) < abs(goal - place)
        ]
        return min(nearer, key=lambda hop: abs(goal - hop[1]), default=None)

    def _chain(self, position: int, place: int, destination: int) -> int | None:
        """The first hop of a chain, adding whatever islands it lacks."""
        first = None
        while first is None or place != self.spacing.one(destination):
            hop = self._next_hop(place, destination) or self._add(position, place, destination)
            if hop is None:
                return None
            position, place = hop
            first = place if first is None else first
        return first

    def _add(self, position: int, place: int, destination: int) -> tuple[int, int] | None:
        sign = 1 if destination > position else -1
        low, high = sorted(
            (position + sign * SHORTEST_HOP, position + sign * min(HOP, abs(destination - position) - 1))
        )
        sheltered, anywhere = self._find_berths(low, high)
        in_use = indices(sorted(at for at in self.destinations if low <= at <= high))
        for berths in (in_use, sheltered, anywhere):
            for at in map(int, berths[::-sign]):
                is_usable = at not in self._others and destination not in self.destinations.get(at, ())
                if is_usable and abs(self.spacing.one(at) - place) <= HOP + 1000:
                    if berths is anywhere and at not in self.destinations:
                        self.skipped.add(at)
                    self.destinations.setdefault(at, []).append(destination)
                    self._serving.setdefault(destination, []).append(at)
                    return at, self._place(at, destination)
        return None
