"""What a site's surroundings can be asked, besides scratch. Answers differ between sites that look alike."""

from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.analysis.sgpr_liveness import TRACKED


def preceding(program: Program, index: int, count: int) -> tuple[tuple[int, ...], ...]:
    return program.paths.preceding(index, count)


def is_live(program: Program, index: int, registers: int) -> bool:
    if registers & ~TRACKED:
        return True
    return program.scalars.is_live_after(program.family_of(index), index, registers)


def replayable(program: Program, index: int, registers: int) -> int:
    return program.scalars.replayable(program.family_of(index)) & registers


def mask_may_change(program: Program, index: int) -> bool:
    return bool(program.mask_may_change[index + 1])
