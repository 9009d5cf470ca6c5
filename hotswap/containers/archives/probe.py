"""Tells whether an archive or a stream may hold GPU code, in one pass and without keeping its contents.

It says no only if it has seen every byte that can be unpacked. What it says yes to is opened, and any
damage is reported then.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from hotswap.containers import formats
from hotswap.containers.archives import static_library, streams, tar_headers, zip_archive, zip_records
from hotswap.containers.archives.cursor import Cursor, CutShort, Damaged, gather, span
from hotswap.containers.base import HEAD_BYTES, MOST_NESTING, Buffer, check_count, machine
from hotswap.containers.search import payloads, pickles
from hotswap.containers.search.source import LZMA_MAGIC, SCRIPT_MAGIC, Source, magics

# The start of an ELF file for the HSA ABI and of a compressed bundle, as they are and as MLIR escapes them.
SIGN = re.compile(rb"\x7fELF\x02\x01\x01@|CCOB[\x01-\x03]\x00|FELF\\02\\01\\01@|CCOB\\0[1-3]\\00")
LONGEST_SIGN = 16
SMALLEST_PACKED_OBJECT = 512


class _Found(Exception):
    """Ends the pass, from any depth."""


def may_hold_code(file: Source) -> bool:
    try:
        _Probe(file.size).search_file(file)
    except _Found:
        return True
    return False


def _has_sign(piece: Buffer) -> bool:
    return any(SIGN.match(piece, start) for start in Source.of(piece).find(magics))


def _watched(pieces: Iterable[Buffer]) -> Iterator[Buffer]:
    before = b""
    for piece in pieces:
        seam = before + bytes(piece[:LONGEST_SIGN])
        if SIGN.search(seam) or _has_sign(piece):
            raise _Found
        before = (before + bytes(piece[-LONGEST_SIGN:]))[-LONGEST_SIGN:]
        yield piece


def _up_to_damage(pieces: Iterable[Buffer], source: Cursor | None = None) -> Iterator[Buffer]:
    """Damage may hide code if it is within a container, or if the stream ends before it shows what it is."""
    head, start = b"", source.peek(SMALLEST_PACKED_OBJECT) if source else b""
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
        # bzip2 gives out a whole block, scrambled, before it finds the damage.
        is_opaque = not head or streams.codec_of(start) is streams.BZIP2
        is_stream = len(start) == SMALLEST_PACKED_OBJECT and streams.has_sound_header(start)
        if (is_opaque and is_stream) or formats.has_magic(head):
            raise _Found from None


class _Probe:
    def __init__(self, file_size: int) -> None:
        self._allowance = streams.Allowance(file_size)
        self._members = 0

    def search_file(self, file: Source) -> None:
        head = file.read(0, HEAD_BYTES)
        if head.startswith(zip_records.LOCAL_MAGIC) and not tar_headers.has_magic(head):
            self._zip(file, 0)
        else:
            self._search(span(file, 0, file.size), 0)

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
        if pickles.is_pickle(head):
            strings = pickles.strings(Source.of(gather(source.pieces())))
            if any(contents is None or _has_sign(contents) for _, contents in strings):
                raise _Found
            return
        may_have_payloads = head.startswith((SCRIPT_MAGIC, LZMA_MAGIC))
        if head.startswith(b"\x7fELF") or not (may_have_payloads or formats.has_magic(head)):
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
        elif may_have_payloads:
            file = Source.of(gather(source.pieces()))
            for _, contents in payloads.unpacked(file):
                self._search(span(Source.of(contents), 0, len(contents)), depth + 1)
            if zip_records.LOCAL_MAGIC in head:  # a zipapp
                self._zip(file, depth)
        elif head.startswith(zip_records.LOCAL_MAGIC):
            self._zip(Source.of(gather(source.pieces())), depth)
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

    def _zip(self, file: Source, depth: int) -> None:
        try:
            archive = zip_archive.Zip(file)
        except Damaged:
            self._salvage(file, depth)
            return
        for entry in archive.entries:
            if not zip_archive.is_readable(entry) and entry.size >= zip_archive.SMALLEST_OBJECT:
                raise _Found
            stored = archive.stored(entry)
            if entry.method == zip_archive.STORED and not formats.has_magic(stored.read(0, HEAD_BYTES)):
                # Damage hides nothing here, and the CRC-32 would take longer than the search.
                self._search(span(stored, 0, stored.size), depth + 1)
            else:
                self._search(_up_to_damage(archive.pieces(entry)), depth + 1)

    def _salvage(self, file: Source, depth: int) -> None:
        """Without a directory, members are found by their own headers."""
        done = 0
        for start in file.find(_local_headers):
            header = file.read(start, zip_records.LOCAL.size)
            if start < done or len(header) < zip_records.LOCAL.size:
                continue
            _, _, _, method, _, _, packed_size, _, *lengths = zip_records.LOCAL.unpack(header)
            done = start + len(header) + sum(lengths)
            if decode := zip_archive.DECODERS.get(method):
                source = Cursor(span(file, done, packed_size if method == zip_archive.STORED else file.size))
                self._search(_up_to_damage(streams.checked(decode(source), zip_records.WHAT)), depth + 1)
                done += source.position


def _local_headers(piece: Buffer) -> list[int]:
    return [match.start() for match in re.finditer(zip_records.LOCAL_MAGIC, piece)]
