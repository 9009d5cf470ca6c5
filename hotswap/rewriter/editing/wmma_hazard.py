"""Pads with `v_nop` until every matrix instruction is far enough from what depends on it, on every path.

A matrix instruction keeps running while later ones issue, and A0 does not interlock them. Distance is counted
in *slots*: VALU instructions in between. All producers are walked forward at once, a block at a time.

Invariant: padding counts towards a distance only if it lies on the straight run of code that ends at the
consumer, for only then is it sure to be on the path. Padding is never taken away.
"""

from bisect import bisect_left, bisect_right, insort
from typing import NamedTuple

import numpy as np

from hotswap.isa import UNITS, WRITE, Unit, opcode_mask
from hotswap.isa.hardware import V_NOP
from hotswap.isa.hazards import matrix_slots
from hotswap.rewriter.arrays import Flags, Indices, distinct, flagged, indices, looked_up, offsets, ranges
from hotswap.rewriter.editing.coordinates import Drafted, Gap, Gaps, Originals
from hotswap.rewriter.editing.stream import Stream
from hotswap.rewriter.editing.workbench import NO_SITES, Stage, Workbench, stream_rule

SRC2 = 2

IS_MATRIX = UNITS == Unit.MATRIX
IS_SLOT = IS_MATRIX | (UNITS == Unit.VALU)
IS_SPARSE = opcode_mask("v_swmmac.*")
TOUCHES_ANY = opcode_mask("v_movrel.*|v_swaprel.*") | (UNITS == Unit.UNKNOWN)
IS_VECTOR = IS_SLOT | TOUCHES_ANY
MAY_BE_MATRIX = IS_MATRIX | (UNITS == Unit.UNKNOWN)


class Shortfall(NamedTuple):
    """A path on which something comes too soon after a producer. They are served in their sorted order."""

    has_turned: bool  # padding before any branch serves every path, so it comes first
    gap: Gap  # where to pad
    since: Gap  # where the straight run that ends at `gap` begins
    missing: int
    producer: int
    needed: int


class Encounters(NamedTuple):
    """The vector instructions within reach of the producers, once for each path."""

    source: Indices  # which of the producers
    consumer: Indices
    slots: Indices  # between the two
    run_start: Indices  # the first instruction of the straight run that holds the consumer
    has_turned: Flags  # whether a branch lies between


class Departures(NamedTuple):
    """The calls and returns within reach of the producers, once for each path."""

    source: Indices
    slots: Indices


@stream_rule(
    "wmma-hazard",
    stage=Stage.PADDING,
    summary="Adds v_nop between a matrix instruction and a dependent one, to A0's longer distances",
    exact=True,
    evidence="LLVM's distances for A0; AMD's rewriters pad only the integer forms",
)
def pad(bench: Workbench) -> Originals:
    producers = bench.select(IS_MATRIX)
    if not len(producers):
        return NO_SITES
    pads = _padding(_shortfalls(bench.stream, producers))
    return bench.fill(Gaps.of(list(pads)), V_NOP, indices(list(pads.values())))


def _padding(shortfalls: list[Shortfall]) -> dict[Gap, int]:
    """How many `v_nop` each gap needs."""
    pads: dict[Gap, int] = {}
    padded: list[Gap] = []  # the same gaps, sorted
    settled: dict[int, int] = {}  # the distance that every path from a producer has by its first branch
    for has_turned, gap, since, missing, producer, needed in sorted(shortfalls):
        if has_turned and settled.get(producer, 0) >= needed:
            continue
        # Padding that was put on the way here for another pair counts for this one too.
        for other in padded[bisect_left(padded, since) : bisect_right(padded, gap)]:
            missing -= pads[other]
        if missing > 0:
            if gap not in pads:
                insort(padded, gap)
            pads[gap] = pads.get(gap, 0) + missing
        if not has_turned and not gap.is_after:
            # The consumer is one more slot for whatever comes later.
            settled[producer] = max(settled.get(producer, 0), needed + 1)
    return pads


