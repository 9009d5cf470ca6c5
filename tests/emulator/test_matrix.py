import itertools

import ml_dtypes
import numpy as np
import pytest

from hotswap.emulator.wave import POISON, Fault, NotModelled
from support.lanes import FP16_OVFL, bits, execute

TYPES = {
    "fp8": (ml_dtypes.float8_e4m3fn, 8),
    "bf8": (ml_dtypes.float8_e5m2, 8),
    "fp6": (ml_dtypes.float6_e2m3fn, 6),
    "bf6": (ml_dtypes.float6_e3m2fn, 6),
    "fp4": (ml_dtypes.float4_e2m1fn, 4),
    "f16": (np.float16, 16),
    "bf16": (ml_dtypes.bfloat16, 16),
    "f32": (np.float32, 32),
    "iu8": (np.uint8, 8),
}
BOTH_FP4 = "matrix_a_fmt:MATRIX_FMT_FP4 matrix_b_fmt:MATRIX_FMT_FP4"


def registers(lanes, width):
    """Pack a list of codes for each lane, from bit 0 of the first register up."""
    streams = [sum(int(code) << width * slot for slot, code in enumerate(lane)) for lane in lanes]
    return [[stream >> bit & 0xFFFFFFFF for stream in streams] for bit in range(0, width * len(lanes[0]), 32)]


