"""Where the numbers are in the ZIP records that make an IREE module also an archive.

IREE finds its data by offset, so the records must be corrected where they stand, which `zipfile` cannot do.
"""

from typing import NamedTuple

from hotswap.containers.base import check_count
from hotswap.containers.stores.flatbuffer import Field, Reader

LOCAL, CENTRAL, END, END64, LOCATOR = b"PK\3\4", b"PK\1\2", b"PK\5\6", b"PK\6\6", b"PK\6\7"
LOCAL_BYTES, CENTRAL_BYTES, END_BYTES, LOCATOR_BYTES = 30, 46, 22, 20
ZIP64_FIELD, IN_ZIP64_FIELD = 1, 0xFFFFFFFF


class Member(NamedTuple):
    start: int
    end: int
    sizes: list[Field]
    checksums: list[Field]


class Records(NamedTuple):
    members: list[Member]
    offsets: list[Field]  # every number that is a position in the file

    def fields(self) -> list[Field]:
        return [*self.offsets, *(field for each in self.members for field in each.sizes + each.checksums)]


def data_start(reader: Reader, local: int) -> int:
    return local + LOCAL_BYTES + reader.number(local + 26, 2) + reader.number(local + 28, 2)


def read_records(reader: Reader) -> Records:
    end = _expect(reader, len(reader.data) - END_BYTES, END)
    count, directory = reader.number(end + 10, 2), Field(end + 16, 4)
    offsets = [] if reader.number(*directory) == IN_ZIP64_FIELD else [directory]
    if reader.view(end - LOCATOR_BYTES, end)[:4] == LOCATOR:
        pointer = Field(end - LOCATOR_BYTES + 8, 8)
        end64 = _expect(reader, reader.number(*pointer), END64)
        count, directory = reader.number(end64 + 32, 8), Field(end64 + 48, 8)
        offsets += [pointer, directory]
    check_count(count, "an IREE module")
    members, central = [], reader.number(*directory)
    for _ in range(count):
        extra = _expect(reader, central, CENTRAL) + CENTRAL_BYTES + reader.number(central + 28, 2)
        comment = extra + reader.number(central + 30, 2)
        *sizes, offset = _widened(reader, [central + 24, central + 20, central + 42], extra, comment)
        local = _expect(reader, reader.number(*offset), LOCAL)
        start = data_start(reader, local)
        sizes += _widened(reader, [local + 22, local + 18], start - reader.number(local + 28, 2), start)
        size = len(reader.view(start, start + reader.number(*sizes[0])))
        if any(reader.number(*each) != size for each in sizes):
            raise reader.damaged("its ZIP records disagree about a size")
        members.append(Member(start, start + size, sizes, [Field(central + 16, 4), Field(local + 14, 4)]))
        offsets.append(offset)
        central = comment + reader.number(central + 32, 2)
    return Records(members, offsets)


def _expect(reader: Reader, at: int, signature: bytes) -> int:
    if reader.view(at, at + len(signature)) != signature:
        raise reader.damaged("a ZIP record is missing")
    return at


def _widened(reader: Reader, places: list[int], extra: int, end: int) -> list[Field]:
    """The 32-bit fields at `places`, or those that stand for them in the ZIP64 extra field."""
    while extra < end and reader.number(extra, 2) != ZIP64_FIELD:
        extra += 4 + reader.number(extra + 2, 2)
    fields, wide = [], extra + 4
    for at in places:
        if reader.number(at) != IN_ZIP64_FIELD:
            fields.append(Field(at, 4))
        elif wide + 8 <= end:
            fields.append(Field(wide, 8))
            wide += 8
        else:
            raise reader.damaged("a ZIP64 field is missing")
    return fields
