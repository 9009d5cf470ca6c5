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
F32_HALF_OF_SMALLEST = 0x36800000
SUBNORMAL_SCALE = 17  # code 1 is 2 ** -17
SEED_BITS = 24  # as many as the fraction of a subnormal code can have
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
    return _stochastic(conversion, site) if "_sr_" in conversion.name else _pair(conversion, site)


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


def _pair(conversion: Instruction, site: Site) -> list[Instruction]:
    if conversion.modifier("op_sel") & ~UPPER_HALF:
        raise Refusal("op_sel is set for a 32-bit source")
    result, a, b = conversion.operands
    low = 2 if conversion.modifier("op_sel") else 0
    # A source that is also the result must be read before any byte is stored.
    (first, first_byte), (second, second_byte) = [(a, low), (b, low + 1)][:: -1 if b == result else 1]
    encoder = _Encoder(site)
    if first == result:
        code = site.scratch_vgprs()
        start = [*encoder.nearest(first, code, 0), _copy_byte(result, first_byte, code, 0)]
    else:
        start = encoder.nearest(first, result, first_byte)
    if second == first:
        return [encoder.read_mode(), *start, _copy_byte(result, second_byte, result, first_byte)]
    return [encoder.read_mode(), *start, *encoder.nearest(second, result, second_byte)]


def _stochastic(conversion: Instruction, site: Site) -> list[Instruction]:
    encoder, code = _Encoder(site), site.scratch_vgprs()
    return [
        encoder.read_mode(),
        *encoder.stochastic(conversion["src0"], conversion["src1"], code),
        _copy_byte(conversion["vdst"], conversion.modifier("byte_sel"), code, 0),
    ]


class _Encoder:
    """Sums a code from two parts, so that one VGPR serves for each in turn.

    The part of the magnitude up to the smallest normal number gives 0 to 8, and the part above it the rest.
    """

    def __init__(self, site: Site) -> None:
        self.part, self.saturates = site.scratch_vgprs(), site.scratch_sgprs()

    def read_mode(self) -> Instruction:
        return op.s_getreg_b32(self.saturates, FP16_OVFL)

    def nearest(self, source: Operand, target: Operand, byte: int) -> list[Instruction]:
        """Adds just under a half, and one more to an odd code, so that a tie goes to the even one."""
        part = self.part
        return [
            *self._subnormal_magnitude(source),
            op.v_add_nc_u32(part, SUBNORMAL_SCALE << 23, part),
            op.v_rndne_f32(part, part),
            op.v_cvt_u32_f32(part, part),
            _copy_byte(target, byte, part, 0),
            op.v_bfe_u32(part, source, DROPPED_BITS, 1),
            op.v_add_nc_u32(part, (1 << DROPPED_BITS - 1) - 1, part),
            *self._add_normal_part(source, target, byte),
        ]

    def stochastic(self, source: Operand, seed: Operand, code: Vgpr) -> list[Instruction]:
        """Adds the top bits of the seed, but none to under half the smallest number, which gives 0."""
        part = self.part
        return [
            *self._subnormal_magnitude(source),
            *_ones_if_above(code, part, F32_HALF_OF_SMALLEST - 1),
            op.v_and_b32(code, seed, code),
            op.v_lshrrev_b32(code, 32 - SEED_BITS, code),
            op.v_add_nc_u32(part, SUBNORMAL_SCALE + SEED_BITS << 23, part),
            op.v_cvt_u32_f32(part, part),
            op.v_add_nc_u32(code, code, part),
            op.v_lshrrev_b32(code, SEED_BITS, code),
            op.v_bfe_u32(part, seed, 32 - DROPPED_BITS, DROPPED_BITS),
            *self._add_normal_part(source, code, 0),
        ]

    def _subnormal_magnitude(self, source: Operand) -> list[Instruction]:
        part = self.part
        return [op.v_bfe_u32(part, source, 0, 31), op.v_min_u32(part, SMALLEST_NORMAL << 23, part)]

    def _add_normal_part(self, source: Operand, target: Operand, byte: int) -> list[Instruction]:
        """`part` holds what rounding adds to the dropped bits. The sum never carries out of its byte."""
        part = self.part
        return [
            op.v_add_nc_u32(part, source, part),
            op.v_bfe_u32(part, part, DROPPED_BITS, 31 - DROPPED_BITS),
            op.v_sub_nc_u32(part, part, SMALLEST_NORMAL << 3, clamp=1),
            # The limit is one lower under FP16_OVFL.
            op.v_add_nc_u32(part, self.saturates, part),
            op.v_min_u32(part, NAN_CODE - 8, part),
            op.v_subrev_nc_u32(part, self.saturates, part),
            op.v_lshl_add_u32(target, part, 8 * byte, target),
            op.v_bfe_u32(part, source, 0, 31),
            *_ones_if_above(part, part, F32_INFINITY),
            op.v_and_or_b32(target, part, NAN_CODE << 8 * byte, target),
        ]


def _copy_byte(target: Operand, to_byte: int, source: Operand, from_byte: int) -> Instruction:
    selectors = bytes(4 + from_byte if place == to_byte else place for place in range(4))
    return op.v_perm_b32(target, source, target, int.from_bytes(selectors, "little"))


def _ones_if_above(result: Operand, magnitude: Vgpr, limit: int) -> list[Instruction]:
    return [op.v_sub_nc_u32(result, limit, magnitude), op.v_ashrrev_i32(result, 31, result)]
