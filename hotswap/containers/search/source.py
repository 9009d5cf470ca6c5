"""Bytes in memory or in a file, read a piece at a time. A file is never mapped, since it may shrink."""

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from hotswap.containers.base import Buffer

PIECE = 1 << 18  # stays in the processor's cache while it is compared several times
OVERLAP = 16  # longer than any signature
LONGEST_READ = 1 << 30  # one call of the system gives at most 2 GiB
FEW_BYTES, FEW_PAIRS = 1 << 13, 16  # for which NumPy is not worth calling
# An ELF file's magic, the end of that as MLIR escapes it, and a compressed bundle's. The objects of a
# plain bundle are found by their own.
MAGICS = (b"\x7fELF", b"FELF", b"CCOB")
WORDS = np.frombuffer(b"".join(MAGICS), "<u4")
# Wherever a magic starts, one of these pairs within it lies at an even offset.
PAIRS = np.frombuffer(b"ELLFCOOB", "<u2")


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


def magics(piece: Buffer) -> list[int]:
    if len(piece) < FEW_BYTES:
        text = bytes(piece)
        if text.find(b"ELF") < 0 and text.find(b"CCOB") < 0:
            return []
    pairs = np.frombuffer(piece, "<u2", len(piece) // 2)
    seen = pairs == PAIRS[0]
    for pair in PAIRS[1:]:
        seen |= pairs == pair
    if not seen[seen.argmax()]:  # faster than `nonzero`
        return []
    even = 2 * seen.nonzero()[0]
    if len(even) <= FEW_PAIRS:
        starts = [start for at in even.tolist() for start in (at - 2, at - 1)]
        return [start for start in starts if start >= 0 and bytes(piece[start : start + 4]) in MAGICS]
    words = np.ndarray(len(piece) - 3, "<u4", piece, strides=1)
    near = np.concatenate((even - 2, even - 1))
    near = near[(near >= 0) & (near < len(words))]
    found = words[near]
    return sorted(near[(found == WORDS[0]) | (found == WORDS[1]) | (found == WORDS[2])].tolist())
