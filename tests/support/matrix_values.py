"""Register contents with which every sum of a WMMA is exact, for `assert_same`."""

import numpy as np

FACTOR = np.array([0x00, 0x38, 0x40, 0xB8, 0xC0], np.uint8)
SCALE = np.array([126, 127, 128], np.uint8)
F32 = np.arange(-8, 9, dtype=np.float32)
F16 = np.arange(-8, 9, dtype=np.float16)


def filled(first, count, values):
    rows = np.random.default_rng(first).choice(values, (count, 128 // values.itemsize))
    return dict(enumerate(rows.view(np.uint32), first))
