"""The waits for WMMAs that are still pending at the end of their block.

Invariant: what all paths bring to a block is joined in one record, which only grows and whose size is
bounded. So the work does not depend on how many WMMAs can reach it. A block's waits follow from its record.
"""

from collections import defaultdict
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from hotswap.rewriter.arrays import Indices, distinct, indices, rows_of
from hotswap.rewriter.editing.coordinates import Drafted
from hotswap.rewriter.editing.operands import EVERY_ACCESS, unpacked
from hotswap.rewriter.editing.pending.timeline import Timeline, Waits

WAIT, USER, WMMA = range(3)  # the kinds of event, in the order that they have at one instruction


class Pending(NamedTuple):
    """Some WMMAs that have not finished."""

    age: int  # how many WMMAs have issued since
    finish: int  # in cycles from the start of the block
    rest: int  # how much of that is left once the matrix unit is free
    barred: int  # the accesses that must wait for them


class Crossing:
    def __init__(self, timeline: Timeline, waits: Waits) -> None:
        """`waits` are those of the code, and those that are already decided."""
        self._timeline, self._waits = timeline, waits
        groups = (waits.instructions, timeline.users, timeline.wmmas)
        instructions = np.concatenate(groups)
        order = instructions.argsort(kind="stable")
        kinds = np.repeat([WAIT, USER, WMMA], [len(group) for group in groups])
        values = np.concatenate([waits.counts, np.arange(len(timeline.users)), timeline.cycles])
        self._events = np.stack([kinds, timeline.ticks(instructions), values], 1).take(order, axis=0)
        blocks = np.stack([timeline.firsts, timeline.ends], 1)
        self._bounds, self._times = instructions[order].searchsorted(blocks), timeline.elapsed[blocks]
        self._operands = timeline.operands.packed()
        self._needs: dict[int, list[tuple[int, int]]] = {}  # by block: a user, and the count for its wait

    def waits(self) -> Waits:
        graph, leaving = self._timeline.graph, self._leaving()
        blocks = indices(list(leaving))
        families = defaultdict[int, list[int]](list)
        for name, block in rows_of(graph.family_of(graph.firsts[blocks]), blocks):
            families[name].append(block)
        for name, members in families.items():
            family = graph.family(name)
            seeds = zip(
                family.nodes.searchsorted(members).tolist(), map(leaving.__getitem__, members), strict=True
            )
            self._spread(family.nodes.tolist(), family.successors, dict(seeds))
        users, counts = (
            indices(sorted(need for needs in self._needs.values() for need in needs)).reshape(-1, 2).T
        )
        return Waits(Drafted(self._timeline.users[users]), counts)

    def _leaving(self) -> dict[int, list[Pending]]:
        """What each block leaves pending of its own WMMAs."""
        timeline = self._timeline
        blocks = distinct(timeline.block_of(timeline.wmmas[timeline.is_late]))
        ends = timeline.ends[blocks]
        issued = timeline.issued(ends)
        times = timeline.time(timeline.elapsed[ends], issued)
        rows, wmmas = timeline.unfinished(ends, times, blocks, self._waits)
        last, finishes = issued[rows] - 1, timeline.finishes[wmmas]
        is_free = np.maximum(timeline.issues[last] + timeline.cycles[last], times[rows])
        table = rows_of(blocks[rows], last - wmmas, finishes - times[rows], finishes - is_free)
        leaving = defaultdict(list)
        for (block, age, finish, rest), registers in zip(table, unpacked(self._operands[wmmas]), strict=True):
            leaving[block].append(Pending(age, finish, rest, registers.barred()))
        return leaving

    def _spread(self, nodes: list[int], successors: list[list[int]], seeds: dict[int, list[Pending]]) -> None:
        reaching: dict[int, list[Pending]] = {}
        queue: list[int] = []  # in the order of the code, so that only loops and calls bring a second visit
        queued: set[int] = set()

        def leave(node: int, pending: list[Pending]) -> None:
            for successor in successors[node] if pending else ():
                known = reaching.get(successor, [])
                reaching[successor] = _worst(known + pending) if known else pending
                if reaching[successor] != known and successor not in queued:
                    queued.add(successor)
                    heappush(queue, successor)

        for node, pending in seeds.items():
            leave(node, pending)
        while queue:
            queued.remove(node := heappop(queue))
            is_hub = nodes[node] >= len(self._bounds)
            leave(node, reaching[node] if is_hub else self._through(nodes[node], reaching[node]))

    def _through(self, block: int, pending: list[Pending]) -> list[Pending]:
        """Decide the block's waits. Gives what is still pending at its end."""
        start, end = self._times[block].tolist()
        events = self._events[slice(*self._bounds[block].tolist())]
        events = events[: events[:, 1].searchsorted(start + max(each.finish for each in pending))]
        accesses = iter(self._accesses(events[events[:, 0] == USER, 2]))
        needs = self._needs[block] = []
        for kind, tick, value in rows_of(*events.T):
            now = tick - start
            if kind == WMMA:
                pending = _after_wmma(pending, now, value)
            elif kind == WAIT:
                pending = [each for each in pending if each.age < value]
            else:
                access = next(accesses)
                if ages := [each.age for each in pending if each.barred & access and each.finish > now]:
                    needs.append((value, min(ages)))
                    pending = [each for each in pending if each.age < min(ages)]
            if not pending:
                break
        length = end - start
        return [
            Pending(age, finish - length, min(rest, finish - length), barred)
            for age, finish, rest, barred in pending
            if finish > length
        ]

    def _accesses(self, users: Indices) -> list[int]:
        if not len(users):
            return []
        timeline = self._timeline
        rows = zip(
            unpacked(self._operands[users + len(timeline.wmmas)]),
            timeline.uses_any[users].tolist(),
            strict=True,
        )
        return [EVERY_ACCESS if uses_any else registers.accesses() for registers, uses_any in rows]


def _after_wmma(pending: list[Pending], now: int, cycles: int) -> list[Pending]:
    """The time for which it waits for the matrix unit is taken off `finish`, so `now` need not know of it."""
    found = []
    for age, finish, rest, barred in pending:
        if (left := min(finish - now, rest)) > 0:
            found.append(Pending(age + 1, now + left, left - cycles, barred))
    return found


def _worst(pending: list[Pending]) -> list[Pending]:
    """Without the accesses that a WMMA also bars which is as young, and lasts as long."""
    alike = defaultdict[tuple[int, int, int], int](int)
    for age, finish, rest, barred in pending:
        alike[age, -finish, -rest] |= barred
    kept: list[Pending] = []
    for (age, minus_finish, minus_rest), barred in sorted(alike.items()):
        for _, finish, rest, covered in kept:
            if finish >= -minus_finish and rest >= -minus_rest:
                barred &= ~covered
        if barred:
            kept.append(Pending(age, -minus_finish, -minus_rest, barred))
    return kept
