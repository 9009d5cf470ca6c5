"""`.debug_line`: each program is run, and its rows are written again, a sequence for each piece of code."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator

from hotswap.elf.debug.moves import Moves
from hotswap.elf.debug.reader import Reader, Unsupported, address, record, sleb, uleb

EXTENDED, COPY, ADVANCE_PC, ADVANCE_LINE, SET_FILE, SET_COLUMN, NEGATE_STMT = range(7)
SET_BASIC_BLOCK, CONST_ADD_PC, FIXED_ADVANCE_PC, SET_PROLOGUE_END, SET_EPILOGUE_BEGIN, SET_ISA = range(7, 13)
END_SEQUENCE, SET_ADDRESS, SET_DISCRIMINATOR = 1, 2, 4
OPERAND_COUNTS = bytes([0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0, 1])

# The line, file, column, ISA, whether `is_stmt` is negated, and the instructions that mark only this row.
Row = tuple[int, int, int, int, bool, bytes]
INITIAL: Row = (1, 1, 0, 0, False, b"")


def move_lines(data: bytes, moves: Moves) -> tuple[bytes, dict[int, int]]:
    """The new section, and the new offset of each table by its old one."""
    section, written, offsets = Reader(data), bytearray(), {}
    while section:
        offsets[section.position] = len(written)
        written += record(LineTable(section.record()).moved(moves))
    return bytes(written), offsets


class LineTable:
    def __init__(self, table: Reader) -> None:
        start, version = table.position, table.fixed(2)
        if not 2 <= version <= 5 or (version == 5 and table.take(2) != b"\x08\0"):
            raise Unsupported("a line table has an unknown version or address size")
        header = table.record()
        self._header, self._program = table.data[start : table.position], table
        self._unit, operations, _ = header.byte(), header.byte() if version >= 4 else 1, header.byte()
        self._line_base = (header.byte() ^ 0x80) - 0x80
        self._line_range, self._opcode_base = header.byte(), header.byte()
        if operations != 1 or not self._unit or not self._line_range or self._opcode_base <= FIXED_ADVANCE_PC:
            raise Unsupported("a line table has an unusable header")
        if not OPERAND_COUNTS.startswith(header.take(self._opcode_base - 1)[: len(OPERAND_COUNTS)]):
            raise Unsupported("a line table redefines a standard opcode")
        self.version, self.file_names = version, header  # The rest of the header lists directories and files.

    def moved(self, moves: Moves) -> bytearray:
        written = bytearray(self._header)
        for addresses, rows, end in self.sequences():
            if sorted([*addresses, end]) != [*addresses, end]:
                raise Unsupported("the addresses of a line sequence descend")
            for low, high in moves.pieces(addresses[0], end):
                # A piece starts in the row that was in force there.
                first = min(bisect_left(addresses, low), bisect_right(addresses, low) - 1)
                last = bisect_left(addresses, high)
                moved = [moves.start(max(old, low)) for old in addresses[first:last]]
                written += self._sequence(moved, rows[first:last], moves.end(high))
        return written

    def sequences(self) -> Iterator[tuple[list[int], list[Row], int]]:
        while self._program:
            addresses, rows, end = self._run()
            if rows:
                yield addresses, rows, end

    def _run(self) -> tuple[list[int], list[Row], int]:
        """Run the program to the end of one sequence."""
        program, unit, base = self._program, self._unit, self._opcode_base
        location, (line, file, column, isa, negated, marks) = 0, INITIAL
        addresses: list[int] = []
        rows: list[Row] = []
        while program or rows:
            start, opcode = program.position, program.byte()
            if opcode >= base or opcode == COPY:
                if opcode != COPY:
                    units, lines = divmod(opcode - base, self._line_range)
                    location, line = location + unit * units, line + self._line_base + lines
                addresses.append(location)
                rows.append((line, file, column, isa, negated, marks))
                marks = b""
            elif opcode == SET_COLUMN:
                column = program.uleb()
            elif opcode == ADVANCE_LINE:
                line += program.sleb()
            elif opcode == ADVANCE_PC:
                location += unit * program.uleb()
            elif opcode == NEGATE_STMT:
                negated = not negated
            elif opcode == SET_FILE:
                file = program.uleb()
            elif opcode == CONST_ADD_PC:
                location += unit * ((255 - base) // self._line_range)
            elif opcode == FIXED_ADVANCE_PC:
                location += program.fixed(2)
            elif opcode == SET_ISA:
                isa = program.uleb()
            elif opcode in (SET_BASIC_BLOCK, SET_PROLOGUE_END, SET_EPILOGUE_BEGIN):
                marks += bytes([opcode])
            elif opcode == EXTENDED:
                extended = Reader(program.take(program.uleb()))
                kind = extended.byte()
                if kind == END_SEQUENCE:
                    break
                if kind == SET_ADDRESS:
                    location = extended.fixed(8)
                elif kind == SET_DISCRIMINATOR:
                    marks += program.data[start : program.position]
                else:
                    raise Unsupported(f"extended line opcode {kind:#x} is not known")
            else:
                raise Unsupported(f"line opcode {opcode:#x} is not known")
            if len(marks) > 64:
                raise Unsupported("a line has too many marks")
        return addresses, rows, location

    def _sequence(self, addresses: list[int], rows: list[Row], end: int) -> bytearray:
        written, location, previous = bytearray(_set_address(addresses[0])), addresses[0], INITIAL
        for target, row in zip(addresses, rows, strict=True):
            line, file, column, isa, negated, marks = row
            if file != previous[1]:
                written += bytes([SET_FILE]) + uleb(file)
            if column != previous[2]:
                written += bytes([SET_COLUMN]) + uleb(column)
            if isa != previous[3]:
                written += bytes([SET_ISA]) + uleb(isa)
            if negated != previous[4]:
                written.append(NEGATE_STMT)
            written += marks + self._add_row(location, target, line - previous[0])
            location, previous = target, row
        return written + self._advance(location, end) + bytes([EXTENDED, 1, END_SEQUENCE])

    def _add_row(self, location: int, target: int, lines: int) -> bytes:
        units, remainder = divmod(target - location, self._unit)
        special = self._opcode_base + lines - self._line_base + self._line_range * units
        if 0 <= lines - self._line_base < self._line_range and units >= 0 and not remainder and special < 256:
            return bytes([special])
        advance_line = bytes([ADVANCE_LINE]) + sleb(lines) if lines else b""
        return advance_line + self._advance(location, target) + bytes([COPY])

    def _advance(self, location: int, target: int) -> bytes:
        units, remainder = divmod(target - location, self._unit)
        if remainder or units < 0:
            return _set_address(target)
        return bytes([ADVANCE_PC]) + uleb(units) if units else b""


def _set_address(target: int) -> bytes:
    return bytes([EXTENDED, 9, SET_ADDRESS]) + address(target)
