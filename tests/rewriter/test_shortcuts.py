"""A shortcut gives exactly what its patch gives, and steps aside where the patch is not alone."""

import random

import pytest

from hotswap.elf import CodeObject
from hotswap.isa import OPCODE_NAMES, encode, op
from hotswap.options import Options
from hotswap.patches import RULES
from hotswap.patches.ds_2addr import split
from hotswap.patches.scale_src2 import name_v0
from hotswap.patches.wmma_m32 import split_scaled
from hotswap.plugin import rule
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.patching.memo import Patcher
from support.trace import kernel

DS = 0xD8000000
LOADS, STORES, EXCHANGES = (0x37, 0x38, 0x77, 0x78), (0x0E, 0x0F, 0x4E, 0x4F), (0x2E, 0x6E)


def random_access(chance):
    opcode = chance.choice(LOADS + STORES + EXCHANGES)
    offsets = [chance.choice([0, 1, 127, 128, 255, chance.randrange(256)]) for _ in range(2)]
    address, data0, data1, vdst = (
        chance.choice([0, 2, 4, 252, 254, 255, chance.randrange(6)]) for _ in "abcd"
    )
    if chance.random() < 0.9:
        data0, data1 = (0, 0) if opcode in LOADS else (data0, data1)
        vdst = 0 if opcode in STORES else vdst
    reserved = chance.choice([0] * 18 + [1, 2])
    first = DS | opcode << 18 | reserved << 16 | offsets[1] << 8 | offsets[0]
    return first, address | data0 << 8 | data1 << 16 | vdst << 24


def outcomes(accesses, *rules):
    program = Program(CodeObject(kernel([f".long {first:#x}, {second:#x}" for first, second in accesses])))
    patched = Patcher(rules, Options()).run(program)
    return [patched.outcomes[kind] for kind in patched.kinds]


def test_the_shortcut_of_the_split_agrees_with_its_patch():
    chance = random.Random(0)
    accesses = [random_access(chance) for _ in range(600)]
    assert sum(bool(split.shortcut.run(words)) for words in accesses) > 100
    assert outcomes(accesses, split) == outcomes(accesses, split._replace(shortcut=None))


@pytest.mark.parametrize("opcodes", ["ds_load_b32", "ds_load_2addr_b32"])
def test_another_rule_still_sees_the_original_and_the_halves(opcodes):
    other = rule("other", opcodes=opcodes, summary="", exact=True, evidence="")(lambda site: [op.s_nop(1)])
    [outcome] = outcomes([(DS | LOADS[0] << 18 | 0x100, 4)], other, split)
    assert {OPCODE_NAMES[opcode] for opcode in outcome.opcodes} == {"s_nop"}


def test_a_rule_with_another_patch_does_not_take_the_shortcut():
    [outcome] = outcomes([(DS | LOADS[0] << 18 | 0x100, 4)], split._replace(patch=lambda site: [op.s_nop(1)]))
    assert outcome.words[0] == encode(op.s_nop(1))[0]


def random_scaled_wmma(chance):
    d, a, b, a_scale, b_scale = (
        256 + chance.choice([chance.randrange(256), 240, 242, *range(0, 256, 6)]) for _ in range(5)
    )
    c = chance.choice([d, d, 128, a])
    prefix = chance.choice([0xCC350000, 0xCC3A0000]) | chance.randrange(4) << 8
    scales = a_scale | b_scale << 9 | 256 << 18 | chance.randrange(2) << 27 | chance.randrange(4) << 29
    words = [
        prefix,
        scales,
        chance.choice([0xCC880000, 0xCC884000]) | d - 256,
        0x18000000 | a | b << 9 | c << 18,
    ]
    words[0] |= chance.randrange(4) << 13  # the hints of reuse
    if chance.random() < 0.4:  # 16 rows in any formats, whose unused source names s0
        words[1:] = scales ^ 256 << 18, 0xCC330000 | d - 256, a | b << 9 | c << 18
        words[2] |= chance.randrange(6) << 11 | chance.choice([0, 0, 1]) << 14
        words[3] |= chance.choice([0, 0, 1, 2, 3]) << 27
    if chance.random() < 0.3:
        word = chance.randrange(4)
        words[word] ^= 1 << chance.randrange(32 if word % 2 else 16)
    return tuple(words)


@pytest.mark.parametrize("mode", [0, 0x1B, 0xF2, 0xFF])
@pytest.mark.parametrize(("scheduling", "every_rule"), [(0, False), (2, False), (2, True)])
def test_the_shortcut_of_the_scaled_wmma_agrees_with_all_patches(mode, scheduling, every_rule):
    chance = random.Random(mode + scheduling)
    wmmas = [random_scaled_wmma(chance) for _ in range(160)]
    assert sum(bool(split_scaled.shortcut.run(words)) for words in wmmas) > 15
    assert sum(bool(name_v0.shortcut.run(words)) for words in wmmas) > 15
    start = [encode(op.s_set_vgpr_msb(mode))]
    if scheduling:
        start.append((0xB980081A, scheduling))  # s_setreg_imm32_b32 hwreg(HW_REG_WAVE_SCHED_MODE, 0, 2)
    lines = [".long " + ", ".join(map(hex, words)) for words in start + wmmas]
    program = Program(CodeObject(kernel(lines)))
    chosen = tuple(each for each in RULES if each.default or every_rule)
    quick, plain = (
        Patcher(rules, Options()).run(program)
        for rules in (chosen, tuple(each._replace(shortcut=None) for each in chosen))
    )
    assert [quick.outcomes[kind] for kind in quick.kinds] == [plain.outcomes[kind] for kind in plain.kinds]
