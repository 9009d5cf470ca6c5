"""Host executables and shared libraries that hold bundles in `.hip_fatbin`.

The HIP runtime finds each bundle through a *wrapper* in `.hipFatBinSegment`. Bundles stay in their places if
they fit; else they are packed within the section; else the whole section moves to a new segment, so tools
still find them all by its name. Whenever one moves, its wrapper, relocations and symbols follow.
"""

import hashlib
import re
import struct
from bisect import bisect_left
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from hotswap.containers import bundle
from hotswap.containers.base import Buffer, Container, Outline, Unmovable
from hotswap.elf import records
from hotswap.elf.records import (
    HEADER,
    RELA,
    SECTION,
    SEGMENT,
    SYMBOL,
    Header,
    Section,
    Segment,
    align,
    splice,
)
from hotswap.errors import BadInput

FATBIN, WRAPPERS = ".hip_fatbin", ".hipFatBinSegment"
WRAPPER = struct.Struct("<IIq8x")
HIP_MAGIC, POINTER_OFFSET = 0x48495046, 8
# R_*_RELATIVE, by e_machine: x86-64, AArch64, PowerPC64, RISC-V and LoongArch.
RELATIVE = {62: 8, 183: 1027, 21: 22, 243: 3, 258: 3}
LARGEST_GAP = 256 << 20

Edit = tuple[int, int, Buffer]


def recognises(data: Buffer) -> bool:
    if sections := read_sections(memoryview(data)):
        return any(section.name == FATBIN for section in sections)
    return _has_wrapper(data)


def open_container(data: Buffer) -> Container:
    return Host(data, read_sections(memoryview(data)))


def read_sections(data: memoryview) -> list[Section]:
    """Empty for anything but a 64-bit little-endian ELF file with a sound table of sections."""
    if len(data) < HEADER.size or bytes(data[:6]) != b"\x7fELF\x02\x01":
        return []
    header = Header._make(HEADER.unpack_from(data))
    table = data[header.shoff : header.shoff + header.shnum * SECTION.size]
    if (
        header.shentsize != SECTION.size
        or len(table) < header.shnum * SECTION.size
        or header.shstrndx >= header.shnum
    ):
        return []
    sections = [Section("", number, *fields) for number, fields in enumerate(SECTION.iter_unpack(table))]
    names = data[sections[header.shstrndx].offset : sections[header.shstrndx].file_end]
    return [
        each._replace(name=bytes(names[each.name_offset :][:64]).partition(b"\0")[0].decode("latin-1"))
        for each in sections
    ]


def _has_wrapper(data: Buffer) -> bool:
    """A file loads without its table of sections, so it may still hold code."""
    return re.search(re.escape(struct.pack("<II", HIP_MAGIC, 1)), data) is not None


