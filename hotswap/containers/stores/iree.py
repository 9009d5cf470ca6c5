"""IREE modules: a FlatBuffer, then external data, often with ZIP records between them.

The members are the segments of read-only data. An external one grows where it is, and pushes the rest along
by a multiple of `ALIGNMENT`. An embedded one goes to the FlatBuffer's end, which does the same.
"""

import re
import zlib
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from hotswap.containers.base import Buffer, Container, Outline, size_of
from hotswap.containers.stores import flatbuffer, iree_zip
from hotswap.containers.stores.flatbuffer import ALIGNMENT, WORD, Field, Reader, Vector
from hotswap.errors import BadInput

WHAT = "an IREE module"
SEGMENTS_SLOT = 9  # in the root table
EMBEDDED_SLOT, OFFSET_SLOT, LENGTH_SLOT = 2, 3, 4  # in a segment's
GFX1250_HEADER = re.compile(rb"\x7fELF.{14}\xe0\0.{28}\x49", re.DOTALL)


class External(NamedTuple):
    offset: Field | None  # from the start of the external data
    length: Field | None
    start: int
    end: int


def recognises(data: Buffer) -> bool:
    """One that cannot be read, as another version's may not be, matters only if it has gfx1250 code."""
    try:
        reader = Reader(data, WHAT)
        if bytes(reader.view(_start(reader) + 8, _start(reader) + 12)) != b"IREE":
            return False
    except BadInput:
        return False
    try:
        Module(data)
    except BadInput:
        return GFX1250_HEADER.search(data) is not None
    return True


def open_container(data: Buffer) -> Container:
    return Module(data)


def _start(reader: Reader) -> int:
    """Of the FlatBuffer's length."""
    return iree_zip.data_start(reader, 0) if reader.data[:4] == iree_zip.LOCAL else 0