def factor(matrix, name):
    """The halves of the wave take turns to hold a run of K."""
    dtype, width = TYPES[name]
    run = {32: 2, 16: 8, 8: 16}.get(width, 32)
    runs = bits(matrix, dtype).reshape(len(matrix) // 16, 16, -1, 2, run)
    return registers([runs[:, lane % 16, :, lane // 16].ravel() for lane in range(32)], width)


def accumulator(matrix, dtype=np.float32):
    codes = bits(matrix, dtype).reshape(-1, 2, 8, 16)
    return registers([codes[:, lane // 16, :, lane % 16].ravel() for lane in range(32)], 8 * codes.itemsize)


def matrices(rows=16, depth=128):
    """Small values that every format holds, so that every sum is exact."""
    random = np.random.default_rng(rows + depth)
    values = [-2, -1, -0.5, 0, 0.5, 1, 1.5]
    return [random.choice(values, shape) for shape in ((rows, depth), (16, depth), (rows, 16))]


def multiply(name, a, b, c, rest="", **state):
    """D takes the place of A, which shows that the inputs are read first."""
    operands = f"v[0:{len(c) - 1}], v[0:{len(a) - 1}], v[16:{15 + len(b)}], v[32:{31 + len(c)}]"
    return execute(f"v_wmma_{name} {operands}{rest}", v0=a, v16=b, v32=c, **state).vgprs[: len(c)].tolist()


@pytest.mark.parametrize(
    ("result", "depth", "inputs"),
    [
        *itertools.product(["f32", "f16"], [64, 128], ["fp8_fp8", "fp8_bf8", "bf8_fp8", "bf8_bf8"]),
        *[
            ("f32", 32, "f16"),
            ("f16", 32, "f16"),
            ("f32", 32, "bf16"),
            ("bf16", 32, "bf16"),
            ("f32", 4, "f32"),
        ],
    ],
)
def test_products_equal_numpy(result, depth, inputs):
    a, b, c = matrices(depth=depth)
    names, dtype = inputs.split("_"), TYPES[result][0]
    d = multiply(
        f"{result}_16x16x{depth}_{inputs}", factor(a, names[0]), factor(b, names[-1]), accumulator(c, dtype)
    )
    assert d == accumulator(a @ b.T + c, dtype)


@pytest.mark.parametrize(("left", "right"), list(itertools.product(list(TYPES)[:5], repeat=2)))
def test_f8f6f4_in_every_pair_of_formats(left, right):
    a, b, c = matrices()
    formats = f" matrix_a_fmt:MATRIX_FMT_{left.upper()} matrix_b_fmt:MATRIX_FMT_{right.upper()}"
    d = multiply("f32_16x16x128_f8f6f4", factor(a, left), factor(b, right), accumulator(c), formats)
    assert d == accumulator(a @ b.T + c)


@pytest.mark.parametrize(
    ("form", "blocks", "sources"), [("scale", 4, "v50, v52"), ("scale16", 8, "v[50:51], v[52:53]")]
)
@pytest.mark.parametrize(("rows", "body"), [(16, "f8f6f4"), (32, "f4")])
def test_scales_apply_by_row_and_block(form, blocks, sources, rows, body):
    a, b, c = matrices(rows)
    a_scale, b_scale = np.random.default_rng(6).integers(-2, 3, (2, 32, blocks))
    rest = f", {sources} {BOTH_FP4 if rows == 16 else ''} matrix_b_scale:MATRIX_SCALE_ROW1"
    scales = {"v50": registers(a_scale + 127, 8), "v52": registers(b_scale + 127, 8)}
    d = multiply(
        f"{form}_f32_{rows}x16x128_{body}", factor(a, "fp4"), factor(b, "fp4"), accumulator(c), rest, **scales
    )
    a, b = (
        a * 2.0 ** a_scale[:rows].repeat(128 // blocks, 1),
        b * 2.0 ** b_scale[16:].repeat(128 // blocks, 1),
    )
    assert d == accumulator(a @ b.T + c)


@pytest.mark.parametrize(("format", "code"), [("E5M3", 0x7C), ("E4M3", 0x3C)])
def test_scale_formats_and_the_neutral_scale(format, code):
    a, b, c = matrices()
    rest = f", v50, 0 {BOTH_FP4} matrix_a_scale_fmt:MATRIX_SCALE_FMT_{format}"
    operands = factor(a, "fp4"), factor(b, "fp4"), accumulator(c)
    d = multiply("scale_f32_16x16x128_f8f6f4", *operands, rest, v50=code * 0x01010101)
    assert d == accumulator(1.5 * a @ b.T + c)


def test_c_is_made_absolute_and_then_negated():
    a, b, c = matrices(32)
    d = multiply(
        "f32_32x16x128_f4",
        factor(a, "fp4"),
        factor(b, "fp4"),
        accumulator(c),
        " neg_lo:[0,0,1] neg_hi:[0,0,1]",
    )
    assert d == accumulator(a @ b.T - abs(c))


def test_a_constant_c_fills_both_halves_of_f16_registers():
    wave = execute("v_wmma_f16_16x16x64_fp8_fp8 v[0:3], v[8:15], v[8:15], 1.0", v8=np.zeros((8, 32)))
    assert (wave.vgprs[:4] == 0x3C003C00).all()


@pytest.mark.parametrize("clamp", ["", " clamp"])
def test_iu8_takes_signs_from_neg_lo_and_wraps_unless_clamped(clamp):
    a, b = np.random.default_rng(7).integers(0, 256, (2, 16, 64))
    c = np.full((16, 16), 2**31 - 1)
    exact = (a - 128) @ b.T + c
    operands = factor(a - 128, "iu8"), factor(b, "iu8"), accumulator(c, np.int32)
    d = multiply("i32_16x16x64_iu8", *operands, f" neg_lo:[1,0,0]{clamp}")
    assert d == accumulator(np.minimum(exact, c) if clamp else exact, np.int32)


@pytest.mark.parametrize(("mode", "expected"), [(0, np.inf), (FP16_OVFL, 65504)])
def test_fp16_ovfl_saturates_even_infinities(mode, expected):
    ones, c = factor(np.ones((16, 64)), "fp8"), accumulator(np.full((16, 16), np.inf), np.float16)
    assert multiply("f16_16x16x64_fp8_fp8", ones, ones, c, mode=mode) == accumulator(
        np.full((16, 16), expected), np.float16
    )


F16_WMMA = "v_wmma_f32_16x16x32_f16 v[0:7], v[8:15], v[8:15], 0"


def test_a_partial_exec_faults():
    with pytest.raises(Fault, match="every lane"):
        execute(F16_WMMA, exec_mask=0x7FFFFFFF)


def test_an_empty_exec_writes_nothing():
    assert (execute(F16_WMMA, exec_mask=0).vgprs == POISON).all()


def test_negating_a_factor_is_refused():
    with pytest.raises(NotModelled, match="neg_lo"):
        execute(f"{F16_WMMA} neg_lo:[1,0,0]")
