"""Reading and writing the operands of vector instructions, as arrays with an element for each lane.

A kind says how an operand's bits are understood:

    u16 i16 u24 i24 u32 i32    int64, so that results are exact until they are written
    u64 i64                    uint64 and int64
    f16 bf16 f32 f64           float64
    b16 b32 b64                the unsigned bits of a float: neg and abs apply, but nothing else
    mask                       a flag for each lane, from or to an SGPR
    words                      a row of uint32 for each register
"""

from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np

from hotswap.emulator.number_formats import BF16, F16, F32, F64, FLOATS, Array, FloatFormat
from hotswap.emulator.semantics.vector.rounding import directed, rounding_of
from hotswap.emulator.wave import EVERY_LANE, FP16_OVFL, I32, I64, U32, U64, WORD, NotModelled, Wave, signed
from hotswap.isa import Constant, Instruction, Literal, Operand, Sgpr, Vgpr
from hotswap.isa.hardware import HW_REG_WAVE_MODE, LANES

Reader = Callable[[Wave], Array]
Converter = Callable[[Wave, Array], Array]
Writer = Callable[[Wave, Array, Array], None]  # the values, then a flag for each lane to write

_KEEP_INPUT_DENORMALS, _KEEP_OUTPUT_DENORMALS = 1, 2
_OUTPUT_FACTORS = (1.0, 2.0, 4.0, 0.5)


class Modifiers:
    """An instruction's modifiers. Whatever nobody takes is refused, so that none is ignored."""

    def __init__(self, instruction: Instruction) -> None:
        self.instruction = instruction
        specs = instruction.opcode.modifiers
        self._left = {name: value ^ specs[name].default for name, value in instruction.modifiers.items()}

    def take(self, name: str, bits: int = -1) -> int:
        if name in self._left:
            self._left[name] &= ~bits
        return self.instruction.modifier(name) & bits

    def refuse_rest(self) -> None:
        for name, left in self._left.items():
            if left:
                value = self.instruction.modifier(name)
                raise NotModelled(f"the emulator does not model {self.instruction.name} with {name}={value}")


def saturates(wave: Wave) -> bool:
    return bool(wave.hardware_registers[HW_REG_WAVE_MODE] & FP16_OVFL)


@cache
def bits_of(kind: str) -> int:
    return int(kind[-2:])


def inline_bits(value: float, format: FloatFormat) -> int:
    """The register, or pair, that an inline constant stands for."""
    if isinstance(value, int):
        return value & (1 << max(format.bits, 32)) - 1
    if format is BF16:
        return (inline_bits(value, F32) >> 16) * 0x10001
    if format is F64 and 0 < value < 0.5:
        return 0x3FC45F306DC9C882  # 1 / (2 pi), which the hardware truncates
    return int(format.encode(np.array([value]))[0])


def register_reader(operand: Operand, kind: str) -> Reader:
    """All the bits of a source: uint64 for a 64-bit kind, otherwise uint32. The latter may be a view."""
    if kind == "words":
        if not isinstance(operand, Vgpr):
            raise NotModelled("a scalar where VGPRs are needed")
        return lambda wave: wave.vgprs[operand.index : operand.index + operand.count]
    wide = bits_of(kind) == 64
    unsigned = np.uint64 if wide else np.uint32
    if isinstance(operand, Vgpr):
        index = operand.index
        if wide:
            return lambda wave: wave.vgprs[index : index + 2].T.copy().view(U64)[:, 0]
        return lambda wave: wave.vgprs[index]
    if isinstance(operand, Literal):
        value = operand.value
        if wide and operand.words == 1:
            value = value << 32 if kind in ("f64", "b64") else value
            value |= WORD << 32 if kind == "i64" and value >> 31 else 0
    elif isinstance(operand, Constant) and operand.value is not None:
        value = inline_bits(operand.value, F64 if wide else F16 if kind == "b16" else FLOATS.get(kind, F32))
    else:
        return lambda wave: _in_every_lane(wave.read_scalar(operand, 1 + wide), unsigned)
    lanes = _in_every_lane(value, unsigned)
    return lambda wave: lanes


@lru_cache(maxsize=1 << 10)
def _in_every_lane(value: int, dtype: type) -> Array:
    lanes: Array = np.full(LANES, value, dtype)
    lanes.flags.writeable = False
    return lanes


def word_reader(operand: Operand, kind: str) -> Reader | None:
    """The same as `value_reader` in fewer steps, for a usual integer source without modifiers."""
    if kind == "u64" and isinstance(operand, Vgpr):
        return register_reader(operand, kind)
    if kind not in ("u32", "b32", "i32"):
        return None
    if isinstance(operand, Vgpr):
        index = operand.index
        if kind == "i32":
            return lambda wave: wave.vgprs[index].view(I32).astype(I64)
        return lambda wave: wave.vgprs[index].astype(I64)
    understood: Callable[[int], int] = signed if kind == "i32" else int
    if isinstance(operand, Sgpr) and operand.count == 1:
        return lambda wave: _in_every_lane(understood(wave.read_scalar(operand)), np.int64)
    if isinstance(operand, Literal | Constant) and isinstance(operand.value, int):
        lanes = _in_every_lane(understood(operand.value & WORD), np.int64)
        return lambda wave: lanes
    return None


