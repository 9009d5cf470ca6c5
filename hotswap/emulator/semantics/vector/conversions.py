"""Conversions between integers and floats of every width."""

from functools import partial
from typing import Any

import numpy as np

from hotswap.emulator.number_formats import (
    BF8,
    E5M3_AS_F32,
    E8M0_VALUES,
    F16,
    F32,
    FLOATS,
    FP8,
    SMALL_FLOATS,
    Array,
    FloatFormat,
    encode_e5m3,
    pack,
    unpack,
)
from hotswap.emulator.semantics.vector.table import Function, Table, for_kinds, operations
from hotswap.emulator.wave import NotModelled
from hotswap.isa.hardware import LANES

_LANE = np.arange(LANES)


def _to_float(a: Array) -> Array:
    return a.astype(np.float64)


def _to_integer(dtype: type[np.integer[Any]], rounding: Function = np.trunc) -> Function:
    """Out of range saturates, and NaN gives 0."""
    limits = np.iinfo(dtype)
    return lambda a: np.clip(np.where(np.isnan(a), 0, rounding(a)), limits.min, limits.max).astype(np.int64)


def _pair(low: Array, high: Array, bits: int) -> Any:
    return low.astype(np.int64) & (1 << bits) - 1 | high.astype(np.int64) << bits


def _each_half(convert: Function) -> Function:
    return lambda a, b: _pair(convert(a), convert(b), 16)


def _byte(a: Array, byte_sel: int) -> Any:
    return a >> 8 * byte_sel & 0xFF


def _with_byte(old: Array, byte: Array, byte_sel: Any) -> Any:
    return old & ~(0xFF << 8 * byte_sel) | byte.astype(np.int64) << 8 * byte_sel


def _f16_towards_zero(a: Array) -> Array:
    return F16.encode(F16.truncate(a), saturate=True)


def _narrow(
    format: FloatFormat, codes: Array, saturate: bool, e5m3: int, seeds: Array | None = None
) -> Array:
    if e5m3:
        return encode_e5m3(codes, saturate, seeds)
    values = F32.decode(codes.astype(np.uint32))
    return format.encode(values if seeds is None else format.truncate(values, seeds), saturate)


def _narrow_pair(format: FloatFormat, a: Array, b: Array, saturate: bool, clamp: int) -> Any:
    return _pair(_narrow(format, a, saturate, clamp), _narrow(format, b, saturate, clamp), 8)


def _narrow_stochastic(
    format: FloatFormat, a: Array, seeds: Array, old: Array, byte_sel: int, saturate: bool, clamp: int
) -> Any:
    return _with_byte(old, _narrow(format, a, saturate, clamp, seeds), byte_sel)


def _narrow_halves(format: FloatFormat, a: Array, saturate: bool) -> Any:
    return _pair(
        format.encode(F16.decode(a & 0xFFFF), saturate), format.encode(F16.decode(a >> 16), saturate), 8
    )


def _widen(format: FloatFormat, wide: FloatFormat, a: Array, byte_sel: int, clamp: int = 0) -> Array:
    codes = _byte(a, byte_sel)
    return E5M3_AS_F32.take(codes) if clamp else wide.encode(format.decode(codes))


def _widen_pair(format: FloatFormat, wide: FloatFormat, a: Array) -> Any:
    return _pair(_widen(format, wide, a, 0), _widen(format, wide, a, 1), wide.bits)


