"""Basic blocks, joined across calls and returns, and divided into families that can be analysed alone."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hotswap.isa.hardware import RETURN_ADDRESS
from hotswap.rewriter.analysis.control.flow import Flow
from hotswap.rewriter.analysis.control.transfers import Transfer
from hotswap.rewriter.arrays import Indices, distinct, find, flagged, indices, ranges, rows_of
from hotswap.rewriter.propagation import closure


class Family(NamedTuple):
    """Functions that control can pass between. Its edges count nodes from 0, in the order of `nodes`."""

    nodes: Indices
    firsts: list[int]  # of its blocks, which come before its hubs
    instructions: Indices
    successors: list[list[int]]
    predecessors: list[list[int]]


class ComputedJumps(NamedTuple):
    """The jumps of unknown destination that are no returns."""

    tail_calls: Indices  # if one of these leaves its function, it goes to the start of another
    in_kernels: Indices
    others: Indices


class Graph:
    """Nodes are the blocks, in address order, and then *hubs*: empty nodes that join many to many."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        transfers = np.concatenate([flow.sources, flow.unknown_transfers, flow.of_kind(Transfer.END)])
        gaps = np.flatnonzero(flow.reachable[1:] != flow.reachable[:-1]) + 1
        bounds = distinct(np.flatnonzero(flow.is_label), flow.functions.firsts, transfers + 1, gaps)
        runs = flow.reachable[bounds[:-1]]
        self.firsts, self.ends = bounds[:-1][runs], bounds[1:][runs]
        self._hub_functions: list[int] = []
        self._extra_edges: list[tuple[int, int]] = []
        self._families: dict[int, Family] = {}

        is_call = flagged(flow.of_kind(Transfer.CALL, Transfer.SWAP_PC), len(flow.code)) & flow.falls
        lasts = self.ends - 1
        falls = flow.falls[lasts] & flow.reachable[self.ends]
        runs_on = flow.reachable[flow.targets]
        sources, targets = flow.sources[runs_on], flow.targets[runs_on]
        self.indirect_calls = flow.unknown_transfers[is_call[flow.unknown_transfers]]
        self.returns = flow.unknown_transfers[~is_call[flow.unknown_transfers]]
        # Everything that may be entered from outside the object or through a pointer.
        functions = flow.functions
        is_uncalled = (
            functions.is_named & ~functions.is_kernel & (find(distinct(targets), functions.firsts) < 0)
        )
        self.public = distinct(functions.firsts[functions.is_exported | is_uncalled], flow.taken)
        self.public = self.public[flow.reachable[self.public]]
        self.public_returns = indices()

        straight = np.flatnonzero(falls & ~is_call[lasts])
        self._sources = np.concatenate([straight, self.block_of(sources)])
        self._targets = np.concatenate([straight + 1, self.block_of(targets)])
        if len(flow.unknown_transfers) or len(flow.opaque):
            direct = is_call[sources]
            returning = (falls & is_call[lasts]) | (find(flow.skipping_calls, lasts) >= 0)
            self._link_calls(sources[direct], targets[direct], np.flatnonzero(returning))
            extra = indices(self._extra_edges).reshape(-1, 2)
            self._sources = np.concatenate([self._sources, extra[:, 0]])
            self._targets = np.concatenate([self._targets, extra[:, 1]])

    def __len__(self) -> int:
        return len(self.firsts) + len(self._hub_functions)

    def block_of(self, instructions: Indices) -> Indices:
        return self.firsts.searchsorted(instructions, "right") - 1

    def exits(self) -> Indices:
        """The transfers that may lead to code outside the object."""
        lost = self.returns[~flagged(self._sources, len(self))[self.block_of(self.returns)]]
        return distinct(self.indirect_calls, self.public_returns, lost)

    @cached_property
    def computed_jumps(self) -> ComputedJumps:
        flow = self.flow
        jumps = indices(self.returns[~flow.is_return(self.returns)])
        links = np.append(flow.code.sdst(flow.of_kind(Transfer.CALL, Transfer.SWAP_PC)), RETURN_ADDRESS.index)
        in_kernel = flow.functions.is_kernel[flow.functions.of(jumps)]
        is_call = (
            (flow.kinds[jumps] == Transfer.SET_PC) & ~in_kernel & ~np.isin(flow.code.ssrc0(jumps), links)
        )
        return ComputedJumps(jumps[is_call], jumps[in_kernel], jumps[~is_call & ~in_kernel])

    @cached_property
    def kernels_of_family(self) -> dict[int, list[int]]:
        """Their rows, for each family that has any."""
        rows: dict[int, list[int]] = {}
        for row, family in enumerate(self.family_of_function[self.flow.functions.of_kernels].tolist()):
            rows.setdefault(family, []).append(row)
        return rows

    @cached_property
    def least_allocation_of_jumpers(self) -> list[tuple[int, int]]:
        """For each family with a kernel and a computed jump, in order: the fewest VGPRs, and its name."""
        allocated, rows = self.flow.object.kernels.allocated_vgprs, self.kernels_of_family
        families = rows.keys() & self.family_of(np.concatenate(self.computed_jumps)).tolist()
        return sorted((int(allocated[rows[family]].min()), family) for family in families)

    @cached_property
    def family_of_function(self) -> Indices:
        """A family is named by its first function."""
        owners = self._node_functions
        sources, targets = owners[self._sources], owners[self._targets]
        leaders = list(range(len(self.flow.functions)))

        def leader(function: int) -> int:
            while leaders[function] != function:
                leaders[function] = leaders[leaders[function]]
                function = leaders[function]
            return function

        crossing = sources != targets
        for pair in set(zip(sources[crossing].tolist(), targets[crossing].tolist(), strict=True)):
            first, second = sorted(map(leader, pair))
            leaders[second] = first
        return indices([leader(function) for function in range(len(leaders))])

    def family_of(self, instructions: Indices) -> Indices:
        return self.family_of_function[self.flow.functions.of(instructions)]

    def family(self, name: int) -> Family:
        if name not in self._families:
            nodes, edges = (
                order[slice(*np.searchsorted(names, (name, name + 1)))] for order, names in self._sorted
            )
            blocks = nodes[nodes < len(self.firsts)]
            instructions = ranges(self.firsts[blocks], self.ends[blocks] - self.firsts[blocks])
            family = Family(
                nodes, self.firsts[blocks].tolist(), instructions, [[] for _ in nodes], [[] for _ in nodes]
            )
            for source, target in rows_of(*nodes.searchsorted([self._sources[edges], self._targets[edges]])):
                family.successors[source].append(target)
                family.predecessors[target].append(source)
            self._families[name] = family
        return self._families[name]

    @cached_property
    def _node_functions(self) -> Indices:
        return np.concatenate([self.flow.functions.of(self.firsts), indices(self._hub_functions)])

    @cached_property
    def _sorted(self) -> list[tuple[Indices, Indices]]:
        """The nodes, and then the edges, in order of family, each with its family beside it."""
        of_nodes = self.family_of_function[self._node_functions]
        orders = [(np.argsort(names, kind="stable"), names) for names in (of_nodes, of_nodes[self._sources])]
        return [(order, names[order]) for order, names in orders]

    def _hub(self, sources: Iterable[int], targets: Iterable[int]) -> None:
        sources, targets, hub = list(sources), list(targets), len(self)
        if sources and targets:
            self._hub_functions.append(int(self.flow.functions.of(self.firsts[targets[:1]])[0]))
            self._extra_edges += [(source, hub) for source in sources] + [(hub, target) for target in targets]

    def _by_function(self, instructions: Indices) -> dict[int, list[int]]:
        blocks: dict[int, list[int]] = {}
        owners = self.flow.functions.of(instructions).tolist()
        for function, block in zip(owners, self.block_of(instructions).tolist(), strict=True):
            blocks.setdefault(function, []).append(block)
        return blocks

    def _link_returns(
        self, resumed: dict[int, list[int]], within: list[list[int]], returns: set[int]
    ) -> None:
        """Give each callee a hub, which leads from its returns to the blocks at which its callers resume.

        Code that another callee or function runs on into has a hub too, and is not searched again.
        """
        earlier: dict[int, list[int]] = {block: [] for block in closure(resumed, within.__getitem__)}
        owners = self.flow.functions.of(self.firsts).tolist()
        shared = set()
        for block in earlier:
            for successor in within[block]:
                earlier[successor].append(block)
                if owners[successor] != owners[block]:
                    shared.add(successor)
        may_return = closure(returns & earlier.keys(), earlier.__getitem__)
        entries = [block for block in (*resumed, *sorted(shared - resumed.keys())) if block in may_return]
        hubs = {entry: hub for hub, entry in enumerate(entries, len(self))}
        for entry, hub in hubs.items():
            own = closure([entry], lambda block: (each for each in within[block] if each not in hubs))
            onward = {hubs[each] for block in own for each in within[block] if each in hubs} - {hub}
            self._hub_functions.append(owners[entry])
            self._extra_edges += [(source, hub) for source in sorted(own & returns | onward)]
            self._extra_edges += [(hub, target) for target in resumed.get(entry, ())]

    def _link_calls(self, calls: Indices, callees: Indices, returning: Indices) -> None:
        """Join each return to the instructions after the calls that can lead to it."""
        flow = self.flow
        is_call = flagged(self.block_of(calls), len(self))
        within: list[list[int]] = [[] for _ in range(len(self))]
        for source, target in np.stack([self._sources, self._targets], 1).tolist():
            if not is_call[source]:
                within[source].append(target)
        for block in returning.tolist():
            within[block].append(block + 1)
        is_return, is_returning = set(self.block_of(self.returns).tolist()), set(returning.tolist())

        def continuations(blocks: Iterable[int]) -> list[int]:
            return [block + 1 for block in blocks if block in is_returning]

        callers: dict[int, list[int]] = {}
        for call, callee in np.stack([self.block_of(calls), self.block_of(callees)], 1).tolist():
            callers.setdefault(callee, []).append(call)
        resumed = {callee: found for callee, blocks in callers.items() if (found := continuations(blocks))}
        self._link_returns(resumed, within, is_return)

        indirect = self.block_of(self.indirect_calls).tolist()
        public = self.block_of(self.public).tolist()
        public_returns = sorted(closure(public, within.__getitem__) & is_return)
        self._hub(indirect, public)
        self._hub(public_returns, continuations(indirect))
        # The callee may be in another object, and then comes back as the calling convention says.
        self._extra_edges += [(block - 1, block) for block in continuations(indirect)]
        self.public_returns = self.ends[indices(public_returns)] - 1

        # In an opaque function, even a jump that seemed resolved may be entered with another address.
        by_register = flow.of_kind(Transfer.SET_PC, Transfer.SWAP_PC)
        doubtful = by_register[find(flow.opaque_instructions, by_register) >= 0]
        unknown = self._by_function(distinct(flow.unknown_transfers, doubtful))
        taken = flow.taken[flow.reachable[flow.taken]]
        inner_labels = taken[find(flow.functions.firsts, taken) < 0]
        for function, blocks in self._by_function(distinct(inner_labels, flow.opaque_instructions)).items():
            self._hub(unknown.get(function, ()), blocks)
