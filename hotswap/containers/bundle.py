"""Clang's offload bundles, plain and compressed, and runs of them such as `.hip_fatbin` holds."""

import hashlib
import re
import struct
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from hotswap.containers import compression, formats
from hotswap.containers.base import (
    GFX1250_STRICT,
    HEAD_BYTES,
    WRONG_HASH,
    Buffer,
    Container,
    Outline,
    check_count,
    has_version,
    is_misnamed,
    machine,
    size_of,
    strict_name,
)
from hotswap.errors import BadInput, printable

MAGIC, COMPRESSED_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"
ENTRY = struct.Struct("<QQQ")
# By version: the total size (not in the first), the uncompressed size and the hash.
SIZES = {1: struct.Struct("<I8s"), 2: struct.Struct("<II8s"), 3: struct.Struct("<QQ8s")}
# What an entry may hold besides a container: ELF; LLVM bitcode, bare and wrapped; SPIR-V; an offload binary.
CODE_MAGICS = (b"\x7fELF", b"BC\xc0\xde", b"\xde\xc0\x17\x0b", b"\x03\x02\x23\x07", b"\x10\xff\x10\xad")
PAGE = 4096
LONGEST_ID = 4096
ZEROS = re.compile(rb"\0*")  # many times as fast as a search for another byte
COMPRESSED = "a compressed bundle"


class Entry(NamedTuple):
    offset: int
    size: int
    name: str


class Header(NamedTuple):
    version: int
    method: int
    start: int  # of the compressed stream
    end: int
    size: int
    digest: bytes


def recognises(data: Buffer) -> bool:
    return data[:4] != COMPRESSED_MAGIC or has_version(data)


def open_container(data: Buffer) -> Container:
    view = memoryview(data)
    found = spans(view)
    return Bundle(view) if len(found) == 1 else Run(view, found)


def _is_bundle(head: Buffer) -> bool:
    return bytes(head[: len(MAGIC)]).startswith((MAGIC, COMPRESSED_MAGIC))


def _read_entries(data: memoryview) -> tuple[list[Entry], int]:
    """And where the bundle ends."""
    position, entries = len(MAGIC) + 8, []
    count = int.from_bytes(data[len(MAGIC) : position], "little")
    check_count(count, "a bundle")
    for _ in range(count):
        if position + ENTRY.size > len(data):
            raise BadInput("a bundle's table of entries is cut short")
        offset, size, length = ENTRY.unpack_from(data, position)
        if length > LONGEST_ID or (size and offset + size > len(data)):
            raise BadInput("an entry of a bundle lies outside it")
        position += ENTRY.size + length
        entries.append(Entry(offset, size, bytes(data[position - length : position]).decode("latin-1")))
    spans = sorted((entry.offset, entry.offset + entry.size) for entry in entries if entry.size)
    if position > len(data):
        raise BadInput("a bundle's table of entries is cut short")
    if any(start < end for (_, end), (start, _) in pairwise([(0, position), *spans])):
        raise BadInput("the entries of a bundle overlap")
    return entries, max([position, *(end for _, end in spans)])


def _read_header(data: memoryview) -> Header:
    version, method = struct.unpack("<HH", bytes(data[4:8]).ljust(4, b"\0"))
    if version not in SIZES or method not in (compression.ZLIB, compression.ZSTD):
        raise BadInput(f"{COMPRESSED} has version {version} and method {method}, which are not known")
    start = 8 + SIZES[version].size
    if len(data) < start:
        raise BadInput(f"{COMPRESSED} is cut short")
    *total, size, digest = SIZES[version].unpack_from(data, 8)
    end = total[0] if total else start + compression.stream_length(method, data[start:], size, COMPRESSED)
    if not start <= end <= len(data):
        raise BadInput(f"{COMPRESSED} is cut short")
    return Header(version, method, start, end, size, digest)


def _digest(parts: Sequence[Buffer]) -> bytes:
    hasher = hashlib.md5(usedforsecurity=False)
    for part in parts:
        hasher.update(part)
    return hasher.digest()[:8]


def after_zeros(data: Buffer, start: int) -> int:
    zeros = ZEROS.match(data, start)
    return zeros.end() if zeros else start


def spans(data: memoryview) -> list[tuple[int, int]]:
    """The bundles of a run, found by their sizes: the magic can also occur inside one."""
    found: list[tuple[int, int]] = []
    while (start := after_zeros(data, found[-1][1] if found else 0)) < len(data):
        rest = data[start:]
        if not _is_bundle(rest):
            raise BadInput(f"the bytes at offset {start:#x}, where a bundle should start, are not one")
        length = _read_header(rest).end if rest[:4] == COMPRESSED_MAGIC else _read_entries(rest)[1]
        found.append((start, start + length))
        check_count(len(found), "a run of bundles")
    return found


