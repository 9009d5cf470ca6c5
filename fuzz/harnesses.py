"""For each reader, what to do with an input, and seeds made from the fixtures."""

import hashlib
import struct
import zlib
from pathlib import Path

import archives
import msgpack
import numpy as np
import search
import store_seeds
import zstandard

from hotswap.containers import bundle
from hotswap.containers.hosts import fatbin, host, offload_binary
from hotswap.containers.stores import aotriton, iree, iree_executable, kpack, miopen, rocfft
from hotswap.elf import CodeObject, Editor, Section, metadata, records
from hotswap.errors import BadInput

OBJECTS = Path(__file__).parent.parent / "fixtures" / "objects"
S_CODE_END = 0xBF9F0000


def fixtures():
    paths = sorted(OBJECTS.glob("*.co"), key=lambda path: (path.stat().st_size, path.name))
    return [path.read_bytes() for path in paths if path.stat().st_size < 16384 and "gfx942" not in path.name]


def exercise_container(container):
    container.outline()
    members = range(min(len(container.names), 4))
    for member in members:
        container.head(member)
    changes = {member: [container.read(member), bytes(100)] for member in members[-1:]}
    b"".join(container.rebuild(changes))


def read_back(edited):
    try:
        CodeObject(edited)
    except BadInput as error:
        raise AssertionError(f"the editor wrote what the reader refuses: {error}") from None


def exercise_elf(data):
    sections = host.read_sections(memoryview(data))
    if any(section.name in host.CARRIERS for section in sections):
        exercise_container(host.Host(data, sections))
        return
    obj = CodeObject(data)
    _ = obj.data_in_code, obj.code_pointers, obj.exported_labels, obj.revisions
    for row, entry in enumerate(obj.kernels.entries.tolist()):
        obj.kernels.name(row)
        obj.read(entry, 4)
    read_back(Editor(obj).finish())
    for room in Editor(obj).rooms():
        editor = Editor(obj)
        for section in obj.code_sections:
            if len(words := obj.words(section)):
                editor.write(section.address, words[:1])
        if room.capacity >= 256:
            editor.append_code(room, [S_CODE_END] * 64)
            editor.add_labels(["appended"], [room.address], [256])
        editor.raise_registers(106, 300)
        editor.mark_a0()
        editor.mark_strict()
        read_back(editor.finish())


def exercise_metadata(data):
    note = struct.pack("<III8s", 7, len(data), metadata.NT_AMDGPU_METADATA, b"AMDGPU") + data
    # As a document, and as a whole section, which also varies the headers of the notes.
    contents = data if data.startswith(b"\7") else note
    section = Section(".note", 1, 0, records.SHT_NOTE, 0, 0, 0, len(contents), 0, 0, 4, 0)
    read = metadata.Metadata(contents, [section])
    for entry in range(len(read)):
        read.decode(entry)
    read.fields(metadata.REVISION)
    read.strings(metadata.SYMBOL_NAME)
    read.counts(metadata.SGPR_COUNT)
    read.edited_sections(
        read.raise_counts(metadata.VGPR_COUNT, np.full(len(read), 300)) + read.strict_targets()
    )


def exercise_bundle(data):
    run = bundle.Run(data, bundle.spans(memoryview(data)))
    exercise_container(run)
    for member in range(min(len(run.names), 4)):
        exercise_container(bundle.Bundle(run.read(member)))


def exercise_kpack(data):
    exercise_container(kpack.Kpack(data))


def exercise_aotriton(data):
    exercise_container(aotriton.Store(store_seeds.packed_store(data)))


def exercise_miopen(data):
    exercise_container(miopen.KernelDatabase(data))


def exercise_rocfft(data):
    exercise_container(rocfft.KernelCache(data))


def exercise_iree(data):
    is_executable = data[:4] in iree_executable.MODULES_SLOT
    container = iree_executable.Executable(data) if is_executable else iree.Module(data)
    container.outline()
    members = range(min(len(container.names), 4))
    b"".join(
        container.rebuild(
            {each: [container.read(each), bytes(99)] for each in members if container.head(each)}
        )
    )


