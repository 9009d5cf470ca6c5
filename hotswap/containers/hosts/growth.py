"""Makes room in a host file for sections that have outgrown their place."""

from collections.abc import Sequence
from typing import NamedTuple

from hotswap.containers.base import Unmovable
from hotswap.containers.bundle import PAGE
from hotswap.containers.hosts.file import MOST_SEGMENTS, Edit, HostFile
from hotswap.elf import records
from hotswap.elf.records import HEADER, SEGMENT, Section, Segment, align

LARGEST_GAP = 256 << 20
STRIP_WARNING = (
    "the GPU code outgrew {}, which moved to a new segment: GNU strip, which deb and rpm builds run, "
    "would break this file, so strip before the rewrite and not after"
)
KERNEL_WARNING = ".bss is so large that old kernels (Linux before 5.18) cannot start this file as a program"


class Growth(NamedTuple):
    sections: list[Section]  # as they become
    edits: list[Edit]  # to the headers
    tail: bytes = b""  # what comes between the old file and the first section that moves behind it
    warnings: tuple[str, ...] = ()


def widen(file: HostFile, grown: Sequence[Section]) -> Growth:
    """In an unlinked object nothing has an address, so what follows a section just makes way for it."""
    if file.header.phnum:
        raise Unmovable("the GPU code outgrows its section, in an unlinked object that has segments")
    old = [file.sections[each.number] for each in grown]

    def shifted(offset: int) -> int:
        return offset + sum(
            align(after.size - before.size, PAGE)
            for before, after in zip(old, grown, strict=True)
            if offset >= before.file_end
        )

    sizes = {each.number: each.size for each in grown}
    sections = [
        each._replace(offset=shifted(each.offset), size=sizes.get(each.number, each.size))
        for each in file.sections
        if each.offset <= len(file.data)
    ]
    header = file.header._replace(shoff=shifted(file.header.shoff))
    edits = [(0, HEADER.size, HEADER.pack(*header)), *map(file.section_edit, sections)]
    return Growth([each for each in sections if each.number in sizes], edits)


def add_segment(file: HostFile, grown: Sequence[Section]) -> Growth:
    """A read-only one at the end of the file: the program header table, then each section on a new page."""
    segments = file.segments()
    loads = [segment for segment in segments if segment.type == records.PT_LOAD]
    if (
        not loads
        or len(segments) >= MOST_SEGMENTS
        or max(load.end for load in loads) >= records.ADDRESS_LIMIT
        or not all(each.allocated for each in grown)
    ):
        raise Unmovable("the GPU code outgrows its section, and the file cannot have another segment for it")
    warnings = [STRIP_WARNING.format(" and ".join(each.name for each in grown))]
    page = min(max(PAGE, *(load.alignment for load in loads)), 1 << 21)
    base, offset = loads[0].address - loads[0].offset, align(len(file.data), page)
    address = align(max(load.end for load in loads), page)
    # Linux before 5.18 takes the table's address to be its offset from the first segment's.
    if address - base - offset <= LARGEST_GAP:
        offset = max(offset, address - base)
        address = base + offset
    else:
        warnings.append(KERNEL_WARNING)
    if not 0 <= address < records.ADDRESS_LIMIT:
        raise Unmovable("the GPU code outgrows its section, and no address is left for it")

    size = table_size = (len(segments) + 1) * SEGMENT.size
    moved = []
    for section in grown:
        start = align(size, PAGE)
        moved.append(section._replace(address=address + start, offset=offset + start))
        size = start + section.size
    added = Segment(records.PT_LOAD, records.PF_R, offset, address, address, size, size, page)
    segments.insert(segments.index(loads[-1]) + 1, added)
    table = Segment(records.PT_PHDR, records.PF_R, offset, address, address, table_size, table_size, 8)
    packed = b"".join(SEGMENT.pack(*(table if each.type == records.PT_PHDR else each)) for each in segments)
    header = file.header._replace(phoff=offset, phnum=len(segments))
    edits = [(0, HEADER.size, HEADER.pack(*header)), *map(file.section_edit, moved)]
    return Growth(moved, edits, bytes(offset - len(file.data)) + packed, tuple(warnings))
