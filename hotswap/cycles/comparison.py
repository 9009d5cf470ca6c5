"""Pairs each loop of an object with the same loop of a rewrite of it, and prices both."""

from difflib import SequenceMatcher
from typing import NamedTuple

import numpy as np

from hotswap.cycles.blocks import Blocks
from hotswap.cycles.loops import Nest, Turn, Walk
from hotswap.cycles.pricing import Pass, Prices, Range, price
from hotswap.elf import CodeObject
from hotswap.errors import BadInput, printable
from hotswap.rewriter.analysis.control.transfers import Transfer
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.arrays import Flags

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
        for old, new, count in SequenceMatcher(None, before, after, autojunk=False).get_matching_blocks():
            is_removed[old : old + count] = is_added[new : new + count] = [False] * count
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
    leaves = _leaves_its_function(old).tolist()
    return [row for row, may_leave in enumerate(leaves) if may_leave or _words(old, row) != _words(new, row)]


def compare_kernels(old: Blocks, new: Blocks, rows: list[int], prices: Prices) -> list[KernelCost]:
    kernels, flow = old.program.object.kernels, old.program.flow
    calls = flow.of_kind(Transfer.CALL, Transfer.SWAP_PC)
    calls = calls[flow.falls[calls] & flow.reachable[calls]]
    is_partial = old.kernels_with(np.concatenate([calls, flow.unknown_transfers])).tolist()

    costs = []
    for row in rows:
        name, before, after = kernels.name(row), Walk(old, old.entries[row]), Walk(new, new.entries[row])
        if _conditions(before) != _conditions(after):
            raise BadInput(f"{printable(name)} has other branches in the second object, which is no rewrite")
        nest = Nest(before)
        loops = [
            Comparison(
                int(old.addresses[loop.header]),
                *_passes(before, after, loop.turns, is_loop=True),
                loop.holds_matrix_loop,
            )
            for loop in sorted(nest.loops)
        ]
        if loops:
            main = max(loops, key=_importance)
        else:
            passes = _passes(before, after, nest.longest_way(), is_loop=False)
            main = Comparison(int(kernels.entries[row]), *passes)
        costs.append(KernelCost(name, loops, main, is_partial[row]))

    comparisons = [each for cost in costs for each in cost.loops or [cost.main]]
    price(old, [each.original for each in comparisons], prices)
    price(new, [each.rewritten for each in comparisons], prices)
    return costs


def _passes(before: Walk, after: Walk, turns: list[Turn], *, is_loop: bool) -> tuple[Pass, Pass]:
    return (
        Pass(before.blocks, before.follow(turns, is_loop=is_loop), is_loop),
        Pass(after.blocks, after.follow(turns, is_loop=is_loop), is_loop),
    )


def _conditions(walk: Walk) -> list[int]:
    return [walk.blocks.conditions[fork] for fork in walk.forks]


def _importance(loop: Comparison) -> tuple[bool, int, int]:
    blocks, way = loop.original.blocks, loop.original.way.blocks
    return not loop.holds_matrix_loop, loop.original.matrix_cycles, sum(blocks.weights[each] for each in way)


def _names(code_object: CodeObject) -> list[str]:
    kernels = code_object.kernels
    return [kernels.name(row) for row in range(len(kernels))]


def _leaves_its_function(blocks: Blocks) -> Flags:
    """For each kernel, whether code beyond its own words may run."""
    flow, functions = blocks.program.flow, blocks.program.functions
    outward = flow.sources[functions.of(flow.sources) != functions.of(flow.targets)]
    lasts = functions.ends - 1
    runs_on = lasts[flow.reachable[lasts] & flow.falls[lasts]]
    return blocks.kernels_with(np.concatenate([outward, runs_on, flow.unknown_transfers]))


def _words(blocks: Blocks, row: int) -> bytes:
    """From a kernel's entry to the end of the last block of its function."""
    program = blocks.program
    function = program.functions.of_kernels[row]
    last = program.graph.ends[program.graph.firsts.searchsorted(program.functions.ends[function]) - 1] - 1
    end = program.code.starts[last] + program.code.lengths[last]
    return program.code.words[program.functions.starts[function] : end].tobytes()


def _identities(trip: Pass) -> list[tuple[int, ...]]:
    """Each instruction's words, but only the opcode of a branch or a call, whose offset may change."""
    code, kinds = trip.blocks.program.code, trip.blocks.program.flow.kinds
    return [
        (int(code.opcodes[index]),) if kinds[index] in RELATIVE else code.words_of(index)
        for index in trip.instructions().tolist()
    ]
