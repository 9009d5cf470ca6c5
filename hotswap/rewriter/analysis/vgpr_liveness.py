"""Which physical VGPRs hold a value, and how many the kernels that run some code can have.

A write ends a value only in the active lanes. A lane that EXEC leaves out keeps its values until a later
write of EXEC brings it back. So what is live after any such write is live wherever a lane may be switched
off on the way there.
"""

from collections import defaultdict
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from hotswap.isa import EXEC_LO, decode, effects, opcode_mask
from hotswap.isa.dataflow import lane_crossers, only_enables_lanes
from hotswap.isa.hardware import (
    ARGUMENT_VGPRS,
    CALLEE_SAVED_VGPRS,
    EVERY_VGPR,
    LANES,
    SIMDS,
    VGPR_BLOCK,
    VGPR_COUNT,
    waves_on_a_simd,
)
from hotswap.rewriter.analysis.callers import Callers, below
from hotswap.rewriter.analysis.dataflow import Dataflow
from hotswap.rewriter.analysis.graph import Graph
from hotswap.rewriter.analysis.modes import Modes, candidates
from hotswap.rewriter.arrays import common, indices

NAMES_OTHERS = opcode_mask("v_(mov|swap)rel.*|UNKNOWN")
ALLOCATES = opcode_mask("s_alloc_vgpr")


class Budget(NamedTuple):
    allocated: int  # by every kernel that runs the code
    most: int  # with which the largest workgroup of each still fits
    reason: str  # why there cannot be more

    def at_same_occupancy(self) -> "Budget":
        """Only as many as leave each kernel its waves. The smallest allocation is the first to lose one."""
        if not self.allocated:
            return self
        step = VGPR_COUNT // waves_on_a_simd(self.allocated) // VGPR_BLOCK * VGPR_BLOCK
        return self if self.most <= step else Budget(self.allocated, step, "more would lower occupancy")


class _Use(NamedTuple):
    reads: int
    writes: int
    kills: int
    writes_exec: bool
    least_allocation: int = 0  # with which it can run, in whichever mode needs fewest
    disables_lanes: bool = True  # if it writes EXEC
    crosses_lanes: bool = True


@lru_cache(maxsize=1 << 16)
def _use(words: tuple[int, ...], possibilities: int) -> _Use:
    reads, writes, kills, least = 0, 0, EVERY_VGPR, VGPR_COUNT
    modes = candidates(possibilities)
    # Each operand has one role, so putting all roles in each bank in turn covers every mode.
    for mode in modes if len(modes) <= 4 else (0x00, 0x55, 0xAA, 0xFF):
        instruction = decode(words, mode)
        effect = effects(instruction)
        named = effect.vector_reads | effect.vector_writes if instruction.opcode.id else 0
        least = min(least, named.bit_length())
        reads, writes, kills = (
            reads | effect.vector_reads,
            writes | effect.vector_writes,
            kills & effect.vector_kills,
        )
    writes_exec, crosses_lanes = effect.scalar_writes & EXEC_LO.mask, lane_crossers()[instruction.opcode.id]
    disables_lanes = not only_enables_lanes(instruction)
    return _Use(reads, writes, kills, bool(writes_exec), least, disables_lanes, bool(crosses_lanes))


