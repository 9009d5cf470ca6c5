"""The types of an array's elements. An array is stored as the kernel sees it, and read as codes or values."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from hotswap.emulator.number_formats import FLOATS, FP4, SMALL_FLOATS, Array, FloatFormat

PIECE = 1 << 20  # Elements are widened to 8 bytes this many at a time.
E8M0 = FloatFormat(ml_dtypes.float8_e8m0fnu)


class ElementType(NamedTuple):
    name: str
    storage: np.dtype[Any]  # a plain NumPy type, so that a .npy file can hold it
    format: FloatFormat | None = None  # None for an integer

    @property
    def packing(self) -> int:
        """The elements in one item of storage, of which the first has the lowest bits."""
        return 2 if self.format is FP4 else 1

    def codes(self, stored: Array) -> Iterator[Array]:
        """The bits of each element, in order and in pieces."""
        flat = stored.reshape(-1).view(f"u{self.storage.itemsize}")
        for start in range(0, len(flat), PIECE):
            piece = flat[start : start + PIECE]
            yield np.stack([piece & 15, piece >> 4], -1).reshape(-1) if self.packing == 2 else piece

    def values(self, codes: Array) -> Array:
        """Exact: float64, or integers of the type's own width."""
        if self.format is None:
            return codes.view(self.storage)
        with np.errstate(invalid="ignore"):
            return self.format.decode(codes)

    def store(self, values: Array) -> Array:
        """Floats are rounded to the nearest."""
        if self.format is None:
            return values.astype(self.storage)
        codes = self.format.encode(values)
        return (codes[::2] | codes[1::2] << 4 if self.packing == 2 else codes).view(self.storage)

    def limits(self) -> tuple[float, float]:
        """The lowest and the highest finite value."""
        if self.format is None:
            return np.iinfo(self.storage).min, np.iinfo(self.storage).max
        return E8M0.smallest_normal if self.format is E8M0 else -self.format.largest, self.format.largest


_NATIVE = [
    *(ElementType(f"f{bits}", np.dtype(f"f{bits // 8}"), FLOATS[f"f{bits}"]) for bits in (64, 32, 16)),
    *(ElementType(f"{kind}{8 * size}", np.dtype(f"{kind}{size}")) for kind in "iu" for size in (1, 2, 4, 8)),
]
_NARROW = [
    ElementType("bf16", np.dtype("u2"), FLOATS["bf16"]),
    *(ElementType(name, np.dtype("u1"), SMALL_FLOATS[name]) for name in ("fp8", "bf8", "fp4")),
    ElementType("e8m0", np.dtype("u1"), E8M0),
]
TYPES = {each.name: each for each in (*_NATIVE, *_NARROW)}
BYTES = ElementType("bytes", np.dtype("u1"))  # for records and the like, which have no distance


def type_of(dtype: np.dtype[Any]) -> ElementType:
    """A complex number counts as two floats."""
    plain = np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype
    return next((each for each in _NATIVE if each.storage == plain), BYTES)
