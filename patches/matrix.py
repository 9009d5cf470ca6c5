"""What the WMMA rules share."""

from collections.abc import Container

from hotswap.plugin import Constant, Instruction, Refusal, Vgpr, op

FP8, BF8, FP6, BF6, FP4 = range(5)  # MATRIX_FMT_*
C_ELEMENT = 0b100  # of neg_lo and neg_hi
REUSE = ("matrix_a_reuse", "matrix_b_reuse")
FORMATS = ("matrix_a_fmt", "matrix_b_fmt")
SCALING = ("matrix_a_scale", "matrix_b_scale", "matrix_a_scale_fmt", "matrix_b_scale_fmt", "scale_src2")
# In the position of a scale, an inline 0 means 1.0.
UNSCALED = (0, 0)


def operands(wmma: Instruction) -> tuple[Vgpr, Vgpr, Vgpr, Vgpr | Constant]:
    """D, A, B and C."""
    d, a, b, c = wmma.operands[:4]
    if not (isinstance(d, Vgpr) and isinstance(a, Vgpr) and isinstance(b, Vgpr)):
        raise Refusal("A and B must be VGPRs")
    if not (isinstance(c, Vgpr) or (isinstance(c, Constant) and c.value is not None)):
        raise Refusal("C must be VGPRs or an inline constant")
    return d, a, b, c


def c_modifiers(wmma: Instruction, *, others: Container[str] = ()) -> dict[str, int]:
    """The negation and absolute value of C. Refuses any modifier but those, the reuse hints and `others`."""
    for name, value in wmma.modifiers.items():
        if name in ("neg_lo", "neg_hi"):
            if value != C_ELEMENT:
                raise Refusal(f"{name} is set for A or B, but a floating-point WMMA allows it only for C")
        elif name not in REUSE and name not in others:
            raise Refusal(f"{name} is set, which this WMMA does not allow")
    return {name: wmma.modifier(name) for name in ("neg_lo", "neg_hi")}


def copy(target: Vgpr, source: Vgpr) -> list[Instruction]:
    return [op.v_mov_b64(target.part(at, 2), source.part(at, 2)) for at in range(0, target.count, 2)]


def check_scales(wmma: Instruction) -> None:
    for scale in (wmma["scale_src0"], wmma["scale_src1"]):
        if isinstance(scale, Vgpr) and scale.index % scale.count:
            raise Refusal("a scale16 source must be an even pair of VGPRs")
