"""Writers and readers of the kernel stores that share nothing with hotswap's."""

import bz2
import hashlib
import lzma
import sqlite3
import struct
from contextlib import closing

KERN_DB = """
    CREATE TABLE IF NOT EXISTS `kern_db` (`id` INTEGER PRIMARY KEY ASC, `kernel_name` TEXT NOT NULL,
        `kernel_args` TEXT NOT NULL, `kernel_blob` BLOB NOT NULL, `kernel_hash` TEXT NOT NULL,
        `uncompressed_size` INT NOT NULL);
    CREATE UNIQUE INDEX idx_kern_db ON kern_db(kernel_name, kernel_args);
"""
CACHE_V1 = """
    CREATE TABLE cache_v1 (kernel_name TEXT NOT NULL, arch TEXT NOT NULL, hip_version INTEGER NOT NULL,
        generator_sum BLOB NOT NULL, code BLOB NOT NULL, timestamp INTEGER NOT NULL,
        PRIMARY KEY (kernel_name, arch, hip_version, generator_sum));
"""


def aks2(images):
    directory, offset = b"", 0
    for name, image in images.items():
        launch = (1024, 128) if image else (0, 0)
        directory += struct.pack("<5I", *launch, offset, len(image), len(name) + 1) + name.encode() + b"\0"
        offset += len(image)
    content = directory + b"".join(images.values())
    return struct.pack("<4s3I", b"AKS2", len(content), len(images), len(directory)) + lzma.compress(content)


def database(schema, table="", rows=(), then=""):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(schema)
        for row in rows:
            connection.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
        connection.executescript(then)
        return connection.serialize()


def select(data, query):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.deserialize(data)
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return connection.execute(query).fetchall()


def miopen_rows(objects):
    """Every other one is compressed."""
    return [
        (
            n,
            f"k{n}.o",
            "-O3",
            bz2.compress(each) if n % 2 else each,
            hashlib.md5(each).hexdigest(),
            n % 2 * len(each),
        )
        for n, each in enumerate(objects, 1)
    ]


def miopen(objects, then=""):
    return database(KERN_DB, "kern_db", miopen_rows(objects), then)


def rocfft_rows(objects):
    """`objects` maps (kernel, architecture) to an object."""
    return [(*key, 70100, bytes(range(32)), code, 1234) for key, code in objects.items()]


def rocfft(objects, then=""):
    return database(CACHE_V1, "cache_v1", rocfft_rows(objects), then)
