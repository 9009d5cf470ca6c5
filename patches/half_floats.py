"""Conversions between a WMMA's packed f16 accumulator and f32.

A WMMA keeps denormals and rounds to nearest even, whereas the conversion instructions obey MODE. So every
floating-point step here is exact, and has no denormal whose loss would matter.
"""

import struct

from hotswap.isa.hardware import FP16_OVFL_BIT, HW_REG_WAVE_MODE, hwreg
from hotswap.plugin import Constant, Instruction, Sgpr, Vgpr, op

FP16_OVFL = hwreg(HW_REG_WAVE_MODE, FP16_OVFL_BIT, 1)
F16_SMALLEST_NORMAL, F16_INFINITY, F16_NAN = 0x0400, 0x7C00, 0x7E00
F16_SMALLEST_EXPONENT = 113  # as f32 biases it
F16_DENORMAL_PLACES = 24
F16_DENORMAL_STEP = 0x33800000  # 2 ** -24 as f32
UPPER_HALVES = 0x07060302  # for v_perm_b32
TEMPORARIES = 4


def constant_as_f32(constant: Constant) -> int:
    """The f32 bits of what an inline constant means as f16, where an integer is a bit pattern."""
    value = constant.value
    half = struct.pack("<h" if isinstance(value, int) else "<e", value)
    return int.from_bytes(struct.pack("<f", *struct.unpack("<e", half)), "little")


def widen(wide: Vgpr, packed: Vgpr, temporaries: Vgpr) -> list[Instruction]:
    normal, denormal = temporaries.part(0), temporaries.part(1)
    code = []
    for pair in range(packed.count):
        code += [op.v_lshlrev_b32(wide.part(2 * pair), 16, packed.part(pair))]
        code += [op.v_mov_b32(wide.part(2 * pair + 1), packed.part(pair))]
    for value in map(wide.part, range(wide.count)):
        code += [
            op.v_bfe_u32(denormal, value, 16, 15),
            op.v_cvt_f32_f16_e64(normal, denormal),
            # If MODE flushed a denormal just now, this recovers it.
            op.v_min_u32(denormal, F16_SMALLEST_NORMAL, denormal),
            op.v_cvt_f32_u32(denormal, denormal),
            op.v_mul_f32(denormal, F16_DENORMAL_STEP, denormal),
            op.v_max_u32(normal, normal, denormal),
            op.v_bfi_b32(value, 0x7FFFFFFF, normal, value),
        ]
    return code


def narrow(wide: Vgpr, temporaries: Vgpr, flags: Sgpr) -> list[Instruction]:
    """Leaves the packed result in the lower half of `wide`."""
    low, high, exponent, largest = map(temporaries.part, range(TEMPORARIES))
    # With FP16_OVFL a WMMA saturates even infinity, to the code just below it.
    code = [op.s_getreg_b32(flags, FP16_OVFL), op.v_sub_nc_u32(largest, F16_INFINITY, flags)]
    for pair in range(wide.count // 2):
        even, odd = wide.part(2 * pair), wide.part(2 * pair + 1)
        code += [
            *_magnitude(low, even, exponent, largest, flags),
            *_magnitude(high, odd, exponent, largest, flags),
            op.v_lshl_or_b32(low, high, 16, low),
            op.v_perm_b32(high, odd, even, UPPER_HALVES),
            op.v_bfi_b32(wide.part(pair), 0x7FFF7FFF, low, high),
        ]
    return code


def _magnitude(result: Vgpr, value: Vgpr, exponent: Vgpr, largest: Vgpr, flags: Sgpr) -> list[Instruction]:
    return [
        op.v_bfe_u32(exponent, value, 23, 8),
        op.v_sub_nc_u32(exponent, exponent, F16_SMALLEST_EXPONENT, clamp=1),
        # Scaled so that one step of f16 is 1, the value rounds to its significand.
        op.v_sub_nc_u32(result, F16_DENORMAL_PLACES, exponent),
        op.v_ldexp_f32(result, value, result, abs=1),
        op.v_rndne_f32(result, result),
        op.v_cvt_u32_f32(result, result),
        op.v_lshl_add_u32(result, exponent, 10, result),
        op.v_min_u32(result, result, largest),
        op.v_cmp_u_f32_e64(flags, value, value),
        op.v_cndmask_b32_e64(result, result, F16_NAN, flags),
    ]
