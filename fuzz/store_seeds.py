"""Seeds for the kernel stores. With only the objects' headers, most mutations fall on the structure."""

import bz2
import hashlib
import lzma
import sqlite3
import struct
import zipfile
from contextlib import closing
from pathlib import Path

FIXTURES = Path(__file__).parent.parent / "fixtures"
HEADER = (FIXTURES / "objects" / "clean.co").read_bytes()[:64]


def aotriton_seeds():
    """Before they are packed: the count, the directory's size, and the content."""
    entries = [(0, 0), (0, 64), (64, 64)]
    directory = b"".join(struct.pack("<5I2s", 0, 0, offset, size, 2, b"k") for offset, size in entries)
    plain = struct.pack("<II", len(entries), len(directory)) + directory + 2 * HEADER
    return [plain, packed_store(plain)]


def packed_store(data):
    """Lets mutations reach the directory, which xz's check would otherwise guard."""
    if data.startswith(b"AKS2"):
        return data
    return b"AKS2" + struct.pack("<I", len(data[8:])) + data[:8] + lzma.compress(data[8:], preset=0)


def database(table, columns, key, rows):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(f"PRAGMA page_size = 512; CREATE TABLE {table} ({columns}, UNIQUE ({key}))")
        connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)
        connection.commit()
        return connection.serialize()


def miopen_seeds():
    md5 = hashlib.md5(HEADER, usedforsecurity=False).hexdigest()
    rows = [("plain", HEADER, md5, 0), ("packed", bz2.compress(HEADER), md5, len(HEADER))]
    columns = "kernel_name, kernel_blob, kernel_hash, uncompressed_size"
    return [database("kern_db", columns, "kernel_name", each) for each in (rows, rows[::-1])]


def rocfft_seeds():
    key = "kernel_name, arch, hip_version, generator_sum"
    rows = [(name, "gfx1250", 7, bytes(32), HEADER * size) for name, size in (("a", 1), ("b", 20))]
    return [database("cache_v1", f"{key}, code", key, rows)]


def iree_seeds():
    seeds = [(FIXTURES / "iree" / "embedded.vmfb").read_bytes()]
    for name in ("hip", "amdgpu"):
        with zipfile.ZipFile(FIXTURES / "iree" / f"{name}.vmfb") as module:
            seeds.append(module.read(module.namelist()[2]))
    return seeds
