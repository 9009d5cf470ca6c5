"""Spares holding a large file in memory only to learn that no format has GPU code to find in it."""

from hotswap import lazy
from hotswap.containers import formats
from hotswap.containers.base import HEAD_BYTES
from hotswap.containers.formats import SQLITE
from hotswap.containers.search import images
from hotswap.containers.search.source import OVERLAP, PIECE, Source

LARGE_BYTES = 64 << 20
HIP_WRAPPER = b"FPIH\x01\0\0\0"
HOST_SECTIONS = (b".hip_fatbin", b".llvm.offloading")


def is_worth_reading(source: Source) -> bool:
    """For a file with the magic of some format. One that is not read is still searched."""
    if source.read(0, 4) == b"\x7fELF":
        names = images.section_names(source)
        if names is None:  # A file loads without its table of sections.
            return any(HIP_WRAPPER in source.read(at, PIECE + OVERLAP) for at in range(0, source.size, PIECE))
        return any(name in names for name in HOST_SECTIONS)
    if source.read(0, len(SQLITE)) == SQLITE:
        end = min(source.size, lazy.journals.schema_end(source.read(0, HEAD_BYTES), source.size))
        return lazy.journals.names_a_table(source.read(at, PIECE) for at in range(0, end, PIECE))
    if source.size > LARGE_BYTES and formats.is_archive(source.read(0, HEAD_BYTES)):
        return lazy.archive_probe.may_hold_code(source)
    return True
