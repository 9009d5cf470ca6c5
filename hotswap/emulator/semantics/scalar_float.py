"""Scalar floating-point instructions, rounding to nearest even."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from hotswap.emulator.semantics.lookup import Action
from hotswap.emulator.wave import FP16_OVFL, WORD, NotModelled, Wave, signed
from hotswap.isa import Constant, Instruction, Operand
from hotswap.isa.hardware import HW_REG_WAVE_MODE

_NAME = re.compile(r"s_(\w+?)_(?:([fiu]\d\d)_)?([fiu]\d\d)")
_ROUNDING_MODES = 0xF  # in MODE
_KEEPS_F32_DENORMALS = 0x30
_SMALLEST_NORMAL_F32 = 2.0**-126
_LARGEST_F16 = 65504.0


def _fused(a: float, b: float, c: float) -> float:
    """a * b + c rounded to odd, so that narrowing it rounds as if once. The product is exact."""
    product = a * b
    total = product + c
    if not math.isfinite(total):
        return total
    error = math.fsum((product, c, -total))
    is_odd = int(np.float64(total).view(np.uint64)) & 1
    return math.nextafter(total, math.copysign(math.inf, error)) if error and not is_odd else total


def _extreme(pick: Callable[..., float], *, ignores_nan: bool) -> Callable[..., float]:
    def function(a: float, b: float) -> float:
        if math.isnan(a) or math.isnan(b):
            return (b if math.isnan(a) else a) if ignores_nan else math.nan
        return pick(a, b, key=lambda value: (value, math.copysign(1, value)))

    return function


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "fmaak": _fused,
    "fmamk": _fused,
    "fmac": lambda old, a, b: _fused(a, b, old),
    "min_num": _extreme(min, ignores_nan=True),
    "max_num": _extreme(max, ignores_nan=True),
    "minimum": _extreme(min, ignores_nan=False),
    "maximum": _extreme(max, ignores_nan=False),
    "ceil": np.ceil,
    "floor": np.floor,
    "trunc": np.trunc,
    "rndne": np.rint,
    "cvt": lambda a: a,
    "cvt_hi": lambda a: a,
    "cvt_pk_rtz": lambda a, b: _f16_toward_zero(a) | _f16_toward_zero(b) << 16,
}
# The outcomes that make each comparison true: less, equal, greater, unordered.
_COMPARES = {
    "lt": "<", "eq": "=", "le": "<=", "gt": ">", "lg": "<>", "ge": ">=", "o": "<=>",
    "u": "?", "nge": "<?", "nlg": "=?", "ngt": "<=?", "nle": ">?", "neq": "<>?", "nlt": ">=?",
}  # fmt: skip


def prepare(instruction: Instruction) -> Action | None:
    match = _NAME.fullmatch(instruction.name)
    if not match or not re.search("_f(16|32)", instruction.name):
        return None
    stem, source_type = match[1], match[3]
    result_type = "u32" if stem == "cvt_pk_rtz" else match[2] or source_type
    named = zip(instruction.opcode.operands, instruction.operands, strict=True)
    sources = [operand for spec, operand in named if spec.read]
    shift = 16 if stem == "cvt_hi" else 0

    def values(wave: Wave) -> list[float]:
        return [_read(wave, source, source_type, shift) for source in sources]

    def compare(wave: Wave) -> None:
        a, b = values(wave)
        outcome = "<" if a < b else "=" if a == b else ">" if a > b else "?"
        wave.scc = outcome in _COMPARES[stem.removeprefix("cmp_")]

    def compute(wave: Wave) -> None:
        mode = wave.hardware_registers[HW_REG_WAVE_MODE]
        if mode & _ROUNDING_MODES:
            raise NotModelled("a rounding mode other than nearest even")
        with np.errstate(all="ignore"):
            wave.write_scalar(instruction["sdst"], _bits(_FUNCTIONS[stem](*values(wave)), result_type, mode))

    return compare if stem.startswith("cmp_") else compute if stem in _FUNCTIONS else None


def _read(wave: Wave, source: Operand, kind: str, shift: int) -> float:
    if kind == "f16" and isinstance(source, Constant) and isinstance(source.value, float):
        return 0.0 if shift else float(np.float16(source.value))
    bits = wave.read_scalar(source) >> shift & WORD
    if kind == "f16":
        return float(np.uint16(bits & 0xFFFF).view(np.float16))
    if kind == "f32":
        return _flushed(float(np.uint32(bits).view(np.float32)), wave.hardware_registers[HW_REG_WAVE_MODE])
    return float(signed(bits) if kind == "i32" else bits)


def _flushed(value: float, mode: int) -> float:
    flushes = abs(value) < _SMALLEST_NORMAL_F32 and not mode & _KEEPS_F32_DENORMALS
    return math.copysign(0, value) if flushes else value


def _bits(value: float, kind: str, mode: int) -> int:
    if kind == "f32":
        return int(np.float32(_flushed(float(np.float32(value)), mode)).view(np.uint32))
    if kind == "f16":
        if mode & FP16_OVFL and math.isfinite(value):
            value = min(max(value, -_LARGEST_F16), _LARGEST_F16)
        return int(np.float16(value).view(np.uint16))
    lowest = -(1 << 31) if kind == "i32" else 0
    return 0 if math.isnan(value) else int(min(max(value, lowest), lowest + WORD))


def _f16_toward_zero(value: float) -> int:
    nearest = np.float16(value)
    return int(nearest.view(np.uint16)) - (abs(float(nearest)) > abs(value))
