"""Tells whether an archive or a stream may hold GPU code, in one pass and without keeping its contents.

It says no only if it has seen every byte that can be unpacked. What it says yes to is opened, and any
damage is reported then.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from hotswap.containers import formats
from hotswap.containers.archives import static_library, streams, tar_headers, zip_archive, zip_records
from hotswap.containers.archives.cursor import Cursor, CutShort, Damaged, gather, in_pieces
from hotswap.containers.base import HEAD_BYTES, MOST_NESTING, Buffer, check_count, machine

# The start of an ELF file for the HSA ABI, and of a compressed bundle. A plain bundle holds the former.
SIGNS = re.compile(rb"\x7fELF\x02\x01\x01\x40"), re.compile(rb"CCOB[\x01-\x03]\x00")
LONGEST_SIGN = 8
SMALLEST_PACKED_OBJECT = 512


class _Found(Exception):
    """Ends the pass, from any depth."""


def may_hold_code(data: Buffer) -> bool:
    try:
        _Probe(len(data)).search_file(memoryview(data))
    except _Found:
        return True
    return False


def _watched(pieces: Iterable[Buffer]) -> Iterator[Buffer]:
    before = b""
    for piece in pieces:
        seam = before + bytes(piece[:LONGEST_SIGN])
        if any(sign.search(seam) or sign.search(piece) for sign in SIGNS):
            raise _Found
        before = (before + bytes(piece[-LONGEST_SIGN:]))[-LONGEST_SIGN:]
        yield piece


def _up_to_damage(pieces: Iterable[Buffer], source: Cursor | None = None) -> Iterator[Buffer]:
    """Damage may hide code if it is within a container, or if the stream ends before it shows what it is."""
    head = b""
    try:
        for piece in pieces:
            head += bytes(piece[: HEAD_BYTES - len(head)])
            yield piece
    except streams.Trailing:
        return
    except CutShort:
        if not head and source and source.position >= SMALLEST_PACKED_OBJECT:
            raise _Found from None
    except Damaged:
        if formats.has_magic(head):
            raise _Found from None


class _Probe:
    def __init__(self, file_size: int) -> None:
        self._allowance = streams.Allowance(file_size)
        self._members = 0

    def search_file(self, data: memoryview) -> None:
        if data[:4] == zip_records.LOCAL_MAGIC and not tar_headers.has_magic(bytes(data[:HEAD_BYTES])):
            self._zip(data, 0)
        else:
            self._search(in_pieces([data]), 0)

    def _search(self, pieces: Iterable[Buffer], depth: int) -> None:
        """Bytes that have not been watched for signs yet."""
        source = Cursor(_watched(self._allowance.charged(pieces)))
        self._look_into(source, depth)
        for _ in source.pieces():
            pass

    def _look_into(self, source: Cursor, depth: int) -> None:
        self._members += 1
        check_count(self._members // MOST_NESTING, "an archive, with those inside it,")
        head = source.peek(HEAD_BYTES)
        if machine(head) is not None:
            raise _Found
        if head.startswith(b"\x7fELF") or not formats.has_magic(head):
            return  # Any code in a host file shows its signs.
        if depth >= MOST_NESTING:
            raise _Found
        if tar_headers.has_magic(head):
            self._tar(source, depth)
        elif codec := streams.codec_of(head):
            self._search(_up_to_damage(streams.decoded(codec, source), source), depth + 1)
        elif head.startswith(static_library.MAGIC):
            with suppress(Damaged):
                for entry in static_library.entries(source):
                    self._look_into(Cursor(source.pieces(entry.size)), depth + 1)
        elif head.startswith(zip_records.LOCAL_MAGIC):
            self._zip(gather(source.pieces()), depth)
        elif formats.reader_of(gather(source.pieces())):
            raise _Found

    def _tar(self, source: Cursor, depth: int) -> None:
        """Like tar itself, it goes on from the next header after one that is damaged."""
        while block := source.peek(tar_headers.BLOCK):
            if not tar_headers.has_magic(block):
                source.take(tar_headers.BLOCK)
                continue
            with suppress(Damaged):
                for entry in tar_headers.entries(source):
                    self._look_into(Cursor(source.pieces(entry.stored_size)), depth + 1)

    def _zip(self, data: memoryview, depth: int) -> None:
        try:
            archive = zip_archive.Zip(data)
        except Damaged:
            self._salvage(data, depth)
            return
        for entry in archive.entries:
            if not zip_archive.is_readable(entry) and entry.size >= zip_archive.SMALLEST_OBJECT:
                raise _Found
            self._search(_up_to_damage(archive.pieces(entry)), depth + 1)

    def _salvage(self, data: memoryview, depth: int) -> None:
        """Without a directory, members are found by their own headers."""
        position, header = 0, re.compile(re.escape(zip_records.LOCAL_MAGIC) + rb".{26}", re.DOTALL)
        while match := header.search(data, position):
            _, _, _, method, _, _, packed_size, _, *lengths = zip_records.LOCAL.unpack(match[0])
            position = match.end() + sum(lengths)
            if method == zip_archive.STORED:
                self._look_into(Cursor([data[position : position + packed_size]]), depth + 1)
                position += packed_size
            elif decode := zip_archive.DECODERS.get(method):
                source = Cursor([data[position:]])
                self._search(_up_to_damage(streams.checked(decode(source), zip_records.WHAT)), depth + 1)
                position += source.position
