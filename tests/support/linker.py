"""A gfx1250 shared object around an assembled program, with the sections and segments that lld gives it."""

import struct
from dataclasses import dataclass
from typing import NamedTuple

import msgpack

PAGE = 0x1000
HEADER, PROGRAM_HEADER, SECTION_HEADER = "<16sHHIQQQIHHHHHH", "<IIQQQQQQ", "<IIQQQQIIQQ"
PROGBITS, SYMTAB, STRTAB, RELA, HASH, DYNAMIC, NOTE, NOBITS, DYNSYM = 1, 2, 3, 4, 5, 6, 7, 8, 11
PT_LOAD, PT_DYNAMIC, PT_NOTE, PT_PHDR, PT_GNU_STACK, PT_GNU_RELRO = 1, 2, 4, 6, 0x6474E551, 0x6474E552
DT_HASH, DT_STRTAB, DT_SYMTAB, DT_RELA, DT_RELASZ, DT_RELAENT, DT_STRSZ, DT_SYMENT = 4, 5, 6, 7, 8, 9, 10, 11
STT_OBJECT, STT_FUNC, STV_PROTECTED, R_AMDGPU_RELATIVE64, NT_AMDGPU_METADATA = 1, 2, 3, 13, 32
WRITE, ALLOC, EXECUTE = 1, 2, 4
READ_ONLY, READ_EXECUTE, READ_WRITE = 4, 5, 6
DESCRIPTOR_SIZE = 64

# The permissions and sections of each loaded segment, in order.
SEGMENTS = [
    (READ_ONLY, [".note", ".dynsym", ".hash", ".dynstr", ".rela.dyn", ".rodata"]),
    (READ_EXECUTE, [".text"]),
    (READ_WRITE, [".dynamic", ".relro_padding"]),
    (READ_WRITE, [".data", ".bss"]),
]


@dataclass(frozen=True)
class Options:
    """Every kernel gets the same resources, and its kernarg pointer in s[0:1]."""

    vgprs: int = 256
    sgprs: int = 32
    max_workgroup: int = 32
    lds: int = 0
    args: tuple = ()  # Each is "pointer", or the size in bytes of a value.
    metadata: bool = True
    cluster: tuple = ()  # The metadata's .cluster_dims.
    revision: str | None = "B0"  # None leaves the mark out, as LLVM 22 does.
    bss: int = 0
    data: bytes = b""  # The slots of `.pointer` follow it, 8-byte aligned.
    strip: bool = False  # No .symtab, and so no local symbols.
    sized: bool = True  # False gives function symbols size 0, as hand-written kernels have.


class Linked(NamedTuple):
    image: bytes
    addresses: dict


class Symbol(NamedTuple):
    name: str
    kind: int
    is_global: bool
    section: str
    offset: int
    size: int


@dataclass
class Section:
    name: str
    kind: int
    flags: int
    alignment: int
    content: bytes
    entry_size: int = 0
    link: str = ""
    info: int = 0
    offset: int = 0
    address: int = 0

    @property
    def file_size(self):
        return 0 if self.kind == NOBITS else len(self.content)


def link(program, options):
    # Sizes do not depend on addresses, so a first pass with every address at zero finds the layout.
    draft = _sections(program, options, {})
    _place(draft)
    sections = _sections(program, options, draft)
    _place(sections)
    return Linked(_image(sections), _addresses(program, sections))


def _align(value, alignment):
    return value + -value % alignment


def _address(layout, name):
    return layout[name].address if name in layout else 0


def _addresses(program, layout):
    labels = {label: _address(layout, ".text") + offset for label, offset in program.labels.items()}
    return {"data": _address(layout, ".data"), "bss": _address(layout, ".bss")} | labels


