"""Kernels equal NumPy as built for B0, as rewritten from that, and as built for A0."""

from itertools import product

import ml_dtypes
import numpy as np
import pytest
from compiler.helpers import fixture_kernel, three_runs

from hotswap.compiler import tile

SIZES = [(32, 32, 128), (1, 1, 16), (37, 70, 208), (16, 17, 0)]
DTYPES = {
    tile.fp8: ml_dtypes.float8_e4m3fn,
    tile.bf8: ml_dtypes.float8_e5m2,
    tile.fp4: ml_dtypes.float4_e2m1fn,
    tile.float16: np.float16,
    tile.int8: np.int8,
}
BYTES, NARROW = (tile.fp8, tile.bf8), (tile.fp8, tile.bf8, tile.fp4)
PRODUCTS = [
    (tile.float16, tile.float16, 32, False),
    (tile.int8, tile.int8, 64, False),
    *product(BYTES, BYTES, [64], [False]),
    *product(NARROW, NARROW, [128], [False, True]),
]


def matrix(element, shape, seed):
    """Small integers, whose sums are exact in any order, and their bytes in memory."""
    numbers = np.random.default_rng(seed).integers(-4, 5, shape)
    raw = numbers.astype(np.float32).astype(DTYPES[element]).view(np.uint8)
    return numbers, raw[:, ::2] | raw[:, 1::2] << 4 if element == tile.fp4 else raw


@pytest.mark.parametrize(("m", "n", "k"), SIZES)
@pytest.mark.parametrize(("element", "total"), [(tile.fp8, np.float32), (tile.int8, np.int32)], ids=str)
def test_gemm(element, total, m, n, k):
    (a, a_bytes), (b, b_bytes) = matrix(element, (m, k), 1), matrix(element, (n, k), 2)
    args = [a_bytes, b_bytes, np.full((m, n), 99, total), m, n, k]
    for result in three_runs(fixture_kernel(f"gemm_{element}"), args):
        assert np.array_equal(result[2], a @ b.T)


@pytest.mark.parametrize("n", [1, 64, 333])
def test_elementwise(n):
    x, y = np.random.default_rng(n).normal(size=(2, n)).astype(np.float32)
    for result in three_runs(fixture_kernel("elementwise"), [x, y, np.full_like(x, -1), 0.3, n]):
        assert np.array_equal(result[2], np.maximum(np.float32(0.3) * x + y, 0))


@pytest.mark.parametrize("rows", [16, 32])
@pytest.mark.parametrize(("left", "right", "depth", "is_scaled"), PRODUCTS, ids=str)
def test_mma(left, right, depth, is_scaled, rows):
    total = tile.int32 if left == tile.int8 else tile.float32

    @tile.kernel
    def kernel(
        a: tile.pointer(left), b: tile.pointer(right), c: tile.pointer(total), s: tile.pointer(tile.uint8)
    ):
        scales = [tile.load_scales(s, 0, 0, stride=4, rows=rows), tile.load_scales(s, 32, 0, stride=4)]
        result = tile.mma(
            tile.load_a(a, 0, 0, stride=depth, shape=(rows, depth)),
            tile.load_b(b, 0, 0, stride=depth, shape=(16, depth)),
            tile.load_accumulator(c, 0, 0, stride=16, shape=(rows, 16)),
            *(scales if is_scaled else ()),
        )
        tile.store_tile(c, 0, 0, result, stride=16)

    (a, a_bytes), (b, b_bytes) = matrix(left, (rows, depth), 1), matrix(right, (16, depth), 2)
    c = np.arange(rows * 16).reshape(rows, 16).astype(total.name)
    scales = np.random.default_rng(3).integers(126, 130, (48, 4), np.uint8)
    if is_scaled:
        factors = np.repeat(2.0 ** (scales.astype(int) - 127), 32, axis=1)
        a, b = a * factors[:rows], b * factors[32:]
    for result in three_runs(kernel, [a_bytes, b_bytes, c, scales]):
        assert np.array_equal(result[2], c + a @ b.T)
