"""Solves bit-set problems over one family, forwards or backwards."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence

import numpy as np

from hotswap.rewriter.analysis.graph import Family
from hotswap.rewriter.arrays import Indices
from hotswap.rewriter.propagation import closure, solve


class Dataflow:
    """A set at every instruction. Each of the sorted `events` removes its losses and then adds its gains."""

    def __init__(
        self,
        family: Family,
        events: Indices,
        gains: list[int],
        losses: list[int],
        *,
        backward: bool,
    ) -> None:
        self._firsts = family.firsts
        self._events: list[int] = events.tolist()
        self._bounds: list[int] = [*np.searchsorted(events, family.firsts).tolist(), len(events)]
        self._gains, self._keeps, self._backward = gains, [~loss for loss in losses], backward
        self._values: dict[int, list[int]] = {}

        block_gains, block_keeps = [0] * len(family.nodes), [-1] * len(family.nodes)
        for block in range(len(family.firsts)):
            gain, keep = 0, -1
            for event_gain, event_keep in self._steps(block):
                gain = gain & event_keep | event_gain
                keep &= event_keep
            block_gains[block], block_keeps[block] = gain, keep
        edges = family.predecessors if backward else family.successors
        self._inputs = solve(edges, block_gains, block_keeps, [0] * len(edges))

    def before(self, index: int) -> int:
        return self._at(index, bisect_left(self._events, index))

    def after(self, index: int) -> int:
        return self._at(index, bisect_right(self._events, index))

    def _steps(self, block: int) -> Iterator[tuple[int, int]]:
        span = slice(self._bounds[block], self._bounds[block + 1])
        gains, keeps = self._gains[span], self._keeps[span]
        if self._backward:
            gains.reverse()
            keeps.reverse()
        return zip(gains, keeps, strict=True)

    def _at(self, index: int, event: int) -> int:
        block = bisect_right(self._firsts, index) - 1
        if block not in self._values:
            values = [self._inputs[block]]
            for gain, keep in self._steps(block):
                values.append(values[-1] & keep | gain)
            self._values[block] = values[::-1] if self._backward else values
        return self._values[block][event - self._bounds[block]]


class Search:
    """Whether the first of the sorted `events` on some path is one that is wanted."""

    def __init__(self, family: Family, events: list[int], is_wanted: Sequence[int]) -> None:
        self._family, self._events, self._is_wanted = family, events, is_wanted
        self._from_end: dict[int, bool] = {}  # of each node

    def finds_after(self, index: int) -> bool:
        block = bisect_right(self._family.firsts, index) - 1
        if (first := self._first(block, index + 1)) is not None:
            return first
        if block not in self._from_end:
            self._explore(block)
        return self._from_end[block]

    def _first(self, node: int, start: int | None = None) -> bool | None:
        firsts = self._family.firsts
        if node >= len(firsts):
            return None
        event = bisect_left(self._events, firsts[node] if start is None else start)
        is_within = event < len(self._events) and (
            node + 1 == len(firsts) or self._events[event] < firsts[node + 1]
        )
        return bool(self._is_wanted[event]) if is_within else None

    def _explore(self, block: int) -> None:
        """Settles every node on the way to the first events, so that none is explored twice."""
        earlier: dict[int, list[int]] = {block: []}
        finders, stack = [], [block]
        while stack:
            node = stack.pop()
            for successor in self._family.successors[node]:
                first = self._first(successor)
                answer = self._from_end.get(successor) if first is None else first
                if answer:
                    finders.append(node)
                elif answer is None:
                    if successor not in earlier:
                        stack.append(successor)
                    earlier.setdefault(successor, []).append(node)
        found = closure(finders, earlier.__getitem__)
        self._from_end.update({node: node in found for node in earlier})
