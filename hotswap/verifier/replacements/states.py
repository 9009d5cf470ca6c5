"""Seeded random states in which to run an instruction and its replacement."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from hotswap.emulator.wave import WORD, Wave
from hotswap.isa import EXEC_LO, M0, Constant, Instruction, Literal, Sgpr, Unit, Vgpr
from hotswap.isa.hardware import FP16_OVFL_BIT, HW_REG_WAVE_MODE, LANES, VGPR_COUNT
from hotswap.verifier.reading.memory import ModelMemory

# Bytes that are small, short numbers as fp8 and bf8, and as the top of an f16 or f32. Every product and every
# partial sum is then exact, so a split along K must give the same bits.
EXACT_BYTES = np.array([0x00, 0x00, 0x38, 0x40, 0xB8, 0xC0], np.uint8)
EXACT_CONSTANTS = {Constant(selector) for selector in (128, *range(240, 248))}
ONE = Constant(242)
DENORMAL_TRIAL = 2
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


def trial_count(instruction: Instruction) -> int:
    if instruction.name.startswith("v_wmma_f16"):
        return DENORMAL_TRIAL + 1
    return {Unit.MATRIX: 2, Unit.VALU: 16}.get(instruction.opcode.unit, 4)


@cache
def _noise(trial: int) -> tuple[NDArray[np.uint32], list[int]]:
    random = np.random.default_rng(trial)
    return random.integers(0, 1 << 32, (VGPR_COUNT, LANES), np.uint32), random.integers(
        0, 1 << 32, 128
    ).tolist()


@cache
def _suitable(kind: str, trial: int) -> NDArray[np.uint32]:
    """A whole register file of one kind of value."""
    random, shape = np.random.default_rng([trial, *kind.encode()]), (VGPR_COUNT, LANES, 4)
    if kind in ("tiny", "zero"):
        return _noise(trial)[0] & np.uint32(0x8FFF8FFF if kind == "tiny" else 0)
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


def random_wave(instruction: Instruction, mode: int, trial: int, stepping: str) -> Wave:
    """The same arguments give the same state. `instruction` is the original, decoded under `mode`."""
    wave = Wave(ModelMemory(2 * trial), ModelMemory(2 * trial + 1), stepping=stepping, vgpr_count=0)
    vgprs, sgprs = _noise(trial)
    wave.vgprs, wave.sgprs, wave.scc, wave.bank_mode = vgprs.copy(), sgprs.copy(), bool(trial & 1), mode
    wave.hardware_registers[HW_REG_WAVE_MODE] = 0xF0 | (trial + trial // 4) % 2 << FP16_OVFL_BIT
    wave.special_sources = dict.fromkeys((230, 231), sgprs[0] << 32 | sgprs[1])
    wave.sgprs[M0.index] &= 0xFFF3FFFC  # a base within LDS, and noise above it
    is_matrix = instruction.opcode.unit == Unit.MATRIX
    masks = (WORD, sgprs[2] & ~1, sgprs[3] & sgprs[4] | 1, 0)
    wave.sgprs[EXEC_LO.index] = WORD if is_matrix or trial >= 8 else masks[trial % 4]
    if is_matrix and trial == DENORMAL_TRIAL:
        # A WMMA keeps a denormal addend even where MODE has other instructions flush it.
        wave.hardware_registers[HW_REG_WAVE_MODE] = 0
        for name, kind in (("src2", "tiny"), ("src0", "zero"), ("src1", "zero")):
            _fill(wave, instruction[name], kind, trial)
    elif is_matrix:
        _fill_matrices(wave, instruction, trial)
    elif instruction.opcode.unit == Unit.VALU:
        for spec, operand in zip(instruction.opcode.operands, instruction.operands, strict=True):
            if spec.read and spec.type == "f32":
                _fill(wave, operand, "float", trial)
    return wave


def edge_waves(instructions: Sequence[Instruction], mode: int, stepping: str) -> Iterator[Wave]:
    """States with equal registers, extreme values, and values around the instructions' own constants."""
    near = {constant + step for constant in _constants(instructions) for step in (-1, 0, 1)}
    values = sorted({*EDGE_WORDS, *SPECIAL_FLOATS, *near, *(-value for value in near)})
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
        wave = random_wave(instructions[0], mode, number % 16, stepping)
        wave.vgprs = np.tile(pattern, (VGPR_COUNT // len(pattern), 1))
        wave.sgprs[: EXEC_LO.index] = wave.vgprs[: EXEC_LO.index, 0].tolist()
        if number < len(patterns) - MIXED_TRIALS:
            wave.sgprs[EXEC_LO.index] = WORD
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
    # Any bits make exact 4-bit and 6-bit values, so those keep their noise.
    for name, format_ in (("src0", "matrix_a_fmt"), ("src1", "matrix_b_fmt")):
        if not wmma.name.endswith("_f4") and wmma.modifier(format_) < 2:
            _fill(wave, wmma[name], "bytes", trial)
    _fill(wave, wmma["src2"], "f16" if wmma.name.startswith("v_wmma_f16") else "f32", trial)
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
