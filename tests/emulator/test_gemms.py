"""GEMMs from Triton, a compiler that knows nothing of the emulator, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import hotswap
import support
from hotswap.emulator import Fault, launch

GEMMS = {name: entry for name, entry in support.manifest().items() if name.startswith("gemm_")}
FP8_GEMMS = [name for name, entry in GEMMS.items() if entry["a"].startswith("float8")]


def operand(random, kind, rows, depth):
    """Values that keep every sum exact, the array that holds them, and their scales if they have any."""
    values = random.integers(-4, 5, (rows, depth))
    stored = values.astype(getattr(ml_dtypes, kind, kind))
    if kind != "float4_e2m1fn":
        return values, stored, []
    codes, scales = stored.view(np.uint8), random.integers(126, 130, (rows, depth // 32))
    values = values * np.repeat(2.0 ** (scales - 127), 32, axis=1)
    return values, codes[:, ::2] | codes[:, 1::2] << 4, [scales.astype(np.uint8)]


def multiply(name, data, stepping):
    """The kernel's product and NumPy's. No size is a multiple of the tile's."""
    entry, random = GEMMS[name], np.random.default_rng(0)
    rows, columns, depth = entry["tile"]
    m, n, k = rows + 3, columns - 5, 2 * depth + entry["k_multiple"]
    a, stored_a, a_scale = operand(random, entry["a"], m, k)
    b, stored_b, b_scale = operand(random, entry["b"], n, k)
    c = np.zeros((m, n), entry["c"])
    launch(
        data,
        *entry["kernels"],
        grid=(2, 1),
        block=32 * entry["waves"],
        args=[stored_a, stored_b, c, *a_scale, *b_scale, m, n, k, None, None],
        lds_bytes=entry["lds_bytes"],
        stepping=stepping,
    )
    return c, a @ b.T


@pytest.mark.parametrize("name", GEMMS)
def test_equals_numpy_as_b0(name):
    np.testing.assert_array_equal(*multiply(name, support.fixture(name), "b0"))


@pytest.mark.parametrize("name", GEMMS)
def test_equals_numpy_as_a0_once_rewritten(name):
    np.testing.assert_array_equal(*multiply(name, hotswap.rewrite(support.fixture(name)).data, "a0"))


@pytest.mark.parametrize("name", FP8_GEMMS)
def test_fp8_faults_as_a0_unless_the_wmma_is_split(name):
    with pytest.raises(Fault, match="A0"):
        multiply(name, support.fixture(name), "a0")
    with pytest.raises(Fault, match="K=128"):
        multiply(name, hotswap.rewrite(support.fixture(name), disable=["wmma-k128"]).data, "a0")
