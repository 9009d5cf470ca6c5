"""gzip, xz, bzip2 and zstd. Streams that follow each other are one member, and are written back as one."""

import bz2
import lzma
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import zstandard

from hotswap.containers.archives.cursor import PIECE, Cursor, CutShort, Damaged, gather, in_pieces
from hotswap.containers.base import HEAD_BYTES, MOST_BYTES, Buffer, Outline, size_of
from hotswap.errors import BadInput

MOST_EXPANSION = 100  # of a file that unpacks to more than `MOST_BYTES`
LARGEST_DICTIONARY = 2 << 30
LARGE_FOR_XZ = 64 << 20  # past this, xz's default level would take minutes
GZIP_EXTRA, GZIP_NAME = 4, 8
BZIP2_BLOCK_MAGIC = b"1AY&SY"
DAMAGE = (zlib.error, lzma.LZMAError, zstandard.ZstdError, OSError)

# Yields the contents of one stream, and leaves the cursor at its end.
Decoder = Callable[[Cursor], Iterator[bytes]]


class Trailing(Damaged):
    """The streams are whole, but something else follows them."""


def inflate(source: Cursor, window: int = -zlib.MAX_WBITS) -> Iterator[bytes]:
    decoder = zlib.decompressobj(window)
    while not decoder.eof:
        offered = source.peek(1 << 14)
        # A small first piece comes out before any damage further on can take it along.
        piece = decoder.decompress(offered, PIECE if source.position > HEAD_BYTES else HEAD_BYTES)
        source.take(len(offered) - len(decoder.unused_data if decoder.eof else decoder.unconsumed_tail))
        if not offered and not piece and not decoder.eof:
            raise EOFError
        yield piece


def unpack(source: Cursor, decoder: bz2.BZ2Decompressor | lzma.LZMADecompressor) -> Iterator[bytes]:
    offered, most = b"", HEAD_BYTES
    while not decoder.eof:
        if is_hungry := decoder.needs_input:
            source.take(len(offered))
            offered = source.peek(1 << 14)
        piece = decoder.decompress(offered if is_hungry else b"", most)
        if is_hungry and not offered and not piece and not decoder.eof:
            raise EOFError
        most = PIECE if piece else most
        yield piece
    source.take(len(offered) - len(decoder.unused_data))


def unzstd(source: Cursor) -> Iterator[bytes]:
    decoder = zstandard.ZstdDecompressor(max_window_size=LARGEST_DICTIONARY).decompressobj()
    while not decoder.eof:
        # Its output cannot be capped, but a kilobyte gives at most 32 MiB.
        if not (offered := source.peek(1024)):
            raise EOFError
        # The checksum goes in alone, so that a wrong one does not take the last block along.
        offered = offered[:-4] or offered
        piece = decoder.decompress(offered)
        source.take(len(offered) - len(decoder.unused_data))
        yield piece


def deflate(parts: Sequence[Buffer], window: int = -zlib.MAX_WBITS) -> list[bytes]:
    encoder = zlib.compressobj(wbits=window)
    return [*map(encoder.compress, in_pieces(parts)), encoder.flush()]


def _gzip(parts: Sequence[Buffer], original: Buffer) -> list[bytes]:
    """With the original's time and name. An extra field describes the old blocks, and so is left out."""
    name = b""
    if original[3] & GZIP_NAME:
        start = 12 + int.from_bytes(original[10:12], "little") if original[3] & GZIP_EXTRA else 10
        name = bytes(original[start : start + 4096]).partition(b"\0")[0] + b"\0"
    header = b"\x1f\x8b\x08" + bytes([original[3] & GZIP_NAME, *original[4:8], 0, original[9]]) + name
    first, *rest = filter(None, deflate(parts, 16 + zlib.MAX_WBITS))
    return [header, first[10:], *rest]


def _xz(parts: Sequence[Buffer], original: Buffer) -> list[bytes]:
    check = original[7] if lzma.is_check_supported(original[7]) else lzma.CHECK_CRC64
    encoder = lzma.LZMACompressor(check=check, preset=1 if size_of(parts) > LARGE_FOR_XZ else 6)
    return [*map(encoder.compress, in_pieces(parts)), encoder.flush()]


def _bzip2(parts: Sequence[Buffer], original: Buffer) -> list[bytes]:
    encoder = bz2.BZ2Compressor(original[3] - ord("0"))
    return [*map(encoder.compress, in_pieces(parts)), encoder.flush()]


