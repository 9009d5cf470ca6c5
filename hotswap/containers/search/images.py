"""Tells an object or a bundle amid other bytes from a mere magic, and finds where it ends."""

import re
import struct

from hotswap.containers.base import MOST_BYTES, machine
from hotswap.containers.search.source import PIECE, Source
from hotswap.elf.records import HEADER, SECTION, SEGMENT, Header, Section

SHT_NOBITS = 8
LONGEST_NAMES = 16 << 20
LONGEST_STRING = 256 << 20
# By version: where the compressed stream starts, and the field that holds the bundle's whole size.
BUNDLE_LAYOUTS = {1: (20, None), 2: (24, struct.Struct("<I")), 3: (32, struct.Struct("<Q"))}
STREAM_MAGICS = {0: b"\x78", 1: b"\x28\xb5\x2f\xfd"}  # by method: zlib and zstd
ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|\\)")


def is_gpu_header(head: bytes) -> bool:
    if len(head) < HEADER.size or head[4:7] != b"\x02\x01\x01" or machine(head) is None:
        return False
    return Header._make(HEADER.unpack_from(head)).shentsize in (0, SECTION.size) and head[52:54] == b"@\0"


def _tables(source: Source, start: int) -> tuple[Header, bytes] | None:
    """An ELF file's header and its table of sections, if that is sound."""
    head = source.read(start, HEADER.size)
    if len(head) < HEADER.size or not head.startswith(b"\x7fELF\x02\x01"):
        return None
    header = Header._make(HEADER.unpack(head))
    if header.shstrndx >= header.shnum or source.read(start + header.shoff, 8) != bytes(8):
        return None
    table = source.read(start + header.shoff, header.shnum * SECTION.size)
    return (header, table) if len(table) == header.shnum * SECTION.size else None


def section_names(source: Source) -> bytes | None:
    if not (tables := _tables(source, 0)):
        return None
    header, table = tables
    names = Section("", 0, *SECTION.unpack_from(table, header.shstrndx * SECTION.size))
    return source.read(names.offset, min(names.size, LONGEST_NAMES))


def object_size(source: Source, start: int) -> int | None:
    """None unless all of it is there."""
    if not (tables := _tables(source, start)):
        return None
    header, table = tables
    sections = [Section("", 0, *fields) for fields in SECTION.iter_unpack(table)]
    ends = [each.offset + each.size for each in sections if each.type != SHT_NOBITS]
    size = max(header.shoff + len(table), header.phoff + header.phnum * SEGMENT.size, *ends)
    is_named = sections[header.shstrndx].size > 0
    return size if is_named and size <= min(source.size - start, MOST_BYTES) else None


def has_kernels(source: Source, start: int) -> bool:
    """The metadata comes early, so it shows even in an object that is cut short or stored in pages."""
    return b"amdhsa.kernels" in source.read(start, 8192)


def bundle_size(source: Source, start: int) -> int | None:
    """Of a compressed bundle, or at least as much for version 1, which does not record it."""
    head = source.read(start, 36).ljust(36, b"\xff")
    version, method = struct.unpack_from("<HH", head, 4)
    if version not in BUNDLE_LAYOUTS or method not in STREAM_MAGICS:
        return None
    stream, total = BUNDLE_LAYOUTS[version]
    if not head[stream:].startswith(STREAM_MAGICS[method]):
        return None
    if total is None:
        unpacked = int.from_bytes(head[8:12], "little")
        return unpacked + unpacked // 64 + 1024
    return min(int(total.unpack_from(head, 8)[0]), MOST_BYTES)


def escaped_start(source: Source, magic: int) -> int | None:
    """Where GPU code starts, if the magic at this offset is part of a string in MLIR or LLVM's assembly."""
    if source.read(magic, 10) in (rb"CCOB\01\00", rb"CCOB\02\00", rb"CCOB\03\00"):
        return magic
    text = source.read(magic - 2, 3 * HEADER.size) if magic >= 2 else b""
    return magic - 2 if text.startswith(rb"\7FELF") and is_gpu_header(unescape(text)) else None


def rest_of_string(source: Source, start: int) -> bytes:
    pieces = []
    for at in range(start, min(source.size, start + LONGEST_STRING), PIECE):
        text, quote, _ = source.read(at, PIECE).partition(b'"')
        pieces.append(text)
        if quote:
            break
    return b"".join(pieces)


def unescape(text: bytes) -> bytes:
    return ESCAPE.sub(lambda found: b"\\" if found[1] == b"\\" else bytes([int(found[1], 16)]), text)