class Host:
    def __init__(self, data: Buffer, sections: list[Section]) -> None:
        if not sections:
            raise BadInput("a host file with GPU code, whose table of sections is missing or damaged")
        self._data, self._sections = memoryview(data), sections
        self._header = Header._make(HEADER.unpack_from(data))
        fatbins = [section for section in sections if section.name == FATBIN]
        if len(fatbins) > 1 or any(section.file_end > len(data) for section in sections if section.file_size):
            raise BadInput(f"a section lies outside the file, or there is more than one {FATBIN}")
        self._fatbin = fatbins[0]
        contents = self._contents(self._fatbin)
        self._run = bundle.Run(contents, bundle.spans(contents))
        self.names = self._run.names
        self.head, self.read = self._run.head, self._run.read

    def rebuild(self, changes: Mapping[int, Sequence[Buffer]]) -> list[Buffer]:
        fatbin, old = self._fatbin, [start for start, _ in self._run.spans]
        starts = self._run.starts(changes, packed=False)
        if starts[:-1] != old or starts[-1] > fatbin.size:
            starts = self._run.starts(changes, packed=True)
        edits: list[Edit] = []
        tail: list[Buffer] = []
        if starts[-1] <= fatbin.size:
            address, contents = fatbin.address, self._run.laid_out(changes, starts, fatbin.file_size)
        else:
            address, edits, tail = self._new_segment(starts[-1])
            tail += self._run.laid_out(changes, starts, 0)
            # A stale copy would still be found by anything that searches the file.
            contents = [bytes(fatbin.size)]
        moves = {fatbin.address + before: address + after for before, after in zip(old, starts, strict=False)}
        if any(before != after for before, after in moves.items()):
            edits += self._repoint(moves)
        edits.sort(key=lambda edit: edit[0])
        if any(start < fatbin.file_end and fatbin.offset < end for start, end, _ in edits):
            raise BadInput(f"{FATBIN} overlaps another part of the file")
        before = splice(self._data[: fatbin.offset], [edit for edit in edits if edit[0] < fatbin.offset])
        later = [
            (a - fatbin.file_end, b - fatbin.file_end, new) for a, b, new in edits if a >= fatbin.file_end
        ]
        return [*before, *contents, *splice(self._data[fatbin.file_end :], later), *tail]

    def outline(self) -> Outline:
        """Which bundle each wrapper leads to when loaded, and everything that does not depend on where."""
        fatbin, segments = self._fatbin, self._segments()
        is_loaded = any(
            each.type == records.PT_LOAD
            and each.address - each.offset == fatbin.address - fatbin.offset
            and each.offset <= fatbin.offset
            and fatbin.file_end <= each.file_end
            for each in segments
        )
        numbers = {fatbin.address + start: number for number, (start, _) in enumerate(self._run.spans)}
        leads = [(pointer in numbers, numbers.get(pointer, pointer)) for pointer in self._pointers().values()]
        others = [each for each in self._sections if each is not fatbin]
        addresses = sorted(each.address for each in others if each.allocated and each.size)
        # A read-only segment with no other section is one that was added for the bundles.
        kept = [
            each
            for each in segments
            if each.type != records.PT_PHDR
            and (
                (each.type, each.flags) != (records.PT_LOAD, records.PF_R)
                or bisect_left(addresses, each.address) < bisect_left(addresses, each.end)
            )
        ]
        edits = sorted(self._references(numbers), key=lambda edit: edit[0])
        digests = [self._digest(each, edits) for each in others]
        return Outline((is_loaded, leads, self._header._replace(phoff=0, phnum=0), kept, others, digests))

    def _digest(self, section: Section, edits: list[Edit]) -> bytes:
        """Of the section as it would be after the edits, which are in order."""
        first, last = (
            bisect_left(edits, at, key=lambda edit: edit[0]) for at in (section.offset, section.file_end)
        )
        own = [(start - section.offset, end - section.offset, new) for start, end, new in edits[first:last]]
        hasher = hashlib.sha256()
        for part in splice(self._contents(section), own):
            hasher.update(part)
        return hasher.digest()

    def _contents(self, section: Section) -> memoryview:
        return self._data[section.offset : section.file_end]

    def _segments(self) -> list[Segment]:
        header = self._header
        table = self._data[header.phoff : header.phoff + header.phnum * SEGMENT.size]
        if header.phnum and (header.phentsize != SEGMENT.size or len(table) < header.phnum * SEGMENT.size):
            raise BadInput("the program header table lies outside the file")
        return list(map(Segment._make, SEGMENT.iter_unpack(table)))

    def _tables(self, entry: np.dtype[np.void], *types: int) -> list[tuple[Section, NDArray[np.void]]]:
        found = (section for section in self._sections if section.type in types)
        return [
            (each, np.frombuffer(self._contents(each), entry, each.size // entry.itemsize)) for each in found
        ]

    def _pointers(self) -> dict[int, int]:
        """What the pointer of each wrapper comes to, by the pointer's own address."""
        pointers = {}
        for section in (each for each in self._sections if each.name == WRAPPERS):
            contents = self._contents(section)
            for at in range(0, len(contents) - WRAPPER.size + 1, 8):
                magic, _, stored = WRAPPER.unpack_from(contents, at)
                if magic == HIP_MAGIC and section.address + at < records.ADDRESS_LIMIT:
                    pointers[section.address + at + POINTER_OFFSET] = stored
        symbols = {section.number: table for section, table in self._tables(SYMBOL, records.SHT_DYNSYM)}
        for section, table in self._tables(RELA, records.SHT_RELA):
            for entry in table[np.isin(table["offset"], list(pointers))] if section.allocated else ():
                named = symbols.get(section.link, np.zeros(0, SYMBOL))["value"][entry["symbol"] :][:1]
                pointers[int(entry["offset"])] = int(entry["addend"]) + int(named.sum())
        return pointers

    def _repoint(self, moves: dict[int, int]) -> list[Edit]:
        pointers, relative = self._pointers(), RELATIVE.get(self._header.machine)
        moved = {old for old, new in moves.items() if old != new}
        # A symbol plus an offset follows the symbol, which need not move as the bundle does.
        has_offset = any(
            np.isin(
                table["offset"][(table["type"] != relative) & (table["addend"] != 0)], list(pointers)
            ).any()
            for section, table in self._tables(RELA, records.SHT_RELA)
            if section.allocated
        )
        if relative is None or has_offset or not moved <= set(pointers.values()):
            raise Unmovable("a bundle must move, but no wrapper that hotswap can repoint leads to it")
        return self._references(moves)

    def _references(self, moves: dict[int, int]) -> list[Edit]:
        """The edits that change these addresses in wrappers, relocations and symbols."""
        pointers, edits = self._pointers(), list[Edit]()
        for section in (each for each in self._sections if each.name == WRAPPERS):
            for at in (
                section.offset + place - section.address
                for place in pointers
                if section.address <= place < section.end
            ):
                if (stored := int.from_bytes(self._data[at : at + 8], "little")) in moves:
                    edits.append((at, at + 8, moves[stored].to_bytes(8, "little")))
        for section, table in self._tables(RELA, records.SHT_RELA):
            is_relative = (table["type"] == RELATIVE.get(self._header.machine)) & section.allocated
            edits += _changed(section, table, "addend", is_relative, moves)
        for section, table in self._tables(SYMBOL, records.SHT_SYMTAB, records.SHT_DYNSYM):
            edits += _changed(section, table, "value", table["section"] == self._fatbin.number, moves)
        return edits

    def _new_segment(self, size: int) -> tuple[int, list[Edit], list[Buffer]]:
        """The section's new address, the edits to the headers, and what comes between the old file and it."""
        header, segments = self._header, self._segments()
        loads = [segment for segment in segments if segment.type == records.PT_LOAD]
        if not loads or header.phnum >= 0xFFFE or max(load.end for load in loads) >= records.ADDRESS_LIMIT:
            raise Unmovable(
                "the bundles outgrow their section, and the file is not one that can have another segment"
            )
        page = min(max(bundle.PAGE, *(load.alignment for load in loads)), 1 << 21)
        base, offset = loads[0].address - loads[0].offset, align(len(self._data), page)
        address = align(max(load.end for load in loads), page)
        # Linux before 5.18 takes the table's address to be its offset from the first segment's.
        if address - base - offset <= LARGEST_GAP:
            offset = max(offset, address - base)
            address = base + offset
        table_size = (len(segments) + 1) * SEGMENT.size
        room = align(table_size, bundle.PAGE)
        added = Segment(
            records.PT_LOAD, records.PF_R, offset, address, address, room + size, room + size, page
        )
        segments.insert(segments.index(loads[-1]) + 1, added)
        table = Segment(records.PT_PHDR, records.PF_R, offset, address, address, table_size, table_size, 8)
        packed = b"".join(
            SEGMENT.pack(*(table if each.type == records.PT_PHDR else each)) for each in segments
        )
        moved = self._fatbin._replace(address=address + room, offset=offset + room, size=size)
        at = header.shoff + moved.number * SECTION.size
        edits: list[Edit] = [
            (0, HEADER.size, HEADER.pack(*header._replace(phoff=offset, phnum=len(segments)))),
            (at, at + SECTION.size, moved.pack()),
        ]
        return moved.address, edits, [bytes(offset - len(self._data)), packed.ljust(room, b"\0")]


def _changed(
    section: Section, table: NDArray[np.void], field: str, eligible: NDArray[np.bool_], moves: dict[int, int]
) -> list[Edit]:
    rows = np.flatnonzero(eligible & np.isin(table[field], list(moves))).tolist()
    assert table.dtype.fields is not None
    starts = (section.offset + row * table.itemsize + table.dtype.fields[field][1] for row in rows)
    return [
        (at, at + 8, moves[int(table[field][row])].to_bytes(8, "little"))
        for at, row in zip(starts, rows, strict=True)
    ]
