import os
import struct
import subprocess
import sys
import zlib

import pytest
from containers.formats import (
    B0,
    ID,
    MAGIC,
    ZLIB,
    alone,
    bundle,
    compressed,
    entries,
    kpack,
    unbundle,
    wheel,
)

import hotswap

CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (512 << 20, 512 << 20))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
import hotswap
try:
    hotswap.rewrite(sys.stdin.buffer.read())
except hotswap.BadInput as error:
    print(error)
"""


def nested(depth):
    return compressed(bundle({ID: nested(depth - 1)}, 1)) if depth else B0


def zstd_bomb():
    """A bundle's magic and then 16 GiB of zeros, as blocks that each repeat one byte."""
    header = b"\x28\xb5\x2f\xfd\x00\x58" + (len(MAGIC) << 3).to_bytes(3, "little") + MAGIC
    return header + ((1 << 20 | 2).to_bytes(3, "little") + b"\0") * (1 << 17) + b"\x01\0\0"


def zlib_bomb():
    """The same with 1 GiB: after a full flush, a piece can be repeated."""
    deflater = zlib.compressobj()
    start, piece = (
        deflater.compress(each) + deflater.flush(zlib.Z_FULL_FLUSH) for each in (MAGIC, bytes(1 << 20))
    )
    return start + piece * 1024


def kpack_declaring(size):
    return kpack(
        {("a", "gfx1250"): B0}, edit=lambda table: table["toc"]["a"]["gfx1250"].update(original_size=size)
    )


def kpack_counting(count):
    data = kpack({("a", "gfx1250"): B0})
    return data[:64] + struct.pack("<I", count) + data[68:]


def wheel_declaring(size):
    """The size is in a ZIP64 field of the first entry of the directory."""
    data = bytearray(wheel({"a": B0}))
    entry = data.index(b"PK\x01\x02")
    struct.pack_into("<IHH", data, entry + 24, 0xFFFFFFFF, 1, 12)
    data[entry + 47 : entry + 47] = struct.pack("<HHQ", 1, 8, size)
    struct.pack_into("<I", data, len(data) - 10, len(data) - 22 - entry)
    return bytes(data)


CASES = {
    "bundle size": (lambda: compressed(bundle(entries()), size=1 << 40), "limit is 8 GiB"),
    "bundle size within the limit": (
        lambda: compressed(bundle(entries()), size=7 << 30),
        "7,516,192,768 bytes",
    ),
    "zstd bomb": (lambda: compressed(MAGIC, size=999, stream=zstd_bomb()), "more than the 999 bytes"),
    "zlib bomb": (
        lambda: compressed(MAGIC, 3, ZLIB, size=999, stream=zlib_bomb()),
        "more than the 999 bytes",
    ),
    "bundle count": (lambda: MAGIC + struct.pack("<Q", 1 << 60), "limit is 1,048,576"),
    "entry size": (lambda: MAGIC + struct.pack("<4Q", 1, 56, 1 << 60, 0), "outside"),
    "nesting": (lambda: nested(9), "nested more than 8 deep"),
    "kpack size": (lambda: kpack_declaring(1 << 40), "limit is 8 GiB"),
    "kpack count": (lambda: kpack_counting(1 << 31), "limit is 1,048,576"),
    "kpack table": (lambda: struct.pack("<4sIQ48x", b"KPAK", 1, 64) + b"\xdd\x7f\xff\xff\xff", "malformed"),
    "wheel size": (lambda: wheel_declaring(1 << 40), "limit is 8 GiB"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_file_past_a_limit_is_refused_under_a_memory_cap(case):
    make, message = CASES[case]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, "-c", CAPPED], input=make(), capture_output=True, env=environment)
    assert message in done.stdout.decode(), done.stderr.decode()


def test_nesting_up_to_the_limit_is_rewritten():
    data = hotswap.rewrite(nested(8)).data
    for _ in range(8):
        data = unbundle(data)[ID]
    assert data == alone(B0)