def _shortfalls(stream: Stream, producers: Drafted) -> list[Shortfall]:
    before_valu, before_matrix = matrix_slots(stream.code, producers)
    met, departures = _walk(stream, producers, before_matrix)

    may_be_matrix = MAY_BE_MATRIX.take(stream.code.opcodes.take(met.consumer))
    needs = np.where(may_be_matrix, before_matrix.take(met.source), before_valu.take(met.source))
    close = np.flatnonzero(met.slots < needs)
    close = close[_dependent(stream, producers.take(met.source.take(close)), met.consumer.take(close))]

    shortfalls = []
    columns = (column[close].tolist() for column in (*met, needs))
    for source, consumer, slots, run_start, has_turned, needed in zip(*columns, strict=True):
        producer = producers.item(source)
        since = Gap(run_start, False) if has_turned else Gap(producer, True)
        shortfalls.append(
            Shortfall(has_turned, Gap(consumer, False), since, needed - slots, producer, needed)
        )
    # What follows a call or a return may depend on anything, so the distance is made up at the producer.
    for source, slots in zip(departures.source.tolist(), departures.slots.tolist(), strict=True):
        producer, needed = producers.item(source), before_matrix.item(source)
        gap = Gap(producer, True)
        shortfalls.append(Shortfall(False, gap, gap, needed - slots, producer, needed))
    return shortfalls


def _walk(stream: Stream, producers: Drafted, reach: Indices) -> tuple[Encounters, Departures]:
    """Follows every path from each producer for `reach` slots. Each round covers one straight run of each."""
    opcodes = stream.code.opcodes
    vectors = np.flatnonzero(looked_up(IS_VECTOR, opcodes))
    turns = np.flatnonzero(~stream.falls | (stream.target >= 0) | stream.leaves)
    counted = offsets(IS_SLOT.take(opcodes.take(vectors)))  # the slots before each vector instruction
    encounters: list[Encounters] = []
    departures: list[Departures] = []
    visited: set[tuple[int, int, int]] = set()
    # A path is its producer, the start of its next run, and the slots so far.
    source, start, slots = np.arange(len(producers)), producers + 1, np.zeros(len(producers), np.int64)
    has_turned = False
    while len(source):
        turn = turns[np.searchsorted(turns, start)]
        first, end = np.searchsorted(vectors, start), np.searchsorted(vectors, turn)
        base = counted[first] - slots  # `counted` less this is the distance from the producer
        out_of_reach = np.searchsorted(counted, base + reach[source])
        counts = np.maximum(np.minimum(end, out_of_reach) - first, 0)
        met = ranges(first, counts)
        encounters.append(
            Encounters(
                source=source.repeat(counts),
                consumer=vectors.take(met),
                slots=counted.take(met) - base.repeat(counts),
                run_start=start.repeat(counts),
                has_turned=np.full(len(met), has_turned),
            )
        )

        slots = counted[end] - base
        goes_on = (slots < reach[source]) & stream.reachable[turn]
        source, turn, slots = source[goes_on], turn[goes_on], slots[goes_on]
        leaves = stream.leaves[turn]
        departures.append(Departures(source[leaves], slots[leaves]))
        fresh: set[tuple[int, int, int]] = set()
        for following in (np.where(stream.falls[turn], turn + 1, -1), stream.target[turn]):
            paths = np.stack([source, following, slots], 1)[(following >= 0) & ~leaves]
            fresh.update(map(tuple, paths.tolist()))
        fresh -= visited
        visited |= fresh
        source, start, slots = indices(list(fresh)).reshape(-1, 3).T
        has_turned = True
    return (
        Encounters(*(np.concatenate(column) for column in zip(*encounters, strict=True))),
        Departures(*(np.concatenate(column) for column in zip(*departures, strict=True))),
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
    accumulates = writes | ((operands.role == SRC2) & ~IS_SPARSE.take(opcodes))
    needs_result, spoils_input = is_used & ~(accumulates & is_matrix), writes & ~is_matrix

    blocks = operands.blocks()
    results, inputs, needing, spoiling = (
        np.bitwise_or.reduce(blocks * chosen, axis=0)  # the blocks of the chosen operands
        for chosen in (writes, is_used, needs_result, spoils_input)
    )
    is_wild = TOUCHES_ANY.take(opcodes).take(consumers)
    may_need = results.take(producers) & needing.take(consumers)
    may_spoil = inputs.take(producers) & spoiling.take(consumers)
    suspects = np.flatnonzero(may_need | may_spoil)
    earlier, later = producers[suspects], consumers[suspects]
    matters = np.where(writes[:, None, earlier], needs_result[:, later], spoils_input[:, later])
    clashes = operands.overlap(earlier, later) & matters
    return distinct(suspects[clashes.any(axis=(0, 1))], np.flatnonzero(is_wild))
