"""As much of FlatBuffers as it takes to find a vector of bytes, and to put a longer one in its place.

A reference is a forward distance, so a vector that outgrows its place can go at the buffer's end.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from hotswap.containers.base import Buffer, Unmovable, check_count
from hotswap.errors import BadInput

ALIGNMENT = 64  # of IREE's data. A buffer grows by a multiple of it, so what follows stays aligned.
WORD = 4


class Field(NamedTuple):
    """Where a little-endian number is."""

    at: int
    width: int

    def write(self, data: bytearray, value: int) -> None:
        if value >= 1 << 8 * self.width:
            raise Unmovable(f"an IREE module would outgrow a field of {8 * self.width} bits")
        data[self.at : self.at + self.width] = value.to_bytes(self.width, "little")


class Vector(NamedTuple):
    reference: Field
    start: int  # just after its length
    end: int


class Reader:
    """Every position counts from the start of `data`, and is checked."""

    def __init__(self, data: Buffer, what: str) -> None:
        self.data, self._what = memoryview(data), what

    def damaged(self, reason: str) -> BadInput:
        return BadInput(f"{self._what} is damaged: {reason}")

    def view(self, start: int, end: int) -> memoryview:
        if not 0 <= start <= end <= len(self.data):
            raise self.damaged("it is cut short, or refers to something outside itself")
        return self.data[start:end]

    def number(self, at: int, width: int = WORD, *, signed: bool = False) -> int:
        return int.from_bytes(self.view(at, at + width), "little", signed=signed)

    def follow(self, reference: int) -> int:
        return reference + self.number(reference)

    def field(self, table: int, slot: int, width: int = WORD) -> Field | None:
        """None where the table leaves it out, which for a number means 0."""
        vtable, entry = table - self.number(table, signed=True), WORD + 2 * slot
        offset = self.number(vtable + entry, 2) if entry < self.number(vtable, 2) else 0
        return Field(table + offset, width) if offset else None

    def tables(self, table: int, slot: int) -> list[int]:
        if (field := self.field(table, slot)) is None:
            return []
        vector = self.follow(field.at)
        check_count(count := self.number(vector), self._what)
        return [self.follow(vector + WORD * (1 + index)) for index in range(count)]

    def vector(self, table: int, slot: int) -> Vector | None:
        if (field := self.field(table, slot)) is None:
            return None
        start = self.follow(field.at) + WORD
        return Vector(field, start, start + len(self.view(start, start + self.number(start - WORD))))

    def check_apart(self, vectors: Iterable[Vector], others: Iterable[tuple[int, int]]) -> None:
        """That no byte belongs to two of them, so that writing one spoils no other."""
        spans = list(others)
        for each in vectors:
            spans += [(each.reference.at, each.reference.at + WORD), (each.start - WORD, each.end)]
        if any(start < end for (_, end), (start, _) in pairwise(sorted(spans))):
            raise self.damaged("its parts overlap")


def _erase(data: bytearray, vector: Vector) -> None:
    data[vector.start - WORD : vector.end] = bytes(WORD + vector.end - vector.start)


def replaced(original: Buffer, changes: Mapping[Vector, Sequence[Buffer]]) -> bytearray:
    """The buffer with new vectors. Zeros follow each, as a string needs, and fill the place of the old."""
    data = bytearray(original)
    for vector, parts in sorted(changes.items()):
        contents, start = b"".join(parts), vector.start
        _erase(data, vector)
        if len(contents) > vector.end - vector.start:
            data += bytes(WORD + -(len(data) + WORD) % ALIGNMENT)
            start = len(data)
            data += bytes(len(contents) + WORD)
        data[start : start + len(contents)] = contents
        Field(start - WORD, WORD).write(data, len(contents))
        vector.reference.write(data, start - WORD - vector.reference.at)
    data += bytes(-(len(data) - len(original)) % ALIGNMENT)
    return data


def remainder(original: Buffer, vectors: Iterable[Vector], fields: Iterable[Field]) -> bytes:
    """All but these vectors and fields, in a form that `replaced` does not change."""
    data = bytearray(original)
    for vector in vectors:
        _erase(data, vector)
        vector.reference.write(data, 0)
    for field in fields:
        field.write(data, 0)
    return bytes(data.rstrip(b"\0"))
