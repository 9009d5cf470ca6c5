"""Check the ELF structure of rewritten code objects, using none of hotswap's own code.

    python tools/check_elf.py ORIGINAL REWRITTEN

Both are files, or both are directories of code objects with the same names. llvm-readelf, pyelftools and
LIEF must read each output without complaint, the rules of the ROCm loader must hold, and no data may have
moved or changed. Prints a line for each problem. Exits 0 when there is none, 1 otherwise, and 2 on bad usage.
"""

import argparse
import contextlib
import io
import shutil
import struct
import subprocess
import sys
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import lief
import msgpack
from elftools.elf.elffile import ELFFile

READELF = "llvm-readelf-22"
# LIEF says this of every AMDGPU file that has a relocation, straight from the linker too.
LIEF_LIMITATION = "Unsupported relocation architecture 'AMDGPU'"
# LIEF stops reading a note after 1 MiB, and takes the rest for more notes.
LIEF_LARGEST_NOTE = 1 << 20
SHF_ALLOC, SHF_EXECINSTR, PF_X = 2, 4, 1
STT_OBJECT = 1
LOADER_RELOCATIONS = {1, 2, 3, 6, 13}
MOVABLE = {".dynamic", ".relro_padding"}
# These keep their place and size, but the addresses in them follow moved code.
FOLLOWING_CODE = {".eh_frame", ".eh_frame_hdr"}
# The bits of a descriptor that a rewrite may change: entry offset, INST_PREF_SIZE and VGPR blocks.
EDITABLE_BITS = int.from_bytes(struct.pack("<16xq20xII12x", -1, 0xFF0, 0x3F), "little")


