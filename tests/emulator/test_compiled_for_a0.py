"""What LLVM emits for gfx1250-strict runs as A0."""

import json

import numpy as np
import pytest

import support
from hotswap.emulator import launch
from support.gemms import multiply

FOLDER = support.FIXTURES / "a0"
MANIFEST = json.loads((FOLDER / "manifest.json").read_text())["objects"]


def fixture(name):
    return (FOLDER / f"{name}.co").read_bytes()


@pytest.mark.parametrize("name", [name for name in MANIFEST if name.startswith("gemm_")])
def test_gemm_equals_numpy(name):
    np.testing.assert_array_equal(*multiply(MANIFEST[name], fixture(name), "a0"))


def test_tensor_loads_equal_numpy():
    tiles, total = np.arange(3 * 16 * 32, dtype=np.int32).reshape(3, 16, 32), np.zeros((16, 32), np.int32)
    args, lds_bytes = [tiles, total, len(tiles), None, None], MANIFEST["copies_tensor"]["lds_bytes"]
    launch(fixture("copies_tensor"), "signalled", block=128, args=args, lds_bytes=lds_bytes)
    np.testing.assert_array_equal(total, tiles.sum(0))


def test_write_of_fp16_ovfl_needs_no_padding():
    wide, narrow = np.arange(32, dtype=np.float32) * 4096, np.zeros(32, np.float16)
    launch(fixture("errata"), "saturate", args=[wide, narrow])
    np.testing.assert_array_equal(narrow, np.minimum(wide, 65504))


def test_cluster_loads_drop_their_mask():
    words, doubled = np.arange(32, dtype=np.int32), np.zeros(32, np.int32)
    launch(fixture("errata"), "cluster", args=[words, doubled, 3])
    np.testing.assert_array_equal(doubled, 2 * words)
