"""The container formats. A new one is a module that is a `Reader`, and a line in `FORMATS`."""

from importlib import import_module
from typing import NamedTuple, Protocol, cast

from hotswap import lazy
from hotswap.containers.base import HEAD_BYTES, Buffer, Container

SQLITE = b"SQLite format 3\0"


class Reader(Protocol):
    """What a format's module defines. Both functions get the whole file, which has the format's magic."""

    def recognises(self, data: Buffer) -> bool:
        """Whether the file is of this format. A damaged one is, so that it is reported, not passed over."""

    def open_container(self, data: Buffer) -> Container:
        """For a file that it recognises. Raises only `BadInput`."""


class Format(NamedTuple):
    module: str  # imported only when a magic is seen, so a format costs nothing to those who lack it
    magics: tuple[bytes, ...]
    offset: int = 0  # of the magic, which must end within `HEAD_BYTES`

    def matches(self, head: Buffer) -> bool:
        return bytes(head[:HEAD_BYTES]).startswith(self.magics, self.offset)

    def reader(self) -> Reader:
        return cast(Reader, import_module(self.module))


ARCHIVES = "hotswap.containers.archives.reader"
# gzip, xz, bzip2, zstd, and the skippable frame with which pzstd starts.
STREAM_MAGICS = b"\x1f\x8b\x08", b"\xfd7zXZ\0", b"BZh", b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"

# The first to recognise a file takes it. Where formats share a magic, the more particular one comes first.
FORMATS = [
    Format("hotswap.containers.bundle", (b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB")),
    Format("hotswap.containers.hosts.host", (b"\x7fELF",)),
    Format("hotswap.containers.hosts.offload_binary", (b"\x10\xff\x10\xad",)),
    Format("hotswap.containers.stores.kpack", (b"KPAK",)),
    Format("hotswap.containers.stores.aotriton", (b"AKS2",)),
    Format("hotswap.containers.stores.miopen", (SQLITE,)),
    Format("hotswap.containers.stores.rocfft", (SQLITE,)),
    Format("hotswap.containers.stores.iree", (b"module.fb",), offset=30),  # the first name in its ZIP form
    Format("hotswap.containers.stores.iree", (b"IREE",), offset=8),
    Format("hotswap.containers.stores.iree_executable", (b"HIP1", b"AMD1")),
    Format(ARCHIVES, (b"PK\x03\x04", b"!<arch>\n", *STREAM_MAGICS)),
    Format(ARCHIVES, (b"ustar\0", b"ustar "), offset=257),
]


def has_magic(head: Buffer) -> bool:
    text = bytes(head[:HEAD_BYTES])  # once, since this is asked of every file and member
    return any(text.startswith(magics, offset) for _, magics, offset in FORMATS)


def check_whole(path: str, head: Buffer) -> None:
    """Refuses a file of which a part lies in another beside it, as a database's may in its journal."""
    if head[: len(SQLITE)] == SQLITE:
        lazy.journals.check_whole(path)


def check_members_whole(container: Container) -> None:
    if any(name.endswith(("-wal", "-journal")) for name in container.names):
        lazy.journals.check_members_whole(container)


def is_archive(head: Buffer) -> bool:
    return any(each.matches(head) for each in FORMATS if each.module == ARCHIVES)


def reader_of(data: Buffer) -> Reader | None:
    for each in FORMATS:
        if each.matches(data) and (reader := each.reader()).recognises(data):
            return reader
    return None
