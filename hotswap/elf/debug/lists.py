"""Range lists and location lists. They are written with absolute addresses, so no base has to hold."""

from collections.abc import Callable, Iterable, Iterator

from hotswap.elf.debug.moves import Moves
from hotswap.elf.debug.reader import ALL_ONES, Reader, Unsupported, address, fixed, record, uleb

RANGES, LOCATIONS = ".debug_ranges", ".debug_loc"
DWARF5_NAMES = {RANGES: ".debug_rnglists", LOCATIONS: ".debug_loclists"}
# Kinds of entry, as location lists number them. Range lists have no default, so their later kinds are 1 less.
(
    END,
    BASE_ADDRESSX,
    STARTX_ENDX,
    STARTX_LENGTH,
    OFFSET_PAIR,
    DEFAULT,
    BASE_ADDRESS,
    START_END,
    START_LENGTH,
) = range(9)
HEADER_SIZE = 12

# A range, which a default location lacks, and the location's expression with its length.
Entry = tuple[tuple[int, int] | None, bytes]


class Lists:
    """The lists of one kind that one unit has. `written` is the new section, which the units share."""

    def __init__(self, kind: str, version: int, old: bytes, written: bytearray, moves: Moves) -> None:
        self._has_locations, self._is_dwarf5 = kind == LOCATIONS, version == 5
        self._old, self._written, self._moves = old, written, moves
        self._body = bytearray()
        self._indexed: dict[int, int] = {}

    def read(self, offset: int, base: int, lookup: Callable[[int], int]) -> list[Entry]:
        reader = Reader(self._old, offset)
        entries = list(
            self._read_dwarf5(reader, base, lookup) if self._is_dwarf5 else self._read(reader, base)
        )
        self._moves.spend((reader.position - offset) // 2)
        return entries

    def offset_of(self, index: int, table: int) -> int:
        return table + Reader(self._old, table + 4 * index).fixed(4)

    def _read(self, reader: Reader, base: int) -> Iterator[Entry]:
        while (pair := (reader.fixed(8), reader.fixed(8))) != (0, 0):
            if pair[0] == ALL_ONES:
                base = pair[1]
                continue
            size = Reader(reader.data, reader.position).fixed(2) + 2 if self._has_locations else 0
            yield (base + pair[0], base + pair[1]), reader.take(size)

    def _read_dwarf5(self, reader: Reader, base: int, lookup: Callable[[int], int]) -> Iterator[Entry]:
        while kind := reader.byte():
            kind += kind >= DEFAULT and not self._has_locations
            if kind in (BASE_ADDRESSX, BASE_ADDRESS):
                base = lookup(reader.uleb()) if kind == BASE_ADDRESSX else reader.fixed(8)
                continue
            span: tuple[int, int] | None = None
            if kind == OFFSET_PAIR:
                span = base + reader.uleb(), base + reader.uleb()
            elif kind in (STARTX_ENDX, STARTX_LENGTH):
                start, second = lookup(reader.uleb()), reader.uleb()
                span = start, lookup(second) if kind == STARTX_ENDX else start + second
            elif kind in (START_END, START_LENGTH):
                start = reader.fixed(8)
                span = start, reader.fixed(8) if kind == START_END else start + reader.uleb()
            elif kind != DEFAULT:
                raise Unsupported("a list has an unknown kind of entry")
            size = reader.uleb() if self._has_locations else 0
            yield span, uleb(size) + reader.take(size) if self._has_locations else b""

    def add(self, entries: Iterable[Entry], index: int | None = None) -> int:
        """Write a list for the moved code. Returns its offset from what `finish` returns."""
        body, offset = self._body, len(self._body)
        if index is not None:
            self._indexed[index] = offset
        if not self._is_dwarf5:
            body += address(ALL_ONES) + address(0)
        for span, expression in entries:
            if span is None:
                body += bytes([DEFAULT]) + expression
                continue
            for start, end in self._moves.ranges(*span):
                self._moves.spend(len(expression) // 4)
                if self._is_dwarf5:
                    body.append(START_LENGTH - (not self._has_locations))
                    body += address(start) + uleb(end - start) + expression
                elif end < ALL_ONES:
                    body += address(start) + address(end) + expression
        body += bytes(1 if self._is_dwarf5 else 16)
        return offset

    def finish(self) -> tuple[int, int]:
        """Returns the offsets in the new section of the unit's table of offsets, and of its first list."""
        written, body = self._written, self._body
        table = len(written) + HEADER_SIZE
        if self._is_dwarf5:
            count = max(self._indexed, default=-1) + 1
            self._moves.spend(count)
            # An index that nothing uses gets the end of the last list, which is an empty list.
            offsets = (4 * count + self._indexed.get(index, len(body) - 1) for index in range(count))
            header = b"\x05\0\x08\0" + fixed(count, 4) + b"".join(fixed(offset, 4) for offset in offsets)
            written += record(header + body)
        else:
            written += body
        return table, len(written) - len(body)
