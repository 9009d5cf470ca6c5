"""Dense WMMA: D = A @ B + C, summed in float64 and rounded once."""

import math
import re
from collections.abc import Callable

import numpy as np

from hotswap.emulator.number_formats import (
    E5M3_VALUES,
    E8M0_VALUES,
    F16,
    F32,
    FLOATS,
    FP4,
    FP8,
    SMALL_FLOATS,
    Array,
    FloatFormat,
)
from hotswap.emulator.semantics.lookup import Action
from hotswap.emulator.semantics.vector.matrix_layouts import accumulator_layout, factor_layout, scale_places
from hotswap.emulator.semantics.vector.operands import Modifiers, Reader, inline_bits, saturates
from hotswap.emulator.wave import WORD, Fault, NotModelled, Wave
from hotswap.isa import EXEC_LO, Constant, Instruction, Vgpr
from hotswap.isa.hardware import LANES

_NAME = re.compile(r"v_wmma_(?:(scale|scale16)_)?([a-z0-9]+)_(16|32)x16x(4|32|64|128)_(\w+)")
_MATRIX_FORMATS = dict(enumerate(SMALL_FLOATS.values()))
_SCALE_FORMATS = {0: E8M0_VALUES, 1: E5M3_VALUES, 2: FP8.table}
_C_BIT = 4  # of neg_lo and neg_hi

Rounding = Callable[[Wave, Array], Array]


def prepare(instruction: Instruction) -> Action | None:
    parts = _NAME.fullmatch(instruction.name)
    if parts is None or parts[5] == "iu4":
        return None
    scaling, result, rows, depth, inputs = parts[1], parts[2], int(parts[3]), int(parts[4]), parts[5]
    modifiers = Modifiers(instruction)
    # Reuse only lets the hardware keep an operand at hand, and nothing reads scale_src2.
    for hint in ("matrix_a_reuse", "matrix_b_reuse", "scale_src2"):
        modifiers.take(hint)
    a = _factor(modifiers, 0, inputs, rows, depth)
    b = _factor(modifiers, 1, inputs, 16, depth)
    if scaling:
        block = 16 if scaling == "scale16" else 32
        a, b = _scaled(a, modifiers, 0, rows, block), _scaled(b, modifiers, 1, 16, block)
    if result == "i32":
        c, rounding, bits = _integer_addend(instruction), _integer_rounding(modifiers), 32
    else:
        c_format, d_format = (F32, FLOATS["bf16"]) if result == "bf16f32" else (FLOATS[result],) * 2
        c, rounding, bits = _float_addend(modifiers, rows, c_format), _float_rounding(d_format), d_format.bits
    modifiers.refuse_rest()
    layout, d = accumulator_layout(rows, bits), _rows_of(instruction, "vdst")

    def multiply(wave: Wave) -> None:
        lanes = wave.sgprs[EXEC_LO.index]
        if lanes == WORD:
            wave.vgprs[d] = layout.registers(rounding(wave, a(wave).dot(b(wave).T) + c(wave)))
        elif lanes:
            raise Fault(f"{instruction.name} needs every lane, but EXEC is {lanes:#010x}")

    return multiply


def _rows_of(instruction: Instruction, name: str) -> slice:
    operand = instruction[name]
    if not isinstance(operand, Vgpr):
        raise NotModelled(f"{instruction.name} with a {name} that is not VGPRs")
    return slice(operand.index, operand.index + operand.count)


def _factor(modifiers: Modifiers, side: int, inputs: str, rows: int, depth: int) -> Reader:
    registers = _rows_of(modifiers.instruction, f"src{side}")
    if inputs == "iu8":
        element = np.int8 if modifiers.take("neg_lo", 1 << side) else np.uint8
        integers = factor_layout(rows, depth, 8)
        return lambda wave: integers.codes(wave.vgprs[registers]).view(element).astype(np.float64)
    format = _factor_format(modifiers, side, inputs)
    layout = factor_layout(rows, depth, format.bits)
    return lambda wave: format.decode(layout.codes(wave.vgprs[registers]))


def _factor_format(modifiers: Modifiers, side: int, inputs: str) -> FloatFormat:
    if inputs == "f8f6f4":
        number = modifiers.take(f"matrix_{'ab'[side]}_fmt")
        if number not in _MATRIX_FORMATS:
            raise NotModelled(f"matrix format {number}")
        return _MATRIX_FORMATS[number]
    if "_" in inputs:
        return SMALL_FLOATS[inputs.split("_")[side]]
    return FP4 if inputs == "f4" else FLOATS[inputs]


def _scaled(factor: Reader, modifiers: Modifiers, side: int, rows: int, block: int) -> Reader:
    source = modifiers.instruction[f"scale_src{side}"]
    places = scale_places(rows, block, bool(modifiers.take(f"matrix_{'ab'[side]}_scale")))
    number = modifiers.take(f"matrix_{'ab'[side]}_scale_fmt")
    if number not in _SCALE_FORMATS:
        raise NotModelled(f"scale format {number}")
    if isinstance(source, Constant) and source.value == 0:
        return factor
    values, count = _SCALE_FORMATS[number], 32 // block

    def read(wave: Wave) -> Array:
        if isinstance(source, Vgpr):
            registers = wave.vgprs[source.index : source.index + count]
        else:
            registers = np.array([wave.read_scalar(source, count)], np.uint64).view(np.uint32).repeat(LANES)
        scaled: Array = factor(wave) * values.take(registers.view(np.uint8)).take(places)
        return scaled

    return read


def _addend_codes(instruction: Instruction, rows: int, format: FloatFormat) -> Reader:
    source = instruction["src2"]
    if isinstance(source, Constant) and source.value is not None:
        codes = np.array([inline_bits(source.value, format) & (1 << format.bits) - 1], format.code_type)
        return lambda wave: codes
    layout, registers = accumulator_layout(rows, format.bits), _rows_of(instruction, "src2")
    return lambda wave: layout.codes(wave.vgprs[registers])


def _integer_addend(instruction: Instruction) -> Reader:
    codes = _addend_codes(instruction, 16, F32)
    return lambda wave: codes(wave).view(np.int32)


def _float_addend(modifiers: Modifiers, rows: int, format: FloatFormat) -> Reader:
    codes = _addend_codes(modifiers.instruction, rows, format)
    absolute, negated = modifiers.take("neg_hi", _C_BIT), modifiers.take("neg_lo", _C_BIT)

    def read(wave: Wave) -> Array:
        values = format.decode(codes(wave))
        values = np.abs(values) if absolute else values
        return -values if negated else values

    return read


def _integer_rounding(modifiers: Modifiers) -> Rounding:
    if modifiers.take("clamp"):
        return lambda wave, sums: np.clip(sums, -(2**31), 2**31 - 1).astype(np.int32)
    return lambda wave, sums: sums.astype(np.int64).astype(np.int32)


def _float_rounding(format: FloatFormat) -> Rounding:
    def rounded(wave: Wave, sums: Array) -> Array:
        if format is F16 and saturates(wave):
            sums = np.clip(sums, -F16.largest, F16.largest)
        # Which NaN a sum yields depends on the host's order of summation. `argmax` finds any NaN.
        if math.isnan(sums.item(sums.argmax())):
            sums[np.isnan(sums)] = np.nan
        return format.encode(sums)

    return rounded
