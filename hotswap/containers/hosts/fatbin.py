"""HIP's `.hip_fatbin`: a run of bundles, each of which the runtime finds through a *wrapper*."""

import struct
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hotswap.containers import bundle
from hotswap.containers.base import Changes, Unmovable
from hotswap.containers.hosts import fitting
from hotswap.containers.hosts.file import Edit, HostFile, field_edits, field_offset, word_edit
from hotswap.elf import records
from hotswap.elf.records import RELA, SYMBOL, Section

FATBIN, WRAPPERS = ".hip_fatbin", ".hipFatBinSegment"
WRAPPER = struct.Struct("<IIq8x")
HIP_MAGIC, POINTER_OFFSET = 0x48495046, 8


class Link(NamedTuple):
    """A relocation against the section, in an unlinked object."""

    addend_offset: int  # in the file
    symbol_value: int
    target: int
    is_in_wrapper: bool


class Fatbin:
    def __init__(self, file: HostFile, section: Section) -> None:
        self._file, self.section = file, section
        contents = file.contents(section)
        self.run = bundle.Run(contents, bundle.spans(contents))
        self._addresses = [section.address + start for start, _ in self.run.spans]

    def arrange(self, changes: Changes) -> tuple[Changes, list[int]]:
        old = [start for start, _ in self.run.spans]
        if self._file.is_linked:
            # The first bundle of a packed section stays where it is.
            may_move = self._can_repoint({self.section.address + start for start in old if start})
            changes = fitting.fit(self.run, changes, self.section.size, may_move=may_move) or changes
        starts = self.run.starts(changes, packed=False)
        if starts[:-1] != old or starts[-1] > self.section.size:
            starts = self.run.starts(changes, packed=True)
        return changes, starts

    def repoint(self, changes: Changes, addresses: list[int]) -> list[Edit]:
        moves = dict(zip(self._addresses, addresses, strict=True))
        moved = {old for old, new in moves.items() if old != new}
        if not moved:
            return []
        if not self._can_repoint(moved):
            raise Unmovable("a bundle must move, but no wrapper that hotswap can repoint leads to it")
        return self._references(moves)

    def leads(self) -> tuple[object, list[Edit]]:
        numbers = {address: number for number, address in enumerate(self._addresses)}
        targets = [(each in numbers, numbers.get(each, each)) for each in self._targets()]
        return targets, self._references(numbers)

    def _targets(self) -> list[int]:
        if self._file.is_linked:
            return list(self._pointers().values())
        return [link.target for link in self._links() if link.is_in_wrapper]

    def _can_repoint(self, moved: set[int]) -> bool:
        file = self._file
        if not moved <= set(self._targets()):
            return False
        if not file.is_linked:
            return all(link.is_in_wrapper for link in self._links())
        # A symbol plus an offset follows the symbol, which need not move as the bundle does.
        places = list(self._pointers())
        return file.relative is not None and not any(
            np.isin(table["offset"][(table["type"] != file.relative) & (table["addend"] != 0)], places).any()
            for _, table in file.dynamic_relocations()
        )

    def _wrapper_sections(self) -> list[Section]:
        return [each for each in self._file.sections if each.name == WRAPPERS]

    def _pointers(self) -> dict[int, int]:
        """What the pointer of each wrapper comes to when loaded, by the pointer's own address."""
        file, pointers = self._file, {}
        for section in self._wrapper_sections():
            contents = file.contents(section)
            for at in range(0, len(contents) - WRAPPER.size + 1, 8):
                magic, _, stored = WRAPPER.unpack_from(contents, at)
                if magic == HIP_MAGIC and section.address + at < records.ADDRESS_LIMIT:
                    pointers[section.address + at + POINTER_OFFSET] = stored
        symbols = {section.number: table for section, table in file.tables(SYMBOL, records.SHT_DYNSYM)}
        for section, table in file.dynamic_relocations():
            for entry in table[np.isin(table["offset"], list(pointers))]:
                named = symbols.get(section.link, np.zeros(0, SYMBOL))["value"][entry["symbol"] :][:1]
                pointers[int(entry["offset"])] = int(entry["addend"]) + int(named.sum())
        return pointers

    def _links(self) -> list[Link]:
        file, links = self._file, []
        wrappers = {each.number for each in self._wrapper_sections()}
        symbols = {section.number: table for section, table in file.tables(SYMBOL, records.SHT_SYMTAB)}
        own = {number: table["section"] == self.section.number for number, table in symbols.items()}
        for section, table in file.tables(RELA, records.SHT_RELA):
            is_own = own.get(section.link, np.zeros(0, np.bool_))
            rows = np.flatnonzero(table["symbol"] < len(is_own))
            for row in rows[is_own[table["symbol"][rows]]].tolist():
                value = int(symbols[section.link]["value"][table["symbol"][row]])
                at = field_offset(section, table, row, "addend")
                links.append(Link(at, value, value + int(table["addend"][row]), section.info in wrappers))
        return links

    def _references(self, moves: Mapping[int, int]) -> list[Edit]:
        """The edits that change these addresses in wrappers, relocations and symbols."""
        file = self._file
        edits = file.symbol_edits(self.section, moves)
        if not file.is_linked:
            for link in self._links():
                if link.target in moves:
                    symbol = moves.get(link.symbol_value, link.symbol_value)
                    edits.append(word_edit(link.addend_offset, moves[link.target] - symbol))
            return edits
        pointers = self._pointers()
        for section in self._wrapper_sections():
            for place in pointers:
                if section.address <= place < section.end:
                    at = section.offset + place - section.address
                    if (stored := int.from_bytes(file.data[at : at + 8], "little")) in moves:
                        edits.append(word_edit(at, moves[stored]))
        for section, table in file.dynamic_relocations():
            edits += field_edits(section, table, "addend", table["type"] == file.relative, moves)
        return edits
