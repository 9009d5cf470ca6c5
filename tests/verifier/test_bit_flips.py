"""Flips single bits of the new code. What is still accepted must be harmless, for a reason given here."""

import random

import pytest
from verifier.cases import flipped, pair

import hotswap
from hotswap.elf import CodeObject
from hotswap.isa import decode, encode

FLIPS = 60  # of each object


def instructions(data):
    """The file offset and words of each instruction, less the fill and padding, which are never reached."""
    code_object = CodeObject(data)
    (section,) = code_object.code_sections
    words, index = code_object.words(section).tolist(), 0
    while index < len(words):
        instruction = decode(words[index : index + 5])
        length = len(encode(instruction))
        if instruction.name not in ("s_nop", "s_code_end"):
            yield section.offset + 4 * index, words[index : index + length]
        index += length


def is_harmless(words, bit):
    before = decode(words)
    after = decode([word ^ (1 << bit >> 32 * part & 0xFFFFFFFF) for part, word in enumerate(words)])
    match before.name:
        case "s_branch" | "s_cbranch_scc1":  # lands a little earlier, on fill or on a wait
            return bit < 2 and after.operands[0] < before.operands[0]
        case "s_wait_alu":  # only other counters change, or it becomes a wait for everything
            needed = 0xF000 if before.operands[0] == 0x0F9F else 0x1C
            return after.name == "s_wait_idle" or (bit < 16 and not after.operands[0] & needed)
        case "v_nop":  # has no operands, so their fields mean nothing
            return after.name == "v_nop"
        case "s_wait_xcnt":  # repeats an earlier wait, or follows a tensor load
            is_wait = after.name.startswith(("s_wait_", "s_delay_alu", "s_nop"))
            return is_wait or bit in (23, 31)  # these make it write SCC or v226, which nothing reads
        case "ds_load_b32":  # loads again what the other half has loaded
            return str(after) == "ds_load_b64 v[4:5], v4"
    return False


@pytest.mark.parametrize("name", ["k128", "banks", "m32", "ds", "expert", "tensor"])
def test_only_harmless_flips_are_accepted(name):
    original, rewritten = pair(name)
    places = [(at, words, bit) for at, words in instructions(rewritten) for bit in range(32 * len(words))]
    survivors = [
        (words, bit)
        for at, words, bit in random.Random(name).sample(places, min(FLIPS, len(places)))
        if hotswap.verify(original, flipped(rewritten, at, bit)).ok
    ]
    assert [(str(decode(words)), bit) for words, bit in survivors if not is_harmless(words, bit)] == []


def test_damaged_headers_give_a_verdict_or_a_clear_error():
    original, rewritten = pair("ds")
    offsets = [*range(400), *range(CodeObject(rewritten).header.shoff, len(rewritten))]
    generator, outcomes = random.Random(0), set()
    for offset in generator.sample(offsets, 150):
        try:
            outcomes.add(hotswap.verify(original, flipped(rewritten, offset, generator.randrange(8))).ok)
        except hotswap.BadInput:
            outcomes.add(False)
    assert False in outcomes