class Bundle:
    def __init__(self, data: Buffer) -> None:
        self._data = memoryview(data)
        self._header = header = _read_header(self._data) if data[:4] == COMPRESSED_MAGIC else None
        if header:
            stream = self._data[header.start : header.end]
            self._data = memoryview(
                compression.decompress(header.method, stream, header.size, COMPRESSED, MAGIC)
            )
        self._entries, _ = _read_entries(self._data)
        self.names: Sequence[str] = [entry.name for entry in self._entries]
        for member, name in enumerate(self.names):
            head = bytes(self.head(member))
            is_known = head.startswith(CODE_MAGICS) or formats.has_magic(head)
            if head and strict_name(name) != name and not is_known:
                raise BadInput(f"the entry {printable(name)} is damaged: it is neither an object nor bitcode")

    def head(self, member: int) -> Buffer:
        return self.read(member)[:HEAD_BYTES]

    def read(self, member: int) -> Buffer:
        offset, size, _ = self._entries[member]
        return self._data[offset : offset + size]

    def rebuild(self, changes: Mapping[int, Sequence[Buffer]]) -> list[Buffer]:
        if self._has_wrong_hash():
            raise BadInput(f"{COMPRESSED} is damaged: {WRONG_HASH}")
        names = [name.encode("latin-1") for name in self._new_names(changes)]
        alignment = min([PAGE, *(entry.offset & -entry.offset for entry in self._entries if entry.size)])
        table: list[Buffer] = [MAGIC, len(names).to_bytes(8, "little")]
        contents: list[Buffer] = []
        position = size_of(table) + sum(ENTRY.size + len(name) for name in names)
        for member, name in enumerate(names):
            parts, padding = changes.get(member, [self.read(member)]), -position % alignment
            table += ENTRY.pack(position + padding, size_of(parts), len(name)), name
            contents += bytes(padding), *parts
            position += padding + size_of(parts)
        plain, header = table + contents, self._header
        if header is None:
            return plain
        return _compressed(header.version, header.method, plain, compression.USUAL_LEVEL, _digest(plain))

    def _has_wrong_hash(self) -> bool:
        return self._header is not None and self._header.digest != _digest([self._data])

    def outline(self) -> Outline:
        faults = [WRONG_HASH] if self._has_wrong_hash() else []
        for member, name in enumerate(self.names):
            if is_misnamed(name, self.head(member)):
                faults.append(f"the entry {printable(name)} is built for another target")
        return Outline(
            list(map(strict_name, self.names)), faults, compression=self._header and self._header[:2]
        )

    def _new_names(self, changes: Mapping[int, Sequence[Buffer]]) -> list[str]:
        retargeted = {member for member, parts in changes.items() if machine(parts[0]) == GFX1250_STRICT}
        return [strict_name(name) if member in retargeted else name for member, name in enumerate(self.names)]


def _compressed(
    version: int, method: int, parts: Sequence[Buffer], level: int, digest: bytes
) -> list[Buffer]:
    stream, size = compression.compress(method, parts, level), size_of(parts)
    total = 8 + SIZES[version].size + len(stream)
    if version < 3 and max(size, total) >> 32:
        raise BadInput(f"{COMPRESSED} of version {version} cannot grow past 4 GiB")
    sizes = SIZES[version].pack(*([total] if version > 1 else []), size, digest)
    return [COMPRESSED_MAGIC + struct.pack("<HH", version, method) + sizes, stream]


def squeezed(parts: Sequence[Buffer], level: int, largest: int) -> list[Buffer] | None:
    """A bundle compressed at this level. None if it has been already, or holds more than `largest` bytes."""
    if parts[0][:4] != COMPRESSED_MAGIC:
        if (size := size_of(parts)) > largest:
            return None
        # HIP misreads version 1, which lacks the total size. A stream may be a little larger than its data.
        version = 3 if (size + size // 128 + PAGE) >> 32 else 2
        return _compressed(version, compression.ZSTD, parts, level, _digest(parts))
    if level <= compression.USUAL_LEVEL:
        return None
    data = memoryview(b"".join(parts))
    header = _read_header(data)
    if header.size > largest:
        return None
    plain = compression.decompress(header.method, data[header.start : header.end], header.size, COMPRESSED)
    # The hash is carried over, so a wrong one stays wrong.
    return _compressed(header.version, header.method, [plain], level, header.digest)


class Run:
    """Bundles, or the like, one after another, with zeros between."""

    def __init__(
        self, data: Buffer, found: list[tuple[int, int]], noun: str = "bundle", alignment: int = PAGE
    ) -> None:
        self._data, self.spans = memoryview(data), found
        self.alignment = min([alignment, *(start & -start for start, _ in found if start)])
        self.names: Sequence[str] = [f"{noun} {number}" for number in range(len(found))]

    def head(self, member: int) -> Buffer:
        return self.read(member)[:HEAD_BYTES]

    def read(self, member: int) -> Buffer:
        return self._data[slice(*self.spans[member])]

    def starts(self, changes: Mapping[int, Sequence[Buffer]], *, packed: bool) -> list[int]:
        """Where each bundle starts, and then where the last ends. Unless packed, none moves up."""
        positions, end = [], 0
        for member, (start, stop) in enumerate(self.spans):
            positions.append(max(end + -end % self.alignment, 0 if packed else start))
            end = positions[-1] + (size_of(changes[member]) if member in changes else stop - start)
        return [*positions, end]

    def laid_out(self, changes: Mapping[int, Sequence[Buffer]], starts: list[int], size: int) -> list[Buffer]:
        parts: list[Buffer] = []
        end = 0
        for member, start in enumerate(starts[:-1]):
            contents = changes.get(member, [self.read(member)])
            parts += bytes(start - end), *contents
            end = start + size_of(contents)
        return [*parts, bytes(max(size - end, 0))]

    def rebuild(self, changes: Mapping[int, Sequence[Buffer]]) -> list[Buffer]:
        return self.laid_out(changes, self.starts(changes, packed=False), len(self._data))

    def outline(self) -> Outline:
        return Outline(len(self.spans))
