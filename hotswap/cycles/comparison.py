"""Pairs each loop of an object with the same loop of a rewrite of it, and prices both."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hotswap.cycles.blocks import Blocks
from hotswap.cycles.matching import kept
from hotswap.cycles.pricing import Pass, Prices, Range, identify, price
from hotswap.cycles.routes import Routes
from hotswap.elf import CodeObject
from hotswap.errors import BadInput
from hotswap.rewriter.analysis.control.transfers import Transfer
from hotswap.rewriter.analysis.program import Program

RELATIVE = (Transfer.BRANCH, Transfer.JUMP, Transfer.CALL)


class Comparison(NamedTuple):
    """One way through a kernel, in both objects."""

    address: int  # in the original, of the loop's header or the kernel's entry
    original: Pass
    rewritten: Pass
    holds_matrix_loop: bool = False

    @property
    def slowdown(self) -> Range:
        """At each factor. The second may be the smaller, where the original stalls too."""
        pairs = zip(self.original.cycles, self.rewritten.cycles, strict=True)
        return Range(*(after / before if before else 1.0 for before, after in pairs))

    def added(self) -> list[bool]:
        """For each of `rewritten.lines()`, whether it is new or replaces an instruction of the original."""
        return self.changes()[1]

    def changes(self) -> tuple[list[bool], list[bool]]:
        """For each line of either pass, whether the other lacks it."""
        before, after = _identities(self.original), _identities(self.rewritten)
        is_removed, is_added = [True] * len(before), [True] * len(after)
        for old, new in kept(before, after):
            is_removed[old] = is_added[new] = False
        return is_removed, is_added


class KernelCost(NamedTuple):
    name: str
    loops: list[Comparison]  # by address
    main: Comparison  # the innermost loop with most matrix work; with no loop, the longest way through
    is_partial: bool  # it has a call or a computed jump, and what runs beyond is left out


def compare(original: bytes, rewritten: bytes, prices: Prices | None = None) -> list[KernelCost]:
    """The kernels that a rewrite may have changed. Raises BadInput if it is no rewrite of the original."""
    if original == rewritten:
        return []
    old, new = (Blocks(Program(CodeObject(data))) for data in (original, rewritten))
    check_same_kernels(old.program.object, new.program.object)
    return compare_kernels(old, new, changed_kernels(old, new), {} if prices is None else prices)


def estimate(data: bytes, prices: Prices | None = None) -> list[KernelCost]:
    """Every kernel of one object, compared with itself."""
    blocks = Blocks(Program(CodeObject(data)))
    rows = list(range(len(blocks.entries)))
    return compare_kernels(blocks, blocks, rows, {} if prices is None else prices)


def check_same_kernels(original: CodeObject, rewritten: CodeObject) -> None:
    """Descriptors are data, which a rewrite leaves in order."""
    if _names(original) != _names(rewritten):
        raise BadInput("the second object has other kernels, so it is no rewrite of the first")


def changed_kernels(old: Blocks, new: Blocks) -> list[int]:
    """The rows of those whose own code may differ."""
    words = zip(_words(old), _words(new), old.own_blocks(), strict=True)
    return [row for row, (before, after, own) in enumerate(words) if own is None or before != after]


def compare_kernels(
    old: Blocks, new: Blocks, rows: list[int], prices: Prices, *, every_loop: bool = True
) -> list[KernelCost]:
    """Without `every_loop`, those that are the same in both are left out, but for the main one."""
    kernels, flow = old.program.object.kernels, old.program.flow
    calls = flow.of_kind(Transfer.CALL, Transfer.SWAP_PC)
    calls = calls[flow.falls[calls] & flow.reachable[calls]]
    is_partial = old.kernels_with(np.concatenate([calls, flow.unknown_transfers])).tolist()

    routes, costs = Routes(old, new), []
    for row in rows:
        found = [
            Comparison(
                int(old.addresses[route.header] if route.is_loop else kernels.entries[row]),
                Pass(old, route.before, route.is_loop),
                Pass(new, route.after, route.is_loop),
                route.holds_matrix_loop,
            )
            for route in routes.of_kernel(row)
        ]
        loops = [each for each in found if each.original.is_loop]
        costs.append(KernelCost(kernels.name(row), loops, max(found, key=_importance), is_partial[row]))

    comparisons = [each for cost in costs for each in cost.loops or [cost.main]]
    identify(old, [each.original for each in comparisons])
    identify(new, [each.rewritten for each in comparisons])
    if not every_loop:
        for cost in costs:
            cost.loops[:] = [
                each
                for each in cost.loops
                if each is cost.main or each.original.contents != each.rewritten.contents
            ]
        comparisons = [each for cost in costs for each in cost.loops or [cost.main]]
    price(old, [each.original for each in comparisons], prices)
    price(new, [each.rewritten for each in comparisons], prices)
    return costs


def _importance(loop: Comparison) -> tuple[bool, int, int]:
    weight = sum(map(loop.original.blocks.weights.__getitem__, loop.original.way.blocks))
    return not loop.holds_matrix_loop, loop.original.matrix_cycles, weight


def _names(code_object: CodeObject) -> list[str]:
    kernels = code_object.kernels
    return [kernels.name(row) for row in range(len(kernels))]


def _words(blocks: Blocks) -> Iterator[bytes]:
    """For each kernel, from its entry to the end of the last block of its function."""
    code, graph, functions = blocks.program.code, blocks.program.graph, blocks.program.functions
    lasts = graph.ends[graph.firsts.searchsorted(functions.ends[functions.of_kernels]) - 1] - 1
    starts, ends = functions.starts[functions.of_kernels], code.starts[lasts] + code.lengths[lasts]
    return (
        code.words[start:end].tobytes() for start, end in zip(starts.tolist(), ends.tolist(), strict=True)
    )


def _identities(trip: Pass) -> list[tuple[int, ...]]:
    """Each instruction's words, but only the opcode of a branch or a call, whose offset may change."""
    code, kinds = trip.blocks.program.code, trip.blocks.program.flow.kinds
    return [
        (int(code.opcodes[index]),) if kinds[index] in RELATIVE else code.words_of(index)
        for index in trip.instructions().tolist()
    ]
