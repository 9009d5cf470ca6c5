"""kpack archives, in which ROCm keeps device code apart from its host libraries."""

import copy
import struct
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import msgpack

from hotswap.containers import compression
from hotswap.containers.base import (
    GFX1250_STRICT,
    Buffer,
    Container,
    Outline,
    Unmovable,
    check_count,
    check_size,
    has_version,
    is_misnamed,
    machine,
    size_of,
    strict_name,
)
from hotswap.errors import BadInput, printable

MAGIC = b"KPAK"
HEADER = struct.Struct("<4sIQ")
PAYLOAD = 64
LARGEST_TABLE = 256 << 20
PLAIN, ZSTD = "none", "zstd-per-kernel"
LAYOUT_KEYS = ("blobs", "zstd_offset", "zstd_size")


def recognises(data: Buffer) -> bool:
    return has_version(data)


def open_container(data: Buffer) -> Container:
    return Kpack(data)


def _field(table: Any, key: str, kind: type) -> Any:
    if not isinstance(table, dict) or type(table.get(key)) is not kind or (kind is int and table[key] < 0):
        raise BadInput(f"a kpack archive's table of contents lacks a valid {printable(key)}")
    return table[key]


def _entries(table: dict[str, Any]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    for binary in _field(table, "toc", dict):
        for target in _field(table["toc"], str(binary), dict):
            yield binary, target, _field(table["toc"][binary], str(target), dict)


class Kpack:
    """Its members are the stored objects, by ordinal."""

    def __init__(self, data: Buffer) -> None:
        self._data = memoryview(data)
        _, version, self._end = HEADER.unpack(bytes(data[: HEADER.size]).ljust(HEADER.size, b"\0"))
        if version != 1:
            raise BadInput(f"a kpack archive has version {version}, and only 1 is known")
        if not PAYLOAD <= self._end < len(data) or len(data) - self._end > LARGEST_TABLE:
            raise BadInput("a kpack archive's table of contents lies outside it, or is larger than 256 MiB")
        self._table = self._read_table(self._data[self._end :])
        scheme = _field(self._table, "compression_scheme", str)
        if scheme not in (PLAIN, ZSTD):
            raise BadInput(f"a kpack archive has the unknown compression scheme {printable(scheme[:80])}")
        self._is_compressed = scheme == ZSTD
        self._spans = self._frames() if self._is_compressed else self._blobs()
        names, self._sizes = [f"object {ordinal}" for ordinal in range(len(self._spans))], dict[int, int]()
        for binary, target, entry in _entries(self._table):
            if (ordinal := _field(entry, "ordinal", int)) >= len(names):
                raise BadInput("a kpack archive's table of contents names an object that it does not hold")
            names[ordinal], size = f"{binary} {target}", _field(entry, "original_size", int)
            check_size(size, "an object of a kpack archive")
            if self._sizes.setdefault(ordinal, size) != size:
                raise BadInput("a kpack archive's table of contents gives one object two sizes")
        self.names: Sequence[str] = names

    def gfx1250_ordinal(self, binary: str) -> int | None:
        """Of the object that is listed for gfx1250 under that key."""
        listed = self._table["toc"].get(binary, {})
        targets = sorted(target for target in listed if target.startswith("gfx1250"))
        return listed[targets[0]]["ordinal"] if targets else None

    def head(self, member: int) -> Buffer:
        stored = self._data[slice(*self._spans[member])]
        if member not in self._sizes:
            return b""  # nothing can load it
        return compression.head(stored, "an object of a kpack archive") if self._is_compressed else stored

    def read(self, member: int) -> Buffer:
        stored = self._data[slice(*self._spans[member])]
        if member not in self._sizes:
            return stored
        size, what = self._sizes[member], "an object of a kpack archive"
        if not self._is_compressed:
            if len(stored) != size:
                raise BadInput(f"{what} holds {len(stored):,} bytes, and declares {size:,}")
            return stored
        contents = compression.decompress(compression.ZSTD, stored, size, what)
        # zstd says nothing of a frame that ends before its checksum.
        if compression.stream_length(compression.ZSTD, stored, size, what) > len(stored):
            raise BadInput(f"{what} is cut short")
        return contents

    def rebuild(self, changes: Mapping[int, Sequence[Buffer]]) -> list[Buffer]:
        table = copy.deepcopy(self._table)
        stored: list[Sequence[Buffer]] = [[self._data[slice(*span)]] for span in self._spans]
        for member, parts in changes.items():
            stored[member] = [compression.compress(compression.ZSTD, parts)] if self._is_compressed else parts
        for binary, target, entry in list(_entries(table)):
            if new := changes.get(entry["ordinal"]):
                entry["original_size"] = size_of(new)
                if machine(new[0]) == GFX1250_STRICT and strict_name(target) != target:
                    if strict_name(target) in table["toc"][binary]:
                        raise Unmovable(f"{printable(binary)} already has an object for gfx1250-strict")
                    table["toc"][binary][strict_name(target)] = table["toc"][binary].pop(target)
        targets = dict.fromkeys(target for _, target, _ in _entries(table))
        if renamed := targets.keys() - {target for _, target, _ in _entries(self._table)}:
            listed = _field(table, "gfx_arches", list)
            kept = [
                each
                for each in listed
                if not isinstance(each, str) or each in targets or strict_name(each) not in renamed
            ]
            table["gfx_arches"] = kept + sorted(renamed)

        payload: list[Buffer] = [struct.pack("<I", len(stored))] if self._is_compressed else []
        position = PAYLOAD + size_of(payload)
        for member, parts in enumerate(stored):
            if self._is_compressed:
                parts = [struct.pack("<I", size_of(parts)), *parts]
            else:
                table["blobs"][member] |= {"offset": position, "size": size_of(parts)}
            payload += parts
            position += size_of(parts)
        if self._is_compressed:
            table |= {"zstd_offset": PAYLOAD, "zstd_size": position - PAYLOAD}
        return [
            HEADER.pack(MAGIC, 1, position),
            self._data[HEADER.size : PAYLOAD],
            *payload,
            msgpack.packb(table),
        ]

    def outline(self) -> Outline:
        entries = {
            (binary, strict_name(target), entry["ordinal"]): entry | {"original_size": 0}
            for binary, target, entry in _entries(self._table)
        }
        others = {
            key: value for key, value in self._table.items() if key not in (*LAYOUT_KEYS, "toc", "gfx_arches")
        }
        listed = self._table.get("gfx_arches")
        faults = []
        for binary, target, entry in _entries(self._table):
            if is_misnamed(target, self.head(entry["ordinal"])):
                faults.append(f"the entry {printable(f'{binary} {target}')} is built for another target")
            if not isinstance(listed, list) or target not in listed:
                faults.append(f"gfx_arches lacks {printable(strict_name(target).removesuffix('-strict'))}")
        return Outline(repr((sorted(entries.items()), others)), faults)

    @staticmethod
    def _read_table(encoded: memoryview) -> dict[str, Any]:
        try:
            # Skipping allocates nothing, and proves that every declared length is real.
            probe = msgpack.Unpacker(max_buffer_size=len(encoded), read_size=len(encoded))
            probe.feed(encoded)
            probe.skip()
            table: dict[str, Any] = msgpack.unpackb(encoded)
            copy.deepcopy(table)
        except (ValueError, msgpack.UnpackException, RecursionError, OverflowError) as error:
            raise BadInput(
                f"a kpack archive's table of contents is malformed: {printable(str(error)[:200])}"
            ) from None
        return table

    def _blobs(self) -> list[tuple[int, int]]:
        blobs = _field(self._table, "blobs", list)
        check_count(len(blobs), "a kpack archive")
        spans = [(start := _field(blob, "offset", int), start + _field(blob, "size", int)) for blob in blobs]
        ordered = [(0, PAYLOAD), *sorted(span for span in spans if span[0] < span[1]), (self._end, self._end)]
        if any(start < end for (_, end), (start, _) in pairwise(ordered)):
            raise BadInput("the objects of a kpack archive overlap, or lie outside it")
        return spans

    def _frames(self) -> list[tuple[int, int]]:
        position = _field(self._table, "zstd_offset", int)
        end = min(position + _field(self._table, "zstd_size", int), self._end)
        count, spans = int.from_bytes(self._data[position : position + 4], "little"), []
        check_count(count, "a kpack archive")
        position += 4
        for _ in range(count):
            start, position = (
                position + 4,
                position + 4 + int.from_bytes(self._data[position : position + 4], "little"),
            )
            if position > end:
                raise BadInput("an object of a kpack archive lies outside it")
            spans.append((start, position))
        return spans
