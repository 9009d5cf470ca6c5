"""Turns instructions, in the order in which they run, into the steps that `wave` times. All at once."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from hotswap.cycles.wave import Kind, Step
from hotswap.isa import (
    FORMATS,
    READ,
    UNITS,
    WRITE,
    Code,
    Format,
    Unit,
    opcode_mask,
    scalar_effects,
    timing,
    vector_operands,
)
from hotswap.isa.hardware import VGPR_BANK
from hotswap.isa.hazards import TRANSCENDENTAL
from hotswap.rewriter.analysis.control.transfers import Transfer
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.arrays import Flags, Indices, ranges

LONGEST_LATENCY = 16  # of a result in a register: a producer further back than this holds nothing up
PIECE = 1 << 12  # steps
COUNT_MASK, VA_VDST_SHIFT, NO_VA_VDST_WAIT = 0x3F, 12, 15


def _by_id() -> tuple[Indices, Indices]:
    kinds, amounts = np.zeros((2, len(UNITS)), np.int16)
    for chosen, kind, amount in (
        (UNITS == Unit.SALU, Kind.PLAIN, timing.SCALAR_LATENCY),
        (UNITS == Unit.VALU, Kind.VECTOR, timing.VALU_LATENCY),
        (TRANSCENDENTAL.producers, Kind.VECTOR, timing.TRANSCENDENTAL_LATENCY),
        (opcode_mask("v_nop"), Kind.PLAIN, 0),
        (opcode_mask("s_nop"), Kind.PAUSE, 0),
        (UNITS == Unit.DS, Kind.LDS, 0),
        (UNITS == Unit.VMEM, Kind.MEMORY, 0),
        (opcode_mask(r"tensor_\w+"), Kind.COPY, 0),
        (UNITS == Unit.MATRIX, Kind.MATRIX, 0),
        (FORMATS == Format.VOP3PX2, Kind.SCALED_MATRIX, 0),
        (opcode_mask(r"s_wait_\w*dscnt"), Kind.WAIT_LDS, 0),
        (opcode_mask("s_wait_alu"), Kind.WAIT_VECTOR, 0),
        (opcode_mask("s_wait_xcnt"), Kind.WAIT_REPLAY, 0),
        (opcode_mask("s_wait_tensorcnt"), Kind.WAIT_COPY, 0),
    ):
        kinds[chosen], amounts[chosen] = kind, amount
    return kinds, amounts


KINDS, AMOUNTS = _by_id()


class Steps(NamedTuple):
    kinds: Indices
    amounts: Indices
    producers: Indices  # bit N is set if the step reads a result of the one N before it

    def between(self, first: int, end: int) -> Iterator[Step]:
        kinds, amounts, producers = (column[first:end].tolist() for column in self)
        return zip(kinds, amounts, map(_distances, producers), strict=True)


@cache
def _distances(producers: int) -> tuple[int, ...]:
    return tuple(distance for distance in range(LONGEST_LATENCY) if producers >> distance & 1)


def steps_of(program: Program, run: Indices, is_taken: Flags, bounds: Indices) -> Steps:
    """`run` holds several passes, which start at `bounds`. `is_taken` matters at conditional branches."""
    code, flow = program.code, program.flow
    opcodes = code.opcodes[run]
    kinds, amounts = KINDS[opcodes], AMOUNTS[opcodes]

    matrices = np.flatnonzero((kinds == Kind.MATRIX) | (kinds == Kind.SCALED_MATRIX))
    amounts[matrices] = timing.matrix_cycles_on_a0(code, run[matrices])
    counted = np.flatnonzero((kinds >= Kind.WAIT_LDS) | (kinds == Kind.PAUSE))
    fields = code.simm16(run[counted])
    is_alu_wait = kinds[counted] == Kind.WAIT_VECTOR
    amounts[counted] = np.where(is_alu_wait, fields >> VA_VDST_SHIFT, fields & COUNT_MASK)
    idle = counted[is_alu_wait & (amounts[counted] == NO_VA_VDST_WAIT)]
    kinds[idle], amounts[idle] = Kind.PLAIN, 0

    transfers = flow.kinds[run]
    moves = (transfers >= Transfer.JUMP) & (transfers <= Transfer.ADD_PC)
    jumps = np.flatnonzero(moves | (transfers == Transfer.BRANCH) & is_taken)
    comes_back = moves[jumps] & flow.falls[run[jumps]]
    kinds[jumps], amounts[jumps] = Kind.PAUSE, np.where(comes_back, 2, 1) * timing.BRANCH_LATENCY - 1

    latencies = np.where((kinds == Kind.PLAIN) | (kinds == Kind.VECTOR), amounts, 0)
    latencies[matrices] = amounts[matrices]
    producers = _scalar_producers(program, run, latencies) | _vector_producers(program, run, latencies)
    for place in range(LONGEST_LATENCY):  # Nothing comes from the pass before.
        near = bounds[:-1] + place
        producers[near[near < bounds[1:]]] &= (2 << place) - 1
    return Steps(kinds, amounts, producers)


def _scalar_producers(program: Program, run: Indices, latencies: Indices) -> Indices:
    reads, writes = scalar_effects(program.code, run)
    producers = np.zeros(len(run), np.int32)
    writers = np.flatnonzero(writes[:, 0] | writes[:, 1])
    for distance in range(1, timing.TRANSCENDENTAL_LATENCY):
        writers = writers[(latencies[writers] > distance) & (writers + distance < len(run))]
        shared = writes.take(writers, axis=0) & reads.take(writers + distance, axis=0)
        producers[writers[(shared[:, 0] | shared[:, 1]) != 0] + distance] |= 1 << distance
    return producers


def _vector_producers(program: Program, run: Indices, latencies: Indices) -> Indices:
    """A piece at a time, with the steps that lead up to it, so that the arrays stay within the cache."""
    producers, modes = np.zeros(len(run), np.int32), program.modes.before(run)
    for first in range(0, len(run), PIECE):
        piece = slice(max(first - LONGEST_LATENCY, 0), first + PIECE)
        producers[piece] |= _producers_within(program.code, run[piece], modes[piece], latencies[piece])
    return producers


def _producers_within(code: Code, run: Indices, modes: Indices, latencies: Indices) -> Indices:
    operands = vector_operands(code, run)
    used = np.flatnonzero(operands.count)
    first, count, role, access = (column.ravel()[used].astype(np.int64) for column in operands)
    places = used // operands.count.shape[1]
    # Where paths disagree on the bank mode, its highest possibility stands for all.
    banks = (modes[places] & 0xFF) >> 2 * role & 3
    first += VGPR_BANK * banks

    # Each use of a register becomes one number, such that sorting puts a read directly after the write
    # that it sees, or after other reads of that.
    is_write, is_read = (access & WRITE != 0) & (latencies[places] > 0), access & READ != 0
    chosen = np.concatenate([np.flatnonzero(is_read), np.flatnonzero(is_write)])
    moments = 2 * places[chosen] + (np.arange(len(chosen)) >= is_read.sum())
    uses = np.sort(ranges(first[chosen], count[chosen]) << 32 | np.repeat(moments, count[chosen]))
    writes = uses & 1
    latest = np.maximum.accumulate(np.where(writes, uses, -2 * LONGEST_LATENCY))
    distances = (uses >> 1) - (latest >> 1)
    near = np.flatnonzero((writes == 0) & (distances < LONGEST_LATENCY))
    readers, distances = (uses[near] & 0xFFFFFFFF) >> 1, distances[near]
    waits = latencies[readers - distances] > distances

    producers = np.zeros(len(run), np.int32)
    np.bitwise_or.at(producers, readers[waits], (1 << distances[waits]).astype(np.int32))
    return producers
