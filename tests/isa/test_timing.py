import numpy as np
import pytest

from hotswap import isa
from hotswap.isa import Vgpr, op, timing

D, WIDE_D = Vgpr(0, 8), Vgpr(0, 16)
REGISTERS = {0: 16, 1: 16, 2: 12, 3: 12, 4: 8}  # by matrix format


def factors(a, b):
    return Vgpr(16, a), Vgpr(32, b)


def mixed(a, b, *scales):
    build = op.v_wmma_scale_f32_16x16x128_f8f6f4 if scales else op.v_wmma_f32_16x16x128_f8f6f4
    return build(D, *factors(REGISTERS[a], REGISTERS[b]), D, *scales, matrix_a_fmt=a, matrix_b_fmt=b)


# The cycles on B0 and on A0, as LLVM's scheduling model and AMD's assembly optimiser have them.
CASES = [
    (op.v_wmma_f32_16x16x32_f16(D, *factors(8, 8), D), 8, 8),
    (op.v_wmma_i32_16x16x64_iu8(D, *factors(8, 8), D), 16, 16),
    (op.v_wmma_f32_16x16x64_fp8_bf8(D, *factors(8, 8), D), 4, 8),
    (op.v_wmma_f32_16x16x128_fp8_fp8(D, *factors(16, 16), D), 8, 16),
    (op.v_wmma_f32_32x16x128_f4(WIDE_D, *factors(16, 8), WIDE_D), 8, 16),
    (mixed(0, 4), 8, 16),
    (mixed(4, 1, 0, 0), 8, 16),
    (mixed(2, 4), 8, 8),
    (mixed(4, 4, 0, 0), 4, 8),
    (op.v_nop(), 0, 0),
]


@pytest.mark.parametrize(("instruction", "on_b0", "on_a0"), CASES, ids=str)
def test_the_cycles_of_a_matrix_instruction(instruction, on_b0, on_a0):
    assert [timing.matrix_cycles(instruction, stepping) for stepping in ("b0", "a0")] == [on_b0, on_a0]
    code = isa.scan(np.array(isa.encode(instruction), np.uint32), np.array([], np.int64))
    assert timing.matrix_cycles_on_a0(code, np.array([0])).tolist() == [on_a0]
