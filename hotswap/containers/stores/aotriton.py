"""AOTriton's stores of kernels: a header, then one xz stream that holds a directory and the images."""

import lzma
import struct
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from hotswap.containers.base import Buffer, Container, Outline, Unmovable, check_count, size_of
from hotswap.errors import BadInput

MAGIC = b"AKS2"
HEADER = struct.Struct("<4sIII")  # and the content's size, the number of kernels, the directory's size
ENTRY = struct.Struct("<5I")  # a kernel's first four fields, and the length of its name
LARGEST_DIRECTORY = 256 << 20
MOST_XZ_MEMORY = 256 << 20  # xz's highest preset needs 65 MiB


class Kernel(NamedTuple):
    lds_bytes: int
    threads: int
    offset: int  # from the end of the directory
    size: int  # 0 if it failed to compile
    name: bytes  # with its NUL


def recognises(data: Buffer) -> bool:
    """Text that starts with the same four letters has no zero byte."""
    return 0 in bytes(data[: HEADER.size])


def open_container(data: Buffer) -> Container:
    return Store(data)


def _read_directory(directory: bytes, count: int) -> list[Kernel]:
    kernels, position = list[Kernel](), 0
    while len(kernels) < count and position + ENTRY.size <= len(directory):
        lds_bytes, threads, offset, size, length = ENTRY.unpack_from(directory, position)
        position += ENTRY.size + length
        kernels.append(Kernel(lds_bytes, threads, offset, size, directory[position - length : position]))
    if len(kernels) != count or position != len(directory):
        raise BadInput("the entries of an AOTriton store do not fill its directory")
    return kernels


class Store:
    def __init__(self, data: Buffer) -> None:
        if len(data) <= HEADER.size:
            raise BadInput("an AOTriton store is cut short")
        _, size, count, self._directory_size = HEADER.unpack_from(data)
        check_count(count, "an AOTriton store")
        if self._directory_size > min(size, LARGEST_DIRECTORY):
            raise BadInput("an AOTriton store's directory is larger than the store, or than 256 MiB")
        stream, room = lzma.LZMADecompressor(lzma.FORMAT_XZ, MOST_XZ_MEMORY), size - self._directory_size
        try:
            directory = stream.decompress(memoryview(data)[HEADER.size :], self._directory_size)
            self._kernels = _read_directory(directory, count)
            spans = sorted((each.offset, each.offset + each.size) for each in self._kernels if each.size)
            if any(end != start for (_, end), (start, _) in pairwise([(0, 0), *spans, (room, room)])):
                raise BadInput("the images of an AOTriton store do not fill it, end to end")
            self._images = memoryview(b"" if stream.eof else stream.decompress(b"", room + 1))
        except lzma.LZMAError as error:
            raise BadInput(f"an AOTriton store is damaged: {error}") from error
        if len(self._images) != room or not stream.eof or stream.unused_data:
            raise BadInput(f"an AOTriton store is not one whole xz stream of {size:,} bytes, as it declares")
        self._check = stream.check
        self.names: Sequence[str] = [
            each.name.removesuffix(b"\0").decode(errors="replace") for each in self._kernels
        ]

    def head(self, member: int) -> Buffer:
        return self.read(member)

    def read(self, member: int) -> Buffer:
        kernel = self._kernels[member]
        return self._images[kernel.offset : kernel.offset + kernel.size]

    def rebuild(self, changes: Mapping[int, Sequence[Buffer]]) -> list[Buffer]:
        images = [changes.get(member, [self.read(member)]) for member in range(len(self._kernels))]
        size = self._directory_size + sum(map(size_of, images))
        if size >= 1 << 32:
            raise Unmovable("an AOTriton store would outgrow its limit of 4 GiB")
        directory, offset = bytearray(), 0
        for kernel, parts in zip(self._kernels, images, strict=True):
            directory += ENTRY.pack(
                kernel.lds_bytes, kernel.threads, offset, size_of(parts), len(kernel.name)
            )
            directory += kernel.name
            offset += size_of(parts)
        stream = lzma.LZMACompressor(lzma.FORMAT_XZ, self._check)
        return [
            HEADER.pack(MAGIC, size, len(images), len(directory)),
            stream.compress(directory),
            *(stream.compress(part) for parts in images for part in parts),
            stream.flush(),
        ]

    def outline(self) -> Outline:
        return Outline([(each.name, each.lds_bytes, each.threads) for each in self._kernels])
