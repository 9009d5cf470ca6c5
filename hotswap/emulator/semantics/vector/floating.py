"""Floating-point arithmetic and comparisons. Results are float64 and are rounded when they are written."""

import math
import operator
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from hotswap.emulator.number_formats import F32, F64, FLOATS, Array, FloatFormat
from hotswap.emulator.semantics.vector.integer import nested
from hotswap.emulator.semantics.vector.table import Function, Table, for_kinds, operations
from hotswap.isa.hardware import LANES


def fused(a: Array, b: Array, c: Array) -> Array:
    """a * b + c for inputs of at most 32 bits, rounded to odd so that rounding it again is correct."""
    product = a * b
    total = product + c
    from_c = total - product
    error = (product - (total - from_c)) + (c - from_c)
    inexact_and_even = (np.abs(error) > 0) & (total.view(np.int64) & 1 == 0)
    odd: Array = np.where(inexact_and_even, np.nextafter(total, np.copysign(np.inf, error)), total)
    return odd


def _fused_f64(a: Array, b: Array, c: Array, exponents: Array | int = 0) -> Array:
    """(a * b + c) * 2 ** exponents, rounded once."""
    finite_product = np.isfinite(a) & np.isfinite(b)
    result = np.where(finite_product & np.isinf(c), c, a * b + c)
    exponents = np.broadcast_to(exponents, LANES)
    for lane in np.flatnonzero(finite_product & np.isfinite(c)):
        exact = (Fraction(a[lane]) * Fraction(b[lane]) + Fraction(c[lane])) * Fraction(2) ** int(
            exponents[lane]
        )
        if exact:
            try:
                result[lane] = float(exact)
            except OverflowError:
                result[lane] = math.inf if exact > 0 else -math.inf
    return result


def _ordered(select: Function, negative_zero: Function) -> Function:
    """A minimum or maximum under which -0 is less than +0."""
    return lambda a, b: np.where(a == b, np.where(negative_zero(np.signbit(a)), a, b), select(a, b))


def _skipping_nan(select: Function) -> Function:
    return lambda a, b: np.where(np.isnan(a), b, np.where(np.isnan(b), a, select(a, b)))


_minimum, _maximum = _ordered(np.minimum, np.asarray), _ordered(np.maximum, np.logical_not)
_min_num, _max_num = _skipping_nan(_minimum), _skipping_nan(_maximum)


def _median(a: Array, b: Array, c: Array) -> Any:
    median = _maximum(_minimum(a, b), _minimum(_maximum(a, b), c))
    return np.where(np.isnan(median), _min_num(_min_num(a, b), c), median)


def _fraction(format: FloatFormat, a: Array) -> Any:
    return np.minimum(a - np.floor(a), 1 - 2.0 ** -(format.fraction_bits + 1))


def _sine(turns: Array) -> Any:
    """Reduced exactly, so that multiples of half a turn give zero."""
    near = turns - np.rint(turns)
    folded = np.where(np.abs(near) > 0.25, np.copysign(0.5, near) - near, near)
    return np.where(turns == 0, turns, np.sin(2 * np.pi * folded))


def _flushing(function: Function) -> Function:
    return lambda a: F32.flush(function(F32.flush(a)))


def _classify(format: FloatFormat, codes: Array, classes: Array) -> Any:
    """Bits of `classes`: signalling NaN, quiet NaN, then from -infinity through the zeros up to +infinity."""
    sign, normal = 1 << format.bits - 1, 1 << format.fraction_bits
    magnitude, infinity = codes & sign - 1, sign - normal
    rank = (magnitude > 0).astype(int) + (magnitude >= normal) + (magnitude == infinity)
    place = np.where(
        magnitude > infinity, magnitude & normal >> 1 != 0, np.where(codes & sign, 5 - rank, 6 + rank)
    )
    return classes >> place & 1 != 0


def _exponent(format: FloatFormat, a: Array) -> Any:
    """The biased exponent field."""
    return (format.encode(np.abs(a)) >> format.fraction_bits).astype(np.int64)


def _division_scale(
    format: FloatFormat, a: Array, denominator: Array, numerator: Array
) -> tuple[Array, Array]:
    """Scale one operand of a division clear of denormals, and flag a quotient that must be scaled back."""
    gap, shift, lowest = (96, 64, 24) if format is F32 else (768, 128, 53)
    tiny = format.smallest_normal
    huge_denominator = np.abs(denominator) > 1 / tiny
    tiny_quotient = np.abs(numerator / denominator) < tiny
    cases = [
        # The condition, the exponent to add, and the flag.
        (
            _exponent(format, numerator) - _exponent(format, denominator) >= gap,
            np.where(a == denominator, shift, 0),
            True,
        ),
        (np.abs(denominator) < tiny, shift, False),
        (huge_denominator & tiny_quotient, np.where(a == denominator, -shift, 0), True),
        (huge_denominator, -shift, False),
        (tiny_quotient, np.where(a == numerator, shift, 0), True),
        (_exponent(format, numerator) <= lowest, shift, False),
    ]
    conditions, exponents, flags = zip(*cases, strict=True)
    zero = (numerator == 0) | (denominator == 0)
    scaled = np.ldexp(a, np.select(conditions, exponents, 0))
    return np.where(zero, np.nan, scaled), np.select(conditions, flags, False) & ~zero


def _scale_back(shift: int, quotient: Array, vcc: Array) -> Any:
    return np.where(vcc, np.where(np.abs(quotient) >= 2, shift, -shift), 0)


