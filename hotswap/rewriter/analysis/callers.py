"""What the calling convention says of the callers that cannot be seen, for the functions of one family.

A function is *open* if code outside the object may lead to it: from an export, or from a function that none
of the object's kernels runs. Sets of VGPRs are passed along the calls, once in each direction.
"""

import numpy as np

from hotswap.isa.hardware import (
    ARGUMENT_VGPRS,
    KERNEL_TWIN_PREFIX,
    VGPR_BLOCK,
    VGPR_COUNT,
    result_vgprs,
)
from hotswap.rewriter.analysis.graph import Graph
from hotswap.rewriter.arrays import Indices, common, distinct, find
from hotswap.rewriter.propagation import solve


def below(count: int) -> int:
    return (1 << count) - 1


def _spread(edges: list[list[int]], seeds: list[int]) -> list[int]:
    return solve(edges, [0] * len(edges), [-1] * len(edges), seeds)


class Callers:
    def __init__(
        self, graph: Graph, instructions: Indices, needed: dict[int, int], written: dict[int, int]
    ) -> None:
        """For each function, `needed` are the VGPRs that it must have, and `written` those that it writes."""
        flow, functions = graph.flow, graph.flow.functions
        members = distinct(functions.of(instructions))
        names: list[int] = members.tolist()

        def rows(found: Indices) -> list[int]:
            numbers: list[int] = find(members, functions.of(found)).tolist()
            return numbers

        edges = flow.sources.searchsorted(common(instructions, flow.sources))
        lasts = functions.ends[members] - 1
        lasts = lasts[flow.falls[lasts]]
        sources, targets = np.append(flow.sources[edges], lasts), np.append(flow.targets[edges], lasts + 1)
        inside = (find(instructions, sources) >= 0) & (find(instructions, targets) >= 0)
        callees: list[list[int]] = [[] for _ in names]
        callers: list[list[int]] = [[] for _ in names]
        for caller, callee in set(zip(rows(sources[inside]), rows(targets[inside]), strict=True)):
            callees[caller].append(callee)
            callers[callee].append(caller)

        # One more node stands for every pointer.
        public = rows(common(instructions, graph.public))
        by_pointer = set(rows(common(instructions, graph.indirect_calls)))
        reaches = [each + [len(names)] * (row in by_pointer) for row, each in enumerate(callees)] + [public]
        is_run = _spread(reaches, [*functions.is_kernel[members].tolist(), 0])

        needs = _spread(callers, [needed[name] | ARGUMENT_VGPRS for name in names])
        blocks = [below(-(-need.bit_length() // VGPR_BLOCK) * VGPR_BLOCK) for need in needs]
        lacking = [0] * len(reaches)
        unrun = [row for row in rows(common(instructions, flow.taken)) if not is_run[row]]
        for row in [*unrun, *np.flatnonzero(functions.is_exported[members]).tolist()]:
            lacking[row] = ~blocks[row]
        lacking = _spread(reaches, lacking)
        # Of each open function, how many VGPRs its unseen callers are sure to have. One that no export and no
        # pointer leads to has no callers at all.
        self.allocations = {
            name: (blocks[row] | ~lacking[row]).bit_length() if lacking[row] else VGPR_COUNT
            for row, name in enumerate(names)
            if lacking[row] or not is_run[row]
        }

        writes = [written[name] | ARGUMENT_VGPRS * (row in by_pointer) for row, name in enumerate(names)]
        self.results = {
            name: 0 if functions.name(name).startswith(KERNEL_TWIN_PREFIX) else result_vgprs(registers)
            for name, registers in zip(names, _spread(callers, writes), strict=True)
        }
