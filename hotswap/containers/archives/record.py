"""A Python package's RECORD, in a wheel or installed: a path, a digest and a size for each file."""

import base64
import csv
import hashlib
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from hotswap.containers.base import Buffer, check_count
from hotswap.errors import BadInput

LARGEST_RECORD = 256 << 20
LONGEST_ROW = 1 << 16
ALGORITHMS = hashlib.algorithms_guaranteed - {"shake_128", "shake_256"}  # these two have no fixed length
ROW = re.compile(rb'(?:"[^"]*+")*+[^\r\n]*+')  # a path in quotes may hold a line break


class Row(NamedTuple):
    path: str
    digest: str  # such as "sha256=...", or empty
    size: str

    def describes(self, pieces: Iterable[Buffer]) -> bool:
        """A digest or a size that is left out is not wrong."""
        algorithm = self.digest.partition("=")[0]
        if algorithm not in ALGORITHMS:
            return True
        found = describe(self.path, pieces, algorithm)
        return found.digest == self.digest.rstrip("=") and self.size in ("", found.size)


def describe(path: str, pieces: Iterable[Buffer], algorithm: str = "sha256") -> Row:
    hasher, size = hashlib.new(algorithm), 0
    for piece in pieces:
        hasher.update(piece)
        size += len(piece)
    return Row(
        path, f"{algorithm}={base64.urlsafe_b64encode(hasher.digest()).decode().rstrip('=')}", str(size)
    )


def check_length(length: int) -> None:
    if length > LARGEST_RECORD:
        raise BadInput(f"RECORD is larger than {LARGEST_RECORD >> 20} MiB")


def rows(record: bytes) -> Iterator[Row]:
    return (row for row, _ in _located_rows(record))


def updated(record: bytes, changes: Mapping[str, Row]) -> bytes:
    """With a new row for each path in `changes` that is listed. Every other byte stays."""
    parts, position = [], 0
    for row, match in _located_rows(record):
        if row.path in changes:
            text = io.StringIO()
            csv.writer(text).writerow(changes[row.path])
            line = text.getvalue().removesuffix("\r\n").encode(errors="surrogateescape")
            parts += [record[position : match.start()], line]
            position = match.end()
    return b"".join([*parts, record[position:]])


def _located_rows(record: bytes) -> Iterator[tuple[Row, re.Match[bytes]]]:
    check_length(len(record))
    check_count(max(record.count(b"\n"), record.count(b"\r") // 2), "RECORD")
    for match in ROW.finditer(record):
        if match.end() - match.start() > LONGEST_ROW:
            raise BadInput(f"a row of RECORD is longer than {LONGEST_ROW:,} bytes")
        if match[0]:
            try:
                fields = next(csv.reader([match[0].decode(errors="surrogateescape")]))
            except csv.Error as error:
                raise BadInput(f"RECORD is damaged: {error}") from error
            yield Row(*[*fields, "", ""][:3]), match
