"""The harness of the search through bytes that no format claims."""

import pickle
import struct
import zlib
from pathlib import Path

from hotswap.containers.search.survey import Survey

OBJECT = Path(__file__).parent.parent / "fixtures" / "objects" / "clean.co"


def exercise(data):
    for hit in Survey(lambda name: False).file(data):
        assert hit.problem or hit.data.startswith(b"\x7fELF")


def seeds():
    code, name = OBJECT.read_bytes(), b"hipv4-amdgcn-amd-amdhsa--gfx1250"
    plain = (
        b"__CLANG_OFFLOAD_BUNDLE__"
        + struct.pack("<4Q", 1, 56 + len(name), len(code), len(name))
        + name
        + code
    )
    compressed = b"CCOB" + struct.pack("<HHI8x", 1, 0, len(plain)) + zlib.compress(plain)
    text = b'"\\7FELF\\02\\01\\01@' + b"".join(b"\\%02X" % byte for byte in code[8:]) + b'"'
    pickled = (pickle.dumps([zlib.compress(text)], protocol) for protocol in (2, 4))
    return [b"before" + code, b"before" + compressed, text, *pickled]


HARNESSES = {"search": (exercise, seeds)}