class Vectors:
    """For one family."""

    def __init__(self, graph: Graph, modes: Modes, family: int) -> None:
        flow = graph.flow
        self._graph, self._family = graph, graph.family(family)
        self._name, self._rows = family, indices(graph.kernels_of_family.get(family, []))
        instructions = self._family.instructions
        opcodes = flow.code.opcodes[instructions]
        self._is_dynamic = bool(ALLOCATES[opcodes].any())
        pairs = zip(instructions.tolist(), modes.before(instructions).tolist(), strict=True)
        uses = {index: _use(flow.code.words_of(index), possibilities) for index, possibilities in pairs}
        owners = flow.functions.of(instructions)
        needed, written = defaultdict[int, int](int), defaultdict[int, int](int)
        for function, use in zip(owners.tolist(), uses.values(), strict=True):
            needed[function] |= below(use.least_allocation)
            written[function] |= use.writes
        public_returns = common(instructions, graph.public_returns).tolist()
        has_callees = public_returns or not flow.functions.is_kernel[owners].all()
        callers = Callers(graph, instructions, needed, written) if has_callees else None
        self._results = callers.results if callers else {}
        self._open = callers.allocations if callers else {}

        allocations = flow.object.kernels.allocated_vgprs[self._rows]
        reachable_by_index = (1 << int(allocations.max())) - 1 if len(allocations) else EVERY_VGPR
        for index in instructions[NAMES_OTHERS[opcodes]].tolist():
            uses[index] = _Use(reachable_by_index, 0, 0, writes_exec=not flow.code.opcodes[index])
        jumps = graph.computed_jumps
        unseen = [
            (graph.indirect_calls, ARGUMENT_VGPRS),
            (graph.public_returns, CALLEE_SAVED_VGPRS),
            (jumps.tail_calls, ARGUMENT_VGPRS | CALLEE_SAVED_VGPRS),
            (jumps.in_kernels, reachable_by_index),
        ]
        if len(common(instructions, jumps.others)):
            largest = int(flow.object.kernels.allocated_vgprs.max(initial=0))
            unseen.append((jumps.others, EVERY_VGPR if self._open else below(largest)))
        for transfers, registers in unseen:
            for index in common(instructions, transfers).tolist():
                uses[index] = _Use(uses[index].reads | registers, 0, 0, writes_exec=False)
        for index in public_returns:
            uses[index] = uses[index]._replace(reads=uses[index].reads | self._results[self._function(index)])
        self._uses = uses

        self.named = 0
        for use in uses.values():
            self.named |= use.reads | use.writes
        if flow.functions.is_exported[owners].any() or (self._open and public_returns):
            self.named = EVERY_VGPR  # a caller in another object may have left any load in flight
        self._has_fixed_lanes = flow.functions.is_kernel[owners].all() and not any(
            u.writes_exec for u in uses.values()
        )

    def dead_before(self, index: int, *, in_every_lane: bool) -> int:
        """In the active lanes, or in all that may ever be active."""
        if in_every_lane and self._function(index) in self._open:
            return 0  # by the calling convention, a callee keeps the inactive lanes of every VGPR
        live = self._live.before(index)
        if in_every_lane and not self._has_fixed_lanes:
            live |= self._live_if_inactive.before(index)
        return EVERY_VGPR & ~live

    def budget(self, index: int) -> Budget:
        if self._is_dynamic:
            return Budget(0, 0, "the kernel sizes its own allocation with s_alloc_vgpr")
        if (sure := self._open.get(self._function(index))) is None:
            return self._budget_of_kernels
        sure = min(sure, self._least_of_jumpers)
        unseen = Budget(sure, sure, "the function's callers, and so their allocations, are not all known")
        if not len(self._rows):
            return unseen
        known = self._budget_of_kernels
        return (known if known.most < sure else unseen)._replace(allocated=min(known.allocated, sure))

    @cached_property
    def _least_of_jumpers(self) -> int:
        """A kernel of another family may come here by a computed jump, and will not be enlarged."""
        jumpers = self._graph.least_allocation_of_jumpers
        return next((least for least, family in jumpers if family != self._name), VGPR_COUNT)

    def _function(self, index: int) -> int:
        return int(self._graph.flow.functions.of(indices([index]))[0])

    @cached_property
    def _budget_of_kernels(self) -> Budget:
        kernels = self._graph.flow.object.kernels
        allocated, sizes = kernels.allocated_vgprs[self._rows], kernels.max_workgroup_sizes[self._rows]
        waves = np.clip(-(-sizes // (LANES * SIMDS)), 1, VGPR_COUNT // allocated)
        limits = VGPR_COUNT // waves // VGPR_BLOCK * VGPR_BLOCK
        tightest = int(limits.argmin())
        reason = (
            f"a workgroup of {sizes[tightest]} needs {waves[tightest]} wave(s) to share a SIMD's {VGPR_COUNT}"
        )
        return Budget(int(allocated.min()), int(limits[tightest]), reason)

    @cached_property
    def _live_if_active(self) -> Dataflow:
        """In a lane that is never switched off."""
        uses = self._uses.values()
        return self._solve([use.reads for use in uses], [use.kills for use in uses])

    @cached_property
    def _live_if_inactive(self) -> Dataflow:
        gains = [
            (use.reads if use.crosses_lanes else 0)
            | (self._live_if_active.after(index) if use.writes_exec else 0)
            for index, use in self._uses.items()
        ]
        return self._solve(gains, [0] * len(gains))

    @cached_property
    def _live(self) -> Dataflow:
        uses = self._uses
        if not any(use.writes_exec for use in uses.values()):
            return self._live_if_active
        gains = [
            use.reads | (self._live_if_inactive.after(index) if use.writes_exec and use.disables_lanes else 0)
            for index, use in uses.items()
        ]
        return self._solve(gains, [use.kills for use in uses.values()])

    def _solve(self, gains: list[int], losses: list[int]) -> Dataflow:
        return Dataflow(self._family, self._family.instructions, gains, losses, backward=True)
