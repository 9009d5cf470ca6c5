"""The distances that matrix instructions still need once a branch has come after them.

Invariant: what all paths bring to an instruction is joined in one record, which only grows. So the work does
not depend on how many producers can reach it. Padding counts as soon as it is decided, and stays.
"""

from collections import defaultdict
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from hotswap.isa import UNITS, WRITE, Unit, opcode_mask
from hotswap.isa.hazards import IS_SLOT, LONGEST_DISTANCE
from hotswap.rewriter.arrays import Flags, Indices, indices
from hotswap.rewriter.editing.coordinates import Drafted, Gap
from hotswap.rewriter.editing.operands import Operands, Registers
from hotswap.rewriter.editing.stream import Stream

SRC2 = 2
EVERYTHING = -1

IS_MATRIX = UNITS == Unit.MATRIX
IS_SPARSE = opcode_mask("v_swmmac.*")
TOUCHES_ANY = opcode_mask("v_movrel.*|v_swaprel.*") | (UNITS == Unit.UNKNOWN)
IS_VECTOR = IS_SLOT | TOUCHES_ANY
MAY_BE_MATRIX = IS_MATRIX | (UNITS == Unit.UNKNOWN)

# For each coming slot, the registers of the producers that a matrix instruction in it would be too close to.
# Any other instruction may come one slot sooner.
Running = tuple[Registers, ...]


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
        by_missing: list[list[int]] = [[] for _ in range(LONGEST_DISTANCE + 1)]
        for escape in escapes:
            by_missing[escape.missing].append(escape.turn)
        for missing in range(LONGEST_DISTANCE, 0, -1):  # most first, so that each stop is visited once
            while by_missing[missing]:
                if (stop := by_missing[missing].pop()) in self._next:
                    continue
                left = missing - self._slots(stop)
                following = stream.successors(stop) if left and not stream.leaves[stop] else []
                self._next[stop] = [stops.item(stops.searchsorted(at)) for at in following]
                by_missing[left] += self._next[stop]

    def slots_to_leave(self) -> dict[int, int]:
        """The fewest slots from each stop to a call, a return or a computed jump, if there is a way."""
        earlier = defaultdict(list)
        for stop, following in self._next.items():
            for each in following:
                earlier[each].append(stop)
        found: dict[int, int] = {}
        queue = [(0, stop) for stop in sorted(self._next) if self._stream.leaves[stop]]
        while queue:
            slots, stop = heappop(queue)
            if stop not in found:
                found[stop] = slots
                for each in earlier[stop]:
                    heappush(queue, (slots + self._slots(each), each))
        return found

    def pad(self, escapes: list[Escape], pads: dict[Gap, int]) -> None:
        """Add to `pads` until no instruction is too close to the producers."""
        stream, opcodes = self._stream, self._stream.code.opcodes
        producers = stream.operands(Drafted(indices([each.producer for each in escapes]))).registers()
        consumers = Drafted(indices([stop for stop in sorted(self._next) if IS_VECTOR[opcodes[stop]]]))
        uses = dict(zip(consumers.tolist(), self._uses(consumers), strict=True))
        reaching: dict[int, Running] = {}
        queue: list[int] = []  # in the order of the code, so that only loops bring a second visit
        queued: set[int] = set()

        def reach(stop: int, running: Running) -> None:
            known = reaching.get(stop, ())
            reaching[stop] = _joined(known, running)
            if reaching[stop] != known and stop not in queued:
                queued.add(stop)
                heappush(queue, stop)

        for escape, registers in zip(escapes, producers, strict=True):
            reach(escape.turn, (registers,) * escape.missing)
        while queue:
            queued.remove(stop := heappop(queue))
            running, before = reaching[stop], Gap(stop, False)
            if stop in uses:
                missing = _missing(running if MAY_BE_MATRIX[opcodes[stop]] else running[1:], uses[stop])
                if missing > pads.get(before, 0):
                    pads[before] = missing
            running = running[pads.get(before, 0) + self._slots(stop) + pads.get(Gap(stop, True), 0) :]
            for following in self._next[stop] if running else ():
                reach(following, running)

    def _slots(self, stop: int) -> int:
        return int(IS_SLOT.item(self._stream.code.opcodes.item(stop)))

    def _uses(self, consumers: Drafted) -> list[Registers]:
        if not len(consumers):
            return []
        operands, opcodes = self._stream.operands(consumers), self._stream.code.opcodes.take(consumers)
        uses = operands._replace(access=operands.access * ~accumulates(operands, opcodes)).registers()
        for row in np.flatnonzero(TOUCHES_ANY.take(opcodes)).tolist():
            uses[row] = Registers(EVERYTHING, EVERYTHING)
        return uses


def _joined(one: Running, other: Running) -> Running:
    if not one or not other or one == other:
        return one or other
    both = [Registers(a.reads | b.reads, a.writes | b.writes) for a, b in zip(one, other, strict=False)]
    return (*both, *one[len(both) :], *other[len(both) :])


def _missing(running: Running, use: Registers) -> int:
    return sum(bool(each.writes & (use.reads | use.writes) | each.reads & use.writes) for each in running)
