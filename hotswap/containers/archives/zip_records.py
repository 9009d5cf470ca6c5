"""The records of a ZIP file. ZIP64 is written only where a number needs it, or where it was already."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from hotswap.containers.archives.cursor import Damaged
from hotswap.containers.base import check_count
from hotswap.containers.search.source import Source
from hotswap.errors import BadInput

LOCAL_MAGIC, CENTRAL_MAGIC, DESCRIPTOR_MAGIC = b"PK\3\4", b"PK\1\2", b"PK\7\x08"
END_MAGIC, END64_MAGIC, LOCATOR_MAGIC = b"PK\5\6", b"PK\6\6", b"PK\6\7"
LOCAL = struct.Struct("<4sHHHIIIIHH")
CENTRAL = struct.Struct("<4sHHHHIIIIHHHHHII")
END = struct.Struct("<4s4HIIH")
END64 = struct.Struct("<4sQHHIIQQQQ")
LOCATOR = struct.Struct("<4sIQI")
LONGEST_ENDING = END64.size + LOCATOR.size + END.size + 0xFFFF
LARGEST_DIRECTORY = 256 << 20
ENCRYPTED, HAS_DESCRIPTOR, UTF8 = 1, 8, 0x800
ZIP64_TAG, ZIP64_VERSION = 1, 45
SEE_ZIP64 = 0xFFFFFFFF  # in place of a number that is in the ZIP64 field
WHAT = "the ZIP archive"


class Entry(NamedTuple):
    """A member, as the central directory has it."""

    made_by: int
    version: int
    flags: int
    method: int
    time: int
    crc: int
    packed_size: int
    size: int
    internal_attributes: int
    attributes: int
    offset: int
    raw_name: bytes
    extra: bytes  # without the ZIP64 field
    comment: bytes
    has_wide_sizes: bool

    @property
    def name(self) -> str:
        return self.raw_name.decode(errors="surrogateescape")


class Local(NamedTuple):
    """What only a member's own header says."""

    extra: bytes  # without the ZIP64 field
    data_start: int
    end: int  # after the data and its descriptor


class Directory(NamedTuple):
    entries: list[Entry]
    start: int
    is_zip64: bool
    ending: bytes  # the comment with its length, and whatever follows


def damaged(reason: str) -> Damaged:
    return Damaged(f"{WHAT} is damaged: {reason}")


class _End(NamedTuple):
    entries: int
    size: int  # of the directory
    start: int  # of the directory, as it is declared
    origin: int  # how much later than that it lies
    is_zip64: bool
    ending: bytes


def origin(file: Source) -> int:
    """From where the offsets count. Not from the start, if a program was simply put in front."""
    if (found := _read_end(file).origin) < 0:
        raise damaged("its directory is not where it should be")
    return found


def _read_end(file: Source) -> _End:
    tail_start = max(file.size - LONGEST_ENDING, 0)
    tail = file.read(tail_start, LONGEST_ENDING)
    end = tail.rfind(END_MAGIC, 0, max(len(tail) - END.size + len(END_MAGIC), 0))
    if end < 0:
        raise damaged("it has no directory, so it may be cut short")
    *_, count, size, start, _ = END.unpack_from(tail, end)
    end64 = end - LOCATOR.size - END64.size
    is_zip64 = end64 >= 0 and tail.startswith(LOCATOR_MAGIC, end - LOCATOR.size)
    if is_zip64:
        *_, count, size, start = END64.unpack_from(tail, end64)
    shift = tail_start + (end64 if is_zip64 else end) - size - start
    return _End(count, size, start, shift, is_zip64, tail[end + END.size - 2 :])


def read_directory(file: Source) -> Directory:
    count, size, start, shift, is_zip64, ending = _read_end(file)
    check_count(count, WHAT)
    if shift:
        raise damaged("its directory is not where it should be")
    if size > LARGEST_DIRECTORY:
        raise BadInput(f"the directory of {WHAT} is larger than {LARGEST_DIRECTORY >> 20} MiB")
    entries = list(_entries(memoryview(file.read(start, size))))
    return Directory(entries, start, is_zip64, ending)


