"""GEMMs from Triton, a compiler that knows nothing of the emulator, against NumPy."""

import numpy as np
import pytest

import hotswap
import support
from hotswap.emulator import Fault
from support.gemms import multiply

GEMMS = {name: entry for name, entry in support.manifest().items() if name.startswith("gemm_")}
FP8_GEMMS = [name for name, entry in GEMMS.items() if entry["a"].startswith("float8")]


@pytest.mark.parametrize("name", GEMMS)
def test_equals_numpy_as_b0(name):
    np.testing.assert_array_equal(*multiply(GEMMS[name], support.fixture(name), "b0"))


@pytest.mark.parametrize("name", GEMMS)
def test_equals_numpy_as_a0_once_rewritten(name):
    np.testing.assert_array_equal(*multiply(GEMMS[name], hotswap.rewrite(support.fixture(name)).data, "a0"))


@pytest.mark.parametrize("name", FP8_GEMMS)
def test_fp8_faults_as_a0_unless_the_wmma_is_split(name):
    with pytest.raises(Fault, match="A0"):
        multiply(GEMMS[name], support.fixture(name), "a0")
    with pytest.raises(Fault, match="K=128"):
        multiply(GEMMS[name], hotswap.rewrite(support.fixture(name), disable=["wmma-k128"]).data, "a0")
