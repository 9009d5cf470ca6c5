"""Runs a GEMM that a manifest of fixtures describes."""

import ml_dtypes
import numpy as np

from hotswap.emulator import launch


def operand(random, kind, rows, depth):
    """Values that keep every sum exact, the array that holds them, and their scales if they have any."""
    values = random.integers(-4, 5, (rows, depth))
    stored = values.astype(getattr(ml_dtypes, kind, kind))
    if kind != "float4_e2m1fn":
        return values, stored, []
    codes, scales = stored.view(np.uint8), random.integers(126, 130, (rows, depth // 32))
    values = values * np.repeat(2.0 ** (scales - 127), 32, axis=1)
    return values, codes[:, ::2] | codes[:, 1::2] << 4, [scales.astype(np.uint8)]


def multiply(entry, data, stepping):
    """The kernel's product and NumPy's. No size is a multiple of the tile's."""
    random = np.random.default_rng(0)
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