def _entries(directory: memoryview) -> Iterator[Entry]:
    count = 0
    while directory:
        count += 1
        check_count(count, WHAT)
        if len(directory) < CENTRAL.size or directory[:4] != CENTRAL_MAGIC:
            raise damaged("its directory is malformed")
        fields = CENTRAL.unpack_from(directory)
        made_by, version, flags, method, time, crc, packed_size, size = fields[1:9]
        internal, attributes, offset = fields[13:]
        directory, texts = directory[CENTRAL.size :], []
        for length in fields[9:12]:
            texts.append(bytes(directory[:length]))
            directory = directory[length:]
        name, (extra, wide), comment = texts[0], _split_extra(texts[1]), texts[2]
        has_wide_sizes = SEE_ZIP64 in (size, packed_size)
        size, packed_size, offset = _widened([size, packed_size, offset], wide or b"")
        yield Entry(
            *(made_by, version, flags, method, time, crc, packed_size, size, internal, attributes, offset),
            *(name, extra, comment, has_wide_sizes),
        )


def _widened(numbers: list[int], wide: bytes) -> Iterator[int]:
    for number in numbers:
        if number == SEE_ZIP64 and len(wide) >= 8:
            yield int.from_bytes(wide[:8], "little")
            wide = wide[8:]
        else:
            yield number


def _split_extra(extra: bytes) -> tuple[bytes, bytes | None]:
    """The other fields, and the contents of the ZIP64 field."""
    position = 0
    while position + 4 <= len(extra):
        tag, length = struct.unpack_from("<HH", extra, position)
        end = position + 4 + length
        if tag == ZIP64_TAG:
            return extra[:position] + extra[end:], extra[position + 4 : end]
        position = end
    return extra, None


def read_local(file: Source, entry: Entry) -> Local:
    header = file.read(entry.offset, LOCAL.size)
    if len(header) < LOCAL.size or header[:4] != LOCAL_MAGIC:
        raise damaged("its directory leads to no member")
    _, _, flags, *_, name_length, extra_length = LOCAL.unpack(header)
    extra_start = entry.offset + LOCAL.size + name_length
    data_start = extra_start + extra_length
    extra, wide = _split_extra(file.read(extra_start, extra_length))
    end = data_start + entry.packed_size
    if flags & HAS_DESCRIPTOR:
        end += 4 if file.read(end, 4) == DESCRIPTOR_MAGIC else 0
        end += 12 if wide is None else 20
    return Local(extra, data_start, end)


def _zip64_field(numbers: list[int]) -> bytes:
    return struct.pack(f"<HH{len(numbers)}Q", ZIP64_TAG, 8 * len(numbers), *numbers) if numbers else b""


def _sizes(entry: Entry) -> tuple[tuple[int, int], list[int]]:
    """For a header, and for its ZIP64 field."""
    if entry.has_wide_sizes:
        return (SEE_ZIP64, SEE_ZIP64), [entry.size, entry.packed_size]
    return (entry.packed_size, entry.size), []


def _with_field(extra: bytes, wide: list[int]) -> bytes:
    if len(extra := _zip64_field(wide) + extra) > 0xFFFF:
        raise damaged("a member's extra fields leave no room for ZIP64")
    return extra


def local_header(entry: Entry, extra: bytes) -> bytes:
    """Its ZIP64 field never has the offset that the directory's may have: uv rejects that."""
    sizes, wide = _sizes(entry)
    extra = _with_field(extra, wide)
    fields = entry.version, entry.flags, entry.method, entry.time, entry.crc, *sizes
    return LOCAL.pack(LOCAL_MAGIC, *fields, len(entry.raw_name), len(extra)) + entry.raw_name + extra


def _central_header(entry: Entry) -> bytes:
    sizes, wide = _sizes(entry)
    if entry.offset >= SEE_ZIP64:
        wide.append(entry.offset)
    texts = entry.raw_name, _with_field(entry.extra, wide), entry.comment
    version = max(entry.version, ZIP64_VERSION) if wide else entry.version
    fields = entry.made_by, version, entry.flags, entry.method, entry.time, entry.crc, *sizes
    place = 0, entry.internal_attributes, entry.attributes, min(entry.offset, SEE_ZIP64)
    return CENTRAL.pack(CENTRAL_MAGIC, *fields, *map(len, texts), *place) + b"".join(texts)


def write_directory(directory: Directory) -> bytes:
    headers = b"".join(map(_central_header, directory.entries))
    count, size, start = len(directory.entries), len(headers), directory.start
    if directory.is_zip64 or count > 0xFFFF or start + size >= SEE_ZIP64:
        versions = ZIP64_VERSION, ZIP64_VERSION
        headers += END64.pack(END64_MAGIC, END64.size - 12, *versions, 0, 0, count, count, size, start)
        headers += LOCATOR.pack(LOCATOR_MAGIC, 0, start + size, 1)
    count = min(count, 0xFFFF)
    end = END.pack(END_MAGIC, 0, 0, count, count, min(size, SEE_ZIP64), min(start, SEE_ZIP64), 0)
    return headers + end[:-2] + directory.ending
