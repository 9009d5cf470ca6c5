import random

import msgpack
import pytest
from elf.helpers import (
    GROW,
    NEW_SEGMENT,
    descriptor_offset,
    document,
    edit_everything,
    elf,
    kernels,
    poke,
    section,
    symbol,
    with_notes,
    with_section,
    with_segment,
    with_symbol,
)

from hotswap.elf import CodeObject
from hotswap.errors import BadInput
from support import fixture

GOOD = fixture("calls")
TEXT, RELA = section(GOOD, ".text"), section(GOOD, ".rela.dyn")
ENTRY_OFFSET = descriptor_offset(GOOD, "direct") + 16
DIRECT, DESCRIPTOR = symbol(GOOD, "direct")["st_value"], symbol(GOOD, "direct.kd")["st_value"]
TEXT_SEGMENT = 2

DAMAGED = {
    "the file is empty": b"",
    "not an ELF file": b"#!/bin/sh\n" * 10,
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "too few for an ELF header": GOOD[:40],
    "32-bit": poke(GOOD, 4, "B", 1),
    "big-endian": poke(GOOD, 5, "B", 2),
    "unlinked": poke(GOOD, 16, "H", 1),
    "type 4 is not a loadable": poke(GOOD, 16, "H", 4),
    "for x86-64": poke(GOOD, 18, "H", 62),
    "built for gfx942, not gfx1250": fixture("reverse_gfx942"),
    r"unknown GPU \(machine 0xfe\)": poke(GOOD, 48, "B", 0xFE),
    "OS ABI 65": poke(GOOD, 7, "B", 65),
    "program header table lies outside": poke(GOOD, 32, "Q", 2**64 - 1),
    "section header table lies outside": GOOD[:-1],
    "no section headers": poke(GOOD, 60, "H", 0),
    "1000 program headers; the limit is 256": poke(GOOD, 56, "H", 1000),
    "no table of section names": poke(GOOD, 62, "H", 99),
    "segment 2 lies outside the file": with_segment(GOOD, TEXT_SEGMENT, offset=len(GOOD)),
    "larger in the file than in memory": with_segment(GOOD, TEXT_SEGMENT, memory_size=4),
    "48-bit address space": with_segment(GOOD, TEXT_SEGMENT, memory_size=2**63),
    "not in ascending order": with_segment(GOOD, TEXT_SEGMENT, address=2**30),
    "section 8 lies outside the file": with_section(GOOD, ".text", size=len(GOOD)),
    "name of section 8": with_section(GOOD, ".text", name=2**20),
    ".text and section .comment overlap in the file": with_section(
        GOOD, ".comment", offset=TEXT["sh_offset"] + 4
    ),
    "overlap in memory": with_section(GOOD, ".data", address=TEXT["sh_addr"]),
    "no segment loads section .text": with_section(GOOD, ".text", address=2**30),
    "disagree on where section .text": with_segment(GOOD, TEXT_SEGMENT, offset=0),
    ".symtab is not a table": with_section(GOOD, ".symtab", entry_size=16),
    ".symtab has no string table": with_section(GOOD, ".symtab", link=1),
    "more local symbols": with_section(GOOD, ".symtab", info=1000),
    "name lies outside section .strtab": with_symbol(GOOD, "sum", name=2**20),
    "sum is in a section that does not exist": with_symbol(GOOD, "sum", section=99),
    "sum lies outside its section": with_symbol(GOOD, "sum", size=2**63),
    "sum is a function that is not aligned": with_symbol(GOOD, "sum", value=TEXT["sh_addr"] + 2),
    "direct: its descriptor lies outside": with_symbol(GOOD, "direct.kd", value=DESCRIPTOR + 100, size=0),
    "direct: its entry lies outside the code": poke(GOOD, ENTRY_OFFSET, "q", 2**63 - 1),
    "direct: its entry is not aligned": poke(GOOD, ENTRY_OFFSET, "q", DIRECT - DESCRIPTOR + 2),
    "rela.dyn lies outside the loaded image": poke(GOOD, RELA["sh_offset"], "Q", 2**40),
    "names a symbol that does not exist": poke(GOOD, RELA["sh_offset"] + 12, "I", 99),
    "a note runs past the end": poke(GOOD, section(GOOD, ".note")["sh_offset"] + 4, "I", 2**31),
}

