"""A0 has no 32x16 f4 WMMA. Its two halves of 16 rows are independent, so computing them apart is exact."""

from hotswap.plugin import Constant, Instruction, Site, Vgpr, op, rule
from hotswap.rewriter.rule import Shortcut

from . import flat_scratch_base, matrix, scale_src2, scaled_words

BOTH_FP4 = dict.fromkeys(matrix.FORMATS, matrix.FP4)


@rule(
    "wmma-m32",
    opcodes="v_wmma_f32_32x16x128_f4",
    summary="Splits a 32x16 f4 WMMA, which A0 lacks, into two of 16 rows",
    exact=True,
    evidence="Both of AMD's rewriters, and LLVM's target for A0",
)
def split_bare(site: Site) -> list[Instruction]:
    modifiers = matrix.c_modifiers(site.instruction) | BOTH_FP4
    return _in_safe_order(
        site, [op.v_wmma_f32_16x16x128_f8f6f4(*half, **modifiers) for half in _halves(site)]
    )


@rule(
    "wmma-scaled-m32",
    opcodes="v_wmma_scale(16)?_f32_32x16x128_f4",
    summary="Splits a scaled 32x16 f4 WMMA, which A0 lacks, into two of 16 rows",
    exact=True,
    evidence="AMD's newer rewriter, and LLVM's target for A0",
)
def split_scaled(site: Site) -> list[Instruction]:
    wmma = site.instruction
    modifiers = matrix.c_modifiers(wmma, others=matrix.SCALING) | BOTH_FP4
    modifiers |= {name: wmma.modifier(name) for name in matrix.SCALING}
    scales = wmma["scale_src0"], wmma["scale_src1"]
    matrix.check_scales(wmma)
    build = op[wmma.name.replace("32x16x128_f4", "16x16x128_f8f6f4")]
    # Lanes 0 to 15 of A's scale belong to the first half, and lanes 16 to 31 to the second.
    return _in_safe_order(
        site,
        [
            build(*half, *scales, **modifiers | {"matrix_a_scale": row})
            for row, half in enumerate(_halves(site))
        ],
    )


def _halves(site: Site) -> list[tuple[Vgpr, Vgpr, Vgpr, Vgpr | Constant]]:
    d, a, b, c = matrix.operands(site.instruction)
    return [(d.part(at, 8), a.part(at, 8), b, c.part(at, 8) if isinstance(c, Vgpr) else c) for at in (0, 8)]


def _in_safe_order(site: Site, halves: list[Instruction]) -> list[Instruction]:
    """The original reads all its inputs before it writes."""
    first, second = halves
    if not _clobbers(first, second):
        return [first, second]
    if not _clobbers(second, first):
        return [second, first]
    held = site.scratch_vgprs(8)
    return [first.replace(vdst=held), second, *matrix.copy(first.vgpr("vdst"), held)]


def _clobbers(earlier: Instruction, later: Instruction) -> bool:
    return any(map(earlier.vgpr("vdst").overlaps, later.operands[1:]))


split_scaled = split_scaled._replace(
    shortcut=Shortcut(
        split_scaled.patch,
        scaled_words.split_scaled,
        in_any_mode=True,
        bystanders=(scale_src2.name_v0.patch, flat_scratch_base.read_as_scalar.patch),
    )
)
