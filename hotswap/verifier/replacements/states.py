"""Seeded states in which to run an instruction and its replacement.

Noise alone never reaches an edge, so the edges are built in: every bit of an SGPR takes both values, lanes
share LDS addresses, and MODE varies. They share trials, since each trial costs time at every distinct site.
"""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import cache
from itertools import product

import numpy as np
from numpy.typing import NDArray

from hotswap.emulator.wave import WORD, Wave
from hotswap.isa import EXEC_LO, M0, Constant, Instruction, Literal, Sgpr, Unit, Vgpr
from hotswap.isa.hardware import FP16_OVFL_BIT, HW_REG_WAVE_MODE, LANES, LARGEST_LDS, VGPR_COUNT
from hotswap.verifier.reading.memory import ModelMemory

# Bytes that are small, short numbers as fp8 and bf8, and as the top of an f16 or f32. Every product and every
# partial sum is then exact, so a split along K must give the same bits.
EXACT_BYTES = np.array([0x00, 0x00, 0x38, 0x40, 0xB8, 0xC0], np.uint8)
EXACT_CONSTANTS = {Constant(selector) for selector in (128, *range(240, 248))}
ONE = Constant(242)
# The further trials of a WMMA with an f16 result: the addend, and whether the products are zero.
F16_TRIALS = (("tiny", True), ("extreme", True), ("extreme", True), ("rounded", False), ("rounded", False))
EXACT_F16_TRIALS = 3
EXTREME_HALVES = (0, 1, 0x3FF, 0x400, 0x401, 0x7BFF, 0x7C00, 0xFC00, 0x7E00, 0x8001, 0x8400, 0xFBFF)
# Around 1.0, as E8M0, E5M3 and E4M3.
SCALE_BYTES = ((126, 127, 128), (0x70, 0x78, 0x80), (0x30, 0x38, 0x40))
SPECIAL_FLOATS = (
    0,
    0x80000000,
    0x7F800000,
    0xFF800000,
    0x7FC00000,
    0x47E00000,
    0x47E80000,
    0x36800000,
    0x7F7FFFFF,
    0x7F800001,
    0x007FFFFF,
    0x00800000,
    0x80000001,
)
EDGE_WORDS = (
    0,
    1,
    2,
    31,
    32,
    0xFF,
    0x7FFF,
    0x8000,
    0xFFFF,
    0xFFFFFF,
    0x7FFFFFFF,
    WORD,
    0x3F800000,
    0x3C003C00,
)
MIXED_TRIALS = 64
FIRST_FULL_TRIAL = 8  # from here on every lane is active
BYTE_TRIALS = range(FIRST_FULL_TRIAL, FIRST_FULL_TRIAL + 256 // LANES)
ROUNDING_FIELDS = 0xF  # of MODE
WRAPPING_M0 = 0xFFFFFFC3  # the upper lanes carry out of any mask


def _float_mode(rounding: int, denormals: int, saturates: int) -> int:
    """With the same setting in the fields for f32 and for the other formats."""
    return rounding * 0b0101 | denormals * 0b0101 << 4 | saturates << FP16_OVFL_BIT


EVERY_MODE = [_float_mode(*fields) for fields in product(range(4), range(4), range(2))]
# By trial. The first few, which are all that most instructions get, already vary every field.
MODES = [
    _float_mode(*fields)
    for fields in ((0, 3, 0), (1, 0, 1), (2, 0, 0), (3, 3, 1), (1, 2, 0), (2, 1, 1), (3, 0, 0), (0, 0, 1))
] + EVERY_MODE


def trial_count(original: Instruction, *, has_floats: bool = False) -> int:
    """`has_floats` says that MODE may bear on the replacement's arithmetic."""
    if original.name.startswith("v_wmma_f16"):
        # A split that accumulates in f16 rounds twice. One that does its own rounding must get it right.
        return 2 + (len(F16_TRIALS) if has_floats else EXACT_F16_TRIALS)
    if has_floats:
        return len(MODES)
    return {Unit.MATRIX: 2, Unit.VALU: BYTE_TRIALS.stop}.get(original.opcode.unit, 4)


@cache
def _noise(trial: int) -> tuple[NDArray[np.uint32], list[int]]:
    """The SGPRs of an odd trial are the complement of those before."""
    random = np.random.default_rng(trial)
    vgprs, sgprs = (
        random.integers(0, 1 << 32, (VGPR_COUNT, LANES), np.uint32),
        random.integers(0, 1 << 32, 128),
    )
    return vgprs, [word ^ WORD for word in _noise(trial - 1)[1]] if trial % 2 else sgprs.tolist()


@cache
def _suitable(kind: str, trial: int) -> NDArray[np.uint32]:
    """A whole register file of one kind of value."""
    random, shape = np.random.default_rng([trial, *kind.encode()]), (VGPR_COUNT, LANES, 4)
    if kind in ("tiny", "zero"):
        return _noise(trial)[0] & np.uint32(0x8FFF8FFF if kind == "tiny" else 0)
    if kind == "every byte":
        counted = np.arange(LANES, dtype=np.uint32) + LANES * (trial - BYTE_TRIALS.start)
        return counted * np.uint32(0x01010101) ^ _noise(0)[0][:, :1]
    if kind in ("rounded", "extreme"):
        return _f16_addends(kind, random)
    if kind == "float":
        words = _noise(trial)[0] & 0x807FFFFF | random.integers(104, 148, shape[:2], np.uint32) << 23
        words &= np.where(random.random(shape[:2]) < 0.3, 0xFFF80000, WORD).astype(np.uint32)  # ties
        special = random.choice(np.array(SPECIAL_FLOATS, np.uint32), shape[:2])
        return np.where(random.random(shape[:2]) < 0.15, special, words)
    choices = np.array(SCALE_BYTES[int(kind[-1])], np.uint8) if kind.startswith("scale") else EXACT_BYTES
    data = random.choice(choices, shape)
    if kind == "f32":
        data[..., :2], data[..., 2], data[..., 3] = 0, data[..., 2] & 0xC0, data[..., 3] & 0x80 | 0x40
    elif kind == "f16":
        data[..., ::2] = 0
    return data.view(np.uint32)[..., 0]


def _f16_addends(kind: str, random: np.random.Generator) -> NDArray[np.uint32]:
    """Sums with the "rounded" ones are exact as f32, but must be rounded to f16, and some overflow."""
    shape = VGPR_COUNT, 2 * LANES
    if kind == "extreme":
        return random.choice(np.array(EXTREME_HALVES, np.uint16), shape).view(np.uint32)
    magnitudes = np.minimum(random.integers(0x3000, 0x8800, shape, np.uint16), 0x7BFF)
    halves: NDArray[np.uint16] = magnitudes | random.integers(0, 2, shape, np.uint16) << np.uint16(15)
    return halves.view(np.uint32)


def random_wave(instruction: Instruction, mode: int, trial: int) -> Wave:
    """The same arguments give the same state. `instruction` is the original, decoded under `mode`."""
    wave = Wave(ModelMemory(2 * trial), ModelMemory(2 * trial + 1), vgpr_count=0)
    vgprs, sgprs = _noise(trial)
    wave.vgprs, wave.sgprs, wave.scc, wave.bank_mode = vgprs.copy(), sgprs.copy(), bool(trial & 1), mode
    wave.hardware_registers[HW_REG_WAVE_MODE] = MODES[trial]
    wave.special_sources = dict.fromkeys((230, 231), sgprs[0] << 32 | sgprs[1])
    unit = instruction.opcode.unit
    masks = (WORD, sgprs[2] & ~1, sgprs[3] & sgprs[4] | 1, 0)
    wave.sgprs[EXEC_LO.index] = WORD if unit == Unit.MATRIX or trial >= FIRST_FULL_TRIAL else masks[trial % 4]
    if unit == Unit.MATRIX:
        _fill_matrices(wave, instruction, trial)
    elif unit == Unit.DS and trial % 4 == 0:
        _place_lds_addresses(wave, instruction)
    elif unit == Unit.VALU:
        for spec, operand in zip(instruction.opcode.operands, instruction.operands, strict=True):
            if spec.read and spec.type == "f32":
                _fill(wave, operand, "float", trial)
            elif spec.read and trial in BYTE_TRIALS and isinstance(operand, Vgpr):
                _fill(wave, operand, "every byte", trial)
    return wave


def twin(wave: Wave, stepping: str) -> Wave:
    """A copy of a state that has not been run."""
    assert isinstance(wave.memory, ModelMemory) and isinstance(wave.lds, ModelMemory)
    other = copy(wave)
    other.memory, other.lds = ModelMemory(wave.memory.seed), ModelMemory(wave.lds.seed)
    other.vgprs, other.sgprs, other.stepping = wave.vgprs.copy(), wave.sgprs.copy(), stepping
    other.hardware_registers = wave.hardware_registers.copy()
    return other


def _place_lds_addresses(wave: Wave, access: Instruction) -> None:
    """Some lanes get the same address, and the second address of some is the first of others."""
    if "addr" not in access:
        wave.sgprs[M0.index] = WRAPPING_M0
        return
    distance = 0
    if "2addr" in access.name:
        unit = (8 if access.name.endswith("b64") else 4) * (64 if "stride64" in access.name else 1)
        distance = unit * (access.modifier("offset1") - access.modifier("offset0"))
    # Pairs of lanes, a chain upwards, a chain downwards, and the ends of LDS. The rest keep their noise.
    steps = [(0x40000, 0), (0x40000, 0), (0x40000, 1), (0x40000, 1), (0x40000, 2)]
    steps += [(0x20400, 1), (0x20400, 0), (0x20400, -1), (0, 0), (0xFFF8, 0), (LARGEST_LDS - 8, 0)]
    wave.vgprs[access.vgpr("addr").index, : len(steps)] = [base + n * distance & WORD for base, n in steps]


def boundary_waves(instructions: Sequence[Instruction], mode: int) -> Iterator[Wave]:
    """States in which each vector source of the first instruction takes every one of the edge values."""
    words = np.array([value & WORD for value in _edge_values(instructions)], np.uint32)
    original, random = instructions[0], np.random.default_rng(0)
    count = -(-len(words) // LANES)
    sources = [each for each in original.operands if isinstance(each, Vgpr)]
    for saturates in range(2):
        rows = {
            row: np.resize(random.permutation(words), (count, LANES))
            for each in sources
            for row in range(each.index, each.index + each.count)
        }
        for number in range(count):
            wave = random_wave(original, mode, FIRST_FULL_TRIAL + saturates)
            for row, values in rows.items():
                wave.vgprs[row] = values[number]
            yield wave
    if "_sr_" in original.name:
        yield _barely_carrying_wave(original, mode)


def _barely_carrying_wave(stochastic: Instruction, mode: int) -> Wave:
    """Just above each power of two, whether a number goes up depends on every bit of the seed that counts."""
    wave = random_wave(stochastic, mode, FIRST_FULL_TRIAL)
    above_powers = np.arange(108, 108 + LANES, dtype=np.uint32) << 23 | 1
    for name, values in (("src1", WORD), ("src0", above_powers)):
        if isinstance(source := stochastic[name], Vgpr):
            wave.vgprs[source.index] = values
    return wave


def _edge_values(instructions: Sequence[Instruction]) -> list[int]:
    near = {constant + step for constant in _constants(instructions) for step in (-1, 0, 1)}
    return sorted({*EDGE_WORDS, *SPECIAL_FLOATS, *near, *(-value for value in near)})


def edge_waves(instructions: Sequence[Instruction], mode: int) -> Iterator[Wave]:
    """States with equal registers, extreme values, and values around the instructions' own constants."""
    values = _edge_values(instructions)
    if instructions[0].opcode.unit == Unit.DS:
        values = [value & 0x7FFFFFFF for value in values]  # no LDS address is large enough to wrap round
    words = np.array([value & WORD for value in values], np.uint32)
    pairs = np.array([(value & WORD, value >> 32 & WORD) for value in values], np.uint32)
    random = np.random.default_rng(0)
    # Each is repeated down both register files: one value everywhere, one in every pair, and mixtures.
    patterns = [np.full((1, LANES), word) for word in words]
    patterns += [np.repeat(pair[:, None], LANES, axis=1) for pair in pairs]
    patterns += [random.choice(words, (128, LANES)) for _ in range(MIXED_TRIALS)]
    for number, pattern in enumerate(patterns):
        wave = random_wave(instructions[0], mode, number % len(MODES))
        wave.vgprs = np.tile(pattern, (VGPR_COUNT // len(pattern), 1))
        wave.sgprs[: EXEC_LO.index] = wave.vgprs[: EXEC_LO.index, 0].tolist()
        if number < len(patterns) - MIXED_TRIALS:
            wave.sgprs[EXEC_LO.index] = WORD
        else:  # the fields for f32 and for the other formats differ too
            wave.hardware_registers[HW_REG_WAVE_MODE] ^= int(random.integers(0x100))
        wave.scc = bool(random.integers(2))
        yield wave


def _constants(instructions: Sequence[Instruction]) -> Iterator[int]:
    for instruction in instructions:
        for operand in instruction.operands:
            value = operand.value if isinstance(operand, Constant | Literal) else operand
            if isinstance(value, float):
                for size in (2, 4, 8):
                    yield int(np.array(value, f"f{size}").view(f"u{size}"))
            elif isinstance(value, int):
                yield value


def with_exact_addend(instruction: Instruction) -> Instruction:
    """Puts 1.0 for a WMMA's constant that is a denormal, a NaN or 1/(2 pi), with which no sum is exact."""
    if instruction.opcode.unit != Unit.MATRIX:
        return instruction
    operands = tuple(
        ONE
        if spec.name == "src2" and isinstance(operand, Constant) and operand not in EXACT_CONSTANTS
        else operand
        for spec, operand in zip(instruction.opcode.operands, instruction.operands, strict=True)
    )
    return Instruction(instruction.opcode, operands, dict(instruction.modifiers))


def _fill_matrices(wave: Wave, wmma: Instruction, trial: int) -> None:
    addend, has_no_products = "f32", False
    if wmma.name.startswith("v_wmma_f16"):
        addend, has_no_products = F16_TRIALS[trial - 2] if trial >= 2 else ("f16", False)
    # Any bits make exact 4-bit and 6-bit values, so those keep their noise.
    for name, format_ in (("src0", "matrix_a_fmt"), ("src1", "matrix_b_fmt")):
        if not wmma.name.endswith("_f4") and wmma.modifier(format_) < 2:
            _fill(wave, wmma[name], "zero" if has_no_products else "bytes", trial)
    _fill(wave, wmma["src2"], addend, trial)
    for name, format_ in (("scale_src0", "matrix_a_scale_fmt"), ("scale_src1", "matrix_b_scale_fmt")):
        if name in wmma:
            _fill(wave, wmma[name], f"scale{wmma.modifier(format_) % 3}", trial)


def _fill(wave: Wave, operand: object, kind: str, trial: int) -> None:
    if isinstance(operand, Vgpr | Sgpr):
        rows = slice(operand.index, operand.index + operand.count)
        if isinstance(operand, Vgpr):
            wave.vgprs[rows] = _suitable(kind, trial)[rows]
        elif rows.stop <= 108:
            wave.sgprs[rows] = _suitable(kind, trial)[rows, 0].tolist()
