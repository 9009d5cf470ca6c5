"""The `Reader` of every archive and stream. There are so many that it takes only those with code."""

from hotswap.containers.archives import probe, static_library, streams, tar_headers, wheel, zip_records
from hotswap.containers.archives.tar import Tar
from hotswap.containers.archives.zip_archive import Zip
from hotswap.containers.base import HEAD_BYTES, Buffer, Container
from hotswap.containers.search.source import Source


def recognises(data: Buffer) -> bool:
    return _is_wheel(data) or probe.may_hold_code(Source.of(data))


def open_container(data: Buffer) -> Container:
    head = bytes(data[:HEAD_BYTES])
    if tar_headers.has_magic(head):
        return Tar(data)
    if codec := streams.codec_of(head):
        return streams.Stream(data, codec)
    if head.startswith(static_library.MAGIC):
        return static_library.StaticLibrary(data)
    return (wheel.Wheel if _is_wheel(data) else Zip)(Source.of(data))


def _is_wheel(data: Buffer) -> bool:
    return data[:4] == zip_records.LOCAL_MAGIC and wheel.is_wheel(Source.of(data))
