"""A0 has no K=128 WMMA on fp8 or bf8: its opcode field is a bit narrower."""

from hotswap.plugin import Constant, Instruction, Refusal, Site, Vgpr, op, rule

from . import half_floats, matrix

FORMATS = {"fp8": matrix.FP8, "bf8": matrix.BF8}
SAME_IN_F16_AND_F32 = {Constant(selector) for selector in (128, *range(240, 248))}  # 0, and ±0.5 to ±4.0


def fuse(site: Site) -> list[Instruction]:
    """One f8f6f4 WMMA does the same sum in one step, and its operands may overlap in any way."""
    d, a, b, c = matrix.operands(site.instruction)
    modifiers = matrix.c_modifiers(site.instruction)
    _, _, result, _, a_type, b_type = site.instruction.name.split("_")
    modifiers |= {"matrix_a_fmt": FORMATS[a_type], "matrix_b_fmt": FORMATS[b_type]}
    if result == "f32":
        return [op.v_wmma_f32_16x16x128_f8f6f4(d, a, b, c, **modifiers)]

    site.note_rounding(
        "a K=128 WMMA with an f16 result is fused, so its sum is rounded to f32 and then to f16"
    )
    wide, temporaries = _scratch(site)
    if isinstance(c, Vgpr):
        before, c = half_floats.widen(wide, c, temporaries), wide
    elif c in SAME_IN_F16_AND_F32:
        before = []
    else:
        before, c = [op.v_mov_b32(wide.part(at), half_floats.constant_as_f32(c)) for at in range(8)], wide
    return [
        *before,
        op.v_wmma_f32_16x16x128_f8f6f4(wide, a, b, c, **modifiers),
        *half_floats.narrow(wide, temporaries, site.scratch_sgprs(1)),
        *matrix.copy(d, wide),
    ]


def _scratch(site: Site) -> tuple[Vgpr, Vgpr]:
    """One run saves bank switches, but the calling convention leaves only eight in a row."""
    try:
        run = site.scratch_vgprs(8 + half_floats.TEMPORARIES)
    except Refusal:
        return site.scratch_vgprs(8), site.scratch_vgprs(half_floats.TEMPORARIES)
    return run.part(0, 8), run.part(8, half_floats.TEMPORARIES)


@rule(
    "wmma-k128",
    opcodes="v_wmma_(f32|f16)_16x16x128_(fp8|bf8)_(fp8|bf8)",
    summary="Splits a K=128 fp8 or bf8 WMMA, which A0 lacks, into two with K=64",
    exact=False,
    evidence="Both of AMD's rewriters, and LLVM's target for A0",
    fallback=fuse,
)
def split(site: Site) -> list[Instruction]:
    if site.k128 == "fused":
        return fuse(site)
    d, a, b, c = matrix.operands(site.instruction)
    modifiers = matrix.c_modifiers(site.instruction)
    if d.overlaps(a.part(8, 8)) or d.overlaps(b.part(8, 8)):
        raise Refusal("the first half would overwrite an input of the second")
    result = site.instruction.name.split("_")[2]
    overflow = ", where it can overflow" if result == "f16" else ""
    site.note_rounding(f"a K=128 WMMA is split, so its partial sum is rounded to {result} halfway{overflow}")
    half = op[site.instruction.name.replace("16x16x128", "16x16x64")]
    return [half(d, a.part(0, 8), b.part(0, 8), c, **modifiers), half(d, a.part(8, 8), b.part(8, 8), d)]
