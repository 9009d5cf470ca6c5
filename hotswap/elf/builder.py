"""Writes a new code object with one kernel, laid out as lld would link it."""

import struct
from typing import Any

import msgpack
import numpy as np

from hotswap.elf import records
from hotswap.elf.headers import ELFOSABI_AMDGPU_HSA, EM_AMDGPU, ET_DYN, GFX1250, MAGIC
from hotswap.elf.kernels import DESCRIPTOR, ENTRY_ALIGNMENT, SUFFIX, Descriptor
from hotswap.elf.metadata import NOTE_HEADER, NT_AMDGPU_METADATA
from hotswap.elf.records import HEADER, PF_R, PF_X, SECTION, SEGMENT, SYMBOL, Section, Segment, align

TAIL_WORDS = 96  # of s_code_end, to fill what the instruction prefetcher may read
CACHE_LINE, PAGE = 128, 0x1000
ABI_VERSION = 4  # code object version 6
ANY_XNACK_AND_SRAMECC = 0x500
SEGMENTS = 8
SHT_HASH, SHT_GNU_HASH = 5, 0x6FFFFFF6
PT_DYNAMIC, PT_GNU_STACK, PT_GNU_RELRO, PF_W = 2, 0x6474E551, 0x6474E552, 2
DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SYMENT, DT_GNU_HASH = 4, 5, 6, 10, 11, 0x6FFFFEF5
GLOBAL, STV_PROTECTED = 1 << 4, 3
LOADED, WRITABLE, CODE = records.SHF_ALLOC, records.SHF_ALLOC | 1, records.SHF_ALLOC | records.SHF_EXECINSTR

# Type, flags, linked section, alignment and entry size.
_SECTIONS = {
    "": (records.SHT_NULL, 0, "", 0, 0),
    ".note": (records.SHT_NOTE, LOADED, "", 4, 0),
    ".dynsym": (records.SHT_DYNSYM, LOADED, ".dynstr", 8, SYMBOL.itemsize),
    ".gnu.hash": (SHT_GNU_HASH, LOADED, ".dynsym", 8, 0),
    ".hash": (SHT_HASH, LOADED, ".dynsym", 4, 4),
    ".dynstr": (records.SHT_STRTAB, LOADED, "", 1, 0),
    ".rodata": (records.SHT_PROGBITS, LOADED, "", 64, 0),
    ".text": (records.SHT_PROGBITS, CODE, "", ENTRY_ALIGNMENT, 0),
    ".dynamic": (records.SHT_DYNAMIC, WRITABLE, ".dynstr", 8, 16),
    ".relro_padding": (records.SHT_NOBITS, WRITABLE, "", 1, 0),
    ".symtab": (records.SHT_SYMTAB, 0, ".strtab", 8, SYMBOL.itemsize),
    ".shstrtab": (records.SHT_STRTAB, 0, "", 1, 0),
    ".strtab": (records.SHT_STRTAB, 0, "", 1, 0),
}
_NAMES = "".join(f"{name}\0" for name in _SECTIONS).encode()


def build(name: str, code: bytes, descriptor: Descriptor, metadata: dict[str, Any]) -> bytes:
    """The descriptor's entry offset is filled in here."""
    kernel = name.encode(), code, descriptor, msgpack.packb(metadata)
    # No size depends on an address, so contents made with wrong addresses give the right layout.
    sections = _lay_out(_contents(*kernel, _lay_out({})))
    contents, table = _contents(*kernel, sections), align(sections[".strtab"].file_end, 8)
    ident = MAGIC + bytes([2, 1, 1, ELFOSABI_AMDGPU_HSA, ABI_VERSION])
    header = HEADER.pack(
        ident, ET_DYN, EM_AMDGPU, 1, 0, HEADER.size, table, GFX1250 | ANY_XNACK_AND_SRAMECC,
        HEADER.size, SEGMENT.size, SEGMENTS, SECTION.size, len(sections), sections[".shstrtab"].number,
    )  # fmt: skip
    data = header + b"".join(SEGMENT.pack(*segment) for segment in _segments(sections))
    for section in sections.values():
        data = data.ljust(section.offset, b"\0") + contents.get(section.name, b"")
    return data.ljust(table, b"\0") + b"".join(section.pack() for section in sections.values())


