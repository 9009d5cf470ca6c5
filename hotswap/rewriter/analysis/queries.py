"""What a site's surroundings can be asked, besides scratch. Answers differ between sites that look alike."""

from hotswap.isa import Instruction, decode
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.analysis.sgpr_liveness import TRACKED


def preceding(program: Program, index: int, count: int) -> tuple[tuple[int, ...], ...]:
    return program.paths.preceding(index, count)


def follows(program: Program, index: int, instruction: Instruction, mode: int) -> bool:
    return [decode(words, mode) for words in preceding(program, index, 1)] == [instruction]


def is_live(program: Program, index: int, registers: int) -> bool:
    if registers & ~TRACKED:
        return True
    return program.scalars.is_live_after(program.family_of(index), index, registers)


def replayable(program: Program, index: int, registers: int) -> int:
    family = program.family_of(index)
    # Few of the registers that patches change are ever an address, and only those need the data flow.
    addresses = program.scalars.replayable(family) & registers
    return addresses and addresses & program.scalars.busy_before(family, index)


def mask_may_change(program: Program, index: int) -> bool:
    return bool(program.mask_may_change[index + 1])
