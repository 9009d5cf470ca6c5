"""Independent views of ELF files, and ways to alter one."""

import importlib.util
import io
import struct
import subprocess

import msgpack
from elftools.elf.elffile import ELFFile

from hotswap.elf import CodeObject, Editor
from support import ROOT, build

S_NOP, S_ENDPGM, S_CODE_END = 0xBF800000, 0xBFB00000, 0xBF9F0000
GROW, NEW_SEGMENT = 0, -1

_spec = importlib.util.spec_from_file_location("check_elf", ROOT / "tools" / "check_elf.py")
check_elf = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(check_elf)

SECTION_FIELDS = {
    "name": (0, "I"), "type": (4, "I"), "flags": (8, "Q"), "address": (16, "Q"), "offset": (24, "Q"),
    "size": (32, "Q"), "link": (40, "I"), "info": (44, "I"), "entry_size": (56, "Q"),
}  # fmt: skip
SEGMENT_FIELDS = {"offset": (8, "Q"), "address": (16, "Q"), "file_size": (32, "Q"), "memory_size": (40, "Q")}
SYMBOL_FIELDS = {
    "name": (0, "I"),
    "info": (4, "B"),
    "section": (6, "H"),
    "value": (8, "Q"),
    "size": (16, "Q"),
}


def kernels(count=1, **options):
    """An object of kernels k0, k1, ... that do nothing."""
    return build("".join(f".kernel k{number}\ns_nop 0\ns_endpgm\n" for number in range(count)), **options)


def problems(original, rewritten):
    return check_elf.problems(original, rewritten, readelf=False)


def elf(data):
    return ELFFile(io.BytesIO(data))


def section(data, name):
    return elf(data).get_section_by_name(name)


def symbol(data, name):
    return section(data, ".symtab").get_symbol_by_name(name)[0]


def documents(data):
    notes = (note for holder in elf(data).iter_sections("SHT_NOTE") for note in holder.iter_notes())
    return [msgpack.unpackb(note["n_descdata"]) for note in notes if note["n_name"] == "AMDGPU"]


def kernel_field(data, key):
    return [kernel.get(key) for document in documents(data) for kernel in document["amdhsa.kernels"]]


def descriptor_word(data, kernel, offset):
    return struct.unpack_from("<I", data, descriptor_offset(data, kernel) + offset)[0]


def descriptor_offset(data, kernel):
    return next(elf(data).address_offsets(symbol(data, f"{kernel}.kd")["st_value"]))


def poke(data, offset, code, value):
    changed = bytearray(data)
    struct.pack_into(f"<{code}", changed, offset, value)
    return bytes(changed)


def _poke_fields(data, base, layout, fields):
    for field, value in fields.items():
        data = poke(data, base + layout[field][0], layout[field][1], value)
    return data


def with_section(data, which, /, **fields):
    base = elf(data)["e_shoff"] + 64 * elf(data).get_section_index(which)
    return _poke_fields(data, base, SECTION_FIELDS, fields)


def with_segment(data, number, **fields):
    return _poke_fields(data, elf(data)["e_phoff"] + 56 * number, SEGMENT_FIELDS, fields)


def with_symbol(data, which, /, **fields):
    """Change a symbol in both tables."""
    for table in (section(data, ".symtab"), section(data, ".dynsym")):
        for number, entry in enumerate(table.iter_symbols()):
            if entry.name == which:
                data = _poke_fields(data, table["sh_offset"] + 24 * number, SYMBOL_FIELDS, fields)
    return data


def with_notes(*contents):
    """An object of kernels k0 and k1 with these metadata documents, each bytes or a value to encode."""
    data = kernels(2, args=["pointer"] * 40)
    notes = b""
    for document in contents:
        encoded = document if isinstance(document, bytes) else msgpack.packb(document)
        notes += struct.pack("<III8s", 7, len(encoded), 32, b"AMDGPU") + encoded + bytes(-len(encoded) % 4)
    old = section(data, ".note")
    assert len(notes) <= old["sh_size"]
    data = data[: old["sh_offset"]] + notes + data[old["sh_offset"] + len(notes) :]
    data = with_segment(data, elf(data).num_segments() - 1, file_size=len(notes), memory_size=len(notes))
    return with_section(data, ".note", size=len(notes))


def document(*entries):
    return {"amdhsa.kernels": list(entries)}


def edit(data):
    return Editor(CodeObject(data))


def edit_everything(data, choice):
    """Make one edit of each kind, with the appended code in the chosen room."""
    obj = CodeObject(data)
    editor = Editor(obj)
    room = editor.rooms()[choice]
    words = [S_CODE_END] * min(room.capacity // 4, 3000)
    editor.append_code(room, words)
    editor.add_labels(["appended"], [room.address], [4 * len(words)])
    editor.write_each(obj.kernels.entries, S_NOP)
    editor.raise_registers([100] * len(obj.kernels), [300] * len(obj.kernels))
    editor.mark_a0()
    return editor.finish()


def clang(directory, sources, *flags):
    """Build and link assembly sources with LLVM."""
    paths = [directory / f"source{number}.s" for number in range(len(sources))]
    for path, source in zip(paths, sources, strict=True):
        path.write_text(source)
    target = ["-target", "amdgcn-amd-amdhsa", "-mcpu=gfx1250", "-nostdlib", "-nogpulib"]
    subprocess.run(["clang-22", *target, *flags, *paths, "-o", directory / "out.co"], check=True)
    return (directory / "out.co").read_bytes()
