"""What the tests of directory trees put in them."""

import base64
import hashlib
import struct
from pathlib import Path

from support import build

NEEDS_REWRITE = build("ds_load_2addr_b32 v[2:3], v0 offset1:8\ns_wait_dscnt 0x0\ns_endpgm")
REFUSED = build("v_cvt_scale_pk8_f16_fp8 v[4:7], v[0:1], v2 scale_sel:8\ns_endpgm")


def bundle(*objects):
    """A plain offload bundle of one or two objects."""
    table, body = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(objects)), b""
    for data, features in zip(objects, (b"", b":xnack+"), strict=False):
        name = b"hipv4-amdgcn-amd-amdhsa--gfx1250" + features
        table += struct.pack("<QQQ", 4096 + len(body), len(data), len(name)) + name
        body += data
    return table.ljust(4096, b"\0") + body


def contents(root):
    files = (path for path in Path(root).rglob("*") if path.is_file())
    return {str(path.relative_to(root)): path.read_bytes() for path in files}


def record_row(name, data):
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
    return f"{name},sha256={digest},{len(data)}\r\n".encode()
