"""The distances that matrix instructions still need once a branch has come after them.

Invariant: what all paths bring to an instruction is joined in one record, which only grows. So the work does
not depend on how many producers can reach it. Padding counts as soon as it is decided, and stays.
"""

from bisect import bisect_left
from collections import defaultdict
from heapq import heappop, heappush
from operator import or_
from typing import NamedTuple

import numpy as np

from hotswap.isa import UNITS, WRITE, Unit, opcode_mask
from hotswap.isa.hazards import IS_SLOT, LONGEST_DISTANCE
from hotswap.rewriter.arrays import Flags, Indices, indices
from hotswap.rewriter.editing.coordinates import Drafted, Gap
from hotswap.rewriter.editing.operands import EVERY_ACCESS, Operands
from hotswap.rewriter.editing.stream import Stream

SRC2 = 2

IS_MATRIX = UNITS == Unit.MATRIX
IS_SPARSE = opcode_mask("v_swmmac.*")
TOUCHES_ANY = opcode_mask("v_movrel.*|v_swaprel.*") | (UNITS == Unit.UNKNOWN)
IS_VECTOR = IS_SLOT | TOUCHES_ANY
MAY_BE_MATRIX = IS_MATRIX | (UNITS == Unit.UNKNOWN)

# For each coming slot, the accesses that would be too close to a producer, were a matrix instruction to make
# them there. Any other instruction may come one slot sooner.
Running = tuple[int, ...]


class Escape(NamedTuple):
    """A producer, the first branch after it, and how many slots it still needs there."""

    producer: int
    turn: int
    missing: int


def accumulates(operands: Operands, opcodes: Indices) -> Flags:
    """The operands of matrix instructions that may safely be an earlier result."""
    is_accumulator = (operands.access & WRITE != 0) | ((operands.role == SRC2) & ~IS_SPARSE.take(opcodes))
    found: Flags = is_accumulator & IS_MATRIX.take(opcodes)
    return found


class Beyond:
    """The vector instructions and branches, or *stops*, that lie within the distance of some escapes."""

    def __init__(self, stream: Stream, stops: Indices, escapes: list[Escape]) -> None:
        self._stream, self._next = stream, dict[int, list[int]]()
        self._slots: dict[int, int] = {}  # 1 for a stop that is a slot, and otherwise 0
        opcodes, all_stops = stream.code.opcodes, stops.data
        by_missing: list[list[int]] = [[] for _ in range(LONGEST_DISTANCE + 1)]
        for escape in escapes:
            by_missing[escape.missing].append(escape.turn)
        for missing in range(LONGEST_DISTANCE, 0, -1):  # most first, so that each stop is visited once
            while by_missing[missing]:
                if (stop := by_missing[missing].pop()) in self._next:
                    continue
                self._slots[stop] = int(IS_SLOT.item(opcodes.item(stop)))
                left = missing - self._slots[stop]
                following = stream.successors(stop) if left and not stream.leaves.item(stop) else []
                self._next[stop] = [all_stops[bisect_left(all_stops, at)] for at in following]
                by_missing[left] += self._next[stop]

    def slots_to_leave(self) -> dict[int, int]:
        """The fewest slots from each stop to a call, a return or a computed jump, if there is a way."""
        queue = [(0, stop) for stop in sorted(filter(self._stream.leaves.item, self._next))]
        if not queue:
            return {}
        earlier = defaultdict(list)
        for stop, following in self._next.items():
            for each in following:
                earlier[each].append(stop)
        found: dict[int, int] = {}
        while queue:
            slots, stop = heappop(queue)
            if stop not in found:
                found[stop] = slots
                for each in earlier[stop]:
                    heappush(queue, (slots + self._slots[each], each))
        return found

    def pad(self, escapes: list[Escape], pads: dict[Gap, int]) -> None:
        """Add to `pads` until no instruction is too close to the producers."""
        opcodes, stops = self._stream.code.opcodes, indices(sorted(self._next))
        consumers = stops[IS_VECTOR.take(opcodes.take(stops))]
        barred, accesses = self._registers(indices([each.producer for each in escapes]), consumers)
        matrices = set(stops[MAY_BE_MATRIX.take(opcodes.take(stops))].tolist())
        uses = dict(zip(consumers.tolist(), accesses, strict=True))
        reaching: dict[int, Running] = {}
        queue: list[int] = []  # in the order of the code, so that only loops bring a second visit
        queued: set[int] = set()

        def reach(stop: int, running: Running) -> None:
            known = reaching.get(stop, ())
            reaching[stop] = joined = _joined(known, running) if known else running
            if joined != known and stop not in queued:
                queued.add(stop)
                heappush(queue, stop)

        for escape, own in zip(escapes, barred, strict=True):
            reach(escape.turn, (own,) * escape.missing)
        while queue:
            queued.remove(stop := heappop(queue))
            running, before = reaching[stop], Gap(stop, False)
            if stop in uses:
                missing = _missing(running if stop in matrices else running[1:], uses[stop])
                if missing > pads.get(before, 0):
                    pads[before] = missing
            running = running[pads.get(before, 0) + self._slots[stop] + pads.get(Gap(stop, True), 0) :]
            for following in self._next[stop] if running else ():
                reach(following, running)

    def _registers(self, producers: Indices, consumers: Indices) -> tuple[list[int], list[int]]:
        """The accesses that each producer bars, and those of each consumer that may clash."""
        both, count = Drafted(np.concatenate([producers, consumers])), len(producers)
        operands, opcodes = self._stream.operands(both), self._stream.code.opcodes.take(both)
        is_safe = accumulates(operands, opcodes)
        is_safe[:, :count] = False
        registers = operands._replace(access=operands.access * ~is_safe).registers()
        rows = zip(registers[count:], TOUCHES_ANY.take(opcodes[count:]).tolist(), strict=True)
        return (
            [producer.barred() for producer in registers[:count]],
            [EVERY_ACCESS if touches_any else consumer.accesses() for consumer, touches_any in rows],
        )


def _joined(one: Running, other: Running) -> Running:
    return (*map(or_, one, other), *one[len(other) :], *other[len(one) :])


def _missing(running: Running, accesses: int) -> int:
    return len([barred for barred in running if barred & accesses])