def _widen_scaled(
    format: FloatFormat, wide: FloatFormat, codes: Array, scales: Array, scale_sel: int, saturate: bool
) -> Array:
    """Both halves of the wave take their E8M0 scales from the half that bit 0 of scale_sel names."""
    if scale_sel >= (8 if format.bits == 8 else 4):
        raise NotModelled("the emulator does not model scaled conversions with blocks of 16")
    byte = (scale_sel & 2) + (scale_sel >> 2 if format.bits == 8 else _LANE // 16)
    factors = E8M0_VALUES.take(scales[_LANE % 16 + 16 * (scale_sel & 1)] >> 8 * byte & 0xFF)
    values = format.decode(unpack(codes, format.bits)) * factors
    return pack(wide.encode(values, saturate and wide is not F32), wide.bits)


def _narrow_scaled(
    format: FloatFormat, wide: FloatFormat, codes: Array, scale: Array, saturate: bool
) -> Array:
    """Only the exponent of the f32 scale counts, as an E8M0 divisor."""
    values = wide.decode(unpack(codes, wide.bits)) / E8M0_VALUES.take(scale >> 23 & 0xFF)
    return pack(format.encode(values, saturate), format.bits)


OPERATIONS: Table = {
    **for_kinds("f16 f64 i32 u32", "T -> f32", cvt_f32_T=_to_float),
    **for_kinds("f32 i32 u32", "T -> f64", cvt_f64_T=_to_float),
    **for_kinds("f32 i16 u16", "T -> f16", cvt_f16_T=_to_float),
    **operations("bf16 -> b32", cvt_f32_bf16=F32.encode),
    **for_kinds("f32 f64", "T -> i32", cvt_i32_T=_to_integer(np.int32)),
    **for_kinds("f32 f64", "T -> u32", cvt_u32_T=_to_integer(np.uint32)),
    **operations("f16 -> i16", cvt_i16_f16=_to_integer(np.int16)),
    **operations("f16 -> u16", cvt_u16_f16=_to_integer(np.uint16)),
    **operations(
        "f32 -> i32",
        cvt_floor_i32_f32=_to_integer(np.int32, np.floor),
        cvt_nearest_i32_f32=_to_integer(np.int32, lambda a: np.floor(a + 0.5)),
    ),
    **operations(
        "u32 -> f32",
        cvt_f32_ubyte0=lambda a: _to_float(_byte(a, 0)),
        cvt_f32_ubyte1=lambda a: _to_float(_byte(a, 1)),
        cvt_f32_ubyte2=lambda a: _to_float(_byte(a, 2)),
        cvt_f32_ubyte3=lambda a: _to_float(_byte(a, 3)),
        cvt_off_f32_i4=lambda a: ((a & 15 ^ 8) - 8) / 16,
    ),
    **operations("b16 b16 -> b32", pack_b32_f16=partial(_pair, bits=16)),
    **for_kinds("f16 bf16", "f32 f32 -> T T", cvt_pk_T_f32=lambda a, b: (a, b)),
    **operations(
        "f32 f32 -> b32",
        cvt_pk_rtz_f16_f32=_each_half(_f16_towards_zero),
        cvt_pk_i16_f32=_each_half(_to_integer(np.int16)),
        cvt_pk_u16_f32=_each_half(_to_integer(np.uint16)),
    ),
}

for _name, _format in {"fp8": FP8, "bf8": BF8}.items():
    OPERATIONS |= {
        **for_kinds(_name, "u32 -> b32", "byte_sel", "clamp", cvt_f32_T=partial(_widen, _format, F32)),
        **for_kinds(_name, "u32 -> b16", "byte_sel", cvt_f16_T=partial(_widen, _format, F16)),
        **for_kinds(_name, "u16 -> b64", cvt_pk_f32_T=partial(_widen_pair, _format, F32)),
        **for_kinds(_name, "u16 -> b32", cvt_pk_f16_T=partial(_widen_pair, _format, F16)),
        **for_kinds(
            _name, "b32 b32 -> b16", "saturate", "clamp", cvt_pk_T_f32=partial(_narrow_pair, _format)
        ),
        **for_kinds(_name, "u32 -> b16", "saturate", cvt_pk_T_f16=partial(_narrow_halves, _format)),
        **for_kinds(
            _name,
            "b32 u32 -> b32",
            *("old", "byte_sel", "saturate", "clamp"),
            cvt_sr_T_f32=partial(_narrow_stochastic, _format),
        ),
    }

for _name, _format in SMALL_FLOATS.items():
    _count = "pk16" if _format.bits == 6 else "pk8"
    for _wide in ("f16", "bf16", "f32"):
        _widening = {f"cvt_scale_{_count}_{_wide}_{_name}": partial(_widen_scaled, _format, FLOATS[_wide])}
        _narrowing = {
            f"cvt_scalef32_{_count}_{_name}_{_wide}": partial(_narrow_scaled, _format, FLOATS[_wide])
        }
        OPERATIONS |= operations("words u32 -> words", "scale_sel", "saturate", **_widening)
        OPERATIONS |= operations("words b32 -> words", "saturate", **_narrowing)
