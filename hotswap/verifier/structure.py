"""Checks the rewritten file by the loader's rules, and that it holds the same data as the original."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from hotswap.elf import CodeObject
from hotswap.elf.records import (
    PF_X,
    SHT_DYNAMIC,
    SHT_DYNSYM,
    SHT_NOBITS,
    SHT_NOTE,
    SHT_RELA,
    SHT_SYMTAB,
    STT_OBJECT,
    Section,
)
from hotswap.errors import printable
from hotswap.isa.hardware import VGPR_COUNT

LOADER_RELOCATIONS = {1, 2, 3, 6, 13}  # R_AMDGPU_ABS32_LO, ABS32_HI, ABS64, ABS32 and RELATIVE64
# These describe the file, and no kernel reads them.
DESCRIPTIVE = {".dynamic", ".relro_padding", ".dynsym", ".eh_frame", ".eh_frame_hdr"}
# The bits of a descriptor that may change: the entry, INST_PREF_SIZE and the VGPR blocks.
EDITABLE = np.frombuffer(bytes(16) + b"\xff" * 8 + bytes(20) + b"\xf0\x0f\0\0\x3f" + bytes(15), np.uint8)
COUNTS = (".sgpr_count", ".vgpr_count")


def structural_faults(old: CodeObject, new: CodeObject) -> Iterator[str]:
    if old.debug_only:
        if old.data != new.data:
            yield "a file of debug information alone needs no change, but has one"
        return
    # A fault that the original had too is none of the rewrite's.
    inherited = set(_loading_faults(old))
    yield from (fault for fault in _loading_faults(new) if fault not in inherited)
    yield from _changed_description(old, new)
    yield from _changed_data(old, new)
    yield from _changed_kernels(old, new)


def _loading_faults(each: CodeObject) -> Iterator[str]:
    if each.loads[0].address != 0 or any(a.end > b.address for a, b in pairwise(each.loads)):
        yield "the PT_LOAD segments do not ascend from address 0"
    if any(section.offset > each.header.shoff for section in each.sections if section.file_size):
        yield "the section header table is not last, so a loader that is given no size stops short"
    for section in each.code_sections:
        if not any(load.flags & PF_X and load.address <= section.address < load.end for load in each.loads):
            yield f"{printable(section.name)} is not in an executable segment"
    if set(each.relocations["type"].tolist()) - LOADER_RELOCATIONS:
        yield "a relocation has a type that the loader rejects"
    exported = {each.sections[number].type: _exported(each, number) for number in each.symbols.tables}
    if SHT_SYMTAB in exported and not exported.get(SHT_DYNSYM, set()) <= exported[SHT_SYMTAB]:
        yield ".symtab and .dynsym disagree"
    kernels, image_end = each.kernels, each.loads[-1].end
    for row in np.flatnonzero(
        (kernels.entries % 256 != 0) | (kernels.entries + kernels.prefetch_bytes > image_end)
    ):
        name = printable(kernels.name(int(row)))
        yield f"{name} has an entry that is misaligned, or prefetches past the image"


def _exported(each: CodeObject, number: int) -> set[tuple[int, ...]]:
    table = each.symbols.tables[number]
    return set(table[table["info"] >> 4 != 0][["value", "size", "info"]].tolist())


def _changed_description(old: CodeObject, new: CodeObject) -> Iterator[str]:
    if Counter(segment.type for segment in old.segments) - Counter(segment.type for segment in new.segments):
        yield "a program header has gone"
    before, after = ([target.value for target in each.metadata.targets] for each in (old, new))
    if after != (list(map(_strict_target, before)) if new.strict else before):
        yield "the target in the metadata does not go with the machine number"
    if _names(old) - _names(new):
        yield "an exported symbol has gone, or has another name"
    for kind, what in ((SHT_DYNAMIC, "the dynamic section"), (SHT_NOTE, "the owner or the type of a note")):
        if _fixed_parts(old, kind) != _fixed_parts(new, kind):
            yield f"{what} has changed"
    if bytes(old.trailer).rstrip(b"\0") != bytes(new.trailer).rstrip(b"\0"):  # Zeros are padding.
        yield "the bytes after the object have changed"


def _strict_target(name: bytes) -> bytes:
    return name.replace(b"gfx1250", b"gfx1250-strict").replace(b"amdgpu12.50-", b"amdgpu12.50s-")


def _names(each: CodeObject) -> Counter[bytes]:
    return Counter(each.symbols.raw_names(np.flatnonzero(each.symbols.exported)))


def _fixed_parts(each: CodeObject, kind: int) -> list[bytes]:
    """Of a note, the header of its first entry, less the size of the contents."""
    contents = [section.contents(each.data) for section in each.sections if section.type == kind]
    return [bytes(part) if kind == SHT_DYNAMIC else bytes(part[:4]) + bytes(part[8:16]) for part in contents]


def _changed_data(old: CodeObject, new: CodeObject) -> Iterator[str]:
    if old.header.flags >> 8 != new.header.flags >> 8 or old.data[:24] != new.data[:24]:
        yield "the ELF header describes another kind of object"
    columns = ["offset", "type", "value", "defined"]
    # An addend may make up for a symbol that moved, but not for one whose value only the loader knows.
    addends = [each.relocations["addend"][~each.relocations["defined"]].tolist() for each in (old, new)]
    if old.relocations[columns].tolist() != new.relocations[columns].tolist() or addends[0] != addends[1]:
        yield "the relocations have changed"
    if old.relocations["symbol"][~old.relocations["defined"]].tolist() != (
        new.relocations["symbol"][~new.relocations["defined"]].tolist()
    ):
        yield "a relocation names another undefined symbol"
    if _variables(old) != _variables(new):
        yield "a data symbol has moved, or has come or gone"
    for name, _ in sorted(_functions(old) - _functions(new)):
        yield f"the exported function {printable(name)} has moved or gone"
    places = {(section.name, section.address, section.size) for section in new.sections if section.allocated}
    for section in old.sections:
        if (
            section.allocated
            and not section.is_code
            and section.type != SHT_NOTE
            and section.name not in DESCRIPTIVE
        ):
            if (section.name, section.address, section.size) not in places:
                yield f"{printable(section.name)} has moved or changed size"
            elif section.type == SHT_RELA and not section.info:
                continue  # compared above, by what the entries produce
            elif section.size and (address := _first_change(old, new, section)) is not None:
                yield f"data in {printable(section.name)} has changed at {address:#x}"
    for start, end in old.data_in_code.tolist():
        if (address := first_difference(old, new, start, end - start)) is not None:
            yield f"data within the code has changed at {address:#x}"


def _variables(each: CodeObject) -> set[tuple[bytes, int, int]]:
    symbols = each.symbols
    rows = np.flatnonzero(symbols.types == STT_OBJECT)
    return set(
        zip(
            symbols.raw_names(rows),
            symbols.addresses[rows].tolist(),
            symbols.sizes[rows].tolist(),
            strict=True,
        )
    )


def _functions(each: CodeObject) -> set[tuple[str, int]]:
    functions = each.functions
    rows = np.flatnonzero(functions.exported & ~np.isin(functions.addresses, each.kernels.entries)).tolist()
    return {(functions.name(row), int(functions.addresses[row])) for row in rows}


def _first_change(old: CodeObject, new: CodeObject, section: Section) -> int | None:
    if section.type != SHT_NOBITS:
        return first_difference(old, new, section.address, section.size)
    is_zeroed = any(
        load.address + load.file_size <= section.address and section.end <= load.end for load in new.loads
    )
    return None if is_zeroed else first_difference(old, new, section.address, section.size)


def first_difference(old: CodeObject, new: CodeObject, address: int, size: int) -> int | None:
    if not any(load.address <= address and address + size <= load.end for load in new.loads):
        return address
    difference = np.bitwise_xor(*(np.frombuffer(each.read(address, size), np.uint8) for each in (old, new)))
    descriptors = old.kernels.descriptors - address
    descriptors = descriptors[(descriptors >= 0) & (descriptors <= size - len(EDITABLE))]
    difference[descriptors[:, None] + np.arange(len(EDITABLE))] &= ~EDITABLE
    return address + int(np.argmax(difference != 0)) if difference.any() else None


def _changed_kernels(old: CodeObject, new: CodeObject) -> Iterator[str]:
    if old.kernels.descriptors.tolist() != new.kernels.descriptors.tolist():
        yield "the two objects do not have the same kernels"
        return
    rows = np.flatnonzero(old.kernels.allocated_vgprs != new.kernels.allocated_vgprs).tolist()
    for row in sorted({*rows, *old.kernels.rows_with_other_metadata(new.kernels)}):
        name = printable(old.kernels.name(row))
        before, after = (dict(each.kernels.metadata(row) or {}) for each in (old, new))
        had, has = (int(each.kernels.allocated_vgprs[row]) for each in (old, new))
        if has < had or any(after.get(key, 0) < before.get(key, 0) for key in COUNTS):
            yield f"{name} declares fewer registers than it did"
        waves_on_a_simd = -(-int(old.kernels.max_workgroup_sizes[row]) // 128)
        if VGPR_COUNT // has < min(waves_on_a_simd, VGPR_COUNT // had):
            yield f"{name} now has {has} VGPRs, too many for its largest workgroup to fit"
        for key in (before.keys() | after.keys()) - {*COUNTS, ".gfx1250_revision"}:
            if before.get(key) != after.get(key):
                yield f"{printable(str(key))} has changed in the metadata of {name}"
