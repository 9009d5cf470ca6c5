"""The tables of a 64-bit little-endian ELF file for the host."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from hotswap.containers.base import Buffer, check_count
from hotswap.elf import records
from hotswap.elf.records import HEADER, SECTION, SEGMENT, SYMBOL, Header, Section, Segment
from hotswap.errors import BadInput

ET_REL, ET_EXEC = 1, 2
SHN_XINDEX = 0xFFFF
MOST_SEGMENTS = 1024
# R_*_RELATIVE, by e_machine: x86-64, AArch64, PowerPC64, RISC-V and LoongArch.
RELATIVE = {62: 8, 183: 1027, 21: 22, 243: 3, 258: 3}

Edit = tuple[int, int, Buffer]  # where in the file it starts and ends, and what to put there
Table = NDArray[np.void]


def read_sections(data: memoryview) -> list[Section]:
    """Empty for anything but a 64-bit little-endian ELF file with a sound table of sections."""
    if len(data) < HEADER.size or bytes(data[:6]) != b"\x7fELF\x02\x01":
        return []
    header = Header._make(HEADER.unpack_from(data))
    if header.shentsize != SECTION.size or not 0 < header.shoff <= len(data) - SECTION.size:
        return []
    # Numbers too large for the header, as in an object full of templates, are kept in the first section.
    first = Section("", 0, *SECTION.unpack_from(data, header.shoff))
    count = header.shnum or first.size
    names_number = first.link if header.shstrndx == SHN_XINDEX else header.shstrndx
    table = data[header.shoff : header.shoff + count * SECTION.size]
    if len(table) < count * SECTION.size or names_number >= count:
        return []
    check_count(count, "a table of sections")
    sections = [Section("", number, *fields) for number, fields in enumerate(SECTION.iter_unpack(table))]
    names = data[sections[names_number].offset : sections[names_number].file_end]
    return [
        each._replace(name=bytes(names[each.name_offset :][:64]).partition(b"\0")[0].decode("latin-1"))
        for each in sections
    ]


def word_edit(offset: int, value: int) -> Edit:
    return offset, offset + 8, (value % (1 << 64)).to_bytes(8, "little")


def field_offset(section: Section, table: Table, row: int, field: str) -> int:
    """Where in the file a field of a table's row is."""
    assert table.dtype.fields is not None
    return section.offset + row * table.itemsize + table.dtype.fields[field][1]


def field_edits(
    section: Section, table: Table, field: str, eligible: NDArray[np.bool_], moves: Mapping[int, int]
) -> list[Edit]:
    rows = np.flatnonzero(eligible & np.isin(table[field], list(moves))).tolist()
    return [
        word_edit(field_offset(section, table, row, field), moves[int(table[field][row])]) for row in rows
    ]


class HostFile:
    def __init__(self, data: Buffer, sections: list[Section]) -> None:
        if not sections:
            raise BadInput("a host file with GPU code, whose table of sections is missing or damaged")
        if any(section.file_end > len(data) for section in sections if section.file_size):
            raise BadInput("a section lies outside the file")
        self.data, self.sections = memoryview(data), sections
        self.header = Header._make(HEADER.unpack_from(data))
        self.is_linked = self.header.type != ET_REL
        self.relative = RELATIVE.get(self.header.machine)

    def contents(self, section: Section) -> memoryview:
        return self.data[section.offset : section.file_end]

    def segments(self) -> list[Segment]:
        header = self.header
        table = self.data[header.phoff : header.phoff + header.phnum * SEGMENT.size]
        if header.phnum and (header.phentsize != SEGMENT.size or len(table) < header.phnum * SEGMENT.size):
            raise BadInput("the program header table lies outside the file")
        if header.phnum > MOST_SEGMENTS:
            raise BadInput(f"a host file has {header.phnum:,} segments, and the limit is {MOST_SEGMENTS:,}")
        return list(map(Segment._make, SEGMENT.iter_unpack(table)))

    def tables(self, entry: np.dtype[np.void], *types: int) -> list[tuple[Section, Table]]:
        found = (section for section in self.sections if section.type in types)
        return [
            (each, np.frombuffer(self.contents(each), entry, each.size // entry.itemsize)) for each in found
        ]

    def dynamic_relocations(self) -> list[tuple[Section, Table]]:
        return [each for each in self.tables(records.RELA, records.SHT_RELA) if each[0].allocated]

    def symbol_edits(self, home: Section, moves: Mapping[int, int]) -> list[Edit]:
        """Has the symbols of a section follow these addresses."""
        return [
            edit
            for section, table in self.tables(SYMBOL, records.SHT_SYMTAB, records.SHT_DYNSYM)
            for edit in field_edits(section, table, "value", table["section"] == home.number, moves)
        ]

    def section_edit(self, section: Section) -> Edit:
        at = self.header.shoff + section.number * SECTION.size
        return at, at + SECTION.size, section.pack()
