"""tar archives. Only a changed member's size changes, so links, owners, times and attributes all stay."""

from collections.abc import Mapping, Sequence

import numpy as np

from hotswap.containers import may_hold_objects
from hotswap.containers.archives import manifests, tar_headers
from hotswap.containers.archives.cursor import Cursor
from hotswap.containers.archives.tar_headers import BLOCK, CHECKSUM, FILES, KIND, PAX, SIZE, Entry
from hotswap.containers.base import HEAD_BYTES, Buffer, Outline, check_size, size_of


class Tar:
    def __init__(self, data: Buffer) -> None:
        self._data = memoryview(data)
        self._entries = list(tar_headers.entries(Cursor([data])))
        self._files = [each for each in self._entries if each.header[KIND] in FILES]
        self.names: Sequence[str] = [each.name for each in self._files]

    def head(self, member: int) -> Buffer:
        return self._first_bytes(self._files[member], HEAD_BYTES)

    def read(self, member: int) -> Buffer:
        entry = self._files[member]
        if self._keeps_its_holes(entry):
            return self._stored(entry)
        check_size(entry.size, "a member of a tar archive")
        return self._first_bytes(entry, entry.size)

    def rebuild(self, changes: Mapping[int, Sequence[Buffer]]) -> list[Buffer]:
        manifests.check_nothing_goes_stale(self.names, changes)
        parts: list[Buffer] = []
        position = 0
        for member in sorted(changes):
            entry, size = self._files[member], size_of(changes[member])
            parts += [self._data[position : entry.start], *tar_headers.resized(entry, size)]
            parts += [*changes[member], bytes(-size % BLOCK)]
            position = entry.end
        return [*parts, self._data[position:]]

    def outline(self) -> Outline:
        rest = bytes(self._data[self._entries[-1].end if self._entries else 0 :])
        is_ended = len(rest) >= 2 * BLOCK  # how many more zeros follow is up to the writer
        return Outline(([self._kept(each) for each in self._entries], is_ended, rest.rstrip(b"\0")))

    def _kept(self, entry: Entry) -> object:
        header = bytearray(tar_headers.without_holes(entry.header))
        del header[CHECKSUM], header[SIZE]
        records = [
            (key, value)
            for each in entry.extensions
            if each.header[KIND] == PAX
            for key, value in tar_headers.pax_records(each)
            if key != b"path" and not tar_headers.is_about_storage(key)
        ]
        others = [each for each in entry.extensions if each.header[KIND] != PAX]
        holes = (entry.size, entry.extents) if self._keeps_its_holes(entry) else None
        contents = None if entry.header[KIND] in FILES else self._stored(entry)
        return entry.name, header, records, others, holes, contents

    def _keeps_its_holes(self, entry: Entry) -> bool:
        """A sparse file that will not be rewritten is read without its holes, which may be terabytes."""
        return entry.extents is not None and not may_hold_objects(self._first_bytes(entry, HEAD_BYTES))

    def _stored(self, entry: Entry) -> memoryview:
        return self._data[entry.data_start : entry.data_start + entry.stored_size]

    def _first_bytes(self, entry: Entry, count: int) -> memoryview:
        stored = self._stored(entry)
        if entry.extents is None:
            return stored[:count]
        contents = np.zeros(min(count, entry.size), np.uint8).data
        for offset, size in entry.extents:
            room = contents[offset : offset + size]
            room[:], stored = stored[: len(room)], stored[size:]
        return contents
