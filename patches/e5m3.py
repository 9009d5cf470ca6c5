"""On B0, `clamp` makes an fp8 conversion use E5M3. A0 ignores the bit and uses E4M3.

E5M3 has no sign, five exponent bits with bias 15 and three fraction bits. 0xFF is NaN, and there is no
infinity. The replacements leave VCC and SCC alone, and do not depend on the rounding or denormal modes.
"""

from hotswap.isa.hardware import FP16_OVFL_BIT, HW_REG_WAVE_MODE, hwreg
from hotswap.plugin import Instruction, Literal, Operand, Refusal, Site, Vgpr, op, rule

NAN_CODE = 0xFF
F32_LARGEST = 0x47E00000  # of code 0xFE
F32_NAN = 0x7FA3D000
F32_INFINITY = 0x7F800000
SMALLEST_NORMAL = 113  # as an f32 exponent field
DROPPED_BITS = 20  # of the fraction of a normal number
FP16_OVFL = hwreg(HW_REG_WAVE_MODE, FP16_OVFL_BIT, 1)
UPPER_HALF = 0b1000  # of op_sel


@rule(
    "e5m3",
    opcodes="v_cvt_(pk_fp8_f32|sr_fp8_f32|f32_fp8)",
    summary="Does an E5M3 conversion, which A0 takes for E4M3, with other instructions",
    exact=True,
    evidence="Both of AMD's rewriters; the newer is followed on negative inputs and overflow",
    sieve=lambda first, _: first & 1 << 15 != 0,  # clamp
)
def convert(site: Site) -> list[Instruction] | None:
    conversion = site.instruction
    if not conversion.modifier("clamp"):
        return None
    if conversion.opcode.dpp:
        raise Refusal("an E5M3 conversion with DPP has no rewrite")
    if any(isinstance(source, Literal) and source.words > 1 for source in conversion.operands):
        raise Refusal("a 32-bit source has a 64-bit literal")
    if "src1" not in conversion:
        return _decode(conversion, site.scratch_vgprs())
    encoder = _Encoder(site)
    return _stochastic(conversion, encoder) if "_sr_" in conversion.name else _pair(conversion, encoder)


def _decode(conversion: Instruction, value: Vgpr) -> list[Instruction]:
    """With e = max(exponent - 1, 0), a code stands for (code - 8 * e) * 2 ** (e - 17)."""
    result = conversion["vdst"]
    return [
        op.v_bfe_u32(value, conversion["src0"], 8 * conversion.modifier("byte_sel"), 8),
        op.v_lshrrev_b32(result, 3, value),
        op.v_sub_nc_u32(result, result, 1, clamp=1),
        op.v_mad_i32_i24(value, result, -8, value),
        op.v_cvt_f32_u32(value, value),
        op.v_subrev_nc_u32(result, 17, result),
        op.v_ldexp_f32(value, value, result),
        *_ones_if_above(result, value, F32_LARGEST),
        op.v_bfi_b32(result, result, F32_NAN, value),
    ]


def _pair(conversion: Instruction, encoder: "_Encoder") -> list[Instruction]:
    if conversion.modifier("op_sel") & ~UPPER_HALF:
        raise Refusal("op_sel is set for a 32-bit source")
    result, a, b = conversion.operands
    low = 2 if conversion.modifier("op_sel") else 0
    # A source that is also the result must be read before any byte is stored.
    (first, first_byte), (second, second_byte) = [(a, low), (b, low + 1)][:: -1 if b == result else 1]
    return [
        encoder.read_mode(),
        *encoder.nearest(first),
        encoder.store(first_byte),
        *(encoder.nearest(second) if second != first else []),
        encoder.store(second_byte),
    ]


def _stochastic(conversion: Instruction, encoder: "_Encoder") -> list[Instruction]:
    return [
        encoder.read_mode(),
        *encoder.stochastic(conversion["src0"], conversion["src1"]),
        encoder.store(conversion.modifier("byte_sel")),
    ]


class _Encoder:
    """Converts a magnitude: puts it in `code` with `shift` bits too many, adds to those, and drops them."""

    def __init__(self, site: Site) -> None:
        self.result = site.instruction["vdst"]
        self.code, self.shift, self.spare = (site.scratch_vgprs() for _ in range(3))
        self.saturates = site.scratch_sgprs()

    def read_mode(self) -> Instruction:
        return op.s_getreg_b32(self.saturates, FP16_OVFL)

    def nearest(self, source: Operand) -> list[Instruction]:
        """Adds just under a half, and one more to an odd code, so that a tie goes to the even one."""
        return [
            *self._align(source),
            op.v_bfe_u32(self.spare, self.code, self.shift, 1),
            op.v_add_nc_u32(self.code, self.code, self.spare),
            op.v_bfm_b32(self.spare, self.shift, 0),
            op.v_lshrrev_b32(self.spare, 1, self.spare),
            *self._round(source),
        ]

    def stochastic(self, source: Operand, seed: Operand) -> list[Instruction]:
        """Adds the top bits of the seed. At most 24, so that under half the smallest number gives 0."""
        return [
            *self._align(source),
            op.v_sub_nc_u32(self.spare, 32, self.shift),
            op.v_max_u32(self.spare, 8, self.spare),
            op.v_lshrrev_b32(self.spare, self.spare, seed),
            *self._round(source),
        ]

    def store(self, byte: int) -> Instruction:
        selectors = bytes(4 if place == byte else place for place in range(4))
        return op.v_perm_b32(self.result, self.code, self.result, int.from_bytes(selectors, "little"))

    def _align(self, source: Operand) -> list[Instruction]:
        code, shift, spare = self.code, self.shift, self.spare
        return [
            op.v_bfe_u32(code, source, 0, 31),
            op.v_lshrrev_b32(shift, 23, code),
            op.v_min_u32(shift, SMALLEST_NORMAL, shift),
            # This rebiases a normal number, and leaves a subnormal one just its leading 1.
            op.v_sub_nc_u32(spare, 1, shift),
            op.v_lshl_add_u32(code, spare, 23, code),
            op.v_sub_nc_u32(shift, SMALLEST_NORMAL + DROPPED_BITS, shift),
            op.v_min_u32(shift, 25, shift),  # from there on, everything rounds to 0
        ]

    def _round(self, source: Operand) -> list[Instruction]:
        code, spare = self.code, self.spare
        return [
            op.v_add_nc_u32(code, code, spare),
            op.v_lshrrev_b32(code, self.shift, code),
            op.v_sub_nc_u32(spare, NAN_CODE, self.saturates),
            op.v_min_u32(code, code, spare),
            op.v_bfe_u32(spare, source, 0, 31),
            *_ones_if_above(spare, spare, F32_INFINITY),
            op.v_or_b32(code, code, spare),
        ]


def _ones_if_above(result: Operand, magnitude: Vgpr, limit: int) -> list[Instruction]:
    return [op.v_sub_nc_u32(result, limit, magnitude), op.v_ashrrev_i32(result, 31, result)]
