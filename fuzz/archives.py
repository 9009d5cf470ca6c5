"""Harnesses for archives and streams. With only an object's header, most mutations fall on the structure."""

import bz2
import gzip
import io
import lzma
import struct
import tarfile
import zipfile
from pathlib import Path

import zstandard

from hotswap.containers import formats
from hotswap.containers.archives import reader

HEADER = (Path(__file__).parent.parent / "fixtures" / "objects" / "clean.co").read_bytes()[:64]


def exercise(data):
    if not formats.is_archive(data):
        return
    reader.recognises(data)
    container = reader.open_container(data)
    container.outline()
    members = [member for member in range(min(len(container.names), 4)) if container.head(member)]
    if changes := {member: [container.read(member)[:4096], bytes(99)] for member in members[-1:]}:
        b"".join(container.rebuild(changes))


def exercise_tar(data):
    """With true checksums, so that mutations get past them."""
    mended = bytearray(data)
    for at in range(0, len(data) - 511, 512):
        if data[at + 257 : at + 262] == b"ustar":
            mended[at + 148 : at + 156] = b"%06o\0 " % (
                sum(data[at : at + 148] + data[at + 156 : at + 512]) + 256
            )
    exercise(bytes(mended))


def tar(kind, name, contents=HEADER, records=()):
    info = tarfile.TarInfo(name)
    info.size, info.pax_headers = len(contents), dict(records)
    return info.tobuf(kind) + contents.ljust(-len(contents) // 512 * -512 + 1024, b"\0")


def tar_seeds():
    listed = {"GNU.sparse.size": "999", "GNU.sparse.map": "0,60,900,4"}
    inline = {"GNU.sparse.major": "1", "GNU.sparse.realsize": "999"}
    return [
        tar(tarfile.USTAR_FORMAT, "a"),
        tar(tarfile.GNU_FORMAT, "a" * 200),
        tar(tarfile.PAX_FORMAT, "a", records=listed),
        tar(tarfile.PAX_FORMAT, "a", b"1\n0\n64\n".ljust(512, b"\0") + HEADER, inline),
    ]


def stream_seeds():
    packers = gzip.compress, lzma.compress, bz2.compress, zstandard.compress
    return [pack(b"text") + pack(HEADER) for pack in packers] + [pack(tar_seeds()[0]) for pack in packers]


def zipped(method, is_wide):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", method) as archive:
        archive.writestr("a-1.dist-info/RECORD" if is_wide else "text", "a,,\n")
        with archive.open("a", "w", force_zip64=is_wide) as file:
            file.write(HEADER)
    return output.getvalue()


def zip_seeds():
    methods = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA
    return [zipped(method, is_wide) for method in methods for is_wide in (False, True)]


def library_seeds():
    def member(name, contents):
        return b"%-48s%-10d`\n" % (name, len(contents)) + contents

    gnu = member(b"/", struct.pack(">II2s", 1, 142, b"f")) + member(b"//", b"ab/\n") + member(b"/0", HEADER)
    bsd = member(b"__.SYMDEF", struct.pack("<4I2s", 8, 0, 86, 2, b"f")) + member(b"#1/2", b"ab" + HEADER)
    return [b"!<arch>\n" + each for each in (gnu, bsd)]


HARNESSES = {
    "tar": (exercise_tar, tar_seeds),
    "stream": (exercise, stream_seeds),
    "zip": (exercise, zip_seeds),
    "ar": (exercise, library_seeds),
}
