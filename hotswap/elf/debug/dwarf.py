"""Updates the DWARF sections that are not loaded, and decides what goes when one cannot be updated."""

from collections.abc import Iterable

from hotswap import lazy
from hotswap.elf.code_map import CodeMap
from hotswap.elf.code_object import CodeObject
from hotswap.elf.debug.lines import move_lines
from hotswap.elf.debug.moves import Moves
from hotswap.elf.debug.reader import Reader, Unsupported, address, record
from hotswap.elf.layout import Layout
from hotswap.elf.records import SHF_COMPRESSED, Section
from hotswap.errors import printable


def _names(suffixes: str) -> set[str]:
    return {f".debug_{suffix}" for suffix in suffixes.split()}


STRINGS = _names("str line_str")
LINES = _names("line")
UNITS = _names("info abbrev addr aranges ranges rnglists loc loclists")
NAMING_LINE_TABLES = _names("macro types")
# These hold no address, but mean nothing without the units.
DEPENDENTS = NAMING_LINE_TABLES | _names(
    "str_offsets names macinfo pubnames pubtypes gnu_pubnames gnu_pubtypes"
)
KNOWN = STRINGS | LINES | UNITS | DEPENDENTS


def move_dwarf(obj: CodeObject, layout: Layout, code_map: CodeMap, sections: list[Section]) -> list[str]:
    warnings = []

    def drop(names: Iterable[str], reason: object) -> None:
        if present := sorted({section.name for section in sections}.intersection(names)):
            warnings.append(f"dropped {printable(', '.join(present)[:400])}: {reason}")
        for section in sections:
            if section.name in present:
                layout.empty(section.number)

    def check(names: set[str]) -> None:
        found = [section for section in sections if section.name in names]
        if any(section.flags & SHF_COMPRESSED for section in found):
            raise Unsupported("compressed sections cannot be updated")
        if len(found) > len({section.name for section in found}):
            raise Unsupported("two sections have one name")

    drop({section.name for section in sections} - KNOWN, "addresses in this format cannot be updated")
    old = {section.name: bytes(section.contents(obj.data)) for section in sections if section.name in KNOWN}
    moves = Moves(obj, code_map, sum(map(len, old.values())))
    try:
        check(LINES)
        lines, line_offsets = move_lines(old.get(".debug_line", b""), moves)
    except Unsupported as error:
        drop(KNOWN, error)
        return warnings
    new = {".debug_line": lines}
    try:
        check(UNITS)
        if old.keys() & UNITS:
            new |= _move_units(old, moves, line_offsets)
    except Unsupported as error:
        drop(UNITS | DEPENDENTS, error)
    numbers = {section.name: section.number for section in obj.sections if not section.size}
    numbers |= {section.name: section.number for section in sections}
    for name, contents in new.items():
        if name in old or contents:
            layout.replace(numbers.get(name) or layout.add_section(name), contents)
    return warnings


def _move_units(old: dict[str, bytes], moves: Moves, line_offsets: dict[int, int]) -> dict[str, bytes]:
    if old.keys() & NAMING_LINE_TABLES and any(before != after for before, after in line_offsets.items()):
        raise Unsupported("macros or type units name line tables that have moved")
    units = lazy.debug_units.move_units(old, moves, line_offsets)
    return {name: bytes(contents) for name, contents in units.items()} | {
        ".debug_addr": _move_addresses(Reader(old.get(".debug_addr", b"")), moves),
        ".debug_aranges": _move_address_ranges(Reader(old.get(".debug_aranges", b"")), moves),
    }


def _move_addresses(section: Reader, moves: Moves) -> bytes:
    written = bytearray()
    while section:
        table = section.record()
        contents = bytearray(table.take(4))
        if contents != b"\x05\0\x08\0":
            raise Unsupported("an address table has an unknown version or address size")
        while table:
            contents += address(moves.start(table.fixed(8)))
        written += record(contents)
    return bytes(written)


def _move_address_ranges(section: Reader, moves: Moves) -> bytes:
    written = bytearray()
    while section:
        table = section.record()
        contents = bytearray(table.take(12))
        if contents[:2] + contents[6:8] != b"\x02\0\x08\0":
            raise Unsupported("a table of address ranges has an unknown version or address size")
        while table:
            low, size = table.fixed(8), table.fixed(8)
            for start, end in moves.ranges(low, low + size):
                contents += address(start) + address(end - start)
        written += record(contents + bytes(16))
    return bytes(written)
