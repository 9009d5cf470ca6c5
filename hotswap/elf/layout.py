"""Where appended code goes in memory, and where everything goes in the file.

Invariants:
- No address that code can name changes. Only a segment holding nothing but `.dynamic` and its padding moves.
- The loaded part of the file keeps its order. Grown code opens a gap in it, a whole number of pages long.
- After it come a new segment, the sections that are not loaded, the section header table, and last
  any bytes that followed the object.
- File offsets are assigned in `Layout.to_bytes` and nowhere else.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hotswap.elf.code_object import CodeObject
from hotswap.elf.records import (
    ADDRESS_LIMIT,
    HEADER,
    PF_R,
    PF_X,
    PT_LOAD,
    PT_NOTE,
    PT_PHDR,
    SEGMENT,
    SHF_ALLOC,
    SHF_COMPRESSED,
    SHF_EXECINSTR,
    SHT_DYNAMIC,
    SHT_NOBITS,
    SHT_NOTE,
    SHT_PROGBITS,
    STT_SECTION,
    SYMBOL,
    Buffer,
    Section,
    Segment,
    align,
    splice,
)

NEW_SECTION = ".text.hotswap"
UNLIMITED = ADDRESS_LIMIT
PAGE, LARGEST_PAGE = 1 << 12, 1 << 21
CODE_ALIGNMENT = 256
S_CODE_END = (0xBF9F0000).to_bytes(4, "little")


class Room(NamedTuple):
    """An address at which appended code can start, and how many bytes fit there."""

    address: int
    capacity: int


def growth_room(obj: CodeObject) -> Room | None:
    """The room directly after the last code section, if its segment can grow."""
    if not obj.code_sections:
        return None
    code = obj.code_sections[-1]
    home = _home(obj, code)
    if home.end != code.end or home.file_end != code.file_end or _page_size(obj) > LARGEST_PAGE:
        return None
    if any(segment.offset < code.file_end < segment.file_end for segment in obj.segments):
        return None
    movable = _movable_segment(obj)
    fixed = [s.address for s in obj.loads if s != movable]
    fixed += [s.address for s in obj.sections if s.allocated and not (movable and _holds(movable, s))]
    address = align(code.end, 4)
    limit = min((start for start in fixed if start >= code.end), default=address + UNLIMITED)
    capacity = (limit - address) // 4 * 4
    return Room(address, capacity) if capacity > 0 else None


def front_room(obj: CodeObject) -> Room:
    """The unused addresses directly before the first code section, if that opens its segment."""
    code = obj.code_sections[0]
    home = _home(obj, code)
    is_first = (home.address, home.offset) == (code.address, code.offset) and home != obj.loads[0]
    is_shared = any(segment.offset < code.offset < segment.file_end for segment in obj.segments)
    if not is_first or is_shared or code.address % 4 or _page_size(obj) > LARGEST_PAGE:
        return Room(code.address, 0)
    free = max(segment.end for segment in obj.loads if segment.address < code.address)
    capacity = max(0, code.address - free) // _front_unit(code) * _front_unit(code)
    return Room(code.address - capacity, capacity)


def _front_unit(code: Section) -> int:
    """Growing by a multiple of this keeps the section as aligned as it says."""
    return align(max(code.alignment, 1), 4)


def segment_room(obj: CodeObject) -> Room:
    """The room in a new last segment, which starts with the enlarged program header table."""
    table_size = (len(obj.segments) + 1) * SEGMENT.size
    return Room(_new_segment_address(obj) + align(table_size, CODE_ALIGNMENT), UNLIMITED)


def _new_segment_address(obj: CodeObject) -> int:
    return align(obj.loads[-1].end, PAGE)


def _page_size(obj: CodeObject) -> int:
    return max(PAGE, *(segment.alignment for segment in obj.loads))


def _holds(segment: Segment, section: Section) -> bool:
    return section.allocated and segment.address <= section.address and section.end <= segment.end


def _home(obj: CodeObject, section: Section) -> Segment:
    return next(segment for segment in obj.loads if _holds(segment, section))


def _movable_segment(obj: CodeObject) -> Segment | None:
    """The segment of `.dynamic`, if it follows the code and holds nothing that a program can refer to."""
    dynamic = next((s for s in obj.sections if s.type == SHT_DYNAMIC and s.allocated and s.size), None)
    if dynamic is None or dynamic.address < obj.code_sections[-1].end:
        return None
    segment = _home(obj, dynamic)
    members = [section for section in obj.sections if _holds(segment, section)]
    if any(section != dynamic and section.name != ".relro_padding" for section in members):
        return None
    symbols = obj.symbols
    inside = (symbols.sections[:, None] == [section.number for section in members]).any(axis=1)
    if set(symbols.raw_names(np.flatnonzero(inside & (symbols.types != STT_SECTION)))) - {b"_DYNAMIC"}:
        return None
    named = np.concatenate([obj.relocations["offset"], obj.relocations["value"]])
    return None if ((segment.address <= named) & (named < segment.end)).any() else segment


class _Tail:
    """The parts that follow the loaded part of the original file."""

    def __init__(self, offset: int) -> None:
        self.parts: list[Buffer] = []
        self._end = offset

    def add(self, contents: Buffer, alignment: int) -> int:
        """Returns the file offset of the contents."""
        offset = align(self._end, alignment)
        self.parts += bytes(offset - self._end), contents
        self._end = offset + len(contents)
        return offset


class Layout:
    """The headers and section contents of an output file, before they have file offsets."""

    def __init__(self, obj: CodeObject, contents: dict[int, Buffer]) -> None:
        self._obj = obj
        self.flags = obj.header.flags
        self.sections = list(obj.sections)
        self._segments = list(obj.segments)
        self._contents = dict(contents)
        self._growth: Buffer = b""
        self._front: Buffer = b""
        self._new_code: Buffer = b""

    def contents(self, number: int) -> Buffer:
        if number in self._contents:
            return self._contents[number]
        return self._obj.sections[number].contents(self._obj.data)

    def replace(self, number: int, contents: Buffer) -> None:
        """Give a section new contents. A loaded one that changes size leaves the image, so nothing shifts."""
        self._contents[number] = contents

    def grow_code(self, code: Buffer) -> None:
        """Append to the last code section, at the address of `growth_room`."""
        section = self._obj.code_sections[-1]
        self._growth = bytes(-section.end % 4) + code
        added = len(self._growth)
        self.sections[section.number] = section._replace(size=section.size + added)
        home = _home(self._obj, section)
        grown = home._replace(file_size=home.file_size + added, memory_size=home.memory_size + added)
        self._segments[self._segments.index(home)] = grown
        movable = _movable_segment(self._obj)
        if movable and movable.address < grown.end:
            free = max(s.end for s in self._segments if s.type == PT_LOAD and s != movable)
            page = _page_size(self._obj)
            self._move(movable, align(align(free, page) - movable.address, page))

    def grow_front(self, code: Buffer) -> None:
        """Put code before the first code section, in `front_room`. This comes after `grow_code`."""
        section = self.sections[self._obj.code_sections[0].number]
        added = -(-len(code) // _front_unit(section)) * _front_unit(section)
        self._front = S_CODE_END * ((added - len(code)) // 4) + code
        self.sections[section.number] = section._replace(
            address=section.address - added, size=section.size + added
        )
        position = self._obj.segments.index(_home(self._obj, self._obj.code_sections[0]))
        home = self._segments[position]
        self._segments[position] = home._replace(
            address=home.address - added,
            physical_address=max(0, home.physical_address - added),
            file_size=home.file_size + added,
            memory_size=home.memory_size + added,
        )

    def _move(self, moved: Segment, distance: int) -> None:
        for position, segment in enumerate(self._segments):
            if moved.address <= segment.address < moved.end:
                self._segments[position] = segment._replace(
                    address=segment.address + distance, physical_address=segment.physical_address + distance
                )
        members = [section.number for section in self._obj.sections if _holds(moved, section)]
        for number in members:
            self.sections[number] = self.sections[number]._replace(
                address=self.sections[number].address + distance
            )
        for number in self._obj.symbols.tables:
            table = np.frombuffer(self.contents(number), SYMBOL).copy()
            table["value"][(table["section"][:, None] == members).any(axis=1)] += distance
            self.replace(number, table.tobytes())

    def add_code_section(self, code: Buffer) -> None:
        """Put code in a new section and segment, at the address of `segment_room`."""
        self._new_code, number = code, self._add_header(NEW_SECTION)
        self.sections[number] = self.sections[number]._replace(
            flags=SHF_ALLOC | SHF_EXECINSTR,
            address=segment_room(self._obj).address,
            size=len(code),
            alignment=CODE_ALIGNMENT,
        )

    def add_section(self, name: str) -> int:
        """Add an empty section that is not loaded, after any new code section. Returns its number."""
        number = self._add_header(name)
        self._contents[number] = b""
        return number

    def _add_header(self, name: str) -> int:
        names, number = self._obj.header.shstrndx, len(self.sections)
        self.sections.append(
            Section(name, number, len(self.contents(names)), SHT_PROGBITS, 0, 0, 0, 0, 0, 0, 1, 0)
        )
        self.replace(names, b"".join([self.contents(names), name.encode(), b"\0"]))
        return number

    def empty(self, number: int) -> None:
        """Drop a section's contents. It keeps its header, and a loaded one keeps its place, as zeros."""
        section = self.sections[number]
        self.sections[number] = section._replace(flags=section.flags & ~SHF_COMPRESSED)
        self.replace(number, bytes(section.size if section.allocated else 0))

    def to_bytes(self) -> bytes:
        """Assign file offsets and join the parts. This uses the layout up."""
        obj = self._obj
        resized = {n for n, contents in self._contents.items() if len(contents) != self._old_size(n)}
        if not (resized or self._growth or self._front):
            packed = HEADER.pack(*obj.header._replace(flags=self.flags))
            return b"".join(splice(obj.data, [(0, HEADER.size, packed), *self._edits(self._contents)]))

        trailing = resized | {s.number for s in obj.sections[1:] if not s.allocated}
        note_segments = self._moving_note_segments(trailing)
        trailing.update(number for members in note_segments.values() for number in members)
        kept_end = max(
            obj.header.phoff + len(obj.segments) * SEGMENT.size,
            *(s.file_end for position, s in enumerate(obj.segments) if position not in note_segments),
        )
        edits = self._edits(self._contents.keys() - trailing)
        for section in (section for section in obj.sections if section.number in trailing):
            # A stale copy of the metadata would mislead anything that searches the file for it.
            if section.type == SHT_NOTE and section.file_end <= kept_end:
                edits.append((section.offset, section.file_end, bytes(section.size)))

        table_offset, gap = self._open_gaps(edits)
        tail = _Tail(kept_end + gap)
        if self._new_code:
            table_offset, table_room = self._place_new_segment(tail)
        self._place_trailing(tail, trailing, note_segments)
        section_table = tail.add(b"".join(section.pack() for section in self.sections), 8)

        table = self._program_headers()
        if self._new_code:
            table_room[: len(table)] = table
        else:
            edits.append((obj.header.phoff, obj.header.phoff + len(table), table))
        header = obj.header._replace(
            phoff=table_offset, phnum=len(self._segments), shoff=section_table, shnum=len(self.sections)
        )
        edits.append((0, HEADER.size, HEADER.pack(*header._replace(flags=self.flags))))
        return b"".join([*splice(memoryview(obj.data)[:kept_end], edits), *tail.parts, obj.trailer])

    def _old_size(self, number: int) -> int | None:
        return self._obj.sections[number].file_size if number < len(self._obj.sections) else None

    def _edits(self, numbers: Iterable[int]) -> list[tuple[int, int, Buffer]]:
        sections = (self._obj.sections[number] for number in numbers)
        return [(s.offset, s.file_end, self._contents[s.number]) for s in sections if s.file_size]

    def _moving_note_segments(self, trailing: set[int]) -> dict[int, list[int]]:
        """The note segments that lose a section. All of its sections move, so that it stays one range."""
        notes = sorted((s for s in self._obj.sections if s.type == SHT_NOTE), key=lambda s: s.offset)
        moving = {}
        for position, segment in enumerate(self._obj.segments):
            if segment.type == PT_NOTE:
                members = [s.number for s in notes if segment.offset <= s.offset < segment.file_end]
                if trailing.intersection(members):
                    moving[position] = members
        return moving

    def _open_gaps(self, edits: list[tuple[int, int, Buffer]]) -> tuple[int, int]:
        """Insert the grown code. Returns the offset of the program header table, and the gaps' size."""
        obj, page = self._obj, _page_size(self._obj)
        after, before = align(len(self._growth), page), align(len(self._front), page)
        table_offset = obj.header.phoff
        if after:
            start = obj.code_sections[-1].file_end
            edits += (start, start, self._growth), (start, start, bytes(after - len(self._growth)))
            table_offset = self._shift_offsets(start, after, table_offset)
        if before:
            code, added = obj.code_sections[0], len(self._front)
            edits.append((code.offset, code.offset, bytes(before - added) + self._front))
            table_offset = self._shift_offsets(code.offset, before, table_offset)
            offset, home = code.offset + before - added, obj.segments.index(_home(obj, code))
            self.sections[code.number] = self.sections[code.number]._replace(offset=offset)
            self._segments[home] = self._segments[home]._replace(offset=offset)
        return table_offset, after + before

    def _shift_offsets(self, start: int, gap: int, table_offset: int) -> int:
        """Of all that lies from `start` on. Returns the new offset of the program header table."""
        self.sections = [s._replace(offset=s.offset + gap) if s.offset >= start else s for s in self.sections]
        self._segments = [
            s._replace(offset=s.offset + gap) if s.offset >= start else s for s in self._segments
        ]
        return table_offset + gap * (table_offset >= start)

    def _place_new_segment(self, tail: _Tail) -> tuple[int, bytearray]:
        """Returns the offset and the bytes that the segment sets aside for the program header table."""
        section, address = self.sections[len(self._obj.sections)], _new_segment_address(self._obj)
        table_room = bytearray(section.address - address)
        offset = tail.add(table_room, PAGE)
        self.sections[section.number] = section._replace(offset=tail.add(self._new_code, 1))
        size = section.end - address
        self._segments.append(Segment(PT_LOAD, PF_R | PF_X, offset, address, address, size, size, PAGE))
        table_size = len(self._segments) * SEGMENT.size
        table = Segment(PT_PHDR, PF_R, offset, address, address, table_size, table_size, 8)
        self._segments = [table if s.type == PT_PHDR else s for s in self._segments]
        return offset, table_room

    def _place_trailing(self, tail: _Tail, numbers: set[int], note_segments: dict[int, list[int]]) -> None:
        old = self._obj.sections
        for number in sorted(numbers, key=lambda n: old[n].offset if n < len(old) else UNLIMITED + n):
            section, contents = self.sections[number], self.contents(number)
            alignment = 8 if section.entry_size > 1 else min(max(section.alignment, 1), CODE_ALIGNMENT)
            size = section.size if section.type == SHT_NOBITS else len(contents)
            section = section._replace(offset=tail.add(contents, alignment), size=size)
            if section.allocated:
                section = section._replace(flags=section.flags & ~SHF_ALLOC, address=0)
            self.sections[number] = section
        for position, members in note_segments.items():
            first, last = self.sections[members[0]], self.sections[members[-1]]
            size, alignment = last.file_end - first.offset, self._segments[position].alignment
            self._segments[position] = Segment(PT_NOTE, PF_R, first.offset, 0, 0, size, 0, alignment)

    def _program_headers(self) -> bytes:
        loads = iter(sorted((s for s in self._segments if s.type == PT_LOAD), key=lambda s: s.address))
        return b"".join(SEGMENT.pack(*(next(loads) if s.type == PT_LOAD else s)) for s in self._segments)