class Module:
    def __init__(self, data: Buffer) -> None:
        self._file = file = Reader(data, WHAT)
        self._length = Field(_start(file), WORD)
        root = self._length.at + WORD
        self._end = root + file.number(*self._length)
        self._front = front = Reader(file.view(0, self._end), WHAT)
        self._base = self._end + -self._end % ALIGNMENT
        self._segments = [self._segment(table) for table in front.tables(front.follow(root), SEGMENTS_SLOT)]
        self._embedded = [each for each in self._segments if isinstance(each, Vector)]
        self._external = [each for each in self._segments if isinstance(each, External)]
        self._zip = iree_zip.read_records(file) if self._length.at else iree_zip.Records([], [])
        self._zip_members = {each.start: each for each in self._zip.members}
        self._fields = [self._length, *self._zip.fields()]
        self._fields += [field for each in self._external for field in (each.offset, each.length) if field]
        spans = [(each.start, each.end) for each in self._external if each.start < each.end]
        file.check_apart(self._embedded, [*spans, *((at, at + width) for at, width in self._fields)])
        # The FlatBuffer's own member may leave out its last word.
        expected = {*spans, (self._length.at, self._end), (self._length.at, self._end - WORD)}
        if any(
            each.start < each.end and (each.start, each.end) not in expected for each in self._zip.members
        ):
            raise file.damaged("a ZIP member is none of its segments")
        if any(at < self._end < at + width for at, width in self._fields):
            raise file.damaged("a field lies across the end of its FlatBuffer")
        self.names: Sequence[str] = [f"segment {number}" for number in range(len(self._segments))]

    def head(self, member: int) -> Buffer:
        return self._file.view(self._segments[member].start, self._segments[member].end)

    def read(self, member: int) -> Buffer:
        if (contents := self.head(member)) and not self._has_right_checksum(self._segments[member].start):
            raise self._file.damaged(f"the CRC-32 of {self.names[member]} is wrong")
        return contents

    def rebuild(self, changes: Mapping[int, Sequence[Buffer]]) -> list[Buffer]:
        if not self._has_right_checksum(self._length.at):
            raise self._file.damaged("the CRC-32 of its FlatBuffer is wrong")
        changed = {self._segments[member]: parts for member, parts in changes.items()}
        embedded = {each: parts for each, parts in changed.items() if isinstance(each, Vector)}
        external = {each: parts for each, parts in changed.items() if isinstance(each, External)}
        front = flatbuffer.replaced(self._front.data, embedded)
        growth = {self._end: len(front) - self._end}  # by the end of what grows
        replacements: dict[tuple[int, int], Sequence[Buffer]] = {(0, self._end): [front]}
        for segment, parts in external.items():
            more = size_of(parts) - (segment.end - segment.start)
            growth[segment.end] = growth.get(segment.end, 0) + more + -more % ALIGNMENT
            replacements[segment.start, segment.end] = [*parts, bytes(-more % ALIGNMENT)]

        def write(field: Field, value: int) -> None:
            if field.at < self._end:
                field.write(front, value)
            else:
                Field(0, field.width).write(encoded := bytearray(field.width), value)
                replacements[field.at, field.at + field.width] = [encoded]

        moved = _mover(growth)
        write(self._length, len(front) - self._length.at - WORD)
        for segment in self._external:
            if segment.offset:
                write(segment.offset, moved(segment.start) - moved(self._base))
            if segment.length and segment in external:
                write(segment.length, size_of(external[segment]))
        for field in self._zip.offsets:
            write(field, moved(self._file.number(*field)))
        contents = {segment.start: parts for segment, parts in external.items()}
        if first := self._zip_members.get(self._length.at):
            contents[first.start] = [front[first.start : first.end + len(front) - self._end]]
        for start in contents.keys() & self._zip_members.keys():
            for field in self._zip_members[start].sizes:
                write(field, size_of(contents[start]))
            for field in self._zip_members[start].checksums:
                write(field, zlib.crc32(b"".join(contents[start])))
        result, position = list[Buffer](), 0
        for (start, end), parts in sorted(replacements.items()):
            result += [self._file.data[position:start], *parts]
            position = end
        return [part for part in (*result, self._file.data[position:]) if len(part)]

    def outline(self) -> Outline:
        front = flatbuffer.remainder(
            self._front.data, self._embedded, [field for field in self._fields if field.at < self._end]
        )
        spans = [(each.start, each.end) for each in self._external if each.start < each.end]
        spans += [(at, at + width) for at, width in self._fields if at >= self._end]
        bounds = [(0, self._end), *sorted(spans), (len(self._file.data), 0)]
        between = [
            bytes(self._file.data[end:start]).lstrip(b"\0") for (_, end), (start, _) in pairwise(bounds)
        ]
        alignments = [each.start % ALIGNMENT for each in self._external]
        faults = (
            [] if self._has_right_checksum(self._length.at) else ["the CRC-32 of its FlatBuffer is wrong"]
        )
        return Outline((front, between, alignments), faults)

    def _segment(self, table: int) -> Vector | External:
        if embedded := self._front.vector(table, EMBEDDED_SLOT):
            return embedded
        offset, length = self._front.field(table, OFFSET_SLOT, 8), self._front.field(table, LENGTH_SLOT, 8)
        if length is None:
            return External(None, None, 0, 0)
        start = self._base + (self._front.number(*offset) if offset else 0)
        return External(
            offset, length, start, start + len(self._file.view(start, start + self._front.number(*length)))
        )

    def _has_right_checksum(self, start: int) -> bool:
        if (member := self._zip_members.get(start)) is None:
            return True
        found = zlib.crc32(self._file.view(member.start, member.end))
        return all(self._file.number(*field) == found for field in member.checksums)


def _mover(growth: Mapping[int, int]) -> Callable[[int], int]:
    """From a position in the old file to the same in the new."""
    ends = sorted(growth)
    totals = [0, *accumulate(growth[end] for end in ends)]
    return lambda position: position + totals[bisect_right(ends, position)]