def _sections(program, options, layout):
    addresses = _addresses(program, layout)
    kernels = [function for function in program.functions if function.is_kernel]
    symbols = _symbols(program, kernels, options)
    exported = [symbol for symbol in symbols if symbol.is_global]
    dynsym, dynstr = _symbol_table(exported, layout)
    symtab, strtab = (b"", b"") if options.strip else _symbol_table(symbols, layout)
    first_slot = _align(len(options.data), 8)
    data = options.data.ljust(first_slot + 8 * len(program.pointers) if program.pointers else 0, b"\0")
    relocations = b"".join(
        struct.pack("<QQq", addresses["data"] + first_slot + 8 * slot, R_AMDGPU_RELATIVE64, addresses[label])
        for slot, label in enumerate(program.pointers)
    )
    descriptors = b"".join(
        _descriptor(options, addresses[kernel.name] - _address(layout, ".rodata") - DESCRIPTOR_SIZE * number)
        for number, kernel in enumerate(kernels)
    )
    text = struct.pack(f"<{len(program.words)}I", *program.resolve(addresses))
    candidates = [
        Section(".note", NOTE, ALLOC, 4, _note(kernels, options) if options.metadata else b""),
        Section(".dynsym", DYNSYM, ALLOC, 8, dynsym, 24, ".dynstr", 1),
        Section(".hash", HASH, ALLOC, 4, _hash_table(len(exported)), 4, ".dynsym"),
        Section(".dynstr", STRTAB, ALLOC, 1, dynstr),
        Section(".rela.dyn", RELA, ALLOC, 8, relocations, 24, ".dynsym"),
        Section(".rodata", PROGBITS, ALLOC, 64, descriptors),
        Section(".text", PROGBITS, ALLOC | EXECUTE, 256, text),
        Section(".dynamic", DYNAMIC, ALLOC | WRITE, 8, _dynamic(layout, dynstr, relocations), 16, ".dynstr"),
        Section(".relro_padding", NOBITS, ALLOC | WRITE, 1, b"\0"),
        Section(".data", PROGBITS, ALLOC | WRITE, 8, data),
        Section(".bss", NOBITS, ALLOC | WRITE, 8, bytes(options.bss)),
        Section(".symtab", SYMTAB, 0, 8, symtab, 24, ".strtab", 1 + len(symbols) - len(exported)),
        Section(".shstrtab", STRTAB, 0, 1, b"\0"),
        Section(".strtab", STRTAB, 0, 1, strtab),
    ]
    sections = {section.name: section for section in candidates if section.content}
    sections[".shstrtab"].content += b"".join(name.encode() + b"\0" for name in sections)
    return sections


def _symbols(program, kernels, options):
    symbols = []
    for function in program.functions:
        size = function.end - function.start if options.sized else 0
        symbols.append(Symbol(function.name, STT_FUNC, function.is_global, ".text", function.start, size))
    for number, kernel in enumerate(kernels):
        offset = DESCRIPTOR_SIZE * number
        symbols.append(Symbol(f"{kernel.name}.kd", STT_OBJECT, True, ".rodata", offset, DESCRIPTOR_SIZE))
    if options.data:
        symbols.append(Symbol("data", STT_OBJECT, True, ".data", 0, len(options.data)))
    if options.bss:
        symbols.append(Symbol("bss", STT_OBJECT, True, ".bss", 0, options.bss))
    return sorted(symbols, key=lambda symbol: symbol.is_global)


def _index(layout, name):
    return list(layout).index(name) + 1 if name in layout else 0


def _symbol_table(symbols, layout):
    table, names = bytearray(24), bytearray(1)
    for symbol in symbols:
        info, visibility = symbol.is_global << 4 | symbol.kind, STV_PROTECTED if symbol.is_global else 0
        index, value = _index(layout, symbol.section), _address(layout, symbol.section) + symbol.offset
        table += struct.pack("<IBBHQQ", len(names), info, visibility, index, value, symbol.size)
        names += symbol.name.encode() + b"\0"
    return table, names


def _hash_table(count):
    """One bucket, whose chain runs from the last symbol down to the first."""
    return struct.pack(f"<{count + 4}I", 1, count + 1, count, 0, *range(count))


def _dynamic(layout, dynstr, relocations):
    tags = {}
    if relocations:
        tags = {DT_RELA: _address(layout, ".rela.dyn"), DT_RELASZ: len(relocations), DT_RELAENT: 24}
    tags |= {DT_SYMTAB: _address(layout, ".dynsym"), DT_SYMENT: 24, DT_STRTAB: _address(layout, ".dynstr")}
    tags |= {DT_STRSZ: len(dynstr), DT_HASH: _address(layout, ".hash"), 0: 0}
    return b"".join(struct.pack("<QQ", *entry) for entry in tags.items())


def _arguments(options):
    arguments, end = [], 0
    for argument in options.args:
        entry = {".size": argument, ".value_kind": "by_value"}
        if argument == "pointer":
            entry = {".address_space": "global", ".size": 8, ".value_kind": "global_buffer"}
        entry[".offset"] = _align(end, min(entry[".size"], 8))
        end = entry[".offset"] + entry[".size"]
        arguments.append(dict(sorted(entry.items())))
    return arguments, end


def _descriptor(options, entry_offset):
    # clang's defaults: denormals on, ordered memory, two user SGPRs for the kernarg pointer, wave32.
    rsrc1 = 0xC00F0000 | (max(options.vgprs, 1) - 1) // 16
    kernarg_size = _arguments(options)[1]
    return struct.pack("<III4xq20xIIIH6x", options.lds, 0, kernarg_size, entry_offset, 0, rsrc1, 0x84, 0x408)


