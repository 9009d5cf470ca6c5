"""Pads with `v_nop` until every matrix instruction is far enough from what depends on it, on every path.

A matrix instruction keeps running while later ones issue, and A0 does not interlock them. Distance is counted
in *slots*: VALU instructions in between. All producers are walked forward at once, a block at a time.

A *gap* names a place for padding: 2n is just before instruction n, after any label, and 2n + 1 is just after
it.
"""

from bisect import bisect_left, bisect_right, insort

import numpy as np

from hotswap.isa import UNITS, WRITE, Unit, opcode_mask
from hotswap.isa.hazards import matrix_slots
from hotswap.rewriter.arrays import Indices, distinct, flagged, indices, looked_up, offsets, ranges
from hotswap.rewriter.editing.stream import Stream
from hotswap.rewriter.rule import Rule

RULE = Rule(
    "wmma-hazard",
    summary="Adds v_nop between a matrix instruction and a dependent one, to A0's longer distances",
    exact=True,
    evidence="LLVM's distances for A0; AMD's rewriters pad only the integer forms",
)
V_NOP = 0x7E000000
SRC2 = 2

IS_MATRIX = UNITS == Unit.MATRIX
IS_SLOT = IS_MATRIX | (UNITS == Unit.VALU)
IS_SPARSE = opcode_mask("v_swmmac.*")
TOUCHES_ANY = opcode_mask("v_movrel.*|v_swaprel.*") | (UNITS == Unit.UNKNOWN)
IS_VECTOR = IS_SLOT | TOUCHES_ANY
MAY_BE_MATRIX = IS_MATRIX | (UNITS == Unit.UNKNOWN)


def padding(stream: Stream) -> dict[int, int]:
    """How many `v_nop` each gap needs."""
    pads: dict[int, int] = {}
    padded: list[int] = []
    settled: dict[int, int] = {}  # the distance that every path from a producer has been given
    # Padding before any branch serves every path, so it comes first.
    for gap, since, missing, producer, needed in sorted(
        _shortfalls(stream), key=lambda row: (row[1] != 2 * row[3] + 1, row)
    ):
        if since != 2 * producer + 1 and settled.get(producer, 0) >= needed:
            continue
        # Padding that was put on the way here for another pair counts for this one too.
        missing -= sum(
            pads[other] for other in padded[bisect_left(padded, since) : bisect_right(padded, gap)]
        )
        if missing > 0:
            if gap not in pads:
                insort(padded, gap)
            pads[gap] = pads.get(gap, 0) + missing
        if since == 2 * producer + 1:
            settled[producer] = max(settled.get(producer, 0), needed + (gap != since))
    return pads


def _shortfalls(stream: Stream) -> list[list[int]]:
    """Rows of: the gap to pad, the gap since which the path there has run straight, the slots that are
    missing, the producer, and the slots that are needed."""
    opcodes, producers = stream.code.opcodes, stream.select(IS_MATRIX)
    before_valu, before_matrix = matrix_slots(stream.code, producers)
    (row, at, slots, since), (leaver, distance) = _walk(stream, producers, before_matrix)

    needed = np.where(MAY_BE_MATRIX.take(opcodes.take(at)), before_matrix.take(row), before_valu.take(row))
    close = np.flatnonzero(slots < needed)
    close = close[_dependent(stream, producers.take(row.take(close)), at.take(close))]
    clashes = [2 * at[close], since[close], (needed - slots)[close], producers[row[close]], needed[close]]
    # What follows a call or a return may depend on anything, so the distance is made up at the producer.
    after = 2 * producers[leaver] + 1
    departures = [after, after, before_matrix[leaver] - distance, producers[leaver], 0 * leaver]
    rows: list[list[int]] = np.concatenate([clashes, departures], axis=1).T.tolist()
    return rows


def _walk(stream: Stream, producers: Indices, reach: Indices) -> tuple[Indices, Indices]:
    """Every vector instruction within reach of a producer, and every call or return.

    The first have rows for: the producer's number, the instruction, the slots between, and the gap since
    which the path has run straight. The second have the producer's number and the slots between.
    """
    opcodes = stream.code.opcodes
    vectors = np.flatnonzero(looked_up(IS_VECTOR, opcodes))
    turns = np.flatnonzero(~stream.falls | (stream.target >= 0) | stream.leaves)
    counted = offsets(IS_SLOT.take(opcodes.take(vectors)))  # the slots before each vector instruction
    pairs, departures = [], []
    visited: set[tuple[int, int, int]] = set()
    row, start, slots, since = np.arange(len(producers)), producers + 1, 0 * producers, 2 * producers + 1
    while True:
        turn = turns[np.searchsorted(turns, start)]
        first, end = np.searchsorted(vectors, start), np.searchsorted(vectors, turn)
        base = counted[first] - slots
        counts = np.maximum(np.minimum(end, np.searchsorted(counted, base + reach[row])) - first, 0)
        met = ranges(first, counts)
        each = np.repeat(np.stack([row, base, since]), counts, axis=1)
        pairs.append(np.stack([each[0], vectors.take(met), counted.take(met) - each[1], each[2]]))

        slots = counted[end] - base
        goes_on = (slots < reach[row]) & stream.reachable[turn]
        row, turn, slots = row[goes_on], turn[goes_on], slots[goes_on]
        leaves = stream.leaves[turn]
        departures.append(np.stack([row[leaves], slots[leaves]]))
        fresh: set[tuple[int, int, int]] = set()
        for following in (np.where(stream.falls[turn], turn + 1, -1), stream.target[turn]):
            fresh.update(
                map(tuple, np.stack([row, following, slots], 1)[(following >= 0) & ~leaves].tolist())
            )
        if not (fresh := fresh - visited):
            return np.concatenate(pairs, axis=1), np.concatenate(departures, axis=1)
        visited |= fresh
        row, start, slots = indices(list(fresh)).T
        since = 2 * start


def _dependent(stream: Stream, producers: Indices, consumers: Indices) -> Indices:
    """Which of the pairs are. A coarse test on blocks of 16 registers leaves few for the exact one."""
    is_involved = flagged(np.concatenate([producers, consumers]), len(stream.code))
    involved = np.flatnonzero(is_involved)
    rows = np.zeros(len(stream.code), np.int32)
    rows[involved] = np.arange(len(involved))
    producers, consumers = rows.take(producers), rows.take(consumers)

    operands, opcodes = stream.operands(involved), stream.code.opcodes.take(involved)
    is_matrix, is_used = IS_MATRIX.take(opcodes), operands.width > 0
    writes = (operands.access & WRITE != 0) & is_used
    # A later matrix instruction may safely accumulate onto the result, or write over anything.
    accumulates = writes | ((operands.role == SRC2) & ~IS_SPARSE.take(opcodes))
    needs_result, spoils_input = is_used & ~(accumulates & is_matrix), writes & ~is_matrix

    blocks = operands.blocks()
    results, inputs, needing, spoiling = (
        np.bitwise_or.reduce(blocks * chosen, axis=0)
        for chosen in (writes, is_used, needs_result, spoils_input)
    )
    is_wild = TOUCHES_ANY.take(opcodes).take(consumers)
    shared = results.take(producers) & needing.take(consumers) | inputs.take(producers) & spoiling.take(
        consumers
    )
    suspects = np.flatnonzero(shared)
    earlier, later = producers[suspects], consumers[suspects]
    matters = np.where(writes[:, None, earlier], needs_result[:, later], spoils_input[:, later])
    clashes = operands.overlap(earlier, later) & matters
    return distinct(suspects[clashes.any(axis=(0, 1))], np.flatnonzero(is_wild))