def value_reader(
    registers: Reader, kind: str, *, upper: int = 0, absolute: int = 0, negated: int = 0
) -> Reader:
    """Understand a source's bits as `kind`. The result is never a view of the registers."""
    if kind == "words":
        return lambda wave: registers(wave).copy()
    bits, codes = bits_of(kind), registers
    if bits < 32:
        codes = _then(codes, lambda raw: raw >> 16 if upper else raw & (1 << bits) - 1)
    sign = 1 << bits - 1
    if absolute:
        codes = _then(codes, lambda raw: raw & sign - 1)
    if negated:
        codes = _then(codes, lambda raw: raw ^ sign)
    if kind in FLOATS:
        format = FLOATS[kind]

        def read(wave: Wave) -> Array:
            values = format.decode(codes(wave))
            return format.flush(values) if _flushes(wave, format, _KEEP_INPUT_DENORMALS) else values

        return read
    if kind in ("i16", "i24", "i32"):
        return lambda wave: (codes(wave).astype(np.int64) ^ sign) - sign
    dtype = U64 if kind in ("u64", "b64") else I64
    return lambda wave: codes(wave).astype(dtype)


def _then(reader: Reader, change: Callable[[Array], Array]) -> Reader:
    return lambda wave: change(reader(wave))


def _flushes(wave: Wave, format: FloatFormat, keep: int) -> bool:
    """MODE has a denormal field for f32 and another for f16 and f64. bf16 always keeps its denormals."""
    field = wave.hardware_registers[HW_REG_WAVE_MODE] >> (4 if format is F32 else 6)
    return format is not BF16 and not field & keep


def result_converter(modifiers: Modifiers, kind: str) -> Converter:
    """Turn results into codes, applying omod and clamp. Integers keep any excess bits."""
    if kind in FLOATS:
        return _float_converter(FLOATS[kind], modifiers.take("omod"), modifiers.take("clamp"))
    if kind in ("u16", "i16", "u32", "i32") and modifiers.take("clamp"):
        limits = np.iinfo(f"{kind[0]}{bits_of(kind) // 8}")
        return lambda wave, values: np.clip(values, limits.min, limits.max)
    return unconverted


def unconverted(wave: Wave, values: Array) -> Array:
    return values


def _float_converter(format: FloatFormat, omod: int, clamp: int) -> Converter:
    def convert(wave: Wave, values: Array) -> Array:
        if omod:
            values = format.flush(values * _OUTPUT_FACTORS[omod]) + 0.0
        if clamp:
            values = np.where(values > 0, np.minimum(values, 1.0), 0.0)
        if rounding := rounding_of(wave, format):
            values = directed(format, values, rounding)
        codes = format.encode(values, format.bits == 16 and saturates(wave))
        if _flushes(wave, format, _KEEP_OUTPUT_DENORMALS):
            sign = 1 << format.bits - 1
            return np.where(codes & sign - 1 < 1 << format.fraction_bits, codes & sign, codes)
        return codes

    return convert


def register_writer(operand: Operand, kind: str, upper: int = 0) -> Writer:
    """Write codes to VGPRs. A 16-bit kind leaves the register's other half alone."""
    if not isinstance(operand, Vgpr):
        raise NotModelled("a vector destination that is not VGPRs")
    index = operand.index

    def write_words(wave: Wave, codes: Array, lanes: Array) -> None:
        np.copyto(wave.vgprs[index : index + operand.count], codes, "unsafe", lanes)

    def write_word(wave: Wave, codes: Array, lanes: Array) -> None:
        if lanes is EVERY_LANE:
            wave.vgprs[index] = codes
        else:
            np.copyto(wave.vgprs[index], codes, "unsafe", lanes)

    def write_half(wave: Wave, codes: Array, lanes: Array) -> None:
        np.copyto(wave.vgprs[index].view(np.uint16)[bool(upper) :: 2], codes, "unsafe", lanes)

    def write_pair(wave: Wave, codes: Array, lanes: Array) -> None:
        words = codes.astype(U64).view(U32).reshape(-1, 2).T
        if lanes is EVERY_LANE:
            wave.vgprs[index : index + 2] = words
        else:
            np.copyto(wave.vgprs[index : index + 2], words, where=lanes)

    if kind == "words":
        return write_words
    write_32_bits = write_word if operand.count == 1 else write_words
    return {16: write_half, 32: write_32_bits, 64: write_pair}[bits_of(kind)]
