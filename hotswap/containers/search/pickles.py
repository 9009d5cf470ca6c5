"""Finds the strings of a pickle that are compressed or encoded. Nothing is unpickled: that runs code."""

import zlib
from collections.abc import Iterator

import numpy as np

from hotswap.containers.base import Buffer
from hotswap.containers.search.images import LONGEST_STRING
from hotswap.containers.search.source import Source

# The opcodes of strings, each with the width of the length that follows it.
BYTES, TEXT = {b"C": 1, b"B": 4, b"\x8e": 8, b"\x96": 8}, b"X"
# How a zlib stream starts. Protocol 2 stores bytes as text, which makes 0x9C and 0xDA two bytes each.
ZLIB_STARTS = (b"x\x01", b"x\x5e", b"x\x9c", b"x\xda", b"x\xc2", b"x\xc3")
STEP = 1 << 12  # zlib expands a thousandfold at most


def is_pickle(head: bytes) -> bool:
    return head[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


def strings(source: Source) -> Iterator[tuple[int, Buffer | None]]:
    """The offset and the plain contents of each, or None for contents past the limit."""
    done, has_bytes = 0, source.read(1, 1) != b"\x02"
    for start in source.find(_starts):
        if start < done:
            continue
        opcodes = BYTES if has_bytes else {TEXT: 4}
        if not (size := _declared_size(source, start, opcodes)):
            continue
        string = Source(size, lambda at, count, start=start: source.read(start + at, count))  # type: ignore[misc]
        if not has_bytes:
            string = Source.of(
                string.read(0, LONGEST_STRING).decode(errors="ignore").encode("latin-1", "ignore")
            )
        if string.read(0, 1) == b"x":
            contents = _inflate(string)
        else:  # Bytes that are stored as they are need no help to be found.
            contents = b"" if has_bytes else string.read(0, string.size)
        if contents is None or contents:
            done = start + size
            yield start, contents


def _starts(piece: Buffer) -> list[int]:
    letters = np.frombuffer(piece, np.uint8)
    seen = np.flatnonzero((letters[:-1] == ord("x")) | (letters[:-1] == 0x7F))
    pairs = letters[seen] | letters[seen + 1].astype(np.uint16) << 8
    found: list[int] = seen[np.isin(pairs, np.frombuffer(b"".join(ZLIB_STARTS) + b"\x7fE", "<u2"))].tolist()
    return found


def _declared_size(source: Source, start: int, opcodes: dict[bytes, int]) -> int:
    """Of the string that starts here, or 0 if none does."""
    before = source.read(max(start - 9, 0), min(start, 9))
    sizes = [
        int.from_bytes(before[-width:], "little")
        for opcode, width in opcodes.items()
        if before[-width - 1 : -width] == opcode
    ]
    return max((size for size in sizes if size <= source.size - start), default=0)


def _inflate(string: Source) -> Buffer | None:
    """As much as comes before any damage."""
    inflater, contents = zlib.decompressobj(), bytearray()
    for at in range(0, string.size, STEP):
        try:
            contents += inflater.decompress(string.read(at, STEP))
        except zlib.error:
            break
        if len(contents) > LONGEST_STRING:
            return None
        if inflater.eof:
            break
    return contents