def _zstd(parts: Sequence[Buffer], original: Buffer) -> list[bytes]:
    encoder = zstandard.ZstdCompressor(write_checksum=True).compressobj(size_of(parts))
    return [*map(encoder.compress, in_pieces(parts)), encoder.flush()]


class Codec(NamedTuple):
    name: str
    magics: tuple[bytes, ...]
    decode: Decoder
    encode: Callable[[Sequence[Buffer], Buffer], list[bytes]]


SKIPPABLE_FRAMES = tuple(bytes([0x50 + kind]) + b"\x2a\x4d\x18" for kind in range(16))
GZIP = Codec("gzip", (b"\x1f\x8b\x08",), lambda source: inflate(source, 16 + zlib.MAX_WBITS), _gzip)
XZ = Codec(
    "xz",
    (b"\xfd7zXZ\0",),
    lambda source: unpack(source, lzma.LZMADecompressor(lzma.FORMAT_XZ, LARGEST_DICTIONARY)),
    _xz,
)
BZIP2 = Codec("bzip2", (b"BZh",), lambda source: unpack(source, bz2.BZ2Decompressor()), _bzip2)
ZSTD = Codec("zstd", (b"\x28\xb5\x2f\xfd", *SKIPPABLE_FRAMES), unzstd, _zstd)


def codec_of(head: bytes) -> Codec | None:
    return next((codec for codec in (GZIP, XZ, BZIP2, ZSTD) if head.startswith(codec.magics)), None)


def has_sound_header(head: bytes) -> bool:
    """Whether a compressor wrote the start of it, as opposed to a file that merely has a magic."""
    codec = codec_of(head)
    if codec is GZIP:
        flags, level, system = head[3], head[8], head[9]
        return flags < 32 and level in (0, 2, 4) and (system < 20 or system == 255)
    if codec is XZ:
        return zlib.crc32(head[6:8]) == int.from_bytes(head[8:12], "little")
    if codec is BZIP2:
        return head[4:10] == BZIP2_BLOCK_MAGIC
    if head.startswith(zstandard.FRAME_HEADER):
        block = zstandard.frame_header_size(head)
        return int.from_bytes(head[block : block + 3], "little") >> 3 <= zstandard.BLOCKSIZE_MAX
    return False


def checked(pieces: Iterator[bytes], what: str) -> Iterator[bytes]:
    """Puts a decoder's failure into words."""
    try:
        yield from pieces
    except EOFError:
        raise CutShort(f"{what} is cut short") from None
    except DAMAGE as error:
        raise Damaged(f"{what} is damaged: {error}") from error


def decoded(codec: Codec, source: Cursor) -> Iterator[bytes]:
    what = f"the {codec.name} stream"
    while head := source.peek(HEAD_BYTES):
        if padding := len(head) - len(head.lstrip(b"\0")):
            source.take(padding)
        elif head.startswith(codec.magics):
            yield from checked(codec.decode(source), what)
        else:
            raise Trailing(f"{what} is followed by other bytes, which a rewrite would lose")


class Allowance:
    """How much may be unpacked from one file."""

    def __init__(self, file_size: int) -> None:
        self._limit = max(MOST_BYTES, MOST_EXPANSION * file_size)
        self._spent = 0

    def charged(self, pieces: Iterable[Buffer]) -> Iterator[Buffer]:
        for piece in pieces:
            self._spent += len(piece)
            if self._spent > self._limit:
                raise BadInput(f"it unpacks to more than the limit of {self._limit:,} bytes")
            yield piece


class Stream:
    def __init__(self, data: Buffer, codec: Codec) -> None:
        self._data, self._codec = data, codec
        self.names: Sequence[str] = [codec.name]
        # Unpacked at once, since only its end shows whether it is whole.
        self._contents = gather(Allowance(len(data)).charged(decoded(codec, Cursor([data]))))

    def head(self, member: int) -> Buffer:
        return self._contents[:HEAD_BYTES]

    def read(self, member: int) -> Buffer:
        return self._contents

    def rebuild(self, changes: Mapping[int, Sequence[Buffer]]) -> list[Buffer]:
        return [*filter(None, self._codec.encode(changes[0], self._data))]

    def outline(self) -> Outline:
        return Outline(self._codec.name)
