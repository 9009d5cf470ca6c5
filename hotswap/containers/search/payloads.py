"""Compressed streams that no format claims: those after a shell installer's script, and an `.lzma` file."""

import lzma
from collections.abc import Iterator

from hotswap.containers.archives import streams
from hotswap.containers.archives.cursor import Cursor, Damaged, gather, span
from hotswap.containers.base import HEAD_BYTES, Buffer
from hotswap.containers.search.source import LZMA_MAGIC, Source, stream_magics
from hotswap.errors import BadInput

SMALLEST_STREAM = 32  # longer than any header, and far shorter than any code
MOST_DAMAGED = 1000


def unpacked(file: Source) -> Iterator[tuple[int, Buffer]]:
    """The offset and the contents of each, up to any damage: a program may hold a magic by chance."""
    allowance, done, damaged = streams.Allowance(file.size), 0, 0

    def up_to_damage(pieces: Iterator[bytes], start: int, source: Cursor) -> Iterator[bytes]:
        nonlocal done, damaged
        try:
            yield from pieces
        except streams.Trailing:
            pass
        except Damaged:
            damaged += 1
            return  # What it has read may hold the start of a real stream.
        done = start + source.position

    for start in [0] if file.read(0, len(LZMA_MAGIC)) == LZMA_MAGIC else file.find(stream_magics):
        source = Cursor(span(file, start, file.size))
        if start >= done and (pieces := _decoder(file.read(start, HEAD_BYTES), source)):
            yield start, gather(allowance.charged(up_to_damage(pieces, start, source)))
        if damaged > MOST_DAMAGED:
            raise BadInput(f"it has more than {MOST_DAMAGED:,} damaged streams")


def _decoder(head: bytes, source: Cursor) -> Iterator[bytes] | None:
    if len(head) < SMALLEST_STREAM:
        return None
    if head.startswith(LZMA_MAGIC):
        decoder = lzma.LZMADecompressor(lzma.FORMAT_ALONE, streams.LARGEST_DICTIONARY)
        return streams.checked(streams.unpack(source, decoder), "the lzma stream")
    codec = streams.codec_of(head)
    return streams.decoded(codec, source) if codec and streams.has_sound_header(head) else None
