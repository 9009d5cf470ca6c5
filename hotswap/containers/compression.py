"""zlib and zstd, with memory that follows the real data and not the size that a header declares."""

import zlib
from collections.abc import Iterator, Sequence

from hotswap.containers.base import HEAD_BYTES, Buffer, check_size, size_of
from hotswap.errors import BadInput

ZLIB, ZSTD = 0, 1
PIECE = 1 << 22


def decompress(method: int, payload: Buffer, size: int, what: str, magic: bytes = b"") -> bytearray:
    check_size(size, what)
    result = bytearray()
    for piece in _inflate(payload, what) if method == ZLIB else _unzstd(payload, what):
        result += piece
        if len(result) > size:
            raise BadInput(f"{what} holds more than the {size:,} bytes that it declares")
        if not result.startswith(magic[: len(result)]):
            raise BadInput(f"{what} does not hold what its header says")
    if len(result) < size:
        raise BadInput(f"{what} is cut short: it holds {len(result):,} of {size:,} bytes")
    return result


def head(frame: Buffer, what: str) -> bytes:
    """The first bytes of what a zstd frame holds."""
    return next(_unzstd(frame, what, HEAD_BYTES), b"")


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


def compress(method: int, parts: Sequence[Buffer]) -> bytes:
    if method == ZLIB:
        deflater = zlib.compressobj()
        return b"".join([*map(deflater.compress, parts), deflater.flush()])
    import zstandard

    # As Clang does it. The same kernels recur for every target, far apart.
    size = size_of(parts)
    window = min(max(size - 1, 1 << 10).bit_length(), 27)
    settings = zstandard.ZstdCompressionParameters.from_level(
        3, enable_ldm=True, window_log=window, write_content_size=True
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


def _unzstd(payload: Buffer, what: str, size: int = PIECE) -> Iterator[bytes]:
    import zstandard

    try:
        reader = zstandard.ZstdDecompressor(max_window_size=1 << 31).stream_reader(memoryview(payload))
        while piece := reader.read(size):
            yield piece
    except zstandard.ZstdError as error:
        raise BadInput(f"{what} is damaged: {error}") from error


def _frame_length(data: memoryview, what: str) -> int:
    import zstandard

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
            return position + 4 * has_checksum
        if not block:
            break
    raise BadInput(f"{what} is cut short")
