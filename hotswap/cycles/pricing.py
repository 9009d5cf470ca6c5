"""Prices passes: single trips round a loop, or through a kernel that has none."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from hotswap.cycles.blocks import Blocks
from hotswap.cycles.loops import Way
from hotswap.cycles.steps import Steps, steps_of
from hotswap.cycles.wave import finishing_times
from hotswap.isa import Instruction, decode
from hotswap.isa.timing import SLOW_FACTOR
from hotswap.rewriter.arrays import Flags, Indices, indices, offsets, ranges


class Range(NamedTuple):
    """A figure if a WMMA leaves va_vdst when it leaves the matrix unit, and if that takes 4 times as long."""

    factor_1: float
    factor_4: float


# The cycles of passes already priced, by their contents. One may serve any number of objects.
Prices = dict[tuple[bool, bytes], Range]


class Line(NamedTuple):
    address: int
    instruction: Instruction
    stall: Range  # the cycles that it takes beyond its own one


@dataclass
class Pass:
    blocks: Blocks
    way: Way
    is_loop: bool
    cycles: Range = Range(0, 0)  # noqa: RUF009 (a tuple, which nothing can change)

    @property
    def matrix_cycles(self) -> int:
        """For how long it keeps the matrix unit busy."""
        return sum(self.blocks.matrix_cycles[block] for block in self.way.blocks)

    def instructions(self) -> Indices:
        return self.blocks.instructions(indices(self.way.blocks))[0]

    def lines(self) -> list[Line]:
        """Each instruction as it runs. Their stalls, and one cycle each, add up to `cycles`."""
        program = self.blocks.program
        run, is_taken, bounds = _lay_out(self.blocks, [self])
        steps = steps_of(program, run, is_taken, bounds)
        first = len(run) // 2 if self.is_loop else 0
        fast, slow = (np.diff([0, *times])[first:] - 1 for times in _times(steps, 0, len(run)))
        addresses, modes = program.flow.address(run[first:]), program.modes.before(run[first:]) & 0xFF
        return [
            Line(address, decode(program.code.words_of(index), mode), Range(*stall))
            for index, address, mode, *stall in np.stack(
                [run[first:], addresses, modes, fast, slow], 1
            ).tolist()
        ]


def price(blocks: Blocks, passes: Sequence[Pass], prices: Prices) -> None:
    """Fill in the cycles of passes through one object."""
    keys = _contents(blocks, passes)
    fresh = {key: each for key, each in zip(keys, passes, strict=True) if key not in prices}
    if fresh:
        run, is_taken, bounds = _lay_out(blocks, list(fresh.values()))
        steps = steps_of(blocks.program, run, is_taken, bounds)
        for (key, each), (first, end) in zip(fresh.items(), pairwise(bounds.tolist()), strict=True):
            warm_up = (end - first) // 2 if each.is_loop else 0
            fast, slow = ([0, *times] for times in _times(steps, first, end, each.matrix_cycles > 0))
            prices[key] = Range(fast[-1] - fast[warm_up], slow[-1] - slow[warm_up])
    for key, each in zip(keys, passes, strict=True):
        each.cycles = prices[key]


def _times(steps: Steps, first: int, end: int, has_matrix: bool = True) -> tuple[list[int], list[int]]:
    fast = finishing_times(steps.between(first, end), 1)
    return fast, finishing_times(steps.between(first, end), SLOW_FACTOR) if has_matrix else fast


def _joined(ways: list[Way]) -> tuple[Indices, Flags, Indices]:
    """Both columns end to end, and where each way starts, then the total."""
    return (
        np.fromiter(chain.from_iterable(way.blocks for way in ways), np.int64),
        np.fromiter(chain.from_iterable(way.is_taken for way in ways), np.bool_),
        offsets(indices([len(way.blocks) for way in ways])),
    )


def _lay_out(blocks: Blocks, passes: Sequence[Pass]) -> tuple[Indices, Flags, Indices]:
    """The arguments of `steps_of`. A loop runs twice, so that what one pass leaves in flight counts."""
    twice = [Way(p.way.blocks * 2, p.way.is_taken * 2) if p.is_loop else p.way for p in passes]
    way, is_left_by_branch, bounds = _joined(twice)
    run, starts = blocks.instructions(way)
    is_taken = np.zeros(len(run), np.bool_)
    is_taken[starts[1:] - 1] = is_left_by_branch
    return run, is_taken, starts[bounds]


def _contents(blocks: Blocks, passes: Sequence[Pass]) -> list[tuple[bool, bytes]]:
    """All that the price of each depends on: for each block its words, its bank mode and how it is left."""
    program = blocks.program
    code, graph = program.code, program.graph
    way, is_left_by_branch, bounds = _joined([each.way for each in passes])
    firsts, lasts = graph.firsts[way], graph.ends[way] - 1
    sizes = code.starts[lasts] + code.lengths[lasts] - code.starts[firsts]
    # Each block takes one word more than it has, for the other facts.
    words = code.words[ranges(code.starts[firsts], sizes + 1)]
    ends = offsets(sizes + 1)
    words[ends[1:] - 1] = (
        program.modes.before(firsts) << 2 | is_left_by_branch << 1 | program.flow.falls[lasts]
    )
    spans = pairwise(ends[bounds].tolist())
    return [(each.is_loop, words[a:b].tobytes()) for each, (a, b) in zip(passes, spans, strict=True)]
