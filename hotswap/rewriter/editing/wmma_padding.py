"""Pads with `v_nop` until every matrix instruction is far enough from what depends on it, on every path.

A matrix instruction keeps running while later ones issue, and A0 does not interlock them. Distance is counted
in *slots*: VALU instructions in between. The straight runs after all producers are checked at once, and
`wmma_paths` takes over at the first branch.

Invariant: padding is never taken away.
"""

from bisect import bisect_left, bisect_right, insort
from typing import NamedTuple

import numpy as np

from hotswap.isa import WRITE
from hotswap.isa.hardware import V_NOP
from hotswap.isa.hazards import IS_SLOT, matrix_slots
from hotswap.rewriter.arrays import Indices, distinct, flagged, indices, looked_up, offsets, ranges, rows_of
from hotswap.rewriter.editing.coordinates import Drafted, Gap, Gaps, Originals
from hotswap.rewriter.editing.stream import Stream
from hotswap.rewriter.editing.wmma_paths import (
    IS_MATRIX,
    IS_VECTOR,
    MAY_BE_MATRIX,
    TOUCHES_ANY,
    Beyond,
    Escape,
    accumulates,
)
from hotswap.rewriter.editing.workbench import Workbench


class Shortfall(NamedTuple):
    """Something comes too soon after a producer, in one straight run. They are served in sorted order."""

    gap: Gap  # where to pad
    producer: int
    missing: int


class Padding:
    """How many `v_nop` each gap needs."""

    def __init__(self, shortfalls: list[Shortfall]) -> None:
        self.counts: dict[Gap, int] = {}
        self._gaps: list[Gap] = []  # the same gaps, sorted
        for gap, producer, missing in sorted(shortfalls):
            # Padding that was put on the way here for another pair counts for this one too.
            missing -= self.between(producer, gap)
            if missing > 0:
                if gap not in self.counts:
                    insort(self._gaps, gap)
                self.counts[gap] = self.counts.get(gap, 0) + missing

    def between(self, producer: int, last: Gap) -> int:
        gaps = self._gaps[bisect_left(self._gaps, Gap(producer, True)) : bisect_right(self._gaps, last)]
        return sum(map(self.counts.__getitem__, gaps))


def pad_after(bench: Workbench, producers: Drafted) -> Originals:
    stream = bench.stream
    is_vector = looked_up(IS_VECTOR, stream.code.opcodes)
    is_turn = ~stream.falls | (stream.target >= 0) | stream.leaves
    shortfalls, escapes = _straight_runs(
        stream, producers, np.flatnonzero(is_vector), np.flatnonzero(is_turn)
    )
    pads = _with_escapes(stream, np.flatnonzero(is_vector | is_turn), shortfalls, escapes)
    return bench.fill(Gaps.of(list(pads)), V_NOP, indices(list(pads.values())))


def _with_escapes(
    stream: Stream, stops: Indices, shortfalls: list[Shortfall], escapes: list[Escape]
) -> dict[Gap, int]:
    beyond = Beyond(stream, stops, escapes)
    # What follows a call or a return may depend on anything, so the distance is made up at the producer.
    to_leave = beyond.slots_to_leave()
    departures = [
        Shortfall(Gap(producer, True), producer, missing - to_leave[turn])
        for producer, turn, missing in escapes
        if turn in to_leave
    ]
    padding = Padding(shortfalls + departures)
    left = escapes
    if padding.counts:
        left = [
            Escape(producer, turn, missing - padding.between(producer, Gap(turn, False)))
            for producer, turn, missing in escapes
        ]
    if left := [escape for escape in left if escape.missing > 0]:
        beyond.pad(left, padding.counts)
    return padding.counts


def _straight_runs(
    stream: Stream, producers: Drafted, vectors: Indices, turns: Indices
) -> tuple[list[Shortfall], list[Escape]]:
    opcodes = stream.code.opcodes
    before_valu, before_matrix = matrix_slots(stream.code, producers)
    counted = offsets(IS_SLOT.take(opcodes.take(vectors)))  # the slots before each vector instruction
    turn = turns[np.searchsorted(turns, producers + 1)]
    first, end = np.searchsorted(vectors, producers + 1), np.searchsorted(vectors, turn)
    out_of_reach = np.searchsorted(counted, counted[first] + before_matrix)
    counts = np.maximum(np.minimum(end, out_of_reach) - first, 0)

    # A row for each vector instruction within reach of each producer.
    met, source = ranges(first, counts), np.arange(len(producers)).repeat(counts)
    consumers = vectors.take(met)
    may_be_matrix = MAY_BE_MATRIX.take(opcodes.take(consumers))
    needs = np.where(may_be_matrix, before_matrix.take(source), before_valu.take(source))
    missing = needs - (counted.take(met) - counted[first].repeat(counts))
    close = np.flatnonzero(missing > 0)
    close = close[_dependent(stream, producers.take(source.take(close)), consumers.take(close))]
    pairs = rows_of(consumers[close], producers[source[close]], missing[close])

    left = before_matrix - (counted[end] - counted[first])
    runs_on = (left > 0) & stream.reachable[turn]
    escapes = rows_of(producers[runs_on], turn[runs_on], left[runs_on])
    return (
        [Shortfall(Gap(consumer, False), producer, count) for consumer, producer, count in pairs],
        [Escape(*row) for row in escapes],
    )


def _dependent(stream: Stream, producers: Indices, consumers: Indices) -> Indices:
    """Which of the pairs are. A coarse test on blocks of 16 registers leaves few for the exact one."""
    is_involved = flagged(np.concatenate([producers, consumers]), len(stream.code))
    involved = Drafted(np.flatnonzero(is_involved))
    rows = np.zeros(len(stream.code), np.int32)
    rows[involved] = np.arange(len(involved))
    producers, consumers = rows.take(producers), rows.take(consumers)

    operands, opcodes = stream.operands(involved), stream.code.opcodes.take(involved)
    is_matrix, is_used = IS_MATRIX.take(opcodes), operands.width > 0
    writes = (operands.access & WRITE != 0) & is_used
    # A later matrix instruction may safely accumulate onto the result, or write over anything.
    needs_result, spoils_input = is_used & ~accumulates(operands, opcodes), writes & ~is_matrix

    blocks = operands.blocks()
    results, inputs, needing, spoiling = (
        np.bitwise_or.reduce(blocks * chosen, axis=0)  # the blocks of the chosen operands
        for chosen in (writes, is_used, needs_result, spoils_input)
    )
    is_wild = TOUCHES_ANY.take(opcodes).take(consumers)
    may_need = results.take(producers) & needing.take(consumers)
    may_spoil = inputs.take(producers) & spoiling.take(consumers)
    suspects = np.flatnonzero(may_need | may_spoil != 0)
    earlier, later = producers[suspects], consumers[suspects]
    matters = np.where(
        writes.take(earlier, axis=1)[:, None],
        needs_result.take(later, axis=1),
        spoils_input.take(later, axis=1),
    )
    clashes = operands.overlap(earlier, later) & matters
    return distinct(suspects[clashes.any(axis=(0, 1))], np.flatnonzero(is_wild))
