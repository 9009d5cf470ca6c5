"""Reads the ELF header and both header tables, and checks that they describe one consistent image."""

from bisect import bisect_right
from itertools import pairwise

from hotswap.elf.records import (
    ADDRESS_LIMIT,
    HEADER,
    PT_LOAD,
    SECTION,
    SEGMENT,
    SHF_EXECINSTR,
    SHN_LORESERVE,
    SHT_NOBITS,
    SHT_NOTE,
    SHT_STRTAB,
    Header,
    Section,
    Segment,
    decode_name,
)
from hotswap.errors import BadInput, NotElf, printable

MAGIC = b"\x7fELF"
ET_REL, ET_EXEC, ET_DYN = 1, 2, 3
EM_AMDGPU = 224
ELFOSABI_AMDGPU_HSA = 64
EF_AMDGPU_MACH = 0xFF
GFX1250, GFX1250_STRICT = 0x49, 0xEB

# Sections stop short of extended numbering, which the loader does not read. Linkers make about ten segments.
MAX_HEADERS = {"section": SHN_LORESERVE - 16, "program": 256}
MAX_SECTION_NAME = 1 << 14

_MACHINES = {3: "x86", 21: "PowerPC64", 40: "ARM", 62: "x86-64", 183: "AArch64", 190: "CUDA", 243: "RISC-V"}
_GPUS = {
    0x20: "600", 0x21: "601", 0x22: "700", 0x23: "701", 0x24: "702", 0x25: "703", 0x26: "704",
    0x28: "801", 0x29: "802", 0x2A: "803", 0x2B: "810", 0x2C: "900", 0x2D: "902", 0x2E: "904",
    0x2F: "906", 0x30: "908", 0x31: "909", 0x32: "90c", 0x33: "1010", 0x34: "1011", 0x35: "1012",
    0x36: "1030", 0x37: "1031", 0x38: "1032", 0x39: "1033", 0x3A: "602", 0x3B: "705", 0x3C: "805",
    0x3D: "1035", 0x3E: "1034", 0x3F: "90a", 0x40: "940", 0x41: "1100", 0x42: "1013", 0x43: "1150",
    0x44: "1103", 0x45: "1036", 0x46: "1101", 0x47: "1102", 0x48: "1200", 0x4A: "1151", 0x4B: "941",
    0x4C: "942", 0x4E: "1201", 0x4F: "950", 0x51: "9-generic", 0x52: "10-1-generic",
    0x53: "10-3-generic", 0x54: "11-generic", 0x55: "1152", 0x58: "1153", 0x59: "12-generic",
    0x5A: "1251", 0x5F: "9-4-generic",
}  # fmt: skip


def read_header(data: bytes) -> Header:
    """The header of a linked gfx1250 code object. Anything else is refused by name."""
    if not data:
        raise BadInput("the file is empty")
    if data.startswith(b"version https://git-lfs"):
        raise BadInput("the file is a Git LFS pointer; `git lfs pull` fetches the object itself")
    if not MAGIC.startswith(data[:4]):
        raise NotElf("not an ELF file")
    if data[4:5] == b"\x01":
        raise BadInput("a 32-bit ELF file; gfx1250 code objects are 64-bit")
    if data[5:6] == b"\x02":
        raise BadInput("a big-endian ELF file; gfx1250 code objects are little-endian")
    if len(data) < HEADER.size:
        raise BadInput(f"truncated: {len(data)} bytes are too few for an ELF header")
    if data[4:7] != b"\x02\x01\x01":
        raise BadInput("unknown ELF class, byte order or version")
    header = Header._make(HEADER.unpack_from(data))
    _check_target(header)
    if header.type == ET_REL:
        raise BadInput("an unlinked (relocatable) object; link it first, as with `ld.lld -shared`")
    if header.type not in (ET_EXEC, ET_DYN):
        raise BadInput(f"ELF type {header.type} is not a loadable code object")
    return header


def _check_target(header: Header) -> None:
    if header.machine != EM_AMDGPU:
        machine = _MACHINES.get(header.machine, f"machine {header.machine}")
        raise BadInput(
            f"an ELF file for {machine}, not an AMDGPU code object, nor a host file with .hip_fatbin"
        )
    gpu = header.flags & EF_AMDGPU_MACH
    if gpu not in (GFX1250, GFX1250_STRICT):
        name = f"gfx{_GPUS[gpu]}" if gpu in _GPUS else f"an unknown GPU (machine {gpu:#x})"
        raise BadInput(f"built for {name}, not gfx1250")
    if header.ident[7] != ELFOSABI_AMDGPU_HSA:
        raise BadInput(f"built for OS ABI {header.ident[7]}, not amdhsa")


def _table(data: bytes, kind: str, offset: int, count: int, entry_size: int, expected_size: int) -> bytes:
    if count == 0:
        raise BadInput(f"no {kind} headers; the loader needs them")
    if count > MAX_HEADERS[kind]:
        raise BadInput(f"{count} {kind} headers; the limit is {MAX_HEADERS[kind]}")
    if entry_size != expected_size:
        raise BadInput(f"{kind} headers have {entry_size} bytes each, not {expected_size}")
    if offset + count * entry_size > len(data):
        raise BadInput(f"truncated or damaged: the {kind} header table lies outside the file")
    return data[offset : offset + count * entry_size]


