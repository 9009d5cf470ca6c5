"""Which physical VGPRs hold a value, and how many the kernels that run some code can have.

A write ends a value only in the active lanes. So going backwards past a write of EXEC, every register that is
ever read again becomes live: its other lanes may be the ones that count.
"""

from collections import defaultdict
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from hotswap.isa import EXEC_LO, decode, effects, opcode_mask
from hotswap.isa.hardware import (
    ARGUMENT_VGPRS,
    CALLEE_SAVED_VGPRS,
    EVERY_VGPR,
    LANES,
    MOST_WAVES,
    SIMDS,
    VGPR_BLOCK,
    VGPR_COUNT,
)
from hotswap.rewriter.analysis.dataflow import Dataflow
from hotswap.rewriter.analysis.graph import Graph
from hotswap.rewriter.analysis.modes import Modes, candidates
from hotswap.rewriter.arrays import indices

NAMES_OTHERS = opcode_mask("v_(mov|swap)rel.*|UNKNOWN")
ALLOCATES = opcode_mask("s_alloc_vgpr")


def waves_on_a_simd(vgprs: int) -> int:
    return min(VGPR_COUNT // VGPR_BLOCK // -(-int(vgprs) // VGPR_BLOCK), MOST_WAVES)


class Budget(NamedTuple):
    allocated: int  # by every kernel that runs the code
    most: int  # with which the largest workgroup of each still fits
    reason: str  # why there cannot be more


class _Use(NamedTuple):
    reads: int
    writes: int
    kills: int
    writes_exec: bool
    least_allocation: int = 0  # with which it can run, in whichever mode needs fewest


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
    return _Use(reads, writes, kills, bool(effect.scalar_writes & EXEC_LO.mask), least)


class Vectors:
    """For one family."""

    def __init__(self, graph: Graph, modes: Modes, family: int) -> None:
        flow = graph.flow
        self._graph, self._family = graph, graph.family(family)
        self._rows = np.flatnonzero(graph.family_of_function[flow.functions.of_kernels] == family)
        instructions = self._family.instructions
        opcodes = flow.code.opcodes[instructions]
        self._is_dynamic = bool(ALLOCATES[opcodes].any())
        pairs = zip(instructions.tolist(), modes.before(instructions).tolist(), strict=True)
        uses = {index: _use(flow.code.words_of(index), possibilities) for index, possibilities in pairs}
        owners = flow.functions.of(instructions)
        self._least_allocations: dict[int, int] = defaultdict(int)
        for function, use in zip(owners.tolist(), uses.values(), strict=True):
            self._least_allocations[function] = max(self._least_allocations[function], use.least_allocation)

        allocations = flow.object.kernels.allocated_vgprs[self._rows]
        reachable_by_index = (1 << int(allocations.max())) - 1 if len(allocations) else EVERY_VGPR
        for index in instructions[NAMES_OTHERS[opcodes]].tolist():
            uses[index] = _Use(reachable_by_index, 0, 0, writes_exec=not flow.code.opcodes[index])
        computed = graph.returns[~flow.is_return(graph.returns)]
        in_kernel = flow.functions.is_kernel[flow.functions.of(computed)]
        unseen = [
            (graph.indirect_calls, ARGUMENT_VGPRS),
            (graph.public_returns, ARGUMENT_VGPRS | CALLEE_SAVED_VGPRS),
            (computed[in_kernel], reachable_by_index),
            (computed[~in_kernel], EVERY_VGPR),
        ]
        for transfers, registers in unseen:
            for index in uses.keys() & transfers.tolist():
                uses[index] = _Use(uses[index].reads | registers, 0, 0, writes_exec=False)
        self._uses = uses
        self._has_unseen_callers = bool(uses.keys() & graph.public_returns.tolist())

        self.named = 0
        for use in uses.values():
            self.named |= use.reads | use.writes
        self._is_exported = bool(flow.functions.is_exported[owners].any())
        if self._is_exported:
            self.named = EVERY_VGPR  # a caller in another object may have left any load in flight
        self._has_fixed_lanes = flow.functions.is_kernel[owners].all() and not any(
            u.writes_exec for u in uses.values()
        )

    def dead_before(self, index: int, *, in_every_lane: bool) -> int:
        """In the active lanes, or in all that may ever be active."""
        if in_every_lane and self._has_unseen_callers and self._callee(index) is not None:
            return 0  # by the calling convention, a callee keeps the inactive lanes of every VGPR
        live = self._ever_read if in_every_lane and not self._has_fixed_lanes else self._live
        return EVERY_VGPR & ~live.before(index)

    def budget(self, index: int) -> Budget:
        if self._is_dynamic:
            return Budget(0, 0, "the kernel sizes its own allocation with s_alloc_vgpr")
        if (callee := self._callee(index)) is not None and (self._is_exported or not len(self._rows)):
            named = self._least_allocations[callee]
            return Budget(named, named, "the function's callers, and so their allocations, are not all known")
        return self._budget_of_kernels

    def _callee(self, index: int) -> int | None:
        """The function that holds the instruction, unless that is a kernel."""
        functions = self._graph.flow.functions
        function = int(functions.of(indices([index]))[0])
        return None if functions.is_kernel[function] else function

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
    def _ever_read(self) -> Dataflow:
        return self._solve([use.reads for use in self._uses.values()], [0] * len(self._uses))

    @cached_property
    def _live(self) -> Dataflow:
        uses = self._uses
        gains = [
            use.reads | (self._ever_read.after(index) if use.writes_exec else 0)
            for index, use in uses.items()
        ]
        return self._solve(gains, [use.kills for use in uses.values()])

    def _solve(self, gains: list[int], losses: list[int]) -> Dataflow:
        return Dataflow(self._family, self._family.instructions, gains, losses, backward=True)
