"""The records and constants of 64-bit little-endian ELF, under the specification's names."""

import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Buffer = bytes | bytearray | memoryview

HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
SEGMENT = struct.Struct("<IIQQQQQQ")
SECTION = struct.Struct("<IIQQQQIIQQ")
SYMBOL = np.dtype(
    [("name", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2"), ("value", "<i8"), ("size", "<i8")]
)
RELA = np.dtype([("offset", "<i8"), ("type", "<u4"), ("symbol", "<u4"), ("addend", "<i8")])

# The padding in code sections. This package lies below `isa`, and so names these itself.
S_CODE_END, S_NOP = 0xBF9F0000, 0xBF800000

PT_LOAD, PT_NOTE, PT_PHDR = 1, 4, 6
PF_X, PF_R = 1, 4
SHT_NULL, SHT_PROGBITS, SHT_SYMTAB, SHT_STRTAB, SHT_RELA = 0, 1, 2, 3, 4
SHT_DYNAMIC, SHT_NOTE, SHT_NOBITS, SHT_DYNSYM = 6, 7, 8, 11
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR, SHF_COMPRESSED = 1, 2, 4, 0x800
SHN_UNDEF, SHN_LORESERVE = 0, 0xFF00
STT_NOTYPE = 0
STT_OBJECT, STT_FUNC, STT_SECTION = 1, 2, 3
STB_LOCAL = 0

# Far above any GPU's memory, and low enough that sums of addresses and sizes fit in int64.
ADDRESS_LIMIT = 1 << 48


class Header(NamedTuple):
    """The ELF header."""

    ident: bytes
    type: int
    machine: int
    version: int
    entry: int
    phoff: int
    shoff: int
    flags: int
    ehsize: int
    phentsize: int
    phnum: int
    shentsize: int
    shnum: int
    shstrndx: int


class Segment(NamedTuple):
    """A program header."""

    type: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_size: int
    memory_size: int
    alignment: int

    @property
    def end(self) -> int:
        return self.address + self.memory_size

    @property
    def file_end(self) -> int:
        return self.offset + self.file_size


class Section(NamedTuple):
    """A section header, after its name and its position in the table."""

    name: str
    number: int
    name_offset: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int

    @property
    def end(self) -> int:
        return self.address + self.size

    @property
    def file_size(self) -> int:
        return 0 if self.type in (SHT_NULL, SHT_NOBITS) else self.size

    @property
    def file_end(self) -> int:
        return self.offset + self.file_size

    @property
    def allocated(self) -> bool:
        return bool(self.flags & SHF_ALLOC)

    @property
    def is_code(self) -> bool:
        return self.allocated and bool(self.flags & SHF_EXECINSTR) and self.file_size > 0

    def contents(self, data: bytes) -> memoryview:
        return memoryview(data)[self.offset : self.file_end]

    def pack(self) -> bytes:
        return SECTION.pack(*self[2:])


def align(value: int, alignment: int) -> int:
    """Round up to a multiple of `alignment`."""
    return value + -value % alignment


def locate(regions: Sequence[Section | Segment], addresses: Integers, size: int = 1) -> Integers:
    """Which of the ascending regions holds `size` bytes at each address, or -1."""
    starts = np.array([region.address for region in regions], np.int64)
    ends = np.array([*(region.end for region in regions), 0], np.int64)
    found = np.searchsorted(starts, addresses, "right") - 1
    return np.where(addresses <= ends[found] - size, found, -1)


def splice(data: Buffer, replacements: Iterable[tuple[int, int, Buffer]]) -> list[Buffer]:
    """The parts of `data` with disjoint (start, end) ranges replaced. Copies nothing."""
    view = memoryview(data)
    parts: list[Buffer] = []
    position = 0
    for start, end, replacement in sorted(replacements, key=lambda item: item[:2]):
        parts += view[position:start], replacement
        position = end
    parts.append(view[position:])
    return parts


def decode_name(name: bytes) -> str:
    return name.decode("utf-8", "backslashreplace")