class Elf:
    """A file as pyelftools reads it."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.file = ELFFile(io.BytesIO(data))
        self.sections = list(self.file.iter_sections())
        self.segments = list(self.file.iter_segments())
        self.loads = [segment for segment in self.segments if segment["p_type"] == "PT_LOAD"]
        self.symbols = {s.name: list(self._symbols(s)) for s in self.of_type("SHT_SYMTAB", "SHT_DYNSYM")}
        self.objects = {
            table: {(name, value, size) for name, info, _, value, size in symbols if info & 15 == STT_OBJECT}
            for table, symbols in self.symbols.items()
        }
        self.descriptors = {
            value for table in self.objects.values() for name, value, _ in table if name.endswith(b".kd")
        }

    def of_type(self, *types: str) -> list[Any]:
        return [section for section in self.sections if section["sh_type"] in types]

    def _symbols(self, table: Any) -> Iterator[tuple[bytes, int, int, int, int]]:
        # pyelftools takes minutes over the symbols of a corpus.
        names = self.sections[table["sh_link"]].data()
        for name, info, _, section, value, size in struct.iter_unpack("<IBBHQQ", table.data()):
            yield names[name : names.index(0, name)], info, section, value, size

    def loaded(self, address: int, size: int) -> bytes | None:
        """What the GPU finds at an address."""
        for segment in self.loads:
            start = address - segment["p_vaddr"]
            if 0 <= start <= segment["p_memsz"] - size:
                end = min(start + size, segment["p_filesz"])
                return self.data[segment["p_offset"] + start : segment["p_offset"] + end].ljust(size, b"\0")
        return None

    def documents(self, holders: list[Any]) -> list[Any]:
        """The decoded metadata notes of some sections or segments."""
        notes = (note for holder in holders for note in holder.iter_notes())
        return [msgpack.unpackb(note["n_descdata"]) for note in notes if note["n_name"] == "AMDGPU"]


def readelf_problems(data: bytes) -> Iterator[str]:
    result = subprocess.run([READELF, "-a", "-"], input=data, capture_output=True, check=False)
    yield from (f"llvm-readelf: {line}" for line in result.stderr.decode(errors="replace").splitlines())
    if result.returncode:
        yield f"llvm-readelf: exit status {result.returncode}"


def lief_problems(elf: Elf) -> Iterator[str]:
    config = lief.ELF.ParserConfig()
    config.parse_notes = all(note["sh_size"] <= LIEF_LARGEST_NOTE for note in elf.of_type("SHT_NOTE"))
    with contextlib.redirect_stderr(io.StringIO()) as log:
        binary = lief.ELF.parse(io.BytesIO(elf.data), config)
    yield from (f"LIEF: {line}" for line in log.getvalue().splitlines() if line != LIEF_LIMITATION)
    if binary is None:
        yield "LIEF: cannot parse the file"
        return
    found = len(binary.sections), len(binary.segments), len(binary.symtab_symbols)
    if found != (len(elf.sections), len(elf.segments), len(elf.symbols.get(".symtab", []))):
        yield "LIEF: finds other sections, segments or symbols than pyelftools"


def segment_problems(elf: Elf) -> Iterator[str]:
    if elf.loads[0]["p_vaddr"] != 0:
        yield "the first PT_LOAD is not at address 0"
    if any(a["p_vaddr"] + a["p_memsz"] > b["p_vaddr"] for a, b in pairwise(elf.loads)):
        yield "PT_LOAD segments overlap or do not ascend"
    for segment in elf.loads:
        where = f"the PT_LOAD at {segment['p_vaddr']:#x}"
        if segment["p_filesz"] > min(segment["p_memsz"], len(elf.data) - segment["p_offset"]):
            yield f"{where} has more bytes than its memory or the file"
        if (segment["p_vaddr"] - segment["p_offset"]) % max(segment["p_align"], 1):
            yield f"{where} has an offset and an address that disagree modulo its alignment"
    table = elf.file["e_phoff"], len(elf.segments) * 56
    for segment in elf.segments:
        kind, size = segment["p_type"], segment["p_filesz"]
        if kind == "PT_PHDR" and (segment["p_offset"], size) != table:
            yield "PT_PHDR is not the program header table"
        if segment["p_memsz"] and size and elf.loaded(segment["p_vaddr"], size) != segment.data():
            yield f"the offset and the address of {kind} lead to different bytes"


def section_problems(elf: Elf) -> Iterator[str]:
    for section in elf.sections[1:]:
        address, size, flags = section["sh_addr"], section["sh_size"], section["sh_flags"]
        if section["sh_type"] == "SHT_NULL" or not section.name:
            yield "a section is blank or has no name"
        if section["sh_offset"] > elf.file["e_shoff"]:
            yield f"{section.name} follows the section header table"
        if flags & SHF_ALLOC and size and elf.loaded(address, size) != section.data():
            yield f"{section.name} is not what its segment loads"
        executable = (segment for segment in elf.loads if segment["p_flags"] & PF_X)
        if flags & SHF_EXECINSTR and size and not any(s.section_in_segment(section) for s in executable):
            yield f"{section.name} is not in an executable segment"
    if elf.file["e_shoff"] + len(elf.sections) * 64 != len(elf.data):
        yield "the section header table does not end the file"
    for section in elf.of_type("SHT_RELA"):
        if (
            not section["sh_info"]
            and {r["r_info_type"] for r in section.iter_relocations()} - LOADER_RELOCATIONS
        ):
            yield f"{section.name} has a relocation that the loader rejects"


def symbol_problems(elf: Elf) -> Iterator[str]:
    exported = {}
    for table in elf.of_type("SHT_SYMTAB", "SHT_DYNSYM"):
        symbols = elf.symbols[table.name]
        if any((symbol[1] >> 4 == 0) != (number < table["sh_info"]) for number, symbol in enumerate(symbols)):
            yield f"sh_info of {table.name} does not part local symbols from the rest"
        exported[table.name] = set(symbols[table["sh_info"] :])
    if ".symtab" in exported and not exported.get(".dynsym", set()) <= exported[".symtab"]:
        yield ".symtab and .dynsym disagree"
    code = [
        (s["sh_addr"], s["sh_addr"] + s["sh_size"]) for s in elf.sections if s["sh_flags"] & SHF_EXECINSTR
    ]
    for descriptor in sorted(elf.descriptors):
        entry = descriptor + int.from_bytes(elf.loaded(descriptor + 16, 8) or b"", "little", signed=True)
        if entry % 256 or not any(start <= entry < end for start, end in code):
            yield f"the descriptor at {descriptor:#x} does not lead to aligned code"


def data_problems(original: Elf, elf: Elf) -> Iterator[str]:
    if original.objects != elf.objects:
        yield "data symbols changed"
    for before, after in zip(original.sections, elf.sections, strict=False):
        if not before["sh_flags"] & SHF_ALLOC or before.name in MOVABLE or before["sh_type"] == "SHT_NOTE":
            continue
        address, size = before["sh_addr"], before["sh_size"]
        is_code = before["sh_flags"] & SHF_EXECINSTR
        if (after.name, after["sh_addr"]) != (before.name, address):
            yield f"{before.name} moved"
        elif not is_code and (after["sh_size"] != size or _changed(original, elf, before, after)):
            yield f"{before.name} changed"
        elif is_code:
            inside = {o for table in original.objects.values() for o in table if 0 <= o[1] - address < size}
            if any(_differ(original, elf, value, length) for _, value, length in inside):
                yield f"data within {before.name} changed"
    if len(elf.sections) < len(original.sections):
        yield "sections are missing"


def _changed(original: Elf, elf: Elf, before: Any, after: Any) -> bool:
    if before["sh_type"] == "SHT_DYNSYM":
        return _fixed_symbols(original, before) != _fixed_symbols(elf, after)
    if before["sh_type"] == "SHT_RELA":
        return _relocated(original, before) != _relocated(elf, after)
    return before.name not in FOLLOWING_CODE and _differ(original, elf, before["sh_addr"], before["sh_size"])


def _fixed_symbols(elf: Elf, table: Any) -> list[tuple[Any, ...]]:
    """A function or a label may move within the code."""
    code = {number for number, section in enumerate(elf.sections) if section["sh_flags"] & SHF_EXECINSTR}
    return [s[:2] if s[2] in code and s[1] & 15 != STT_OBJECT else s for s in elf.symbols[table.name]]


def _relocated(elf: Elf, section: Any) -> list[tuple[int, int, int]]:
    """An addend may make up for a symbol that moved."""
    values = [symbol[3] for symbol in elf.symbols.get(elf.sections[section["sh_link"]].name, [])] or [0]
    entries = struct.iter_unpack("<QQq", section.data())
    return [(offset, info, values[info >> 32] + addend) for offset, info, addend in entries]


def _differ(original: Elf, elf: Elf, address: int, size: int) -> bool:
    views = [bytearray(file.loaded(address, size) or b"") for file in (original, elf)]
    for start in (d - address for d in original.descriptors if 0 <= d - address <= size - 64):
        for view in views:
            fixed = int.from_bytes(view[start : start + 64], "little") & ~EDITABLE_BITS
            view[start : start + 64] = fixed.to_bytes(64, "little")
    return views[0] != views[1]


def metadata_problems(original: Elf, elf: Elf) -> Iterator[str]:
    before, after = (file.documents(file.of_type("SHT_NOTE")) for file in (original, elf))
    if elf.documents([segment for segment in elf.segments if segment["p_type"] == "PT_NOTE"]) != after:
        yield "PT_NOTE and the note sections hold different metadata"
    kernels = ([k for note in notes for k in note.get("amdhsa.kernels", [])] for notes in (before, after))
    for old, new in zip(*kernels, strict=False):
        for key in old.keys() & new.keys():
            raised = key in (".sgpr_count", ".vgpr_count") and new[key] > old[key]
            if raised or (key, new[key]) == (".gfx1250_revision", "A0"):
                old[key] = new[key]
    for old, new in zip(before, after, strict=False):
        if new.get("amdhsa.target") == f"{old.get('amdhsa.target')}-strict".replace("12.50-", "12.50s-"):
            old["amdhsa.target"] = new["amdhsa.target"]
    if before != after:
        yield "metadata changed, other than by higher register counts and the marks of A0"


def problems(original: bytes, rewritten: bytes, *, readelf: bool = True) -> list[str]:
    """Everything that is wrong with a rewritten file."""
    found = list(readelf_problems(rewritten)) if readelf else []
    try:
        before, after = Elf(original), Elf(rewritten)
        for segment in after.file.iter_segments("PT_DYNAMIC"):
            list(segment.iter_tags())
        for check in (lief_problems, segment_problems, section_problems, symbol_problems):
            found += check(after)
        found += data_problems(before, after)
        found += metadata_problems(before, after)
    except Exception as error:  # Whatever a reader raises is its complaint.
        found.append(f"unreadable: {error!r}")
    return found


def _is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("original", type=Path)
    parser.add_argument("rewritten", type=Path)
    arguments = parser.parse_args()
    original, rewritten = arguments.original, arguments.rewritten
    if not shutil.which(READELF):
        parser.error(f"{READELF} is not on the PATH")
    pairs = [(original, rewritten)] if original.is_file() else []
    if original.is_dir():
        paths = sorted(path for path in original.rglob("*") if path.is_file() and _is_elf(path))
        pairs = [(path, rewritten / path.relative_to(original)) for path in paths]
    if not pairs:
        parser.error(f"no code objects at {original}")
    failed = 0
    for before, after in pairs:
        found = problems(before.read_bytes(), after.read_bytes()) if after.is_file() else ["missing"]
        failed += bool(found)
        for problem in found:
            print(f"{after}: {problem}")
    print(f"{len(pairs) - failed} of {len(pairs)} objects are sound")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
