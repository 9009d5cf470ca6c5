"""An object's basic blocks, as a wave sees them when every call simply returns."""

import numpy as np

from hotswap.isa import UNITS, Unit
from hotswap.isa.timing import matrix_cycles_on_a0
from hotswap.rewriter.analysis.control.transfers import Transfer
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.arrays import Flags, Indices, find, flagged, indices, offsets, ranges

NOWHERE = -1
FAR = 1 << 40  # NOWHERE, as a distance between blocks


class Blocks:
    """A block that ends in a conditional branch is a *fork*. Any other has one successor at most."""

    def __init__(self, program: Program) -> None:
        self.program = program
        flow, graph = program.flow, program.graph
        lasts = graph.ends - 1
        kinds, falls = flow.kinds[lasts], flow.falls[lasts]
        is_fork = kinds == Transfer.BRANCH

        by_source = np.argsort(flow.sources, kind="stable")
        targets = np.append(flow.targets[by_source], NOWHERE)[find(flow.sources[by_source], lasts)]
        taken = find(graph.firsts, targets)
        onward = np.where(falls, find(graph.firsts, graph.ends), taken)

        self.onward: list[int] = onward.tolist()  # where each leads unless a conditional branch is taken
        self.taken: list[int] = np.where(is_fork, taken, NOWHERE).tolist()
        self.conditions: list[int] = np.where(is_fork, flow.code.opcodes[lasts], 0).tolist()  # 0 but at forks
        self.entries: list[int] = find(graph.firsts, flow.index_at(program.object.kernels.entries)).tolist()
        self.addresses = flow.address(graph.firsts)

        matrices = flow.select(UNITS == Unit.MATRIX)
        busy = np.bincount(graph.block_of(matrices), matrix_cycles_on_a0(flow.code, matrices), len(lasts))
        self.matrix_cycles: list[int] = indices(busy).tolist()
        self.weights: list[int] = indices(busy + graph.ends - graph.firsts).tolist()

        # The same facts in a form that is equal wherever the code lies.
        own, targets = np.arange(len(lasts)), np.stack([onward, np.where(is_fork, taken, NOWHERE)])
        distances = np.where(targets == NOWHERE, FAR, targets - own)
        self.edges = np.stack([*distances, np.where(is_fork, flow.code.opcodes[lasts], 0)], axis=1)
        self.work = np.stack([indices(busy), graph.ends - graph.firsts], axis=1)

    def instructions(self, blocks: Indices) -> tuple[Indices, Indices]:
        """All that runs in these blocks, in order, and where each block starts in that, then the total."""
        flow, graph = self.program.flow, self.program.graph
        firsts, ends = graph.firsts[blocks], graph.ends[blocks]
        run, lengths = ranges(firsts, ends - firsts), ends - firsts
        if flow.gateways:
            # Control flow leads straight from a gateway's call to where it lands, but its addition and
            # its jump run too.
            calls, jumps = indices(sorted((each.start, each.transfer) for each in flow.gateways)).T
            rows = find(calls, ends - 1)
            through = rows >= 0
            extra = np.stack([jumps[rows[through]] - 1, jumps[rows[through]]], axis=1)
            run = np.insert(run, np.repeat(offsets(lengths)[1:][through], 2), extra.ravel())
            lengths = lengths + 2 * through
        return run, offsets(lengths)

    def own_blocks(self) -> list[slice | None]:
        """For each kernel, the blocks of its function, if it starts with the first and never leaves them."""
        flow, functions, firsts = self.program.flow, self.program.functions, self.program.graph.firsts
        outward = flow.sources[functions.of(flow.sources) != functions.of(flow.targets)]
        lasts = functions.ends - 1
        runs_on = lasts[flow.reachable[lasts] & flow.falls[lasts]]
        leaves = self.kernels_with(np.concatenate([outward, runs_on, flow.unknown_transfers])).tolist()
        starts, ends = (
            firsts.searchsorted(bounds[functions.of_kernels]).tolist()
            for bounds in (functions.firsts, functions.ends)
        )
        return [
            slice(start, end) if start == entry and not may_leave else None
            for start, end, entry, may_leave in zip(starts, ends, self.entries, leaves, strict=True)
        ]

    def kernels_with(self, instructions: Indices) -> Flags:
        """For each kernel, whether its own function holds any of these."""
        functions = self.program.functions
        return flagged(functions.of(instructions), len(functions))[functions.of_kernels]