def _division_fixup(quotient: Array, denominator: Array, numerator: Array) -> Array:
    plain = numerator / denominator
    special = ~np.isfinite(plain) | (plain == 0) | np.isnan(quotient)
    return np.where(special, plain, np.copysign(quotient, plain))


def _negated(compare: Function) -> Function:
    return lambda a, b: ~compare(a, b)


_COMPARISONS: dict[str, Function] = {
    **{name: getattr(operator, name) for name in ("lt", "eq", "le", "gt", "ge")},
    "lg": lambda a, b: (a < b) | (a > b),
}
_COMPARISONS |= {f"n{name}": _negated(compare) for name, compare in _COMPARISONS.items()}
_COMPARISONS["u"] = lambda a, b: np.isnan(a) | np.isnan(b)
_COMPARISONS["o"] = _negated(_COMPARISONS["u"])

_TRANSCENDENTALS: dict[str, Function] = {
    "rcp_T": np.reciprocal,
    "sqrt_T": np.sqrt,
    "rsq_T": lambda a: 1 / np.sqrt(a),
    "exp_T": np.exp2,
    "log_T": np.log2,
}
_ALL = "f16 bf16 f32 f64"

OPERATIONS: Table = {
    **for_kinds(
        _ALL,
        "T -> T",
        floor_T=np.floor,
        ceil_T=np.ceil,
        trunc_T=np.trunc,
        rndne_T=np.rint,
        frexp_mant_T=lambda a: np.frexp(a)[0],
        tanh_T=np.tanh,
        sin_T=_sine,
        cos_T=lambda turns: _sine(0.25 - np.abs(turns - np.rint(turns))),
    ),
    **for_kinds("f16 bf16 f64", "T -> T", **_TRANSCENDENTALS),
    # These flush f32 denormals whatever MODE says.
    **for_kinds(
        "f32", "T -> T", **{name: _flushing(function) for name, function in _TRANSCENDENTALS.items()}
    ),
    **operations("f32 -> f32", rcp_iflag_f32=_flushing(np.reciprocal)),
    **for_kinds("f32 f64", "T -> i32", frexp_exp_i32_T=lambda a: np.frexp(a)[1]),
    **operations("f16 -> i16", frexp_exp_i16_f16=lambda a: np.frexp(a)[1]),
    **for_kinds("f32 f64", "T i32 -> T", ldexp_T=np.ldexp),
    **operations("f16 i16 -> f16", ldexp_f16=np.ldexp),
    **for_kinds(
        _ALL,
        "T T -> T",
        add_T=operator.add,
        sub_T=operator.sub,
        subrev_T=lambda a, b: b - a,
        mul_T=operator.mul,
        mul_dx9_zero_T=lambda a, b: np.where((a == 0) | (b == 0), 0.0, a * b),
        min_num_T=_min_num,
        max_num_T=_max_num,
        minimum_T=_minimum,
        maximum_T=_maximum,
    ),
    **for_kinds(
        _ALL,
        "T T T -> T",
        min3_num_T=nested(_min_num, _min_num),
        max3_num_T=nested(_max_num, _max_num),
        minmax_num_T=nested(_max_num, _min_num),
        maxmin_num_T=nested(_min_num, _max_num),
        minimum3_T=nested(_minimum, _minimum),
        maximum3_T=nested(_maximum, _maximum),
        minimummaximum_T=nested(_maximum, _minimum),
        maximumminimum_T=nested(_minimum, _maximum),
        med3_num_T=_median,
        div_fixup_T=_division_fixup,
    ),
    **for_kinds("f16 bf16 f32", "T T T -> T", fma_T=fused, fmamk_T=fused, fmaak_T=fused),
    **for_kinds("f16 f32", "T T -> T", "old", fmac_T=lambda a, b, old: fused(a, b, old)),
    **operations("f64 f64 f64 -> f64", fma_f64=_fused_f64, fmamk_f64=_fused_f64, fmaak_f64=_fused_f64),
    **operations("f64 f64 -> f64", "old", fmac_f64=lambda a, b, old: _fused_f64(a, b, old)),
    **operations("f32 f32 f32 -> f32 mask", div_scale_f32=partial(_division_scale, F32)),
    **operations("f64 f64 f64 -> f64 mask", div_scale_f64=partial(_division_scale, F64)),
    **operations(
        "f32 f32 f32 -> f32",
        "vcc",
        div_fmas_f32=lambda a, b, c, vcc: np.ldexp(fused(a, b, c), _scale_back(64, c, vcc)),
    ),
    **operations(
        "f64 f64 f64 -> f64",
        "vcc",
        div_fmas_f64=lambda a, b, c, vcc: _fused_f64(a, b, c, _scale_back(128, c, vcc)),
    ),
    **for_kinds(_ALL, "T T -> mask", **{f"cmp_{name}_T": compare for name, compare in _COMPARISONS.items()}),
    **operations("b16 u16 -> mask", cmp_class_f16=partial(_classify, FLOATS["f16"])),
    **operations("b32 u32 -> mask", cmp_class_f32=partial(_classify, F32)),
    **operations("b64 u32 -> mask", cmp_class_f64=partial(_classify, F64)),
}
for _kind in ("f16", "f32", "f64"):
    OPERATIONS |= for_kinds(_kind, "T -> T", fract_T=partial(_fraction, FLOATS[_kind]))
