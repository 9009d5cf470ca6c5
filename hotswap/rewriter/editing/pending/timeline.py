"""The time that has surely passed at each instruction, and how many WMMAs have issued before it.

Both are running totals in the order of the code, so only a difference within one block has a meaning.
WMMAs are numbered in that order too. They finish in order, so one number says which of them a wait proves.

Invariant: time is a lower bound, to which nothing counts that placement may add or take away.
"""

from typing import NamedTuple

import numpy as np

from hotswap.isa import UNITS, WRITE, Unit, opcode_mask
from hotswap.isa.timing import IS_LOW_PRECISION, SLOW_FACTOR, TAKES_NO_SURE_TIME, matrix_cycles_on_a0
from hotswap.rewriter.arrays import Flags, Indices, distinct, find, looked_up, offsets, ranges
from hotswap.rewriter.editing.coordinates import Drafted
from hotswap.rewriter.editing.wmma_paths import IS_MATRIX
from hotswap.rewriter.editing.workbench import Workbench

IS_WAIT_ALU = opcode_mask("s_wait_alu")
IS_WAIT = IS_WAIT_ALU | opcode_mask("s_wait_idle")
IS_UNKNOWN = UNITS == Unit.UNKNOWN
MAY_BE_MEMORY = (UNITS == Unit.DS) | (UNITS == Unit.VMEM) | IS_UNKNOWN
VA_VDST_SHIFT = 12


class Waits(NamedTuple):
    """Before each of the sorted `instructions`, at most `counts` WMMAs may be unfinished."""

    instructions: Drafted
    counts: Indices


class Timeline:
    def __init__(self, bench: Workbench) -> None:
        self.stream = stream = bench.stream
        self.graph = graph = bench.program.graph
        code = stream.code
        self.firsts, self.ends = stream.first_of(graph.firsts), stream.first_of(graph.ends)

        before, self._after = bench.padding()
        takes_time = ~looked_up(TAKES_NO_SURE_TIME, code.opcodes) & ~stream.is_pure_jump
        self.elapsed = offsets(before + takes_time + self._after)  # were the matrix unit never busy

        self.wmmas = stream.select(IS_MATRIX)
        self.cycles = matrix_cycles_on_a0(code, self.wmmas)
        ticks = self.ticks(self.wmmas)
        stalls = np.maximum(self.cycles[:-1] - np.diff(ticks), 0)
        self._stalled = np.append(0, offsets(stalls))  # by the number of WMMAs that have issued
        self.issues = ticks + self._stalled[1:]
        self.is_late = IS_LOW_PRECISION[code.opcodes[self.wmmas]]
        self.finishes = self.issues + SLOW_FACTOR * self.cycles

        waits = stream.select(IS_WAIT)
        self.waits = Waits(waits, (code.simm16(waits) >> VA_VDST_SHIFT) * IS_WAIT_ALU[code.opcodes[waits]])

        # Code that is not in this object may do anything to any register, and so may an unknown instruction.
        exits = stream.first_of(graph.exits() + 1) - 1
        users = Drafted(distinct(stream.select(MAY_BE_MEMORY), exits))
        self.users = Drafted(users[bench.program.modes.may_be_expert(stream.origin(users))])
        self.uses_any = (find(exits, self.users) >= 0) | IS_UNKNOWN[code.opcodes[self.users]]
        # The WMMAs come first, and then the users.
        self.operands = stream.operands(Drafted(np.concatenate([self.wmmas, self.users])))

    def ticks(self, instructions: Indices) -> Indices:
        """When each issues, were the matrix unit never busy."""
        found: Indices = self.elapsed[instructions + 1] - self._after[instructions]
        return found

    def time(self, ticks: Indices, issued: Indices) -> Indices:
        """With the time for which the WMMAs so far have waited for the matrix unit."""
        found: Indices = ticks + self._stalled[issued]
        return found

    def issued(self, instructions: Indices) -> Indices:
        return self.wmmas.searchsorted(instructions)

    def block_of(self, instructions: Indices) -> Indices:
        return self.firsts.searchsorted(instructions, "right") - 1

    def unfinished(
        self, places: Indices, times: Indices, blocks: Indices, waits: Waits
    ) -> tuple[Indices, ...]:
        """The low-precision WMMAs of its own block that are pending at each place: its row, and the WMMA."""
        proofs = np.maximum.accumulate(np.append(0, self.issued(waits.instructions) - waits.counts))
        proved = proofs[waits.instructions.searchsorted(places)]
        timed_out = np.maximum.accumulate(self.finishes).searchsorted(times, "right")
        oldest = np.maximum(np.maximum(proved, timed_out), self.issued(self.firsts)[blocks])
        counts = np.maximum(self.issued(places) - oldest, 0)
        rows, wmmas = np.arange(len(places)).repeat(counts), ranges(oldest, counts)
        is_pending = self.is_late[wmmas] & (self.finishes[wmmas] > times[rows])
        return rows[is_pending], wmmas[is_pending]

    def waits_within_blocks(self) -> Waits:
        """What users need for the WMMAs of their own blocks. No wait for an earlier WMMA can prove those."""
        issued = self.issued(self.users)
        times = self.time(self.ticks(self.users), issued)
        users, wmmas = self.unfinished(self.users, times, self.block_of(self.users), self.waits)
        meets = self._clash(wmmas, users + len(self.wmmas)) | self.uses_any[users]
        needed = np.zeros(len(self.users) + 1, np.int64)  # how many WMMAs must have finished, after a 0
        np.maximum.at(needed, users[meets] + 1, wmmas[meets] + 1)
        is_new = np.diff(np.maximum.accumulate(needed)) > 0
        return Waits(Drafted(self.users[is_new]), (issued - needed[1:])[is_new])

    def _clash(self, wmmas: Indices, users: Indices) -> Flags:
        """For pairs of columns of `operands`. A coarse test leaves few for the exact one."""
        operands = self.operands
        is_written, blocks = (operands.access & WRITE != 0) & (operands.width > 0), operands.blocks()
        written = np.bitwise_or.reduce(blocks * is_written, axis=0)
        touched = np.bitwise_or.reduce(blocks * (operands.width > 0), axis=0)
        found: Flags = (written[wmmas] & touched[users] | touched[wmmas] & written[users]) != 0
        wmmas, users = wmmas[found], users[found]
        matters = is_written.take(wmmas, axis=1)[:, None] | is_written.take(users, axis=1)
        found[found.copy()] = (operands.overlap(wmmas, users) & matters).any(axis=(0, 1))
        return found


def merged(one: Waits, other: Waits) -> Waits:
    instructions, counts = (np.concatenate(pair) for pair in zip(one, other, strict=True))
    order = instructions.argsort(kind="stable")
    return Waits(Drafted(instructions[order]), counts[order])
