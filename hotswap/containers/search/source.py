"""Bytes in memory or in a file, read a piece at a time. A file is never mapped, since it may shrink."""

import os
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from hotswap.containers.base import Buffer

PIECE = 1 << 18  # stays in the processor's cache while it is compared several times
OVERLAP = 16  # longer than any signature
LONGEST_READ = 1 << 30  # one call of the system gives at most 2 GiB
FEW_BYTES, FEW_PAIRS = 1 << 12, 32  # for which NumPy is not worth calling
# An ELF file's magic, the end of that as MLIR escapes it, and a compressed bundle's. The objects of a
# plain bundle are found by their own.
MAGICS = (b"\x7fELF", b"FELF", b"CCOB")
WORDS = np.frombuffer(b"".join(MAGICS), "<u4").reshape(-1, 1)
# Wherever a magic starts, one of these pairs lies at an even offset. With each is its place in the magic.
PAIRS = list(zip(np.frombuffer(b"ELLFCOOB", "<u2"), (1, 2, 1, 2), strict=True))
SCRIPT_MAGIC, LZMA_MAGIC = b"#!", b"\x5d\0\0"
PAYLOAD_STARTS = (b"\x1f\x8b\x08", b"\xfd7zXZ\0", b"BZh", b"\x28\xb5\x2f\xfd")  # gzip, xz, bzip2 and zstd


class Source(NamedTuple):
    size: int
    fetch: Callable[[int, int], Buffer]

    @classmethod
    def of(cls, data: Buffer) -> "Source":
        view = memoryview(data)
        return cls(len(view), lambda start, size: view[start : start + size])

    @classmethod
    def of_file(cls, descriptor: int, size: int) -> "Source":
        if size <= PIECE:
            return cls.of(os.pread(descriptor, size, 0))

        def fetch(start: int, count: int) -> bytes:
            if count < LONGEST_READ:
                return os.pread(descriptor, count, start)
            with open(descriptor, "rb", closefd=False) as file:
                file.seek(start)
                return file.read(count)

        return cls(size, fetch)

    def read(self, start: int, size: int) -> bytes:
        """Fewer bytes than were asked for, if the source ends first."""
        size = min(size, self.size - start)
        return bytes(self.fetch(start, size)) if size > 0 else b""

    def find(
        self, finder: Callable[[Buffer], list[int]], start: int = 0, end: int | None = None
    ) -> Iterator[int]:
        """The offsets at which `finder` sees a signature, in order."""
        end = self.size if end is None else end
        for at in range(start, end, PIECE):
            for offset in finder(self.fetch(at, min(PIECE + OVERLAP, end - at))):
                if offset < PIECE:
                    yield at + offset


def may_have_payloads(source: Source, head: bytes) -> bool:
    """Only a script is searched for streams, so other files pay nothing."""
    return head.startswith(LZMA_MAGIC) or (head.startswith(SCRIPT_MAGIC) and any(source.find(stream_magics)))


def stream_magics(piece: Buffer) -> list[int]:
    return sorted(match.start() for magic in PAYLOAD_STARTS for match in re.finditer(re.escape(magic), piece))


def magics(piece: Buffer) -> list[int]:
    if len(piece) < FEW_BYTES:
        text = bytes(piece)
        if text.find(b"ELF") < 0 and text.find(b"CCOB") < 0:
            return []
    pairs = np.frombuffer(piece, "<u2", len(piece) // 2)
    marks = bytearray(len(pairs))  # whose `find` is several times as fast as NumPy's `nonzero`
    seen, starts = np.frombuffer(marks, bool), []
    for pair, place in PAIRS:
        np.equal(pairs, pair, seen)
        mark = -1
        for _ in range(FEW_PAIRS):
            if (mark := marks.find(1, mark + 1)) < 0:
                break
            start = 2 * mark - place
            if start >= 0 and bytes(piece[start : start + 4]) in MAGICS:
                starts.append(start)
        else:
            starts += _magics_among(piece, 2 * seen.nonzero()[0][FEW_PAIRS:] - place)
    return sorted(starts)


def _magics_among(piece: Buffer, starts: np.ndarray) -> list[int]:
    words = np.ndarray(len(piece) - 3, "<u4", piece, strides=1)
    starts = starts[starts < len(words)]
    found: list[int] = starts[(words[starts] == WORDS).any(axis=0)].tolist()
    return found
