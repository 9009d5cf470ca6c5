"""Writers and readers of each container format that share nothing with hotswap's."""

import base64
import hashlib
import io
import struct
import zipfile
import zlib
from functools import cache
from pathlib import Path

import msgpack
import zstandard

import hotswap
import support

OBJECTS = Path(__file__).parents[2] / "fixtures" / "objects"
B0, SECOND, CLEAN, GFX942 = (
    (OBJECTS / f"{name}.co").read_bytes() for name in ("reverse", "handwritten", "clean", "reverse_gfx942")
)
MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
HOST_ID = "host-x86_64-unknown-linux-gnu-"
ID, OTHER_ID = "hipv4-amdgcn-amd-amdhsa--gfx1250", "hipv4-amdgcn-amd-amdhsa--gfx942"
ZLIB, ZSTD = 0, 1
RECORD = "demo-1.dist-info/RECORD"


@cache
def alone(code_object, target="gfx1250"):
    """What an object becomes outside any container."""
    result = hotswap.rewrite(code_object, target=target)
    assert result.changed
    return result.data


def refused_object():
    return support.build(".rept 23\nv_cvt_scale_pk8_f16_fp8 v[4:7], v[0:1], v2 scale_sel:8\n.endr\ns_endpgm")


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def faults(original, rewritten):
    return [f"{each.member}: {each.reason}" for each in hotswap.verify(original, rewritten).failures]


def entries(code_object=B0):
    return {HOST_ID: b"", ID: code_object, OTHER_ID: GFX942}


def bundle(members, alignment=4096):
    start = 32 + sum(24 + len(name) for name in members)
    table, body = MAGIC + struct.pack("<Q", len(members)), b""
    for name, contents in members.items():
        body += bytes(-(start + len(body)) % alignment)
        table += struct.pack("<QQQ", start + len(body), len(contents), len(name)) + name.encode()
        body += contents
    return table + body


def compressed(plain, version=3, method=ZSTD, *, size=None, stream=None):
    stream = stream or (zstandard.compress if method == ZSTD else zlib.compress)(plain)
    size = len(plain) if size is None else size
    if version == 1:
        sizes = struct.pack("<I", size)
    else:
        sizes = struct.pack("<II" if version == 2 else "<QQ", 8 + 8 * version + len(stream), size)
    return b"CCOB" + struct.pack("<HH", version, method) + sizes + hashlib.md5(plain).digest()[:8] + stream


def unbundle(data):
    if data[:4] == b"CCOB":
        version, method = struct.unpack_from("<HH", data, 4)
        stream = data[{1: 20, 2: 24, 3: 32}[version] :]
        plain = (zstandard.ZstdDecompressor() if method == ZSTD else zlib).decompressobj().decompress(stream)
        assert data.startswith(compressed(plain, version, method, stream=stream))
        data = plain
    assert data.startswith(MAGIC)
    members, at = {}, 32
    for _ in range(struct.unpack_from("<Q", data, 24)[0]):
        offset, size, length = struct.unpack_from("<QQQ", data, at)
        at += 24 + length
        members[data[at - length : at].decode()] = data[offset : offset + size]
    return members


def kpack(members, scheme="zstd-per-kernel", edit=lambda table: None):
    """`members` maps (binary, architecture) to an object."""
    table = {"format_version": 1, "group_name": "demo", "gfx_arch_family": "gfx125X", "toc": {}}
    table |= {"gfx_arches": sorted({target for _, target in members}), "compression_scheme": scheme}
    body = b"" if scheme == "none" else struct.pack("<I", len(members))
    for ordinal, ((binary, target), contents) in enumerate(members.items()):
        entry = {"type": "hsaco", "ordinal": ordinal, "original_size": len(contents)}
        table["toc"].setdefault(binary, {})[target] = entry
        if scheme == "none":
            table.setdefault("blobs", []).append({"offset": 64 + len(body), "size": len(contents)})
            body += contents
        else:
            frame = zstandard.compress(contents)
            body += struct.pack("<I", len(frame)) + frame
            table |= {"zstd_offset": 64, "zstd_size": len(body)}
    edit(table)
    return struct.pack("<4sIQ48x", b"KPAK", 1, 64 + len(body)) + body + msgpack.packb(table)


def unkpack(data):
    """The table of contents, and the members."""
    table = msgpack.unpackb(data[struct.unpack_from("<Q", data, 8)[0] :])
    if table["compression_scheme"] == "none":
        stored = [data[blob["offset"] :][: blob["size"]] for blob in table["blobs"]]
    else:
        area, stored = io.BytesIO(data[table["zstd_offset"] :][: table["zstd_size"]]), []
        for _ in range(int.from_bytes(area.read(4), "little")):
            stored.append(zstandard.decompress(area.read(int.from_bytes(area.read(4), "little"))))
        assert not area.read()
    members = {}
    for binary, targets in table["toc"].items():
        for target, entry in targets.items():
            members[binary, target] = stored[entry["ordinal"]]
            assert entry["original_size"] == len(members[binary, target])
    return table, members


def record(members):
    digests = (base64.urlsafe_b64encode(hashlib.sha256(each).digest()) for each in members.values())
    rows = (
        f"{name},sha256={digest.decode().rstrip('=')},{len(members[name])}\n"
        for name, digest in zip(members, digests, strict=True)
    )
    return f"{''.join(rows)}{RECORD},,\n".encode()


def wheel(members, method=zipfile.ZIP_DEFLATED, mode=0o100755, listing=None):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for name, contents in (members | {RECORD: listing or record(members)}).items():
            info = zipfile.ZipInfo(name, (2020, 2, 2, 2, 2, 2))
            archive.writestr(info, contents, method)
            info.external_attr = mode << 16
    return output.getvalue()


def unzip(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}
