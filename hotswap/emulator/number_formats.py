"""Floating-point formats as codes (their bits) and as float64, which holds every value of each exactly.

Callers silence NumPy's floating-point warnings.
"""

from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class FloatFormat:
    def __init__(self, dtype: Any) -> None:
        facts = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.code_type = np.dtype(f"u{self.dtype.itemsize}")
        self._is_numpys = self.dtype.type in (np.float16, np.float32, np.float64)
        self.bits = int(facts.bits)
        self.fraction_bits = int(facts.nmant)
        self.lowest_exponent = int(facts.minexp)
        self.smallest_normal = float(facts.smallest_normal)
        self.largest = float(facts.max)

    @cached_property
    def table(self) -> Array:
        """The value of every code, for formats of at most 16 bits."""
        codes: Array = np.arange(1 << self.bits, dtype=self.code_type)
        with np.errstate(invalid="ignore"):
            return codes.view(self.dtype).astype(np.float64)

    def decode(self, codes: Array) -> Array:
        if self.bits <= 16:
            values: Array = self.table.take(codes)
            return values
        return codes.view(self.dtype).astype(np.float64)

    def encode(self, values: Array, saturate: bool = False) -> Array:
        """Round to nearest even. With `saturate`, a finite value never overflows."""
        if saturate:
            values = np.where(np.isinf(values), values, np.clip(values, -self.largest, self.largest))
        if not self._is_numpys:
            # ml_dtypes converts by way of float32, which would round twice.
            step = self.step(values)
            values = np.rint(values / step) * step
        return values.astype(self.dtype).view(self.code_type)

    def step(self, values: Array) -> Array:
        """The distance between this format's neighbouring values, around each of `values`."""
        steps: Array = np.ldexp(
            1.0, np.maximum(np.frexp(values)[1] - 1, self.lowest_exponent) - self.fraction_bits
        )
        return steps

    def truncate(self, values: Array, seeds: Array | int = 0) -> Array:
        """Round towards zero after adding a 32-bit fraction of a step: stochastic rounding."""
        step = self.step(values)
        rounded: Array = np.copysign(np.floor(np.abs(values) / step + seeds / 2**32) * step, values)
        return rounded

    def flush(self, values: Array) -> Array:
        """Replace denormals with zeros of the same sign."""
        return np.where(np.abs(values) < self.smallest_normal, np.copysign(0.0, values), values)


F64, F32, F16 = FloatFormat(np.float64), FloatFormat(np.float32), FloatFormat(np.float16)
BF16 = FloatFormat(ml_dtypes.bfloat16)
FP8, BF8 = FloatFormat(ml_dtypes.float8_e4m3fn), FloatFormat(ml_dtypes.float8_e5m2)
FP6, BF6 = FloatFormat(ml_dtypes.float6_e2m3fn), FloatFormat(ml_dtypes.float6_e3m2fn)
FP4 = FloatFormat(ml_dtypes.float4_e2m1fn)
FLOATS = {"f64": F64, "f32": F32, "f16": F16, "bf16": BF16}
SMALL_FLOATS = {"fp8": FP8, "bf8": BF8, "fp6": FP6, "bf6": BF6, "fp4": FP4}

E8M0_VALUES = np.append(np.ldexp(1.0, np.arange(255) - 127), np.nan)

# E5M3 has no sign and no infinity, and ml_dtypes does not have it.
_E5M3_NUMBERS = [
    code * 2.0**-17 if code < 8 else (8 + code % 8) * 2.0 ** (code // 8 - 18) for code in range(255)
]
E5M3_VALUES = np.array([*_E5M3_NUMBERS, np.nan])
E5M3_AS_F32 = np.append(np.array(_E5M3_NUMBERS, np.float32).view(np.uint32), np.uint32(0x7FA3D000))


def encode_e5m3(f32_codes: Array, saturate: bool, seeds: Array | None = None) -> Array:
    """Convert magnitudes, to nearest even or stochastically. Infinity counts as an overflow."""
    magnitude = f32_codes.astype(np.int64) & 0x7FFFFFFF
    exponent = np.minimum(magnitude >> 23, 113)
    aligned = magnitude - (exponent - 1 << 23)
    dropped = 133 - exponent
    if seeds is None:
        dropped = np.minimum(dropped, 25)
        codes = aligned + (1 << dropped - 1) - 1 + (aligned >> dropped & 1) >> dropped
    else:
        dropped = np.minimum(dropped, 32)
        codes = np.where(magnitude < 0x36800000, 0, aligned + (seeds >> 32 - dropped) >> dropped)
    return np.where(magnitude > 0x7F800000, 0xFF, np.minimum(codes, 0xFE if saturate else 0xFF))


def unpack(registers: Array, bits: int) -> Array:
    """Split a row of lanes for each register into a row of lanes for each element, lowest bits first."""
    first_bits = np.arange(0, 32 * len(registers), bits)
    pairs = registers.astype(np.uint64)
    pairs[:-1] |= pairs[1:] << 32
    codes = pairs[first_bits // 32] >> (first_bits % 32).astype(np.uint64)[:, None] & (1 << bits) - 1
    return codes.astype(np.uint32)


def pack(codes: Array, bits: int) -> Array:
    """The inverse of `unpack`."""
    stream = codes.astype(np.uint32)[:, None, :] >> np.arange(bits, dtype=np.uint32)[:, None] & 1
    placed = stream.reshape(-1, 32, codes.shape[1]) << np.arange(32, dtype=np.uint32)[:, None]
    registers: Array = placed.sum(axis=1, dtype=np.uint32)
    return registers
