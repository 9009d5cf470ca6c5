"""What a rewrite must keep of a host file, apart from the sections that carry GPU code.

A linked file is described as it is loaded, and not by offsets or section numbers, which `strip` changes.
What is never loaded may be removed, as `strip` does, but may not change.
"""

import hashlib
from bisect import bisect_left
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from hotswap.containers.hosts.file import Edit, HostFile
from hotswap.elf import records
from hotswap.elf.records import SYMBOL, Section, Segment, splice

PT_INTERP = 3
SHF_TLS = 0x400
STT_FILE = 4
LONGEST_NAME = 1 << 16
# Packaging adds these when it splits off the debug information.
DEBUG_LINKS = (".gnu_debuglink", ".gnu_debugdata")


class Description:
    def __init__(self, file: HostFile, carriers: Sequence[Section], edits: list[Edit]) -> None:
        """The edits blank out whatever depends on where the GPU code is."""
        self._file, self._carriers = file, {each.number for each in carriers}
        self._edits = sorted(edits, key=lambda edit: edit[0])

    def fixed(self) -> object:
        file = self._file
        header = file.header._replace(phoff=0, shoff=0)
        if not file.is_linked:
            return header, [(self._identity(each), each.link, each.info) for each in file.sections]
        segments = file.segments()
        loads = [each for each in segments if each.type == records.PT_LOAD]
        sections = sorted((each for each in file.sections if each.allocated), key=lambda each: each.name)
        return (
            header._replace(phnum=0, shnum=0, shstrndx=0),
            [(self._identity(each), self._loading(each, loads)) for each in sections],
            [each.flags for each in loads if each.flags != records.PF_R],
            [self._segment(each, loads) for each in segments if each.type != records.PT_LOAD],
        )

    def removable(self) -> frozenset[Hashable]:
        found: set[Hashable] = set()
        for section in self._file.sections if self._file.is_linked else ():
            if section.allocated or section.type == records.SHT_STRTAB or section.name in DEBUG_LINKS:
                continue
            if section.type == records.SHT_SYMTAB:
                found.update(self._symbols(section))
            else:
                found.add(self._identity(section))
        return frozenset(found)

    def _identity(self, section: Section) -> Hashable:
        if section.number in self._carriers:
            return section.name, section.type, section.flags
        hasher = hashlib.sha256()
        for part in self._edited(section):
            hasher.update(part)
        alignment = None if self._file.is_linked else (section.alignment, section.entry_size)
        size = section.size if section.type != records.SHT_NULL else 0
        return section.name, section.type, section.flags, section.address, size, alignment, hasher.digest()

    def _edited(self, section: Section) -> list[records.Buffer]:
        first, last = (
            bisect_left(self._edits, at, key=lambda edit: edit[0])
            for at in (section.offset, section.file_end)
        )
        own = [(a - section.offset, b - section.offset, new) for a, b, new in self._edits[first:last]]
        return splice(self._file.contents(section), own)

    def _symbols(self, section: Section) -> Iterator[Hashable]:
        contents = b"".join(self._edited(section))
        table = np.frombuffer(contents, SYMBOL, len(contents) // SYMBOL.itemsize)
        # `strip` makes the symbols of sections and of source files anew.
        table = table[~np.isin(table["info"] & 0xF, (records.STT_SECTION, STT_FILE))]
        names = b"".join(map(self._file.contents, self._file.sections[section.link :][:1]))
        for name, *rest in table[["name", "info", "other", "value", "size"]].tolist():
            yield hash(names[name : max(names.find(b"\0", name, name + LONGEST_NAME), name)]), *rest

    def _loading(self, section: Section, loads: list[Segment]) -> list[tuple[int, bool]]:
        """The permissions of each segment at its addresses, and whether that gives it the right bytes."""
        if section.flags & SHF_TLS and not section.file_size:
            return []  # It takes up no addresses.
        found = []
        for load in loads:
            if load.address < section.end and section.address < load.end and section.size:
                is_right = load.address <= section.address and section.end <= load.end
                if section.file_size:
                    is_right &= _maps(load, section.offset, section.address, section.size)
                found.append((0 if section.number in self._carriers else load.flags, is_right))
        return found

    def _segment(self, segment: Segment, loads: list[Segment]) -> object:
        file = self._file
        if segment.type == records.PT_PHDR:
            size = file.header.phnum * records.SEGMENT.size
            return any(_maps(load, file.header.phoff, segment.address, size) for load in loads)
        # The kernel reads the interpreter's name from the file, and the rest from memory.
        name = bytes(file.data[segment.offset : segment.file_end]) if segment.type == PT_INTERP else b""
        return segment.type, segment.flags, segment.address, segment.memory_size, name


def _maps(load: Segment, offset: int, address: int, size: int) -> bool:
    is_inside = load.offset <= offset and offset + size <= load.file_end
    return is_inside and load.address - load.offset == address - offset
