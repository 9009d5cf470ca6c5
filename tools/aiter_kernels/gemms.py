"""D = A @ B.T in bf16, from MXFP4, NVFP4 or MXFP8. Every sum is exact in f32, so D must equal NumPy's."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from ml_dtypes import bfloat16, float4_e2m1fn, float8_e4m3fn, float8_e8m0fnu
from numpy.typing import NDArray

from aiter_kernels import Problem

TILE = 256  # the rows and columns of D that a workgroup makes
CLUSTER = 4  # workgroups along each side, as AITER's host code launches them


class Gemm(NamedTuple):
    name: str
    element: Any
    scale: Any
    block: int  # elements that share a scale
    depth: int  # K: enough to go round the main loop, through every buffer in LDS
    a_tile: tuple[int, int]
    last_arguments: tuple[float, ...]


# The last arguments are NVFP4's two global scales, then log2 of the grid of clusters; or the batch size.
GEMMS = (
    Gemm("f4gemm_bf16_mxfp4", float4_e2m1fn, float8_e8m0fnu, 32, 1280, (16, 16), (0, 0)),
    Gemm("f4gemm_bf16_nvfp4", float4_e2m1fn, float8_e4m3fn, 16, 1280, (16, 16), (1.0, 1.0, 0, 0)),
    Gemm("f8gemm_bf16_mxfp8fp8", float8_e4m3fn, float8_e8m0fnu, 32, 640, (2, 128), (1,)),
)


def problems(full: bool) -> Iterator[Problem]:
    for gemm in GEMMS:
        yield _problem(gemm, CLUSTER if full else 1)


def _problem(gemm: Gemm, side: int) -> Problem:
    random, size = np.random.default_rng(0), TILE * side
    a, a_bytes, a_scales = _operand(random, gemm, size)
    b, b_bytes, b_scales = _operand(random, gemm, size)
    scale_tile = (32, 128 // gemm.block)
    arrays = [
        np.full((size, size), np.nan, bfloat16),
        _tiled(a_bytes, *gemm.a_tile),
        _tiled(b_bytes, 16, 16),
        _tiled(a_scales, *scale_tile),
        _tiled(b_scales, *scale_tile),
    ]
    strides = [2 * size, *(rows.shape[1] for rows in (a_bytes, b_bytes, a_scales, b_scales))]
    return Problem(
        f"{gemm.name}_ABpreShuffle_256x256_4x4_ps.co",
        [*arrays, *strides, size, size, gemm.depth, *gemm.last_arguments],
        {"grid": (side, side), "block": 128, "cluster": (side, side) if side > 1 else None},
        lambda arguments: arguments[0],
        (a @ b.T).astype(bfloat16),
    )


def _operand(random: np.random.Generator, gemm: Gemm, rows: int) -> tuple[NDArray[Any], ...]:
    """The values, the bytes of the elements, and the bytes of the scales."""
    elements = random.integers(-4, 5, (rows, gemm.depth))
    scales = 2.0 ** random.integers(-1, 2, (rows, gemm.depth // gemm.block))
    codes = elements.astype(gemm.element).view(np.uint8)
    if gemm.element is float4_e2m1fn:
        codes = codes[:, ::2] | codes[:, 1::2] << 4
    return elements * np.repeat(scales, gemm.block, axis=1), codes, scales.astype(gemm.scale).view(np.uint8)


def _tiled(matrix: NDArray[np.uint8], rows: int, columns: int) -> NDArray[np.uint8]:
    """The matrix as row-major blocks."""
    return matrix.reshape(-1, rows, matrix.shape[1] // columns, columns).swapaxes(1, 2).copy()
