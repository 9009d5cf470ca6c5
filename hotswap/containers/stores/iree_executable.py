"""The executables in an IREE module: a header, then a FlatBuffer that holds code objects as strings."""

from collections.abc import Mapping, Sequence

from hotswap.containers.base import Buffer, Container, Outline, has_version
from hotswap.containers.stores import flatbuffer
from hotswap.containers.stores.flatbuffer import Field

VERSION, SIZE, HEADER_BYTES = Field(4, 4), Field(8, 8), 64
MODULES_SLOT = {b"HIP1": 1, b"AMD1": 2}  # in the root table
IMAGE_SLOT = 0


def recognises(data: Buffer) -> bool:
    return len(data) >= HEADER_BYTES and has_version(data)


def open_container(data: Buffer) -> Container:
    return Executable(data)


class Executable:
    def __init__(self, data: Buffer) -> None:
        self._reader = reader = flatbuffer.Reader(data, "an IREE executable")
        if version := reader.number(*VERSION):
            raise reader.damaged(f"it has version {version}, and only 0 is known")
        if HEADER_BYTES + reader.number(*SIZE) != len(data):
            raise reader.damaged("it is not of the size that it declares")
        modules = reader.tables(reader.follow(HEADER_BYTES), MODULES_SLOT[bytes(data[:4])])
        self._images = [image for module in modules if (image := reader.vector(module, IMAGE_SLOT))]
        reader.check_apart(self._images, [(0, HEADER_BYTES)])
        self.names: Sequence[str] = [f"image {number}" for number in range(len(self._images))]

    def head(self, member: int) -> Buffer:
        return self.read(member)

    def read(self, member: int) -> Buffer:
        return self._reader.view(self._images[member].start, self._images[member].end)

    def rebuild(self, changes: Mapping[int, Sequence[Buffer]]) -> list[Buffer]:
        images = {self._images[member]: parts for member, parts in changes.items()}
        data = flatbuffer.replaced(self._reader.data, images)
        SIZE.write(data, len(data) - HEADER_BYTES)
        return [data]

    def outline(self) -> Outline:
        faults = [
            f"{name} does not end with a NUL"
            for name, image in zip(self.names, self._images, strict=True)
            if bytes(self._reader.data[image.end : image.end + 1]) != b"\0"
        ]
        return Outline(flatbuffer.remainder(self._reader.data, self._images, [SIZE]), faults)
