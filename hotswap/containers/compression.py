"""zlib and zstd, with memory that follows the real data and not the size that a header declares."""

import zlib
from collections.abc import Iterator, Sequence

import numpy as np
import zstandard

from hotswap.containers.base import HEAD_BYTES, Buffer, check_size, size_of
from hotswap.errors import BadInput

ZLIB, ZSTD = 0, 1
USUAL_LEVEL = 3


def decompress(method: int, payload: Buffer, size: int, what: str, magic: bytes = b"") -> memoryview:
    check_size(size, what)
    start = head(payload, what) if method == ZSTD else next(filter(None, _inflate(payload, what)), b"")
    if not start.startswith(magic[: len(start)]):
        raise BadInput(f"{what} does not hold what its header says")
    try:
        # Pages cost nothing until they are written, and NumPy asks for huge ones. One more byte shows excess.
        room = np.empty(size + 1, np.uint8).data
    except MemoryError:
        raise BadInput(f"{what} declares {size:,} bytes, and there is no memory for that many") from None
    filled = _inflate_into(room, payload, what) if method == ZLIB else _unzstd_into(room, payload, what)
    if filled > size:
        raise BadInput(f"{what} holds more than the {size:,} bytes that it declares")
    if filled < size:
        raise BadInput(f"{what} is cut short: it holds {filled:,} of {size:,} bytes")
    return room[:size]


def head(frame: Buffer, what: str) -> bytes:
    """The first bytes of what a zstd frame holds."""
    room = memoryview(bytearray(HEAD_BYTES))
    return bytes(room[: _unzstd_into(room, frame, what)])


def stream_length(method: int, data: memoryview, size: int, what: str) -> int:
    """Of the compressed stream at the start of `data`, for a header that does not give it."""
    check_size(size, what)
    if method == ZSTD:
        return _frame_length(data, what)
    inflater, position, produced = zlib.decompressobj(), 0, 0
    try:
        while not inflater.eof and position < len(data) and produced <= size:
            produced += len(inflater.decompress(data[position : position + 4096]))
            position = min(position + 4096, len(data))
    except zlib.error as error:
        raise BadInput(f"{what} is damaged: {error}") from error
    return position - len(inflater.unused_data)


def compress(method: int, parts: Sequence[Buffer], level: int = USUAL_LEVEL) -> bytes:
    """The level is zstd's. Any above the usual one is zlib's best."""
    if method == ZLIB:
        deflater = zlib.compressobj(zlib.Z_BEST_COMPRESSION if level > USUAL_LEVEL else -1)
        return b"".join([*map(deflater.compress, parts), deflater.flush()])
    # As Clang does it. The same kernels recur for every target, far apart.
    size = size_of(parts)
    window = min(max(size - 1, 1 << 10).bit_length(), 27)
    settings = zstandard.ZstdCompressionParameters.from_level(
        level,
        source_size=size if level > USUAL_LEVEL else 0,
        enable_ldm=True,
        window_log=window,
        write_content_size=True,
    )
    compressor = zstandard.ZstdCompressor(compression_params=settings).compressobj(size)
    return b"".join([*(compressor.compress(part) for part in parts if len(part)), compressor.flush()])


def _inflate(payload: Buffer, what: str) -> Iterator[bytes]:
    inflater, view = zlib.decompressobj(), memoryview(payload)
    try:
        for start in range(0, len(view), 4096):  # zlib expands a thousandfold at most
            if not inflater.eof:
                yield inflater.decompress(view[start : start + 4096])
    except zlib.error as error:
        raise BadInput(f"{what} is damaged: {error}") from error
    if not inflater.eof:
        raise BadInput(f"{what} is cut short")


def _inflate_into(room: memoryview, payload: Buffer, what: str) -> int:
    filled = 0
    for piece in _inflate(payload, what):
        if filled + len(piece) >= len(room):
            return len(room)
        room[filled : filled + len(piece)] = piece
        filled += len(piece)
    return filled


def _unzstd_into(room: memoryview, payload: Buffer, what: str) -> int:
    filled = 0
    try:
        reader = zstandard.ZstdDecompressor(max_window_size=1 << 31).stream_reader(memoryview(payload))
        while filled < len(room) and (count := reader.readinto(room[filled:])):
            filled += count
    except zstandard.ZstdError as error:
        raise BadInput(f"{what} is damaged: {error}") from error
    return filled


def _frame_length(data: memoryview, what: str) -> int:
    try:
        head = bytes(data[:18])
        position, has_checksum = (
            zstandard.frame_header_size(head),
            zstandard.get_frame_parameters(head).has_checksum,
        )
    except zstandard.ZstdError as error:
        raise BadInput(f"{what} is damaged: {error}") from error
    while position + 3 <= len(data):
        block = int.from_bytes(data[position : position + 3], "little")
        position += 3 + (1 if block >> 1 & 3 == 1 else block >> 3)  # a run holds one byte
        if block & 1:
            return position + 4 if has_checksum else position
        if not block:
            break
    raise BadInput(f"{what} is cut short")
