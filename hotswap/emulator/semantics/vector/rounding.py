"""MODE's directed roundings, for f16 and f32 results.

An operation gives a float64 that is rounded when it is written. Rounding that in one direction is right only
if it is exact or was rounded to odd, so an operation for which neither holds is refused.
"""

import re
from functools import partial

import numpy as np

from hotswap.emulator.number_formats import F16, F32, FLOATS, Array, FloatFormat
from hotswap.emulator.semantics.vector.floating import fused
from hotswap.emulator.semantics.vector.table import Function
from hotswap.emulator.wave import NotModelled, Wave
from hotswap.isa.hardware import HW_REG_WAVE_MODE

NEAREST_EVEN, UP, DOWN, TOWARDS_ZERO = range(4)

_EXACT = re.compile(r"v_(pk_)?(mul|cvt|ldexp|floor|ceil|trunc|rndne|frexp|min|max|med3).*")
_SUM = re.compile(r"v_(?:pk_)?(add|sub|subrev|fma|fmamk|fmaak|fmac)_(f16|f32|mix\w+)")
_ONE = np.ones(1)


def rounding_of(wave: Wave, format: FloatFormat) -> int:
    """MODE has one field for f32 and another for the other formats."""
    return wave.hardware_registers[HW_REG_WAVE_MODE] >> (0 if format is F32 else 2) & 3


def function_under(wave: Wave, name: str, kind: str, function: Function) -> Function:
    """What computes an instruction's result of some kind, under the wave's rounding."""
    format = FLOATS.get(kind)
    if format is None or (rounding := rounding_of(wave, format)) == NEAREST_EVEN:
        return function
    if format in (F16, F32):
        if _EXACT.fullmatch(name):
            return function
        if match := _SUM.fullmatch(name):
            return partial(_sum, match[1], rounding)
    raise NotModelled(f"the emulator models {name} in no rounding mode but nearest even")


def _sum(stem: str, rounding: int, a: Array, b: Array, c: Array = _ONE, old: Array = _ONE) -> Array:
    terms = {"add": (a, _ONE, b), "sub": (a, _ONE, -b), "subrev": (b, _ONE, -a), "fmac": (a, b, old)}
    a, b, c = terms.get(stem, (a, b, c))
    # Terms that cancel give -0 when rounding down, and +0 otherwise.
    return -fused(-a, b, -c) if rounding == DOWN else fused(a, b, c)


def directed(format: FloatFormat, values: Array, rounding: int) -> Array:
    """The neighbours in that direction. A finite value that goes towards zero never overflows."""
    step = format.step(values)
    rounded = {UP: np.ceil, DOWN: np.floor, TOWARDS_ZERO: np.trunc}[rounding](values / step) * step
    lowest = -np.inf if rounding == DOWN else -format.largest
    highest = np.inf if rounding == UP else format.largest
    return np.where(np.isfinite(values), np.clip(rounded, lowest, highest), values)