def plain_bundle(payload):
    entries = {b"host-x86_64-unknown-linux-gnu-": b"", b"hipv4-amdgcn-amd-amdhsa--gfx1250": payload}
    table = b"".join(struct.pack("<QQQ", 256, len(each), len(name)) + name for name, each in entries.items())
    return (b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", 2) + table).ljust(256, b"\0") + payload


def bundle_seeds():
    plain = plain_bundle(fixtures()[0])
    seeds = [plain, plain_bundle(fixtures()[0][:64])]
    digest = hashlib.md5(plain, usedforsecurity=False).digest()[:8]
    for method, stream in enumerate([zlib.compress(plain), zstandard.compress(plain)]):
        sizes = {
            1: struct.pack("<I", len(plain)),
            2: struct.pack("<II", 24 + len(stream), len(plain)),
            3: struct.pack("<QQ", 32 + len(stream), len(plain)),
        }
        seeds += [b"CCOB" + struct.pack("<HH", v, method) + sizes[v] + digest + stream for v in sizes]
    return [*seeds, seeds[2].ljust(1024, b"\0") + seeds[1]]


def exercise_offload_binary(data):
    run = offload_binary.open_run(memoryview(data))
    for member in range(min(len(run.names), 4)):
        exercise_container(offload_binary.OffloadBinary(run.read(member)))


def offload_seed(version=1):
    header = struct.pack("<4sIQQQ", offload_binary.MAGIC, version, 176, 32, 40 if version == 1 else 1)
    entry = struct.pack("<HHIQQQQ", 1, 1, 0, 72, 1, 112, 64)
    return header + entry + struct.pack("<QQQ16s", 96, 101, 7, b"arch\0gfx1250") + fixtures()[0][:64]


def host_seeds():
    linked = host_seed()
    return [linked, linked[:16] + b"\1" + linked[17:56] + b"\0" + linked[57:], openmp_seed()]


def openmp_seed():
    return host_file(
        [
            (b".llvm.offloading", 1, offload_seed()),
            (b".data", 1, bytes(16)),
            (b".rela.dyn", records.SHT_RELA, struct.pack("<QQqQQq", 304, 8, 240, 312, 8, 304)),
        ]
    )


def host_seed():
    """A shared library in outline: a bundle, its wrapper, and the wrapper's relocation and symbol."""
    parts = [
        (b".hip_fatbin", 1, plain_bundle(fixtures()[0][:64])),
        (b".hipFatBinSegment", 1, struct.pack("<IIq8x", fatbin.HIP_MAGIC, 1, 128)),
        (b".rela.dyn", records.SHT_RELA, struct.pack("<QQq", 128 + 320 + 8, 8, 128)),
        (b".dynsym", records.SHT_DYNSYM, bytes(24) + struct.pack("<IBBHQQ", 0, 1, 0, 1, 128, 320)),
    ]
    return host_file(parts)


def host_file(parts):
    names = b"\0".join([b"", *(name for name, _, _ in parts), b".shstrtab", b""])
    parts = [*parts, (b".shstrtab", 3, names)]
    body, table = b"", bytes(64)
    for name, kind, contents in parts:
        at = 128 + len(body)
        table += struct.pack("<IIQQQQIIQQ", names.index(name), kind, 2, at, at, len(contents), 4, 0, 8, 0)
        body += contents
    end = 128 + len(body)
    header = struct.pack(
        "<16sHHIQQQI6H", b"\x7fELF\2\1\1", 3, 62, 1, 0, 64, end, 0, 64, 56, 1, 64, len(parts) + 1, len(parts)
    )
    return header + struct.pack("<IIQQQQQQ8x", 1, 4, 0, 0, 0, end, end, 4096) + body + table


def metadata_seeds():
    notes = [(data, note) for data in fixtures() for note in CodeObject(data).metadata.notes]
    documents = [data[note.start : note.end] for data, note in notes]
    return [*documents, *(data[note.header : note.padded_end] for data, note in notes[:2])]


def kpack_archive(objects, compressed):
    toc = {
        f"lib/libfoo.so#{n}": {"gfx1250": {"type": "hsaco", "ordinal": n, "original_size": len(each)}}
        for n, each in enumerate(objects)
    }
    table = {"format_version": 1, "group_name": "g", "gfx_arch_family": "gfx125X", "gfx_arches": ["gfx1250"]}
    if compressed:
        frames = [struct.pack("<I", len(frame)) + frame for frame in map(zstandard.compress, objects)]
        payload = struct.pack("<I", len(frames)) + b"".join(frames)
        table |= {"compression_scheme": "zstd-per-kernel", "zstd_offset": 64, "zstd_size": len(payload)}
    else:
        payload, blobs = b"", []
        for each in objects:
            blobs.append({"offset": 64 + len(payload), "size": len(each)})
            payload += each
        table |= {"compression_scheme": "none", "blobs": blobs}
    header = struct.pack("<4sIQ48x", b"KPAK", 1, 64 + len(payload))
    return header + payload + msgpack.packb(table | {"toc": toc})


def kpack_seeds():
    whole = fixtures()[:2]
    strict = [each[:48] + bytes([bundle.GFX1250_STRICT & 0xFF]) + each[49:64] for each in whole]
    # With only the objects' headers, most mutations fall on the table.
    choices = whole, [each[:64] for each in whole], strict
    return [kpack_archive(objects, compressed) for objects in choices for compressed in (False, True)]


HARNESSES = {
    **archives.HARNESSES,
    **search.HARNESSES,
    "elf": (exercise_elf, lambda: [*fixtures(), host_seed()]),
    "host": (exercise_elf, host_seeds),
    "offload": (exercise_offload_binary, lambda: [offload_seed(1), offload_seed(2) + offload_seed(1)]),
    "metadata": (exercise_metadata, metadata_seeds),
    "bundle": (exercise_bundle, bundle_seeds),
    "kpack": (exercise_kpack, kpack_seeds),
    "aotriton": (exercise_aotriton, store_seeds.aotriton_seeds),
    "miopen": (exercise_miopen, store_seeds.miopen_seeds),
    "rocfft": (exercise_rocfft, store_seeds.rocfft_seeds),
    "iree": (exercise_iree, store_seeds.iree_seeds),
}
