"""`ar` archives, GNU and BSD. A rewrite adds no symbol, so the index needs only its offsets moved."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from hotswap.containers.archives import manifests
from hotswap.containers.archives.cursor import Cursor, Damaged
from hotswap.containers.base import HEAD_BYTES, Buffer, Outline, Unmovable, check_count, size_of

MAGIC = b"!<arch>\n"
HEADER_BYTES = 60
NAME, SIZE, END = slice(0, 16), slice(48, 58), slice(58, 60)
LONG_NAMES = b"//"
LONGEST_NAME = 4096
BSD_NAME = re.compile(rb"#1/(\d+)")
GNU_NAME = re.compile(rb"/(\d+)")
WHAT = "the static library"


class IndexLayout(NamedTuple):
    width: int
    order: Literal["big", "little"]
    is_bsd: bool  # it starts with a size, not a count, and has a name's offset before each member's


INDEXES = {
    b"/": IndexLayout(4, "big", is_bsd=False),
    b"/SYM64/": IndexLayout(8, "big", is_bsd=False),
    b"__.SYMDEF": IndexLayout(4, "little", is_bsd=True),
    b"__.SYMDEF_64": IndexLayout(8, "little", is_bsd=True),
}


class Entry(NamedTuple):
    name: bytes  # a GNU long name is still a reference to the table
    header: bytes  # with a BSD long name after it
    start: int
    size: int

    @property
    def data_start(self) -> int:
        return self.start + len(self.header)

    @property
    def index_layout(self) -> IndexLayout | None:
        return INDEXES.get(self.name.removesuffix(b" SORTED"))


def entries(source: Cursor) -> Iterator[Entry]:
    """Each is given with the cursor at its data."""
    source.read(len(MAGIC), WHAT)
    count = 0
    while source.peek(1):
        count += 1
        check_count(count, WHAT)
        start, header = source.position, source.read(HEADER_BYTES, WHAT)
        if header[END] != b"`\n" or not header[SIZE].strip().isdigit():
            raise Damaged(f"{WHAT} is damaged: there is no header at byte {start:,}")
        name, size = header[NAME].rstrip(), int(header[SIZE])
        end = source.position + size
        if match := BSD_NAME.fullmatch(name):
            if int(match[1]) > min(size, LONGEST_NAME):
                raise Damaged(f"{WHAT} is damaged: the name at byte {start:,} is too long")
            header += source.read(int(match[1]), WHAT)
            name = header[HEADER_BYTES:].rstrip(b"\0")
        yield Entry(name, header, start, end - source.position)
        source.skip_to(end, WHAT)
        source.take(end % 2)


class StaticLibrary:
    def __init__(self, data: Buffer) -> None:
        self._data = memoryview(data)
        self._entries = list(entries(Cursor([data])))
        self._files = [each for each in self._entries if each.name != LONG_NAMES and not each.index_layout]
        self._long_names = b"".join(self._stored(each) for each in self._entries if each.name == LONG_NAMES)
        self.names: Sequence[str] = [self._name(each) for each in self._files]

    def head(self, member: int) -> Buffer:
        return self.read(member)[:HEAD_BYTES]

    def read(self, member: int) -> Buffer:
        return self._stored(self._files[member])

    def rebuild(self, changes: Mapping[int, Sequence[Buffer]]) -> list[Buffer]:
        manifests.check_nothing_goes_stale(self.names, changes)
        contents: dict[Entry, Sequence[Buffer]] = {each: [self._stored(each)] for each in self._entries}
        contents |= {self._files[member]: parts for member, parts in changes.items()}
        moved, position = {}, len(MAGIC)
        for entry in self._entries:
            moved[entry.start] = position
            position += len(entry.header) + size_of(contents[entry])
            position += position % 2
        parts: list[Buffer] = [MAGIC]
        for entry in self._entries:
            header = bytearray(entry.header)
            size = len(header) - HEADER_BYTES + size_of(contents[entry])
            header[SIZE] = b"%-10d" % size
            body = [self._index(entry, layout, moved)] if (layout := entry.index_layout) else contents[entry]
            parts += [header, *body, b"\n" * (size % 2)]
        return parts

    def outline(self) -> Outline:
        ordinals = {each.start: ordinal for ordinal, each in enumerate(self._entries)}
        headers = [each.header[: SIZE.start] + each.header[SIZE.stop :] for each in self._entries]
        indexes = [
            self._index(each, layout, ordinals) for each in self._entries if (layout := each.index_layout)
        ]
        return Outline((headers, self._long_names, indexes))

    def _stored(self, entry: Entry) -> memoryview:
        return self._data[entry.data_start : entry.data_start + entry.size]

    def _name(self, entry: Entry) -> str:
        name = entry.name
        if match := GNU_NAME.fullmatch(name):
            name = self._long_names[int(match[1]) : int(match[1]) + LONGEST_NAME].partition(b"\n")[0]
        return name.removesuffix(b"/").decode(errors="surrogateescape")

    def _index(self, entry: Entry, layout: IndexLayout, replacements: Mapping[int, int]) -> bytearray:
        """The symbol index, with each member's offset replaced."""
        index, (width, order, is_bsd) = bytearray(self._stored(entry)), layout
        first = int.from_bytes(index[:width], order)
        end, step = (width + first, 2 * width) if is_bsd else (width + first * width, width)
        if end > len(index):
            raise Damaged(f"{WHAT} is damaged: its symbol index is cut short")
        for at in range(step, end, step):
            new = replacements.get(int.from_bytes(index[at : at + width], order))
            if new is None:
                raise Damaged(f"{WHAT} is damaged: its symbol index leads to no member")
            if new >= 256**width:
                raise Unmovable(f"{WHAT} would outgrow its 32-bit symbol index")
            index[at : at + width] = new.to_bytes(width, order)
        return index
