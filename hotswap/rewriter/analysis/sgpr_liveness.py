"""Which scalar registers hold a value, and which are free.

A register is *dead* where no path reads it before writing it. It is *busy* while a scalar load may yet write
it, or a memory instruction that read it may be replayed. Only a register that is dead and not busy is *free*.
Sets of registers are integers, with a bit for each selector and `SCC_BIT`.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hotswap.isa import SCC_BIT, UNITS, Unit, opcode_mask, scalar_effects
from hotswap.isa.bulk import may_touch_scalars
from hotswap.isa.hardware import ARGUMENT_SGPRS, CALLEE_SAVED_SGPRS, EVERY_SGPR, FLAT_SCRATCH_SGPRS, VCC
from hotswap.rewriter.analysis.dataflow import Dataflow, Search
from hotswap.rewriter.analysis.graph import Graph
from hotswap.rewriter.arrays import Indices, common, distinct, find, indices, rows_of

TRACKED = EVERY_SGPR | VCC.mask | 1 << SCC_BIT
USABLE = (EVERY_SGPR | VCC.mask) & ~FLAT_SCRATCH_SGPRS.mask

# The three reasons for being busy lie side by side in one set.
LOADING, SMEM_REPLAY, VMEM_REPLAY = 0, 128, 256
WAITS = {
    "s_wait_kmcnt": TRACKED << LOADING | TRACKED << SMEM_REPLAY,
    "s_wait_xcnt": TRACKED << SMEM_REPLAY | TRACKED << VMEM_REPLAY,
    "s_wait_idle": -1,
}
ALL_BUSY = TRACKED << LOADING | TRACKED << SMEM_REPLAY | TRACKED << VMEM_REPLAY
ANSWERS_LATE = (UNITS == Unit.SMEM) | opcode_mask("s_sendmsg_rtn.*|s_get_barrier_state")
MAY_TOUCH = (UNITS != Unit.DS) & ~opcode_mask("v_wmma_(f|i).*|(s|v)_nop|s_set_vgpr_msb|s_wait_.*|s_delay_alu")
IS_RELATIVE = opcode_mask("s_movrel.*")
# LLVM has this read SCC because it may leave SCC as it was. It neither uses that value nor ends it.
MAY_KEEP_SCC = opcode_mask("s_barrier_signal_isfirst")
VMEM_MAY_REPLAY = (UNITS == Unit.VMEM) & ~opcode_mask("tensor_.*")
MAY_REPLAY = (UNITS == Unit.SMEM) | VMEM_MAY_REPLAY

Sets = NDArray[np.uint64]  # a row of two halves for each instruction


def _halves(registers: int) -> Sets:
    return np.array(divmod(registers, 1 << 64)[::-1], np.uint64)


def _integers(sets: Sets) -> list[int]:
    return [low | high << 64 for low, high in rows_of(*sets.T)]


def _union(sets: Sets) -> int:
    return int(np.bitwise_or.reduce(sets[:, 0])) | int(np.bitwise_or.reduce(sets[:, 1])) << 64


def aligned_runs(registers: int, count: int) -> int:
    """The first registers of all tuples of `count` within the set, aligned as scalar operands must be."""
    starts = registers
    for offset in range(1, count):
        starts &= registers >> offset
    alignment = 1 if count == 1 else 2 if count == 2 else 4
    return starts & ((1 << 128) - 1) // ((1 << alignment) - 1)


def lowest(registers: int) -> int:
    return (registers & -registers).bit_length() - 1


class Scalars:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._flow = graph, graph.flow
        self._accessed: dict[int, tuple[Indices, Sets, Sets]] = {}
        self._searches: dict[tuple[int, int], Search] = {}
        self._named: dict[int, int] = {}
        self._replayed: dict[int, int] = {}
        self._liveness: dict[int, Dataflow] = {}
        self._business: dict[int, Dataflow] = {}

    def named(self, family: int) -> int:
        """Every register that the family touches. The others are free throughout it."""
        if family not in self._named:
            _, reads, writes = self._accesses(family)
            is_open = family in self._open_families
            self._named[family] = TRACKED if is_open else _union(reads) | _union(writes)
        return self._named[family]

    def name_all(self, families: Indices) -> None:
        """Work out `named` for many families in one pass."""
        graph, flow = self._graph, self._flow
        families = indices([family for family in distinct(families).tolist() if family not in self._named])
        if not len(families):
            return
        self._named.update(dict.fromkeys(families.tolist(), 0))
        wanted = find(families, graph.family_of_function) >= 0
        instructions = np.flatnonzero(
            np.repeat(wanted, flow.functions.ends - flow.functions.firsts) & flow.reachable
        )
        for part in np.array_split(instructions, len(instructions) // 500_000 + 1):
            bounds = distinct(np.searchsorted(part, flow.functions.firsts[wanted]), indices([0]))
            bounds = bounds[bounds < len(part)]
            touched = np.bitwise_or.reduceat(np.bitwise_or(*self._effects(part)), bounds)
            for family, registers in zip(
                graph.family_of(part[bounds]).tolist(), _integers(touched), strict=True
            ):
                self._named[family] |= registers
        # What a caller in another object left in flight is not known.
        for family in self._open_families.intersection(families.tolist()):
            self._named[family] = TRACKED

    def replayable(self, family: int) -> int:
        """Every register that an SMEM, buffer or global instruction of the family reads."""
        if family not in self._replayed:
            instructions, reads, _ = self._accesses(family)
            self._replayed[family] = _union(
                reads[MAY_REPLAY.take(self._flow.code.opcodes.take(instructions))]
            )
        return self._replayed[family]

    def is_live_after(self, family: int, index: int, registers: int) -> bool:
        """Searches for a read of each register, which for a few is quicker than solving for all."""
        while registers:
            register, registers = lowest(registers), registers & registers - 1
            if (family, register) not in self._searches:
                instructions, reads, writes = self._accesses(family)
                half, bit = divmod(register, 64)
                events = np.flatnonzero((reads[:, half] | writes[:, half]) & np.uint64(1 << bit) != 0)
                is_read = reads[events, half] >> np.uint64(bit) & np.uint64(1)
                members = self._graph.family(family)
                self._searches[family, register] = Search(
                    members, instructions[events].tolist(), is_read.tolist()
                )
            if self._searches[family, register].finds_after(index):
                return True
        return False

    def live(self, family: int) -> Dataflow:
        if family not in self._liveness:
            events, reads, writes = self._accesses(family)
            steps = _integers(reads), _integers(writes)
            self._liveness[family] = Dataflow(self._graph.family(family), events, *steps, backward=True)
        return self._liveness[family]

    def busy_before(self, family: int, index: int) -> int:
        if index in self._exported_set:
            return TRACKED
        return self._fold(self._busy(family).before(index))

    def free_before(self, family: int, index: int) -> int:
        return USABLE & ~self.live(family).before(index) & ~self.busy_before(family, index)

    def free_after(self, family: int, index: int) -> int:
        return USABLE & ~self.live(family).after(index) & ~self._fold(self._busy(family).after(index))

    @staticmethod
    def _fold(reasons: int) -> int:
        return (reasons >> LOADING | reasons >> SMEM_REPLAY | reasons >> VMEM_REPLAY) & TRACKED

    @cached_property
    def _exported(self) -> Indices:
        functions = self._flow.functions
        return indices(functions.firsts[functions.is_exported & self._flow.reachable[functions.firsts]])

    @cached_property
    def _open_families(self) -> set[int]:
        return set(self._graph.family_of(self._exported).tolist())

    @cached_property
    def _exported_set(self) -> set[int]:
        return set(self._exported.tolist())

    def _accesses(self, family: int) -> tuple[Indices, Sets, Sets]:
        """The instructions of a family that touch any tracked register, with what they read and write."""
        if family not in self._accessed:
            instructions = self._graph.family(family).instructions
            instructions = instructions.compress(MAY_TOUCH.take(self._flow.code.opcodes.take(instructions)))
            instructions = instructions.compress(may_touch_scalars(self._flow.code, instructions))
            reads, writes = self._effects(instructions)
            touched = reads | writes
            rows = np.flatnonzero(touched[:, 0] | touched[:, 1] != 0)
            self._accessed[family] = (
                instructions.take(rows),
                reads.take(rows, axis=0),
                writes.take(rows, axis=0),
            )
        return self._accessed[family]

    def _effects(self, instructions: Indices) -> tuple[Sets, Sets]:
        """What each instruction reads and writes, counting what code outside the object may read."""
        code, graph = self._flow.code, self._graph
        reads, writes = scalar_effects(code, instructions)
        opcodes = code.opcodes.take(instructions)
        keeping = np.flatnonzero(MAY_KEEP_SCC.take(opcodes))
        for sets in (reads, writes):
            sets[keeping] &= ~_halves(1 << SCC_BIT)
        relative = np.flatnonzero(IS_RELATIVE.take(opcodes))
        reads[relative], writes[relative] = _halves(EVERY_SGPR), 0
        conventions = [(graph.indirect_calls, ARGUMENT_SGPRS), (graph.public_returns, CALLEE_SAVED_SGPRS)]
        for transfers, registers in [*conventions, *self._leaving]:
            if len(own := common(instructions, transfers)):
                reads[instructions.searchsorted(own)] |= _halves(registers)
        for sets in (reads, writes):
            sets[:, 1] &= np.uint64(TRACKED >> 64)
        return reads, writes

    @cached_property
    def _leaving(self) -> list[tuple[Indices, int]]:
        """Jumps that may go anywhere, even out of the object, and what may be read there."""
        jumps = self._graph.computed_jumps
        anywhere = distinct(jumps.in_kernels, jumps.others)
        return [(jumps.tail_calls, ARGUMENT_SGPRS | CALLEE_SAVED_SGPRS), (anywhere, TRACKED)]

    def _busy(self, family: int) -> Dataflow:
        if family not in self._business:
            code, members = self._flow.code, self._graph.family(family)
            instructions = members.instructions
            opcodes = code.opcodes[instructions]
            gains: dict[int, int] = {}
            losses: dict[int, int] = {}
            for opcodes_of_kind, shift in ((ANSWERS_LATE, SMEM_REPLAY), (VMEM_MAY_REPLAY, VMEM_REPLAY)):
                found = instructions[opcodes_of_kind[opcodes]]
                for index, reads, writes in zip(
                    found.tolist(), *map(_integers, self._effects(found)), strict=True
                ):
                    gains[index] = reads << shift | writes << LOADING
            gains.update(dict.fromkeys(instructions[opcodes == 0].tolist(), ALL_BUSY))
            for name, cleared in WAITS.items():
                found = instructions[opcode_mask(name)[opcodes]]
                losses.update(dict.fromkeys(found[code.simm16(found) == 0].tolist(), cleared))
            for index in common(instructions, self._exported).tolist():
                gains[index] = gains.get(index, 0) | ALL_BUSY & ~losses.get(index, 0)
            events = sorted(gains.keys() | losses.keys())
            steps = [[changes.get(event, 0) for event in events] for changes in (gains, losses)]
            self._business[family] = Dataflow(members, indices(events), *steps, backward=False)
        return self._business[family]