def _note(kernels, options):
    arguments, kernarg_size = _arguments(options)
    entries = [
        {
            ".args": arguments,
            **({".gfx1250_revision": options.revision} if options.revision else {}),
            ".group_segment_fixed_size": options.lds,
            **({".cluster_dims": list(options.cluster)} if options.cluster else {}),
            ".kernarg_segment_align": 8,
            ".kernarg_segment_size": kernarg_size,
            ".max_flat_workgroup_size": options.max_workgroup,
            ".name": kernel.name,
            ".private_segment_fixed_size": 0,
            ".sgpr_count": options.sgprs,
            ".symbol": f"{kernel.name}.kd",
            ".vgpr_count": options.vgprs,
            ".wavefront_size": 32,
        }
        for kernel in kernels
    ]
    target = "amdgcn-amd-amdhsa--gfx1250"
    packed = msgpack.packb({"amdhsa.kernels": entries, "amdhsa.target": target, "amdhsa.version": [1, 2]})
    header = struct.pack("<III8s", 7, len(packed), NT_AMDGPU_METADATA, b"AMDGPU")
    return header + packed.ljust(_align(len(packed), 4), b"\0")


def _loads(sections):
    groups = [(flags, [sections[name] for name in names if name in sections]) for flags, names in SEGMENTS]
    return [(flags, members) for flags, members in groups if members]


def _place(sections):
    offset = address = struct.calcsize(HEADER) + len(_program_headers(sections))
    for number, (_, members) in enumerate(_loads(sections)):
        if number:
            # Each segment starts on a new page of memory, but shares its page of the file.
            address = _align(address, PAGE) + offset % PAGE
        for section in members:
            gap = -address % section.alignment
            section.offset, section.address = offset + gap, address + gap
            if section.name == ".relro_padding":
                section.content = bytes(-section.address % PAGE)
            offset, address = section.offset + section.file_size, section.address + len(section.content)
    for section in sections.values():
        if not section.flags & ALLOC:
            section.offset = _align(offset, section.alignment)
            offset = section.offset + section.file_size


def _program_headers(sections):
    def span(kind, flags, members, alignment, from_start=False):
        offset, address = (0, 0) if from_start else (members[0].offset, members[0].address)
        file_size = max((s.offset + s.file_size - offset for s in members if s.file_size), default=0)
        memory_size = members[-1].address + len(members[-1].content) - address
        return kind, flags, offset, address, address, file_size, memory_size, alignment

    rows = [span(PT_LOAD, flags, members, PAGE, flags == READ_ONLY) for flags, members in _loads(sections)]
    rows.append(span(PT_DYNAMIC, READ_WRITE, [sections[".dynamic"]], 8))
    rows.append(span(PT_GNU_RELRO, READ_ONLY, [sections[".dynamic"], sections[".relro_padding"]], 1))
    rows.append((PT_GNU_STACK, READ_WRITE, 0, 0, 0, 0, 0, 0))
    if ".note" in sections:
        rows.append(span(PT_NOTE, READ_ONLY, [sections[".note"]], 4))
    start, size = struct.calcsize(HEADER), struct.calcsize(PROGRAM_HEADER) * (len(rows) + 1)
    rows.insert(0, (PT_PHDR, READ_ONLY, start, start, start, size, size, 8))
    return b"".join(struct.pack(PROGRAM_HEADER, *row) for row in rows)


def _image(sections):
    program_headers = _program_headers(sections)
    image = bytearray(struct.calcsize(HEADER)) + program_headers
    section_headers, name_offset = bytearray(struct.calcsize(SECTION_HEADER)), 1
    for section in sections.values():
        if section.file_size:
            image = image.ljust(section.offset, b"\0") + section.content
        place = section.address, section.offset, len(section.content)
        rest = _index(sections, section.link), section.info, section.alignment, section.entry_size
        section_headers += struct.pack(
            SECTION_HEADER, name_offset, section.kind, section.flags, *place, *rest
        )
        name_offset += len(section.name) + 1
    image = image.ljust(_align(len(image), 8), b"\0")
    # ELF64, little-endian, the HSA ABI at code object version 6; a shared object for AMDGPU; gfx1250.
    identity = b"\x7fELF\x02\x01\x01\x40\x04", 3, 224, 1, 0, 64, len(image), 0x549
    tables = 64, 56, len(program_headers) // 56, 64, len(sections) + 1, _index(sections, ".shstrtab")
    struct.pack_into(HEADER, image, 0, *identity, *tables)
    return bytes(image + section_headers)
