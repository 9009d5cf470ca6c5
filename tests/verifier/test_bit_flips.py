"""Flips single bits of the new code. What is still accepted must be harmless, for a reason given here."""

import random
import struct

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
        case "s_wait_alu" if before.operands[0] != 0x0F9F:  # vm_vsrc is still waited for
            return after.name == "s_wait_idle" or (bit < 16 and not after.operands[0] & 0x1C)
        case "v_nop":  # has no operands, so their fields mean nothing
            return after.name == "v_nop"
        # It repeats an earlier wait, or follows a DS split, or a WMMA outside expert mode.
        case "s_wait_xcnt" | "s_wait_alu" | "s_wait_dscnt":
            is_wait = after.name.startswith(("s_wait_", "s_delay_alu", "s_nop"))
            # These make it write SCC, v226 or s8, which nothing reads.
            return is_wait or bit in (23, 31) or str(after) == "s_sext_i32_i16 s8, 31"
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


PT_LOAD = 1


def loaded(data, dynamic):
    """What a loader maps, by the ELF specification alone: address, bytes, size in memory, permissions."""
    (table,), (count,) = struct.unpack_from("<Q", data, 32), struct.unpack_from("<H", data, 56)
    headers = [struct.unpack_from("<IIQQQQQ", data, table + 56 * row) for row in range(count)]
    return [
        (address, offset if address in dynamic else (offset, file_size), size, flags)
        for kind, flags, offset, address, _, file_size, size in headers
        if kind == PT_LOAD
    ]


def loads_alike(good, damaged):
    """The same kind of file, with every byte at its address, no less room and no fewer permissions."""
    is_same_kind = good[:24] == damaged[:24] and good[48:52] == damaged[48:52]
    # No kernel reads the dynamic section, so it does not matter where the file's part of its segment ends.
    dynamic = [section.address for section in CodeObject(good).sections if section.name == ".dynamic"]
    before, after = loaded(good, dynamic), loaded(damaged, dynamic)
    return (
        is_same_kind
        and len(before) == len(after)
        and all(
            old[:2] == new[:2] and old[2] <= new[2] and not old[3] & ~new[3]
            for old, new in zip(before, after, strict=True)
        )
    )


def is_accepted(original, damaged):
    try:
        return hotswap.verify(original, damaged).ok
    except hotswap.BadInput:
        return False


def test_only_header_flips_that_load_alike_are_accepted():
    original, rewritten = pair("ds")
    (count,) = struct.unpack_from("<H", rewritten, 56)
    generator = random.Random(0)
    flips = [(offset, generator.randrange(8)) for offset in range(64 + 56 * count)]
    survivors = [flip for flip in flips if is_accepted(original, flipped(rewritten, *flip))]
    assert [flip for flip in survivors if not loads_alike(rewritten, flipped(rewritten, *flip))] == []


@pytest.mark.parametrize("name", [".text", ".rodata", ".data"])
@pytest.mark.parametrize("field", [16, 24], ids=["sh_addr", "sh_offset"])
def test_every_flip_that_moves_a_loaded_section_is_rejected(name, field):
    original, rewritten = pair("ds")
    code_object = CodeObject(rewritten)
    row = [section.name for section in code_object.sections].index(name)
    at = code_object.header.shoff + 64 * row + field
    assert [bit for bit in range(64) if is_accepted(original, flipped(rewritten, at, bit))] == []


def test_accepted_flips_of_section_headers_leave_the_kernel_and_its_code_as_they_were():
    def contents(data):
        code_object = CodeObject(data)
        kernels = code_object.kernels
        return kernels.name(0), kernels.entries.tolist(), kernels.metadata(0), list(instructions(data))

    original, rewritten = pair("ds")
    generator = random.Random(0)
    offsets = generator.sample(range(CodeObject(rewritten).header.shoff, len(rewritten)), 150)
    for flip in [(offset, generator.randrange(8)) for offset in offsets]:
        if is_accepted(original, damaged := flipped(rewritten, *flip)):
            assert contents(damaged) == contents(rewritten), flip
