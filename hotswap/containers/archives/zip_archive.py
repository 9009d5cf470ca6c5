"""ZIP files. A member that does not change is copied as it is stored, with its header."""

import lzma
import zlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from hotswap.containers.archives import manifests, streams, zip_records
from hotswap.containers.archives.cursor import Cursor, gather, span
from hotswap.containers.archives.zip_records import ENCRYPTED, SEE_ZIP64, UTF8, WHAT, Entry, damaged
from hotswap.containers.base import HEAD_BYTES, Buffer, Outline, Unmovable, check_size, size_of
from hotswap.containers.search.source import Source
from hotswap.errors import BadInput, printable

STORED, DEFLATED, BZIP2, LZMA, ZSTD, XZ = 0, 8, 12, 14, 93, 95
DEFLATE_VERSION = 20
SMALLEST_OBJECT = 1024


def _unlzma(source: Cursor) -> Iterator[bytes]:
    """After a version and a length come the properties, as at the start of a .lzma file."""
    decoder = lzma.LZMADecompressor(lzma.FORMAT_ALONE, streams.LARGEST_DICTIONARY)
    decoder.decompress(source.read(9, WHAT)[4:] + b"\xff" * 8)
    try:
        yield from streams.unpack(source, decoder)
    except EOFError:
        return  # The mark at the end is optional. The size and the CRC-32 tell if something is missing.


DECODERS: dict[int, streams.Decoder] = {
    STORED: lambda source: map(bytes, source.pieces()),
    DEFLATED: streams.inflate,
    BZIP2: streams.BZIP2.decode,
    LZMA: _unlzma,
    ZSTD: streams.ZSTD.decode,
    XZ: streams.XZ.decode,
}


def is_readable(entry: Entry) -> bool:
    return entry.method in DECODERS and not entry.flags & ENCRYPTED


class Zip:
    def __init__(self, file: Source) -> None:
        self._file = file
        self._directory = zip_records.read_directory(file)
        self.entries = self._directory.entries
        self._locals = {each: zip_records.read_local(file, each) for each in self.entries}
        spans = sorted((each.offset, self._locals[each].end) for each in self.entries)
        if any(start < end for (_, end), (start, _) in pairwise([*spans, (self._directory.start, 0)])):
            raise damaged("its members overlap")
        self._choose_members(self.entries)

    def _choose_members(self, members: list[Entry]) -> None:
        self._members = members
        self.names: Sequence[str] = [each.name for each in members]

    def head(self, member: int) -> Buffer:
        check_size(self._members[member].size, "a member of a ZIP archive")
        return Cursor(self.pieces(self._members[member])).peek(HEAD_BYTES)

    def read(self, member: int) -> Buffer:
        check_size(self._members[member].size, "a member of a ZIP archive")
        return gather(self.pieces(self._members[member]))

    def rebuild(self, changes: Mapping[int, Sequence[Buffer]]) -> list[Buffer]:
        manifests.check_nothing_goes_stale(self.names, changes)
        return self._with({self._members[member]: parts for member, parts in changes.items()})

    def outline(self) -> Outline:
        kept = [(each.raw_name, each.attributes, each.time, each.comment) for each in self.entries]
        return Outline((kept, self._directory.ending))

    def stored(self, entry: Entry) -> Source:
        """Neither unpacked nor checked."""
        start = self._locals[entry].data_start
        size = min(entry.packed_size, self._file.size - start)
        return Source(size, lambda at, count: self._file.fetch(start + at, count))

    def pieces(self, entry: Entry) -> Iterator[Buffer]:
        name, stored = printable(entry.name), span(self.stored(entry), 0, entry.packed_size)
        if not is_readable(entry):
            if entry.size >= SMALLEST_OBJECT:
                why = "encrypted" if entry.flags & ENCRYPTED else f"compressed by method {entry.method}"
                raise BadInput(f"{name} is {why}, so it cannot be searched")
            yield from stored
            return
        size = crc = 0
        decoder = DECODERS[entry.method if entry.packed_size else STORED]
        for piece in streams.checked(decoder(Cursor(stored)), f"{name} in {WHAT}"):
            size, crc = size + len(piece), zlib.crc32(piece, crc)
            if size > entry.size:
                raise damaged(f"{name} holds more than the {entry.size:,} bytes that it declares")
            yield piece
        if (size, crc) != (entry.size, entry.crc):
            raise damaged(f"the size or the CRC-32 of {name} is wrong")

    def _with(self, changes: Mapping[Entry, Sequence[Buffer]]) -> list[Buffer]:
        parts: list[Buffer] = []
        written, copied, shift = {}, 0, 0
        for entry in sorted(self.entries, key=lambda each: each.offset):
            written[entry] = entry._replace(offset=entry.offset + shift)
            if entry in changes:
                local = self._locals[entry]
                written[entry], stored = _packed(written[entry], changes[entry])
                header = zip_records.local_header(written[entry], local.extra)
                parts += [self._file.fetch(copied, entry.offset - copied), header, *stored]
                shift += len(header) + size_of(stored) - (local.end - entry.offset)
                copied = local.end
        old = self._directory
        new = old._replace(entries=[written[each] for each in self.entries], start=old.start + shift)
        parts += [self._file.fetch(copied, old.start - copied), zip_records.write_directory(new)]
        is_aotriton = any(Cursor(contents).peek(4) == b"AKS2" for contents in changes.values())
        if is_aotriton and size_of(parts) >= SEE_ZIP64 and not old.is_zip64:
            raise Unmovable("the archive would pass 4 GiB, and AOTriton does not read ZIP64")
        return parts


def _packed(entry: Entry, contents: Sequence[Buffer]) -> tuple[Entry, Sequence[Buffer]]:
    crc = 0
    for part in contents:
        crc = zlib.crc32(part, crc)
    if entry.method == STORED:
        stored = contents
    else:
        stored = streams.deflate(contents)
        entry = entry._replace(method=DEFLATED, version=DEFLATE_VERSION)
    size, packed_size = size_of(contents), size_of(stored)
    if entry.has_wide_sizes or max(size, packed_size) >= SEE_ZIP64:
        entry = entry._replace(has_wide_sizes=True, version=zip_records.ZIP64_VERSION)
    return entry._replace(flags=entry.flags & UTF8, crc=crc, size=size, packed_size=packed_size), stored
