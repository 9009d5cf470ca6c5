"""Prices passes: single trips round a loop, or through a kernel that has none."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from hotswap.cycles.blocks import Blocks
from hotswap.cycles.loops import Way
from hotswap.cycles.steps import LONGEST_LATENCY, Steps, steps_of
from hotswap.cycles.wave import finishing_times
from hotswap.isa import OPCODE_NAMES, Instruction, decode
from hotswap.isa.timing import SLOW_FACTOR
from hotswap.rewriter.analysis.control.transfers import Transfer
from hotswap.rewriter.arrays import Flags, Indices, indices, offsets, ranges

WITHOUT_OFFSET = 0xFFFF0000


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
    contents: tuple[bool, bytes] = (False, b"")  # all that its price depends on

    @property
    def matrix_cycles(self) -> int:
        """For how long it keeps the matrix unit busy."""
        return sum(map(self.blocks.matrix_cycles.__getitem__, self.way.blocks))

    def instructions(self) -> Indices:
        return self.blocks.instructions(indices(self.way.blocks))[0]

    def lines(self) -> list[Line]:
        """Each instruction as it runs. Their stalls, and one cycle each, add up to `cycles`."""
        program = self.blocks.program
        run, steps, _ = _lay_out(self.blocks, [self])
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
    """Fill in the cycles of passes through one object, which `identify` has seen."""
    fresh = list({each.contents: each for each in passes if each.contents not in prices}.values())
    if fresh:
        _, steps, bounds = _lay_out(blocks, fresh)
        # Passes that differ only in their registers or constants have the same steps.
        known: dict[tuple[object, ...], Range] = {}
        for each, (first, end) in zip(fresh, pairwise(bounds.tolist()), strict=True):
            key = each.is_loop, *(column[first:end].tobytes() for column in steps)
            if key not in known:
                warm_up = (end - first) // 2 if each.is_loop else 0
                fast, slow = ([0, *times] for times in _times(steps, first, end, each.matrix_cycles > 0))
                known[key] = Range(fast[-1] - fast[warm_up], slow[-1] - slow[warm_up])
            prices[each.contents] = known[key]
    for each in passes:
        each.cycles = prices[each.contents]


def cycles_by_opcode(blocks: Blocks, passes: Sequence[Pass]) -> list[dict[str, Range]]:
    """For each pass through one object, how its cycles divide among mnemonics. A stall is the waiter's."""
    distinct = {each.contents: each for each in passes}
    if not distinct:
        return []
    run, steps, bounds = _lay_out(blocks, list(distinct.values()))
    found = {}
    for each, (first, end) in zip(distinct.values(), pairwise(bounds.tolist()), strict=True):
        warm_up = (end - first) // 2 if each.is_loop else 0
        opcodes, kinds = np.unique(
            blocks.program.code.opcodes[run[first + warm_up : end]], return_inverse=True
        )
        fast, slow = (
            indices(np.bincount(kinds, np.diff([0, *times])[warm_up:])).tolist()
            for times in _times(steps, first, end, each.matrix_cycles > 0)
        )
        names = [OPCODE_NAMES[opcode] for opcode in opcodes.tolist()]
        found[each.contents] = dict(zip(names, map(Range, fast, slow), strict=True))
    return [found[each.contents] for each in passes]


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


def _lay_out(blocks: Blocks, passes: Sequence[Pass]) -> tuple[Indices, Steps, Indices]:
    """The instructions of passes end to end, their steps, and where each pass starts, then the total.

    A loop runs twice, so that what one trip leaves in flight counts. Only the *seam*, the first few steps
    of the second trip, can differ from the first trip, so the others are copied.
    """
    way, is_left_by_branch, bounds = _joined([each.way for each in passes])
    once, starts = blocks.instructions(way)
    is_taken = np.zeros(len(once), np.bool_)
    is_taken[starts[1:] - 1] = is_left_by_branch
    firsts, lengths = starts[bounds[:-1]], np.diff(starts[bounds])
    repeated = np.where([each.is_loop for each in passes], lengths, 0)
    seams = np.minimum(repeated, LONGEST_LATENCY)

    with_seams, seam_bounds = _interleaved(firsts, lengths, firsts, seams), offsets(lengths + seams)
    run = once[with_seams]
    steps = steps_of(blocks.program, run, is_taken[with_seams], seam_bounds)
    twice = _interleaved(seam_bounds[:-1], lengths + seams, seam_bounds[:-1] + seams, repeated - seams)
    return run[twice], Steps(*(column[twice] for column in steps)), offsets(lengths + repeated)


def _interleaved(firsts: Indices, counts: Indices, other_firsts: Indices, other_counts: Indices) -> Indices:
    """A range of the one kind, then one of the other, and so on."""
    return ranges(np.stack([firsts, other_firsts], 1).ravel(), np.stack([counts, other_counts], 1).ravel())


def identify(blocks: Blocks, passes: Sequence[Pass]) -> None:
    """Fill in the contents of each: for each block its words, its bank mode and how it is left."""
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
    # A branch costs the same however far it goes.
    has_offset = np.isin(program.flow.kinds[lasts], (Transfer.BRANCH, Transfer.JUMP))
    words[ends[1:][has_offset] - 2] &= WITHOUT_OFFSET
    for each, (first, end) in zip(passes, pairwise(ends[bounds].tolist()), strict=True):
        each.contents = each.is_loop, words[first:end].tobytes()