def _contents(
    name: bytes, code: bytes, descriptor: Descriptor, document: bytes, sections: dict[str, Section]
) -> dict[str, bytes]:
    text, rodata = sections[".text"], sections[".rodata"]
    strings = b"\0" + name + b"\0" + name + SUFFIX + b"\0"
    rows = [
        (0, 0, 0, 0, 0, 0),
        (1, GLOBAL | records.STT_FUNC, STV_PROTECTED, text.number, text.address, len(code)),
        (
            len(name) + 2,
            GLOBAL | records.STT_OBJECT,
            STV_PROTECTED,
            rodata.number,
            rodata.address,
            rodata.size,
        ),
    ]
    symbols, record = np.array(rows, SYMBOL).tobytes(), np.zeros(1, DESCRIPTOR)
    record[0] = tuple(descriptor._replace(entry_offset=text.address - rodata.address))
    tags = {
        DT_SYMTAB: sections[".dynsym"].address,
        DT_SYMENT: SYMBOL.itemsize,
        DT_STRTAB: sections[".dynstr"].address,
        DT_STRSZ: len(strings),
        DT_GNU_HASH: sections[".gnu.hash"].address,
        DT_HASH: sections[".hash"].address,
        0: 0,
    }
    note = NOTE_HEADER.pack(len(b"AMDGPU\0"), len(document), NT_AMDGPU_METADATA) + b"AMDGPU\0\0" + document
    return {
        ".note": note + bytes(-len(note) % 4),
        ".dynsym": symbols,
        ".gnu.hash": _gnu_hash_table(name, name + SUFFIX),
        ".hash": struct.pack("<6I", 1, len(rows), 1, 0, 2, 0),  # one bucket, which chains both symbols
        ".dynstr": strings,
        ".rodata": record.tobytes(),
        ".text": code + struct.pack("<I", records.S_CODE_END) * (-len(code) % CACHE_LINE // 4 + TAIL_WORDS),
        ".dynamic": b"".join(struct.pack("<QQ", *entry) for entry in tags.items()),
        ".symtab": symbols,
        ".shstrtab": _NAMES,
        ".strtab": strings,
    }


def _gnu_hash_table(*names: bytes) -> bytes:
    """One bucket, and one word of Bloom filter."""
    shift, bloom, chain = 26, 0, []
    for name in names:
        value = 5381
        for byte in name:
            value = (33 * value + byte) & 0xFFFFFFFF
        bloom |= 1 << value % 64 | 1 << (value >> shift)
        chain.append(value & ~1 | (name == names[-1]))
    return struct.pack(f"<4IQI{len(chain)}I", 1, 1, 1, shift, bloom, 1, *chain)


def _lay_out(contents: dict[str, bytes]) -> dict[str, Section]:
    """Each segment starts on a new page of memory, though not of the file."""
    names, offset, bias = list(_SECTIONS), HEADER.size + SEGMENTS * SEGMENT.size, 0
    sections = {"": Section("", *[0] * 11)}
    for number, name in enumerate(names[1:], 1):
        kind, flags, link, alignment, entry_size = _SECTIONS[name]
        offset = align(offset, alignment)
        bias += PAGE * (name in (".text", ".dynamic"))
        size = -offset % PAGE if kind == records.SHT_NOBITS else len(contents.get(name, b""))
        name_offset = _NAMES.index(f"\0{name}\0".encode()) + 1
        sections[name] = Section(
            name, number, name_offset, kind, flags, offset + bias if flags else 0,
            offset, size, names.index(link), int(name in (".dynsym", ".symtab")), alignment, entry_size,
        )  # fmt: skip
        offset = sections[name].file_end
    return sections


def _segments(sections: dict[str, Section]) -> list[Segment]:
    def covering(kind: int, flags: int, first: str, last: str, alignment: int) -> Segment:
        start, end = sections[first], sections[last]
        sizes = end.file_end - start.offset, end.end - start.address
        return Segment(kind, flags, start.offset, start.address, start.address, *sizes, alignment)

    size = SEGMENTS * SEGMENT.size
    return [
        Segment(records.PT_PHDR, PF_R, HEADER.size, HEADER.size, HEADER.size, size, size, 8),
        covering(records.PT_LOAD, PF_R, "", ".rodata", PAGE),
        covering(records.PT_LOAD, PF_R | PF_X, ".text", ".text", PAGE),
        covering(records.PT_LOAD, PF_R | PF_W, ".dynamic", ".relro_padding", PAGE),
        covering(PT_DYNAMIC, PF_R | PF_W, ".dynamic", ".dynamic", 8),
        covering(PT_GNU_RELRO, PF_R, ".dynamic", ".relro_padding", 1),
        covering(PT_GNU_STACK, PF_R | PF_W, "", "", 0),
        covering(records.PT_NOTE, PF_R, ".note", ".note", 4),
    ]
