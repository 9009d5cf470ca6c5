"""What a site's surroundings can be asked. Answers differ between sites that look alike, so none is kept."""

from typing import NamedTuple

from hotswap.isa import Sgpr
from hotswap.rewriter.arrays import indices
from hotswap.rewriter.program import Program
from hotswap.rewriter.scalars import SGPRS, TRACKED, USABLE, aligned_runs, lowest


class Grant(NamedTuple):
    registers: Sgpr
    is_busy: bool  # dead, but the replacement must first wait for what is in flight


def preceding(program: Program, index: int, count: int) -> tuple[tuple[int, ...], ...]:
    return program.paths.preceding(index, count)


def is_live(program: Program, index: int, registers: int) -> bool:
    if registers & ~TRACKED:
        return True
    return bool(program.scalars.live(_family(program, index)).after(index) & registers)


def replayable(program: Program, index: int, registers: int) -> int:
    return program.scalars.replayable(_family(program, index)) & registers


def scratch_sgprs(program: Program, index: int, count: int, taken: int) -> Grant | None:
    scalars, family = program.scalars, _family(program, index)
    allowed = USABLE & SGPRS & ~taken
    if unnamed := aligned_runs(allowed & ~scalars.named(family), count):
        return Grant(Sgpr(lowest(unnamed), count), False)
    if free := aligned_runs(allowed & scalars.free_before(family, index), count):
        return Grant(Sgpr(lowest(free), count), False)
    if dead := aligned_runs(allowed & ~scalars.live(family).before(index), count):
        return Grant(Sgpr(lowest(dead), count), True)
    return None


def _family(program: Program, index: int) -> int:
    return int(program.graph.family_of(indices([index]))[0])
