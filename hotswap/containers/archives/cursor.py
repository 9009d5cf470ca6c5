"""Reads bytes that arrive in pieces, so that one parser serves both a file in memory and a stream."""

import mmap
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain

from hotswap.containers.base import Buffer
from hotswap.containers.search.source import Source
from hotswap.errors import BadInput

PIECE = 1 << 20
MOST_IN_MEMORY = 256 << 20


class Damaged(BadInput):
    """An archive or a stream breaks its format, as opposed to a limit."""


class CutShort(Damaged):
    """All is well up to where the bytes end."""


class Cursor:
    def __init__(self, pieces: Iterable[Buffer]) -> None:
        self._source = filter(len, pieces)
        self._held = memoryview(b"")
        self.position = 0

    def peek(self, count: int) -> bytes:
        while len(self._held) < count and (piece := next(self._source, None)) is not None:
            self._held = memoryview(b"".join([self._held, piece]) if self._held else piece)
        return bytes(self._held[:count])

    def take(self, most: int) -> memoryview:
        """As many as are at hand, which is none only at the end."""
        self.peek(1)
        piece, self._held = self._held[:most], self._held[most:]
        self.position += len(piece)
        return piece

    def pieces(self, count: int = 1 << 62) -> Iterator[memoryview]:
        end = self.position + count
        while self.position < end and (piece := self.take(min(end - self.position, PIECE))):
            yield piece

    def read(self, count: int, what: str) -> bytes:
        contents = b"".join(self.pieces(count))
        if len(contents) < count:
            raise CutShort(f"{what} is cut short")
        return contents

    def skip_to(self, position: int, what: str) -> None:
        while self.position < position:
            if not self.take(position - self.position):
                raise CutShort(f"{what} is cut short")


def in_pieces(parts: Iterable[Buffer]) -> Iterator[memoryview]:
    return Cursor(parts).pieces()


def span(file: Source, start: int, size: int) -> Iterator[Buffer]:
    end = min(start + size, file.size)
    return (file.fetch(at, min(PIECE, end - at)) for at in range(start, end, PIECE))


def gather(pieces: Iterable[Buffer]) -> memoryview:
    """The pieces as one buffer. A large one is a mapping of a temporary file that has no name."""
    contents, remaining = bytearray(), iter(pieces)
    for piece in remaining:
        contents += piece
        if len(contents) > MOST_IN_MEMORY:
            return _spill(chain([contents], remaining))
    return memoryview(contents)


def _spill(pieces: Iterable[Buffer]) -> memoryview:
    try:
        with tempfile.TemporaryFile() as file:
            file.writelines(pieces)
            file.flush()
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise BadInput(f"cannot unpack it to a temporary file (see TMPDIR): {error.strerror}") from error
