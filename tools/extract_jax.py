#!/usr/bin/env python3
"""Extract the gfx1250 code objects of JAX's ROCm plugin, as a corpus for benchmarks and checks.

pip install '.[corpus]'
pip download --no-deps jax-rocm10-pjrt==0.12.0
tools/extract_jax.py jax_rocm10_pjrt-0.12.0-*.whl DIRECTORY
"""

import argparse
import struct
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

import zstandard
from elftools.elf.elffile import ELFFile

PLUGIN = "xla_rocm_plugin.so"
BUNDLE_ALIGNMENT = 4096
COMPRESSED_HEADER = struct.Struct("<4sHHQQ8x")  # magic, version, method, size with header, size unpacked
BUNDLE_HEADER = struct.Struct("<24xQ")  # magic, entry count
ENTRY_HEADER = struct.Struct("<QQQ")  # offset, size, length of the target name that follows
ZSTD = 1


def read_fat_binary(wheel: Path) -> bytes:
    with zipfile.ZipFile(wheel) as archive, tempfile.TemporaryDirectory() as scratch:
        members = [name for name in archive.namelist() if name.endswith(PLUGIN)]
        if not members:
            raise ValueError(f"no {PLUGIN} inside")
        # Reading an ELF file seeks back and forth, which is slow inside an archive.
        with open(archive.extract(members[0], scratch), "rb") as plugin:
            section = ELFFile(plugin).get_section_by_name(".hip_fatbin")
            if section is None:
                raise ValueError(f"{PLUGIN} has no .hip_fatbin section")
            return bytes(section.data())


def bundles(fat_binary: bytes) -> Iterator[bytes]:
    offset = 0
    while offset + COMPRESSED_HEADER.size <= len(fat_binary):
        magic, version, method, size, unpacked_size = COMPRESSED_HEADER.unpack_from(fat_binary, offset)
        if (magic, version, method) != (b"CCOB", 3, ZSTD) or size < COMPRESSED_HEADER.size:
            raise ValueError(f"no version 3 zstd bundle at {offset:#x} of .hip_fatbin")
        packed = fat_binary[offset + COMPRESSED_HEADER.size : offset + size]
        yield zstandard.ZstdDecompressor().decompress(packed, max_output_size=unpacked_size)
        offset += size + -size % BUNDLE_ALIGNMENT


def gfx1250_objects(bundle: bytes) -> Iterator[bytes]:
    (count,) = BUNDLE_HEADER.unpack_from(bundle)
    position = BUNDLE_HEADER.size
    for _ in range(count):
        offset, size, name_length = ENTRY_HEADER.unpack_from(bundle, position)
        position += ENTRY_HEADER.size + name_length
        if bundle[position - name_length : position].endswith(b"gfx1250"):
            yield bundle[offset : offset + size]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("directory", type=Path)
    options = parser.parse_args()
    try:
        objects = [
            data for bundle in bundles(read_fat_binary(options.wheel)) for data in gfx1250_objects(bundle)
        ]
        options.directory.mkdir(parents=True, exist_ok=True)
        for number, data in enumerate(objects):
            (options.directory / f"j{number:02}.co").write_bytes(data)
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        parser.error(f"{options.wheel}: {error}")
    print(f"{len(objects)} objects, {sum(map(len, objects)):,} bytes, in {options.directory}")


if __name__ == "__main__":
    main()
