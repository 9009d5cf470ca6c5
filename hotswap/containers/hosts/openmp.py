"""OpenMP's `.llvm.offloading`: a run of offload binaries, which the runtime finds through *records*.

A record starts with two pointers, which enclose an image or, from some compilers, its whole binary. The
records have no section or global symbol, and the second pointer may be the address of whatever comes next.
So a record is known only by its pair of pointers, and no pointer is changed on its own.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hotswap.containers.base import Buffer, Changes, Unmovable
from hotswap.containers.hosts import offload_binary
from hotswap.containers.hosts.file import ET_EXEC, Edit, HostFile, field_offset, word_edit
from hotswap.elf import records
from hotswap.elf.records import Section

OFFLOADING = ".llvm.offloading"


class Target(NamedTuple):
    binary: int
    image: int | None  # None for the whole binary


class Pointer(NamedTuple):
    value: int
    offsets: tuple[int, ...]  # where the file holds the value: in the pointer, in a relocation, or in both
    is_certain: bool  # without a relocation, it may be any number


class Offloading:
    def __init__(self, file: HostFile, section: Section) -> None:
        self._file, self.section = file, section
        self.run = offload_binary.open_run(file.contents(section))
        self._addresses = [section.address + start for start, _ in self.run.spans]

    def arrange(self, changes: Changes) -> tuple[Changes, list[int]]:
        return changes, self.run.starts(changes, packed=False)

    def repoint(self, changes: Changes, addresses: list[int]) -> list[Edit]:
        old = self._extents({}, self._addresses)
        new = self._extents(changes, addresses)
        if old == new:
            return []
        edits = self._file.symbol_edits(self.section, dict(zip(self._addresses, addresses, strict=True)))
        if not self.section.allocated:
            return edits
        if not self._file.is_linked:
            raise Unmovable("an OpenMP image must grow in an unlinked object: rewrite the linked file")
        pointers = self._pointers()
        found = self._records(pointers, old)
        moved = {target.binary for target in old if old[target] != new[target]}
        has_stray = any(
            pointer.is_certain and self.section.address < pointer.value < self.section.end
            for place, pointer in pointers.items()
            if place not in found and place - 8 not in found
        )
        if self._file.relative is None or has_stray or not moved <= {each.binary for each in found.values()}:
            raise Unmovable("an OpenMP image must move, but hotswap cannot repoint all that leads to it")
        for place, target in found.items():
            edits += _set((pointers[place], pointers[place + 8]), new[target])
        return edits

    def leads(self) -> tuple[object, list[Edit]]:
        numbers = {address: number for number, address in enumerate(self._addresses)}
        edits = self._file.symbol_edits(self.section, numbers)
        pointers = self._pointers() if self._file.is_linked and self.section.allocated else {}
        found = self._records(pointers, self._extents({}, self._addresses))
        for place in found:
            edits += _set((pointers[place], pointers[place + 8]), (0, 0))
        return found, edits

    def _extents(self, changes: Changes, addresses: list[int]) -> dict[Target, tuple[int, int]]:
        extents = {}
        for binary, address in enumerate(addresses):
            data: Buffer = b"".join(changes[binary]) if binary in changes else self.run.read(binary)
            extents[Target(binary, None)] = address, address + len(data)
            for image, entry in enumerate(offload_binary.OffloadBinary(data).entries):
                if entry.size:
                    extents[Target(binary, image)] = (
                        address + entry.offset,
                        address + entry.offset + entry.size,
                    )
        return extents

    @staticmethod
    def _records(pointers: dict[int, Pointer], extents: dict[Target, tuple[int, int]]) -> dict[int, Target]:
        """What each record encloses, by the record's address."""
        targets = {extent: target for target, extent in extents.items()}
        pairs = {
            at: (each.value, pointers[at + 8].value) for at, each in pointers.items() if at + 8 in pointers
        }
        return {at: targets[pair] for at, pair in pairs.items() if pair in targets}

    def _pointers(self) -> dict[int, Pointer]:
        """All that may point into the section or at its end, by the pointer's own address."""
        file, low, high = self._file, self.section.address, self.section.end
        pointers = {}
        for section in file.sections:
            # Only a program at a fixed address has pointers in memory that the loader cannot write.
            may_hold = section.flags & records.SHF_WRITE or file.header.type == ET_EXEC
            is_data = section.type == records.SHT_PROGBITS and section.allocated and not section.is_code
            if may_hold and is_data and section is not self.section:
                skip = -section.address % 8
                contents = file.contents(section)[skip:]
                words = np.frombuffer(contents, "<i8", len(contents) // 8)
                for index in np.flatnonzero((low <= words) & (words <= high)).tolist():
                    at = skip + 8 * index
                    pointers[section.address + at] = Pointer(int(words[index]), (section.offset + at,), False)
        for section, table in file.dynamic_relocations():
            is_near = (table["type"] == file.relative) & (low <= table["addend"]) & (table["addend"] <= high)
            for row in np.flatnonzero(is_near).tolist():
                place, value = int(table["offset"][row]), int(table["addend"][row])
                stored = pointers[place].offsets if place in pointers else ()
                pointers[place] = Pointer(value, (*stored, field_offset(section, table, row, "addend")), True)
        return pointers


def _set(pointers: Iterable[Pointer], values: Iterable[int]) -> list[Edit]:
    return [word_edit(at, value) for each, value in zip(pointers, values, strict=True) for at in each.offsets]
