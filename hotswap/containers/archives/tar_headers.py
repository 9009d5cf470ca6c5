"""The headers of ustar, GNU and PAX archives, kept as bytes so that all that is not understood survives."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hotswap.containers.archives.cursor import Cursor, Damaged
from hotswap.containers.base import check_count
from hotswap.errors import BadInput

BLOCK = 512
NAME, SIZE, CHECKSUM, KIND = slice(0, 100), slice(124, 136), slice(148, 156), slice(156, 157)
MAGIC, PREFIX = slice(257, 263), slice(345, 500)
OLD_SPARSE, OLD_EXTENTS, OLD_REAL_SIZE = slice(386, 495), slice(386, 482), slice(483, 495)
FILE, SPARSE, PAX, PAX_GLOBAL, LONG_NAME, LONG_LINK = b"0", b"S", b"x", b"g", b"L", b"K"
FILES = (FILE, b"\0", b"7", SPARSE)
WITHOUT_DATA = (b"1", b"2", b"3", b"4", b"5", b"6")  # links, devices, directories and pipes
LARGEST_EXTENSION = 16 << 20
PAX_RECORD = re.compile(rb"(\d{1,9}) ([^=]*)=")
WHAT = "the tar archive"

Records = list[tuple[bytes, bytes]]


class Extension(NamedTuple):
    """A header that describes the next entry, and its data."""

    header: bytes
    contents: bytes


class Extent(NamedTuple):
    offset: int
    size: int


class Entry(NamedTuple):
    name: str
    extensions: list[Extension]
    header: bytes
    start: int  # of the first extension
    data_start: int
    stored_size: int
    size: int  # with its holes
    extents: list[Extent] | None  # of a sparse file

    @property
    def end(self) -> int:
        return padded(self.data_start + self.stored_size)


def padded(size: int) -> int:
    return size + -size % BLOCK


def has_magic(head: bytes) -> bool:
    return head[MAGIC] in (b"ustar\0", b"ustar ")


def entries(source: Cursor) -> Iterator[Entry]:
    """Each is given with the cursor at its data. Archives that follow each other count as one."""
    count = 0
    while block := source.peek(BLOCK):
        count += 1
        check_count(count, WHAT)
        if block.count(0) == len(block):
            source.take(BLOCK)
            if not has_magic(following := source.peek(BLOCK)) and following != bytes(BLOCK):
                return
            continue
        entry = _entry(source)
        yield entry
        source.skip_to(entry.end, WHAT)


def _entry(source: Cursor) -> Entry:
    start, extensions = source.position, []
    while (header := _header(source))[KIND] in (PAX, PAX_GLOBAL, LONG_NAME, LONG_LINK):
        size = _number(header[SIZE])
        if source.position + size - start > LARGEST_EXTENSION:
            raise BadInput(f"the headers of a tar member are larger than {LARGEST_EXTENSION >> 20} MiB")
        extensions.append(Extension(header, source.read(padded(size), WHAT)[:size]))
        if header[KIND] == PAX_GLOBAL and not has_magic(source.peek(BLOCK)):
            return Entry("", extensions, header, start, source.position, 0, 0, None)
    records = [record for each in extensions if each.header[KIND] == PAX for record in pax_records(each)]
    pax = dict(records)
    stored_size = _decimal(pax[b"size"]) if b"size" in pax else _number(header[SIZE])
    if header[KIND] in WITHOUT_DATA:
        stored_size = 0
    size, extents = stored_size, None
    if header[KIND] == SPARSE:
        size, extents = _number(header[OLD_REAL_SIZE]), _old_extents(header, source)
    elif real_size := pax.get(b"GNU.sparse.realsize", pax.get(b"GNU.sparse.size")):
        before = source.position
        size, extents = _decimal(real_size), _pax_extents(records, source)
        stored_size -= source.position - before
    if extents is not None:
        _check_extents(extents, stored_size, size)
    name = _name(header, extensions, pax).decode(errors="surrogateescape")
    return Entry(name, extensions, header, start, source.position, stored_size, size, extents)


def _header(source: Cursor) -> bytes:
    header = source.read(BLOCK, WHAT)
    if _number(header[CHECKSUM]) != _checksum(header):
        raise Damaged(
            f"{WHAT} is damaged: the header at byte {source.position - BLOCK:,} has a wrong checksum"
        )
    return header


def _checksum(header: bytes | bytearray) -> int:
    return sum(header) - sum(header[CHECKSUM]) + sum(b" " * 8)


def _name(header: bytes, extensions: list[Extension], pax: dict[bytes, bytes]) -> bytes:
    if name := pax.get(b"GNU.sparse.name", pax.get(b"path")):
        return name
    for each in extensions:
        if each.header[KIND] == LONG_NAME:
            return _text(each.contents)
    prefix = _text(header[PREFIX]) if header[MAGIC] == b"ustar\0" else b""
    return prefix + b"/" + _text(header[NAME]) if prefix else _text(header[NAME])


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _number(field: bytes) -> int:
    """Octal, or binary after a first byte of 0x80."""
    if field[0] == 0x80:
        return int.from_bytes(field[1:])
    digits = _text(field).strip()
    if digits.strip(b"01234567"):
        raise Damaged(f"{WHAT} is damaged: a header has no number where one belongs")
    return int(digits or b"0", 8)


def _decimal(text: bytes) -> int:
    if not text.isdigit() or len(text) > 20:
        raise Damaged(f"{WHAT} is damaged: a PAX header has no number where one belongs")
    return int(text)


def pax_records(extension: Extension) -> Records:
    records, position, text = [], 0, extension.contents.rstrip(b"\0")
    while position < len(text):
        match = PAX_RECORD.match(text, position)
        if not match or not match.end() < (position := position + int(match[1])) <= len(text):
            raise Damaged(f"{WHAT} is damaged: a PAX header is malformed")
        records.append((match[2], text[match.end() : position - 1]))
    return records


def _old_extents(header: bytes, source: Cursor) -> list[Extent]:
    table, continues, numbers = header[OLD_EXTENTS], header[OLD_EXTENTS.stop], list[int]()
    while True:
        numbers += (_number(table[at : at + 12]) for at in range(0, len(table), 12) if table[at])
        if not continues:
            return _paired(numbers)
        check_count(len(numbers) // 2, "a sparse file")
        block = source.read(BLOCK, WHAT)
        table, continues = block[:504], block[504]


def _pax_extents(records: Records, source: Cursor) -> list[Extent]:
    pax = dict(records)
    if b"GNU.sparse.map" in pax:  # version 0.1
        numbers = pax[b"GNU.sparse.map"].split(b",")
    elif b"GNU.sparse.major" not in pax:  # version 0.0
        numbers = [value for key, value in records if key in (b"GNU.sparse.offset", b"GNU.sparse.numbytes")]
    else:  # version 1.0: before the data, a line for the count and then one for each number
        first, _, text = source.read(BLOCK, WHAT).partition(b"\n")
        check_count(count := _decimal(first), "a sparse file")
        *numbers, rest = text.split(b"\n")
        while len(numbers) < 2 * count and len(rest) < BLOCK:
            *more, rest = (rest + source.read(BLOCK, WHAT)).split(b"\n")
            numbers += more
        del numbers[2 * count :]
    return _paired([_decimal(each) for each in numbers])


def _paired(numbers: list[int]) -> list[Extent]:
    return list(map(Extent, numbers[::2], numbers[1::2]))


def _check_extents(extents: list[Extent], stored_size: int, size: int) -> None:
    ends = [0, *(each.offset + each.size for each in extents)]
    starts = [*(each.offset for each in extents), size]
    in_order = all(end <= start for end, start in zip(ends, starts, strict=True))
    if not in_order or sum(each.size for each in extents) != stored_size:
        raise Damaged(f"{WHAT} is damaged: the map of a sparse file does not fit its data")


def is_about_storage(key: bytes) -> bool:
    return key == b"size" or key.startswith(b"GNU.sparse.")


def resized(entry: Entry, size: int) -> list[bytes]:
    """The entry's headers, for `size` bytes without holes."""
    parts = []
    for extension in entry.extensions:
        header, contents = extension
        if header[KIND] == PAX and any(is_about_storage(key) for key, _ in pax_records(extension)):
            records = [each for each in pax_records(extension) if not is_about_storage(each[0])]
            if entry.extents is not None:  # its header has a made-up name
                records = [each for each in records if each[0] != b"path"]
                records.append((b"path", entry.name.encode(errors="surrogateescape")))
            contents = b"".join(_pax_record(*each) for each in [*records, (b"size", b"%d" % size)])
            header = _with_size(header, len(contents))
        parts += [header, contents.ljust(padded(len(contents)), b"\0")]
    return [*parts, _with_size(without_holes(entry.header), size)]


def without_holes(header: bytes) -> bytes:
    dense = bytearray(header)
    if header[KIND] == SPARSE:
        dense[KIND], dense[OLD_SPARSE] = FILE, bytes(len(header[OLD_SPARSE]))
    return bytes(dense)


def _pax_record(key: bytes, value: bytes) -> bytes:
    """It starts with its length, which counts its own digits."""
    rest = b" %s=%s\n" % (key, value)
    digits = len(str(len(rest) + len(str(len(rest)))))
    return b"%d%s" % (len(rest) + digits, rest)


def _with_size(original: bytes, size: int) -> bytes:
    header = bytearray(original)
    header[SIZE] = b"%011o\0" % size if size < 8**11 else b"\x80" + size.to_bytes(11)
    header[CHECKSUM] = b"%06o\0 " % _checksum(header)
    return bytes(header)
