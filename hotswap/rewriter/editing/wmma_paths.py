"""The distances that matrix instructions still need once a branch has come after them.

Invariant: what all paths bring to an instruction is joined in one record, which only grows. So the work does
not depend on how many producers can reach it. Padding counts as soon as it is decided, and stays.
"""

from bisect import bisect_left
from collections import defaultdict
from heapq import heappop, heappush
from operator import or_
from typing import NamedTuple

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
        stream, opcodes = self._stream, self._stream.code.opcodes
        producers = stream.operands(Drafted(indices([each.producer for each in escapes]))).registers()
        stops = indices(sorted(self._next))
        consumers = Drafted(stops[IS_VECTOR.take(opcodes.take(stops))])
        matrices = set(stops[MAY_BE_MATRIX.take(opcodes.take(stops))].tolist())
        uses = dict(zip(consumers.tolist(), self._uses(consumers), strict=True))
        reaching: dict[int, Running] = {}
        queue: list[int] = []  # in the order of the code, so that only loops bring a second visit
        queued: set[int] = set()

        def reach(stop: int, running: Running) -> None:
            known = reaching.get(stop, ())
            reaching[stop] = joined = _joined(known, running) if known else running
            if joined != known and stop not in queued:
                queued.add(stop)
                heappush(queue, stop)

        for escape, registers in zip(escapes, producers, strict=True):
            reach(escape.turn, (registers.barred(),) * escape.missing)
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

    def _uses(self, consumers: Drafted) -> list[int]:
        if not len(consumers):
            return []
        operands, opcodes = self._stream.operands(consumers), self._stream.code.opcodes.take(consumers)
        clashing = operands._replace(access=operands.access * ~accumulates(operands, opcodes))
        rows = zip(clashing.registers(), TOUCHES_ANY.take(opcodes).tolist(), strict=True)
        return [EVERY_ACCESS if touches_any else registers.accesses() for registers, touches_any in rows]


def _joined(one: Running, other: Running) -> Running:
    return (*map(or_, one, other), *one[len(other) :], *other[len(one) :])


def _missing(running: Running, accesses: int) -> int:
    return len([barred for barred in running if barred & accesses])