# A document whose only kernel is a map of one pair, which follows.
ONE_PAIR = msgpack.packb(document({}))[:-1] + b"\x81"
MALFORMED = {
    "empty": (b"", "cut short"),
    "cut short": (msgpack.packb(document({".name": "k0"}))[:-1], "cut short"),
    "huge array": (b"\x81\xa1a\xdd\xff\xff\xff\xff", "cut short"),
    "reserved tag": (b"\xc1", "not MessagePack"),
    "trailing bytes": (b"\x80\x01", "bytes follow"),
    "array for a document": ([], "the document is not a map"),
    "array key": (b"\x81\x91\x01\x01", "key is not a string"),
    "map key": (b"\x81\x80\x01", "key is not a string"),
    "array key in a kernel": (ONE_PAIR + b"\x90\x01", "key is not a string"),
    "map key in an argument": (ONE_PAIR + b"\xa5.args\x91\x81\x80\x01", "map key"),
    "array key in an unknown field": (ONE_PAIR + b"\xa1x\x81\x90\x01", "map key"),
    "nested 40 deep": (ONE_PAIR + b"\xa1x" + b"\x91" * 40 + b"\x01", "nested more than 32 deep"),
    "nested 3000 deep": (b"\x81\xa1x" + b"\x91" * 3000 + b"\x01", "nested more than 32 deep"),
    "map for kernels": ({"amdhsa.kernels": {}}, "amdhsa.kernels is not an array"),
    "integer for a kernel": (document(1), "entry is not a map"),
    "string for a count": (document({".sgpr_count": "8"}), ".sgpr_count is not an integer"),
    "boolean for a size": (document({".kernarg_segment_size": True}), "size is not an integer"),
    "negative count": (document({".vgpr_count": -1}), ".vgpr_count is out of range"),
    "huge count": (document({".sgpr_count": 2**64 - 1}), ".sgpr_count is out of range"),
    "negative count after a like entry": (
        document(*({".args": [], ".vgpr_count": count} for count in (1, 1, -1))),
        ".vgpr_count is out of range",
    ),
    "bad argument after a good one": (
        document({".name": "a", ".args": [{".offset": 1}]}, {".name": "a", ".args": [{".offset": True}]}),
        ".offset is not an integer",
    ),
    "integer for a symbol": (document({".symbol": 1}), ".symbol is not a string"),
    "integer for an argument": (document({".args": [1]}), ".args is not an array of maps"),
    "string for an offset": (document({".args": [{".offset": "0"}]}), ".offset is not an integer"),
}


@pytest.mark.parametrize("cause", DAMAGED)
def test_the_error_names_the_cause(cause):
    with pytest.raises(BadInput, match=cause):
        CodeObject(DAMAGED[cause])


@pytest.mark.parametrize("case", MALFORMED)
def test_malformed_metadata_is_a_parse_error(case):
    note, cause = MALFORMED[case]
    with pytest.raises(BadInput, match=f"^malformed metadata: .*{cause}"):
        CodeObject(with_notes(note))


def test_a_name_from_the_input_cannot_add_a_line_to_the_error():
    data = with_symbol(GOOD, "sum", size=2**20).replace(b"sum\0", b"s\nm\0")
    with pytest.raises(BadInput, match=r"^symbol s\\nm lies"):
        CodeObject(data)


def test_every_truncation_is_bad_input():
    data = fixture("handwritten")
    for length in range(len(data)):
        with pytest.raises(BadInput):
            CodeObject(data[:length])


def read_everything(data):
    obj = CodeObject(data)
    found = obj.kernels
    results = [obj.data_in_code, obj.code_pointers, obj.revisions, *map(obj.words, obj.sections)]
    results += found.sgpr_counts, found.vgpr_counts, found.max_workgroup_sizes
    results += [(obj.functions.name(row), obj.read(at, 1)) for row, at in enumerate(obj.functions.addresses)]
    results += [
        (found.index(found.name(i)), found.descriptor(i), found.metadata(i)) for i in range(len(found))
    ]
    return results


def mutants(data, count, seed):
    """Copies with a few fields changed, in the parts that the reader interprets."""
    rng, file = random.Random(seed), elf(data)
    parts = [(0, 64), (64, 56 * file["e_phnum"]), *[(file["e_shoff"], 64 * file["e_shnum"])] * 3]
    names = ".note", ".symtab", ".dynsym", ".rela.dyn", ".rodata", ".strtab"
    parts += [(s["sh_offset"], s["sh_size"]) for s in file.iter_sections() if s.name in names]
    for _ in range(count):
        mutant = bytearray(data)
        for _ in range(rng.choice((1, 1, 2, 4))):
            (start, size), width = rng.choice(parts), rng.choice((1, 1, 2, 4, 8))
            at = start + rng.randrange(size // width) * width
            old = int.from_bytes(mutant[at : at + width], "little")
            nearby = old + rng.choice((-64, -4, -1, 1, 4, 64)), old ^ 1 << rng.randrange(8 * width)
            value = rng.choice((0, -1, 1 << 8 * width - 1, rng.randrange(20), rng.getrandbits(64), *nearby))
            mutant[at : at + width] = (value % (1 << 8 * width)).to_bytes(width, "little")
        yield bytes(mutant)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("data", [GOOD, kernels(2, vgprs=8, bss=8)], ids=["linked by lld", "marked B0"])
def test_a_damaged_file_is_bad_input_or_else_can_be_read_and_edited(data):
    accepted = 0
    for mutant in mutants(data, 800, seed=1250):
        try:
            read_everything(mutant)
        except BadInput as error:
            assert str(error).isprintable()
        else:
            accepted += 1
            read_everything(edit_everything(mutant, (GROW, NEW_SEGMENT)[accepted % 2]))
    assert 100 < accepted < 700
