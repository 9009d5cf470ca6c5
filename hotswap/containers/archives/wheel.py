"""Python wheels. Nothing is extracted, so a name inside one is never used as a path."""

import base64
import copy
import csv
import hashlib
import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise

from hotswap.containers.base import HEAD_BYTES, Buffer, Container, Outline, check_count, check_size, size_of
from hotswap.errors import BadInput, printable

RECORD = re.compile(r"[^/]+\.dist-info/RECORD")
LARGEST_RECORD = 256 << 20
PIECE = 1 << 22
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    csv.Error,
    EOFError,
    ValueError,
    OSError,
    RuntimeError,
    NotImplementedError,
    OverflowError,
)


def recognises(data: Buffer) -> bool:
    """By the name in its directory or its members' headers, so that a damaged one is still reported."""
    return re.search(rb"\.dist-info/(RECORD|WHEEL)", data) is not None


def open_container(data: Buffer) -> Container:
    return Wheel(data)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise BadInput(f"a wheel is damaged: {printable(str(error)[:200])}") from error


def _hash(pieces: Iterator[Buffer], algorithm: str = "sha256") -> str:
    hasher = hashlib.new(algorithm)
    for piece in pieces:
        hasher.update(piece)
    return f"{algorithm}={base64.urlsafe_b64encode(hasher.digest()).rstrip(b'=').decode()}"


class Wheel:
    def __init__(self, data: Buffer) -> None:
        with _reading():
            self._archive = zipfile.ZipFile(io.BytesIO(data))
        everything = self._archive.infolist()
        check_count(len(everything), "a wheel")
        for each in everything:
            check_size(each.file_size, "a member of a wheel")
            if each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise BadInput("a member of a wheel is neither stored nor deflated")
        spans = sorted((each.header_offset, each.header_offset + each.compress_size) for each in everything)
        if any(start <= end for (_, end), (start, _) in pairwise(spans)):
            raise BadInput("the members of a wheel overlap")
        self._records = [each for each in everything if RECORD.fullmatch(each.filename)]
        if any(each.file_size > LARGEST_RECORD for each in self._records):
            raise BadInput(f"a wheel's RECORD is larger than {LARGEST_RECORD >> 20} MiB")
        self._members = [each for each in everything if each not in self._records]
        self.names: Sequence[str] = [each.filename for each in self._members]

    def head(self, member: int) -> Buffer:
        with _reading(), self._archive.open(self._members[member]) as file:
            return file.read(HEAD_BYTES)

    def read(self, member: int) -> Buffer:
        contents = bytearray()
        for piece in self._pieces(self._members[member]):
            contents += piece
        return contents

    def rebuild(self, changes: Mapping[int, Sequence[Buffer]]) -> list[Buffer]:
        replaced = {self._members[member]: parts for member, parts in changes.items()}
        rows = {info.filename: [_hash(iter(parts)), str(size_of(parts))] for info, parts in replaced.items()}
        for record in self._records:
            text = io.StringIO()
            updated = (
                [row[0], *rows[row[0]]] if row and row[0] in rows else row for row in self._rows(record)
            )
            csv.writer(text, lineterminator="\n").writerows(updated)
            replaced[record] = [text.getvalue().encode()]
        output = io.BytesIO()
        with _reading(), zipfile.ZipFile(output, "w") as archive:
            archive.comment = self._archive.comment
            for info in self._archive.infolist():
                written = copy.copy(info)
                written.file_size = size_of(replaced[info]) if info in replaced else info.file_size
                with archive.open(written, "w") as file:
                    for piece in replaced.get(info) or self._pieces(info):
                        file.write(piece)
                written.external_attr = info.external_attr  # zipfile makes up a mode where there is none
        return [output.getbuffer()]

    def outline(self) -> Outline:
        by_name, wrong = {each.filename: each for each in self._members}, []
        for name, digest, size in (
            row for record in self._records for row in self._rows(record) if len(row) == 3
        ):
            algorithm = digest.partition("=")[0]
            if name in by_name and algorithm in ("sha256", "sha384", "sha512"):
                found = _hash(self._pieces(by_name[name]), algorithm), str(by_name[name].file_size)
                if found != (digest, size):
                    wrong.append(f"RECORD is wrong about {printable(name)}")
        listed = [row[0] for record in self._records for row in self._rows(record) if row]
        modes = [(each.filename, each.external_attr) for each in self._archive.infolist()]
        return Outline((modes, listed), wrong)

    def _pieces(self, info: zipfile.ZipInfo) -> Iterator[Buffer]:
        with _reading(), self._archive.open(info) as file:
            while piece := file.read(PIECE):
                yield piece

    def _rows(self, record: zipfile.ZipInfo) -> list[list[str]]:
        with _reading():
            return list(csv.reader(io.StringIO(self._archive.read(record).decode(), newline="")))
