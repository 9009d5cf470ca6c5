"""Finds the source line of an address, for messages. Damaged tables give no line, and never an error."""

import posixpath
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from contextlib import suppress

from hotswap.elf.code_object import CodeObject
from hotswap.elf.debug.lines import LineTable
from hotswap.elf.debug.reader import Reader, Unsupported
from hotswap.elf.records import SHF_COMPRESSED, decode_name

PATH, DIRECTORY_INDEX = 1, 2  # DW_LNCT_*
STRING, BLOCK, STRP, UDATA, LINE_STRP = 0x08, 0x09, 0x0E, 0x0F, 0x1F  # DW_FORM_*
FIXED_SIZES = {0x0B: 1, 0x05: 2, 0x06: 4, 0x07: 8, 0x1E: 16, STRP: 4, LINE_STRP: 4}
STRING_SECTIONS = {STRP: ".debug_str", LINE_STRP: ".debug_line_str"}
LONGEST_PATH = 4096

# A name, or the form and the offset of one. Only those that are shown are looked up.
Name = bytes | tuple[int, int]
Entry = tuple[Name, int]  # with the number of its directory


def source_lines(code_object: CodeObject, addresses: Iterable[int]) -> dict[int, str]:
    """`file:line:column` for each of the addresses that has a line. A column of 0 is left out."""
    wanted, found = sorted(set(addresses)), dict[int, str]()
    section = Reader(_contents(code_object, ".debug_line"))
    strings = {form: _contents(code_object, name) for form, name in STRING_SECTIONS.items()}
    with suppress(Unsupported):
        while section and wanted:
            record = section.record()
            with suppress(Unsupported):  # The next table may be sound.
                _look_up(LineTable(record), strings, wanted, found)
    return found


def _contents(code_object: CodeObject, name: str) -> bytes:
    section = code_object.section(name)
    if section is None or section.flags & SHF_COMPRESSED:
        return b""
    return bytes(section.contents(code_object.data))


def _look_up(table: LineTable, strings: dict[int, bytes], wanted: list[int], found: dict[int, str]) -> None:
    """Takes each address that the table covers out of `wanted`."""
    files = _Files(table, strings)
    for starts, rows, end in table.sequences():
        if sorted(starts) != starts:
            continue
        covered = slice(bisect_left(wanted, starts[0]), bisect_left(wanted, end))
        for address in wanted[covered]:
            line, file, column, *_ = rows[bisect_right(starts, address) - 1]
            if line > 0:  # Line 0 is for code that comes from no one line.
                found[address] = f"{files.path(file)}:{line}" + (f":{column}" if column else "")
        del wanted[covered]


class _Files:
    def __init__(self, table: LineTable, strings: dict[int, bytes]) -> None:
        self._strings, header = strings, table.file_names
        if table.version == 5:
            self._directories = [name for name, _ in _described_entries(header)]
            self._files = dict(enumerate(_described_entries(header)))
            return
        # Directory 0 is the compiler's own, which these versions do not list.
        self._directories, self._files = [b"", *iter(header.string, b"")], {}
        for number, name in enumerate(iter(header.string, b""), 1):
            directory, _time, _size = header.uleb(), header.uleb(), header.uleb()
            self._files[number] = name, directory

    def path(self, number: int) -> str:
        if number not in self._files or self._files[number][1] >= len(self._directories):
            raise Unsupported("a line names no file")
        name, directory = self._files[number]
        parts = self._directories[0] if directory else b"", self._directories[directory], name
        return posixpath.join(*map(self._text, parts))

    def _text(self, name: Name) -> str:
        if isinstance(name, bytes):
            return decode_name(name[:LONGEST_PATH])
        form, offset = name
        return decode_name(Reader(self._strings[form][offset : offset + LONGEST_PATH]).string())


def _described_entries(header: Reader) -> list[Entry]:
    """DWARF 5 gives the fields of its directories, and of its files, before it lists them."""
    fields = [(header.uleb(), header.uleb()) for _ in range(header.byte())]
    entries: list[Entry] = []
    for _ in range(header.uleb()):
        values = {content: _value(header, form) for content, form in fields}
        name, directory = values.get(PATH, 0), values.get(DIRECTORY_INDEX, 0)
        if isinstance(name, int) or not isinstance(directory, int):
            raise Unsupported("a file has no name or no directory")
        entries.append((name, directory))
    return entries


def _value(header: Reader, form: int) -> Name | int:
    if form == STRING:
        return header.string()
    if form == BLOCK:
        return header.take(header.uleb())
    if form == UDATA:
        return header.uleb()
    if form not in FIXED_SIZES:
        raise Unsupported(f"attribute form {form:#x} is not known")
    value = header.fixed(FIXED_SIZES[form])
    return (form, value) if form in STRING_SECTIONS else value