def read_segments(data: bytes, header: Header) -> tuple[Segment, ...]:
    table = _table(data, "program", header.phoff, header.phnum, header.phentsize, SEGMENT.size)
    segments = tuple(map(Segment._make, SEGMENT.iter_unpack(table)))
    for number, segment in enumerate(segments):
        if segment.file_end > len(data):
            raise BadInput(f"truncated or damaged: segment {number} lies outside the file")
        if max(segment.end, segment.physical_address) > ADDRESS_LIMIT:
            raise BadInput(f"segment {number} lies outside the 48-bit address space")
        if segment.type == PT_LOAD and segment.file_size > segment.memory_size:
            raise BadInput(f"segment {number} is larger in the file than in memory")
    loads = [segment for segment in segments if segment.type == PT_LOAD]
    if not loads:
        raise BadInput("no loadable segment")
    if any(first.end > second.address for first, second in pairwise(loads)):
        raise BadInput("loadable segments overlap or are not in ascending order")
    return segments


def read_sections(data: bytes, header: Header) -> tuple[Section, ...]:
    table = _table(data, "section", header.shoff, header.shnum, header.shentsize, SECTION.size)
    sections = [Section("", number, *fields) for number, fields in enumerate(SECTION.iter_unpack(table))]
    if any(table[: SECTION.size]):
        raise BadInput("the first section header is not null")
    for section in sections:
        if section.offset > ADDRESS_LIMIT or (section.file_size and section.file_end > len(data)):
            raise BadInput(f"truncated or damaged: section {section.number} lies outside the file")
        if section.end > ADDRESS_LIMIT:
            raise BadInput(f"section {section.number} lies outside the 48-bit address space")
    if header.shstrndx >= len(sections) or sections[header.shstrndx].type != SHT_STRTAB:
        raise BadInput("no table of section names")
    names = sections[header.shstrndx]
    return tuple(section._replace(name=_section_name(data, names, section)) for section in sections)


def _section_name(data: bytes, names: Section, section: Section) -> str:
    start = names.offset + section.name_offset
    end = data.find(b"\0", start, min(names.file_end, start + MAX_SECTION_NAME))
    if end < 0:
        raise BadInput(f"the name of section {section.number} lies outside its table or is too long")
    return decode_name(data[start:end])


def describe(section: Section) -> str:
    """A section as an error message names it."""
    return f"section {printable(section.name[:80]) or section.number}"


def described_size(header: Header, segments: tuple[Segment, ...], sections: tuple[Section, ...]) -> int:
    """Where the last table, segment or section ends in the file."""
    return max(
        header.phoff + header.phnum * SEGMENT.size,
        header.shoff + header.shnum * SECTION.size,
        *(segment.file_end for segment in segments if segment.file_size),
        *(section.file_end for section in sections if section.file_size),
    )


def is_debug_only(sections: tuple[Section, ...], loads: tuple[Segment, ...]) -> bool:
    """Whether it is what `objcopy --only-keep-debug` leaves: of the image, only headers and notes."""
    image = [section for section in sections if section.allocated and section.type != SHT_NOTE]
    if not image or any(section.type != SHT_NOBITS for section in image):
        return False
    # The GPU runs what the segments hold, whatever the sections say.
    return not any(
        max(load.address, section.address) < min(load.address + load.file_size, section.end)
        for section in image
        if section.flags & SHF_EXECINSTR
        for load in loads
    )


def check_file_ranges(header: Header, sections: tuple[Section, ...]) -> None:
    """No byte of the file has two meanings, so an edit to one thing cannot change another."""
    ranges = [
        (0, HEADER.size, "the ELF header"),
        (header.phoff, header.phoff + header.phnum * SEGMENT.size, "the program header table"),
        (header.shoff, header.shoff + header.shnum * SECTION.size, "the section header table"),
        *((section.offset, section.file_end, describe(section)) for section in sections if section.file_size),
    ]
    for (_, end, first), (start, _, second) in pairwise(sorted(ranges)):
        if start < end:
            raise BadInput(f"{first} and {second} overlap in the file")


def check_mapping(sections: tuple[Section, ...], loads: tuple[Segment, ...]) -> None:
    """The loader reads through sections and the GPU through segments: both must see the same bytes."""
    mapped = sorted((s for s in sections if s.allocated and s.size), key=lambda section: section.address)
    for first, second in pairwise(mapped):
        if second.address < first.end:
            raise BadInput(f"{describe(first)} and {describe(second)} overlap in memory")
    starts = [segment.address for segment in loads]
    for section in mapped:
        segment = loads[bisect_right(starts, section.address) - 1]
        if section.address < segment.address or section.end > segment.end:
            raise BadInput(f"sections and segments disagree: no segment loads {describe(section)}")
        same_bytes = section.offset - segment.offset == section.address - segment.address
        if section.file_size and not (same_bytes and section.file_end <= segment.file_end):
            raise BadInput(f"sections and segments disagree on where {describe(section)} is in the file")
        if section.is_code and section.address % 4:
            raise BadInput(f"{describe(section)} holds code but is not aligned to 4 bytes")
