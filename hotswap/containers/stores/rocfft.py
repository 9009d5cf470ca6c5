"""rocFFT's kernel caches: SQLite files whose rows each hold an object, under a key that names its GPU."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hotswap import lazy
from hotswap.containers.base import (
    GFX1250_STRICT,
    HEAD_BYTES,
    Buffer,
    Container,
    Outline,
    is_misnamed,
    machine,
    strict_name,
)
from hotswap.containers.stores.journals import has_table
from hotswap.errors import printable

TABLE, CODE, ARCH = "cache_v1", "code", "arch"
KEY = {"kernel_name": str, ARCH: str, "hip_version": int, "generator_sum": bytes}


class Row(NamedTuple):
    rowid: int
    kernel: str
    arch: str
    hip_version: int
    generator_sum: bytes


def recognises(data: Buffer) -> bool:
    return has_table(data, TABLE)


def open_container(data: Buffer) -> Container:
    return KernelCache(data)


class KernelCache:
    def __init__(self, data: Buffer) -> None:
        self._table = lazy.database.Table(data, TABLE, "a rocFFT cache")
        self._rows = [Row(*each) for each in self._table.rows(CODE, KEY)]
        # The whole key, with the target last, shows whether a row for gfx1250-strict is there already.
        self.names: Sequence[str] = [
            f"{row.kernel} {row.hip_version} {row.generator_sum[:8].hex()} {row.arch}" for row in self._rows
        ]

    def head(self, member: int) -> Buffer:
        return self._table.blob(CODE, self._rows[member].rowid, HEAD_BYTES)

    def read(self, member: int) -> Buffer:
        return self._table.blob(CODE, self._rows[member].rowid)

    def rebuild(self, changes: Mapping[int, Sequence[Buffer]]) -> list[Buffer]:
        def values(member: int) -> tuple[int, dict[str, object]]:
            row, code = self._rows[member], b"".join(changes[member])
            arch = strict_name(row.arch) if machine(code) == GFX1250_STRICT else row.arch
            return row.rowid, {CODE: code, ARCH: arch}

        return [self._table.updated(map(values, sorted(changes)))]

    def other_values(self) -> Iterator[tuple[str, bytes]]:
        return self._table.blobs(without=CODE)

    def outline(self) -> Outline:
        faults = [
            f"the row {printable(self.names[member])} is built for another target"
            for member, row in enumerate(self._rows)
            if is_misnamed(row.arch, self.head(member))
        ]
        targets = [strict_name(row.arch) for row in self._rows]
        return Outline((self._table.digest(without=(CODE, ARCH)), targets), faults)
