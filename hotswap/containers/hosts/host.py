"""Programs, shared libraries and unlinked objects that carry GPU code in a section for HIP or for OpenMP.

The code stays within its section if it can, which leaves the file's layout as the linker made it. Else the
whole section grows or moves, so tools still find all the code by the section's name.
"""

import re
import struct
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Protocol

from hotswap.containers import bundle
from hotswap.containers.base import Buffer, Changes, Container, Outline
from hotswap.containers.hosts import growth
from hotswap.containers.hosts.fatbin import FATBIN, HIP_MAGIC, Fatbin
from hotswap.containers.hosts.file import Edit, HostFile, read_sections
from hotswap.containers.hosts.openmp import OFFLOADING, Offloading
from hotswap.containers.hosts.outline import Description
from hotswap.elf.records import ADDRESS_LIMIT, Section, align, splice
from hotswap.errors import BadInput


class Carrier(Protocol):
    """A section of GPU code, and the pointers by which a runtime finds its members."""

    section: Section
    run: bundle.Run

    def arrange(self, changes: Changes) -> tuple[Changes, list[int]]:
        """The contents to store, where each member starts, and then where the last ends."""

    def repoint(self, changes: Changes, addresses: list[int]) -> list[Edit]:
        """The edits that lead the runtime to the members at these addresses."""

    def leads(self) -> tuple[object, list[Edit]]:
        """Which member each pointer leads to, and edits that make the file the same wherever those are."""


CARRIERS: dict[str, Callable[[HostFile, Section], Carrier]] = {FATBIN: Fatbin, OFFLOADING: Offloading}


def recognises(data: Buffer) -> bool:
    if sections := read_sections(memoryview(data)):
        return any(section.name in CARRIERS for section in sections)
    # A file loads without its table of sections, so it may still hold code.
    return re.search(re.escape(struct.pack("<II", HIP_MAGIC, 1)), data) is not None


def open_container(data: Buffer) -> Container:
    return Host(data, read_sections(memoryview(data)))


class Host:
    def __init__(self, data: Buffer, sections: list[Section]) -> None:
        self._file = HostFile(data, sections)
        self._carriers: list[Carrier] = []
        for name, carrier in CARRIERS.items():
            found = [section for section in sections if section.name == name]
            if len(found) > 1 or any(each.address >= ADDRESS_LIMIT for each in found):
                raise BadInput(f"there is more than one {name}, or it lies outside memory")
            self._carriers += (carrier(self._file, section) for section in found)
        self._members = [(each, own) for each in self._carriers for own in range(len(each.run.names))]
        self.names: Sequence[str] = [each.run.names[own] for each, own in self._members]
        self.warnings: Sequence[str] = ()

    def head(self, member: int) -> Buffer:
        carrier, own = self._members[member]
        return carrier.run.head(own)

    def read(self, member: int) -> Buffer:
        carrier, own = self._members[member]
        return carrier.run.read(own)

    def rebuild(self, changes: Changes) -> list[Buffer]:
        file = self._file
        by_carrier: dict[Carrier, dict[int, Sequence[Buffer]]] = {}
        for member in sorted(changes):
            carrier, own = self._members[member]
            by_carrier.setdefault(carrier, {})[own] = changes[member]
        plans = [(carrier, *carrier.arrange(own)) for carrier, own in by_carrier.items()]
        grown = [each.section._replace(size=at[-1]) for each, _, at in plans if at[-1] > each.section.size]
        room = growth.Growth([], [])
        if grown:
            room = growth.add_segment(file, grown) if file.is_linked else growth.widen(file, grown)
        self.warnings = room.warnings

        placed = {section.number: section for section in room.sections}
        edits, tail, end = list(room.edits), list[Buffer]([room.tail]), len(file.data) + len(room.tail)
        for carrier, contents, starts in plans:
            old = carrier.section
            new = placed.get(old.number, old)
            edits += carrier.repoint(contents, [new.address + start for start in starts[:-1]])
            if new is not old and file.is_linked:
                tail += bytes(new.offset - end), *carrier.run.laid_out(contents, starts, 0)
                end = new.file_end
                # A stale copy would still be found by anything that searches the file.
                parts: list[Buffer] = [bytes(old.size)]
            else:
                parts = carrier.run.laid_out(
                    contents, starts, old.size + align(new.size - old.size, bundle.PAGE)
                )
            edits += [(old.offset, old.offset, part) for part in parts]
            edits.append((old.offset, old.file_end, b""))
        edits.sort(key=lambda edit: edit[:2])
        if any(start < end for (_, end, _), (start, _, _) in pairwise(edits)):
            raise BadInput("a section of GPU code, or what leads to it, overlaps another part of the file")
        return [*filter(len, splice(file.data, edits)), *tail]

    def outline(self) -> Outline:
        leads = [carrier.leads() for carrier in self._carriers]
        edits = [edit for _, own in leads for edit in own]
        rest = Description(self._file, [carrier.section for carrier in self._carriers], edits)
        fixed = [targets for targets, _ in leads], rest.fixed()
        return Outline(fixed, removable=rest.removable(), compresses_members=True)
