"""LLVM's offload binaries, versions 1 and 2: a header, entries, their strings, and then the images."""

import struct
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from hotswap.containers import bundle, formats
from hotswap.containers.base import (
    GFX1250_STRICT,
    HEAD_BYTES,
    Buffer,
    Changes,
    Container,
    Outline,
    Unmovable,
    check_count,
    is_misnamed,
    machine,
    size_of,
    strict_name,
)
from hotswap.errors import BadInput, printable

MAGIC = b"\x10\xff\x10\xad"
HEADER = struct.Struct("<4sIQQQ")
ENTRY = struct.Struct("<HHIQQQQ")
# By version: the offsets of a key and of its value, and in the second the value's size.
STRING = {1: struct.Struct("<QQ"), 2: struct.Struct("<QQQ")}
SIZE_OFFSET, ALIGNMENT = 8, 8
OBJECT = 1
MOST_STRINGS, LONGEST_STRING = 1 << 16, 4096
TARGET_KEYS = ("arch", "triple")
WHAT = "an offload binary"


class Entry(NamedTuple):
    kind: int
    producer: int
    flags: int
    strings_offset: int
    string_count: int
    offset: int
    size: int


class String(NamedTuple):
    item_offset: int
    key_offset: int
    key: str
    value: str
    end: int  # of the item, the key or the value, whichever is last


def recognises(data: Buffer) -> bool:
    return True


def open_container(data: Buffer) -> Container:
    run = open_run(memoryview(data))
    return OffloadBinary(data) if len(run.spans) == 1 else run


def open_run(data: memoryview) -> bundle.Run:
    found: list[tuple[int, int]] = []
    while (start := bundle.after_zeros(data, found[-1][1] if found else 0)) < len(data):
        found.append((start, start + _read_header(data[start:])[1]))
        check_count(len(found), "a run of offload binaries")
    return bundle.Run(data, found, "offload binary", ALIGNMENT)


def _read_header(data: memoryview) -> tuple[int, int, int, int]:
    """The version, the size, and the offset and number of the entries."""
    if data[:4] != MAGIC:
        raise BadInput(f"the bytes where {WHAT} should start are not one")
    if len(data) < HEADER.size:
        raise BadInput(f"{WHAT} is cut short")
    _, version, size, offset, count = HEADER.unpack_from(data)
    if version not in STRING:
        raise BadInput(f"{WHAT} has version {version}, which is not known")
    if version == 1:
        count = 1
    check_count(count, WHAT)
    if not HEADER.size <= offset <= offset + count * ENTRY.size <= size <= len(data):
        raise BadInput(f"{WHAT} is cut short")
    return version, size, offset, count


class OffloadBinary:
    def __init__(self, data: Buffer) -> None:
        self._version, size, self._table, count = _read_header(memoryview(data))
        self._data = memoryview(data)[:size]
        table = self._data[self._table : self._table + count * ENTRY.size]
        self.entries = list(map(Entry._make, ENTRY.iter_unpack(table)))
        images = sorted((each.offset, each.offset + each.size) for each in self.entries if each.size)
        if any(start < end for (_, end), (start, _) in pairwise([(0, HEADER.size), *images, (size, size)])):
            raise BadInput(f"the images of {WHAT} overlap, or lie outside it")
        self._first_image = images[0][0] if images else size
        if sum(each.string_count for each in self.entries) > MOST_STRINGS:
            raise BadInput(f"{WHAT} declares more than {MOST_STRINGS:,} strings, which is the limit")
        self._strings = [self._read_strings(each) for each in self.entries]
        self.names: Sequence[str] = [
            next((each.value for each in strings if each.key == "arch" and each.value), f"image {number}")
            for number, strings in enumerate(self._strings)
        ]
        for member, name in enumerate(self.names):
            head = bytes(self.head(member))
            is_known = head.startswith(bundle.CODE_MAGICS) or formats.has_magic(head)
            if head and self.entries[member].kind == OBJECT and strict_name(name) != name and not is_known:
                raise BadInput(f"the image {printable(name)} is damaged: it is neither an object nor bitcode")

    def _read_strings(self, entry: Entry) -> list[String]:
        item, strings = STRING[self._version], []
        for at in range(
            entry.strings_offset, entry.strings_offset + entry.string_count * item.size, item.size
        ):
            if at + item.size > len(self._data):
                raise BadInput(f"the strings of {WHAT} lie outside it")
            key_at, value_at, *size = item.unpack_from(self._data, at)
            key, value = self._text(key_at), self._text(value_at, *size)
            end = max(at + item.size, key_at + len(key), value_at + (size[0] if size else len(value)))
            strings.append(String(at, key_at, key, value, end))
        return strings

    def _text(self, offset: int, size: int = LONGEST_STRING) -> str:
        if offset > len(self._data):
            raise BadInput(f"the strings of {WHAT} lie outside it")
        text = bytes(self._data[offset : offset + min(size, LONGEST_STRING)])
        return text.partition(b"\0")[0].decode("latin-1")

    def head(self, member: int) -> Buffer:
        return self.read(member)[:HEAD_BYTES]

    def read(self, member: int) -> Buffer:
        entry = self.entries[member]
        return self._data[entry.offset : entry.offset + entry.size]

    def rebuild(self, changes: Changes) -> list[Buffer]:
        ends = [each.end for strings in self._strings for each in strings]
        if max([self._table + len(self.entries) * ENTRY.size, *ends]) > self._first_image:
            raise Unmovable(f"{WHAT} has tables behind an image, where they cannot stay")
        tables = bytearray(self._data[: self._first_image])
        for member, parts in changes.items():
            if machine(parts[0]) == GFX1250_STRICT:
                self._retarget(tables, member)
        images: list[Buffer] = []
        position = len(tables)
        for member, entry in enumerate(self.entries):
            if entry.size:
                parts, padding = changes.get(member, [self.read(member)]), -position % ALIGNMENT
                placed = entry._replace(offset=position + padding, size=size_of(parts))
                ENTRY.pack_into(tables, self._table + member * ENTRY.size, *placed)
                images += bytes(padding), *parts
                position = placed.offset + placed.size
        # It never shrinks: LLVM looks for the next binary straight after it, up to the section's end.
        size = max(position + -position % ALIGNMENT, len(self._data))
        struct.pack_into("<Q", tables, SIZE_OFFSET, size)
        return [tables, *images, bytes(size - position)]

    def _retarget(self, tables: bytearray, member: int) -> None:
        """The new name is added, since strings may share their bytes."""
        for each in self._strings[member]:
            if each.key in TARGET_KEYS and strict_name(each.value) != each.value:
                value = strict_name(each.value).encode("latin-1")
                size = [len(value)] if self._version > 1 else []
                STRING[self._version].pack_into(tables, each.item_offset, each.key_offset, len(tables), *size)
                tables += value + b"\0"

    def outline(self) -> Outline:
        kinds = [(each.kind, each.producer, each.flags) for each in self.entries]
        strings = [[(each.key, strict_name(each.value)) for each in own] for own in self._strings]
        faults = [
            f"the image {printable(name)} is built for another target"
            for member, name in enumerate(self.names)
            if any(
                is_misnamed(each.value, self.head(member))
                for each in self._strings[member]
                if each.key in TARGET_KEYS
            )
        ]
        return Outline((self._version, kinds, strings), faults)
