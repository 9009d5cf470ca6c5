"""Pads with `v_nop` until every matrix instruction is far enough from what depends on it, on every path.

A matrix instruction keeps running while later ones issue, and A0 does not interlock them. Distance is counted
in *slots*: VALU instructions in between. All producers are walked forward at once, a slot at a time.

A *gap* names a place for padding: 2n is just before instruction n, after any label, and 2n + 1 is just after
it.
"""

from bisect import bisect_left, bisect_right, insort

import numpy as np

from hotswap.isa import READ, UNITS, WRITE, Unit, opcode_mask
from hotswap.isa.hazards import matrix_slots
from hotswap.rewriter.arrays import Flags, Indices, indices
from hotswap.rewriter.rule import Rule
from hotswap.rewriter.stream import Operands, Stream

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
MAY_BE_MATRIX = IS_MATRIX | (UNITS == Unit.UNKNOWN)


def padding(stream: Stream) -> dict[int, int]:
    """How many `v_nop` each gap needs."""
    pads: dict[int, int] = {}
    padded: list[int] = []
    for gap, since, missing in sorted(_shortfalls(stream)):
        # Padding that was put on the way here for another pair counts for this one too.
        missing -= sum(
            pads[other] for other in padded[bisect_left(padded, since) : bisect_right(padded, gap)]
        )
        if missing > 0:
            if gap not in pads:
                insort(padded, gap)
            pads[gap] = pads.get(gap, 0) + missing
    return pads


def _shortfalls(stream: Stream) -> list[list[int]]:
    """Rows of: the gap to pad, the gap since which the path there has run straight, and the slots missing."""
    opcodes, producers = stream.code.opcodes, stream.select(IS_MATRIX)
    before_valu, before_matrix = (indices(slots) for slots in matrix_slots(stream.code, producers))
    produced = stream.operands(producers)
    is_vector = (IS_SLOT | TOUCHES_ANY).take(opcodes)
    stops = np.flatnonzero(is_vector | ~stream.falls | (stream.target >= 0) | stream.leaves)
    shortfalls = [np.zeros((0, 3), np.int64)]
    visited: set[tuple[int, int, int]] = set()

    walkers = np.stack([np.arange(len(producers)), producers + 1, 0 * producers, 2 * producers + 1])
    while (walkers := walkers[:, walkers[2] < before_matrix[walkers[0]]]).size:
        walkers[1] = stops[np.searchsorted(stops, walkers[1])]
        walkers = walkers[:, stream.reachable[walkers[1]]]
        at_vector = is_vector[walkers[1]]

        row, at, slots, since = walkers[:, at_vector]
        needed = np.where(MAY_BE_MATRIX[opcodes[at]], before_matrix[row], before_valu[row])
        clashes = (slots < needed) & _depends(produced.rows(row), stream.operands(at), opcodes[at])
        shortfalls.append(np.stack([2 * at, since, needed - slots], 1)[clashes])
        slots = np.where(clashes, needed, slots) + IS_SLOT[opcodes[at]]
        onward = [np.stack([row, at + 1, slots, np.where(clashes, 2 * at + 1, since)])]

        # What follows a call or a return may depend on anything, so the distance is made up at the producer.
        row, at, slots, _ = walkers[:, ~at_vector]
        after = 2 * producers[row] + 1
        shortfalls.append(np.stack([after, after, before_matrix[row] - slots], 1)[stream.leaves[at]])
        for following in (np.where(stream.falls[at], at + 1, -1), stream.target[at]):
            states = np.stack([row, following, slots], 1)[(following >= 0) & ~stream.leaves[at]]
            fresh = set(map(tuple, states.tolist())) - visited
            visited |= fresh
            new_row, new_at, new_slots = indices(list(fresh)).reshape(-1, 3).T
            onward.append(np.stack([new_row, new_at, new_slots, 2 * new_at]))
        walkers = np.concatenate(onward, axis=1)
    rows: list[list[int]] = np.concatenate(shortfalls).tolist()
    return rows


def _depends(producer: Operands, consumer: Operands, opcodes: Indices) -> Flags:
    is_matrix = IS_MATRIX[opcodes][:, None]
    reads, writes = consumer.access & READ != 0, consumer.access & WRITE != 0
    # A later matrix instruction may safely accumulate onto the result, or write over anything.
    accumulates = writes | ((consumer.role == SRC2) & ~IS_SPARSE[opcodes][:, None])
    needs_result = np.where(is_matrix, reads & ~accumulates, reads | writes) & (consumer.width > 0)
    spoils_input = writes & ~is_matrix & (consumer.width > 0)

    depends: Flags = TOUCHES_ANY[opcodes]
    for column in np.flatnonzero(producer.width.any(axis=0)).tolist():
        first, count, in_any_bank, _, access = (field[:, column, None] for field in producer)
        distance = consumer.first - first
        overlaps = (distance < count) & (-distance < consumer.width)
        if (doubtful := np.logical_or(in_any_bank, consumer.in_any_bank)).any():
            overlaps |= doubtful & ((distance & 255 < count) | (-distance & 255 < consumer.width))
        matters = np.where(access & WRITE != 0, needs_result, spoils_input) & (count > 0)
        depends = depends | (overlaps & matters).any(axis=1)
    return depends
