"""AMD's first rewriter holds that A0 has no block-16 scales. Its second, and LLVM, hold that it has."""

from hotswap.plugin import Constant, Instruction, Refusal, Sgpr, Site, Vgpr, op, rule

from . import matrix

EVEN_AND_ODD_BYTES = (0x06040200, 0x07050301)  # for v_perm_b32
HALF_WAVES = (0x0000FFFF, 0xFFFF0000)
EIGHT_BIT_REGISTERS = 16


@rule(
    "scale16",
    opcodes="v_wmma_scale16_f32_16x16x128_f8f6f4",
    summary="Does a WMMA with block-16 scales as two with block-32 scales",
    exact=False,
    evidence="AMD's first rewriter; its second, and LLVM's target for A0, keep the instruction",
    default=False,
)
def decompose(site: Site) -> list[Instruction]:
    """One pass sums the even blocks of 16 and the other the odd, with the rest of a factor set to zero."""
    wmma = site.instruction
    d, a, b, c = matrix.operands(wmma)
    signs = matrix.c_modifiers(wmma, others=matrix.FORMATS + matrix.SCALING)
    modifiers = {name: wmma.modifier(name) for name in matrix.FORMATS + matrix.SCALING}
    matrix.check_scales(wmma)
    site.note_rounding(
        "a WMMA with block-16 scales is done in two passes, so its sum is rounded to f32 halfway"
    )

    code: list[Instruction] = []
    scales = [_separate(site, wmma[name], code) for name in ("scale_src0", "scale_src1")]
    factors = a, b
    copies = {side: site.scratch_vgprs(factors[side].count) for side in _sides_to_mask(wmma, a, b)}
    lanes = (
        site.scratch_sgprs(1) if any(copy.count == EIGHT_BIT_REGISTERS for copy in copies.values()) else None
    )
    partial = site.scratch_vgprs(8) if d.overlaps(a) or d.overlaps(b) else d
    for parity, (result, addend, addend_signs) in enumerate([(partial, c, signs), (d, partial, {})]):
        for side, copy in copies.items():
            code += _keep_blocks(copy, factors[side], parity, lanes)
        inputs = copies.get(0, a), copies.get(1, b), addend, *(scale[parity] for scale in scales)
        code.append(op.v_wmma_scale_f32_16x16x128_f8f6f4(result, *inputs, **modifiers, **addend_signs))
    return code


def _separate(site: Site, scale: object, code: list[Instruction]) -> tuple[Vgpr | Constant, ...]:
    """The scales of the even blocks and of the odd. Adds to `code` what computes them."""
    if isinstance(scale, Constant) and scale.value == 0:
        return scale, scale
    if not isinstance(scale, Vgpr):
        raise Refusal("a scale must be VGPRs or 0: which bytes of a scalar apply to which block is not known")
    parts = tuple(site.scratch_vgprs(1, low_bank=True) for _ in EVEN_AND_ODD_BYTES)
    for part, selector in zip(parts, EVEN_AND_ODD_BYTES, strict=True):
        code.append(op.v_perm_b32(part, scale.part(1), scale.part(0), selector))
    return parts


def _sides_to_mask(wmma: Instruction, a: Vgpr, b: Vgpr) -> list[int]:
    """Only bf8 has infinities, which give NaN if they meet a masked zero. Otherwise the smaller will do."""
    infinite = [side for side, name in enumerate(matrix.FORMATS) if wmma.modifier(name) == matrix.BF8]
    return infinite or [int(b.count < a.count)]


def _keep_blocks(copy: Vgpr, factor: Vgpr, parity: int, lanes: Sgpr | None) -> list[Instruction]:
    """Blocks of 8-bit elements alternate between half-waves, and others between quarters of the registers."""
    registers = range(factor.count)
    if lanes and factor.count == EIGHT_BIT_REGISTERS:
        selections = [op.v_cndmask_b32_e64(copy.part(at), 0, factor.part(at), lanes) for at in registers]
        return [op.s_mov_b32(lanes, HALF_WAVES[parity]), *selections]
    quarter = factor.count // 4
    return [
        op.v_mov_b32(copy.part(at), factor.part(at) if at // quarter % 2 == parity else 0) for at in registers
    ]
