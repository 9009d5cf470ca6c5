"""Triton laid this kernel's matrices out, so it checks the 32x16 layout independently."""

import ml_dtypes
import numpy as np
import pytest

import hotswap
from hotswap.emulator import Fault, launch
from support import fixture

RANDOM = np.random.default_rng(8)
A, B = (RANDOM.integers(0, 256, (rows, 128), np.uint8) for rows in (64, 32))
A_SCALE, B_SCALE = (RANDOM.integers(126, 129, (rows, 8), np.uint8) for rows in (64, 32))


def values(packed, scales):
    nibbles = np.stack([packed & 15, packed >> 4], axis=-1).reshape(len(packed), -1)
    factors = scales.view(ml_dtypes.float8_e8m0fnu).astype(float).repeat(32, axis=1)
    return nibbles.view(ml_dtypes.float4_e2m1fn).astype(float) * factors


def product(data, stepping):
    c = np.zeros((64, 32), np.float32)
    launch(
        data, "wide_f4", grid=(1, 1, 1), block=32, args=[A, B, c, A_SCALE, B_SCALE, 0, 0], stepping=stepping
    )
    return c


def test_it_equals_numpy_as_b0():
    np.testing.assert_array_equal(
        product(fixture("wide_f4"), "b0"), values(A, A_SCALE) @ values(B, B_SCALE).T
    )


def test_it_faults_as_a0_while_its_wmmas_are_whole():
    unsplit = hotswap.rewrite(fixture("wide_f4"), disable=["wmma-scaled-m32"]).data
    with pytest.raises(Fault, match="v_wmma_scale_f32_32x16x128_f4"):
        product(unsplit, "a0")


def test_it_equals_numpy_as_a0_once_rewritten():
    rewritten = hotswap.rewrite(fixture("wide_f4")).data
    np.testing.assert_array_equal(product(rewritten, "a0"), values(A, A_SCALE) @ values(B, B_SCALE).T)
