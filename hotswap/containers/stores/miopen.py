"""MIOpen's kernel databases: SQLite files whose rows each hold an object, its size and its MD5."""

import bz2
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hotswap import lazy
from hotswap.containers.base import HEAD_BYTES, Buffer, Container, Outline, check_size
from hotswap.containers.stores.journals import has_table
from hotswap.errors import BadInput, printable

TABLE, BLOB, HASH, SIZE = "kern_db", "kernel_blob", "kernel_hash", "uncompressed_size"


class Row(NamedTuple):
    rowid: int
    name: str
    md5: str  # of the object, uncompressed
    size: int  # 0 if it is stored as it is, and not with bzip2


def recognises(data: Buffer) -> bool:
    return has_table(data, TABLE)


def open_container(data: Buffer) -> Container:
    return KernelDatabase(data)


def _md5(contents: bytes) -> str:
    return hashlib.md5(contents, usedforsecurity=False).hexdigest()


class KernelDatabase:
    def __init__(self, data: Buffer) -> None:
        self._table = lazy.database.Table(data, TABLE, "a MIOpen database")
        self._rows = [
            Row(*each) for each in self._table.rows(BLOB, {"kernel_name": str, HASH: str, SIZE: int})
        ]
        for row in self._rows:
            check_size(row.size % (1 << 64), "a row of a MIOpen database")  # MIOpen reads it as unsigned.
        self.names: Sequence[str] = [f"{row.name} (row {row.rowid})" for row in self._rows]

    def head(self, member: int) -> Buffer:
        row = self._rows[member]
        if row.size:
            return self._decompress(member, bz2.BZ2Decompressor(), HEAD_BYTES)
        return self._table.blob(BLOB, row.rowid, HEAD_BYTES)

    def read(self, member: int) -> Buffer:
        row = self._rows[member]
        if row.size:
            contents = self._decompress(member, stream := bz2.BZ2Decompressor(), row.size + 1)
            if len(contents) != row.size or not stream.eof:
                raise self._damaged(member, f"it does not hold the {row.size:,} bytes that it declares")
        else:
            contents = self._table.blob(BLOB, row.rowid)
        if _md5(contents) != row.md5:
            raise self._damaged(member, "its MD5 is wrong")
        return contents

    def rebuild(self, changes: Mapping[int, Sequence[Buffer]]) -> list[Buffer]:
        def values(member: int) -> tuple[int, dict[str, object]]:
            row, contents = self._rows[member], b"".join(changes[member])
            blob, size = (bz2.compress(contents), len(contents)) if row.size else (contents, 0)
            return row.rowid, {BLOB: blob, HASH: _md5(contents), SIZE: size}

        return [self._table.updated(map(values, sorted(changes)))]

    def other_values(self) -> Iterator[tuple[str, bytes]]:
        return self._table.blobs(without=BLOB)

    def outline(self) -> Outline:
        return Outline(self._table.digest(without=(BLOB, HASH, SIZE)))

    def _decompress(self, member: int, stream: bz2.BZ2Decompressor, most: int) -> bytes:
        try:
            contents = stream.decompress(self._table.blob(BLOB, self._rows[member].rowid), most)
        except OSError as error:
            raise self._damaged(member, "it is not valid bzip2") from error
        if len(contents) < most and not stream.eof:
            raise self._damaged(member, "it is cut short")
        return contents

    def _damaged(self, member: int, reason: str) -> BadInput:
        return BadInput(f"{printable(self.names[member][:200])} of a MIOpen database is damaged: {reason}")
