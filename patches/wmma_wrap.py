"""A0's trap handler steps back 8 bytes from any f8f6f4 WMMA, to redo its scale prefix. So each needs one."""

from hotswap.plugin import Instruction, Site, op, rule

from . import matrix


@rule(
    "wmma-wrap",
    opcodes="v_wmma_f32_16x16x128_f8f6f4",
    summary="Gives a bare f8f6f4 WMMA the neutral scale prefix that A0's trap handler expects",
    exact=True,
    evidence="AMD's newer rewriter",
)
def wrap(site: Site) -> list[Instruction]:
    wmma = site.instruction
    matrix.c_modifiers(wmma, others=matrix.FORMATS)
    return [op.v_wmma_scale_f32_16x16x128_f8f6f4(*matrix.operands(wmma), *matrix.UNSCALED, **wmma.modifiers)]
