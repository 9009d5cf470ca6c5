"""A whole container format: a label of 257 bytes, the magic, and members that each follow their size."""

from hotswap.containers.base import HEAD_BYTES, Outline, check_count, size_of
from hotswap.errors import BadInput

START = 257 + len(b"toy!")


def recognises(data):
    return True


def open_container(data):
    return Toy(memoryview(data))


class Toy:
    def __init__(self, data):
        self._header, self._members = bytes(data[:START]), []
        position = START
        while position < len(data):
            start = position + 4
            position = start + int.from_bytes(data[position:start], "little")
            if position > len(data):
                raise BadInput("a toy is cut short")
            self._members.append(data[start:position])
            check_count(len(self._members), "a toy")
        self.names = [f"piece {member}" for member in range(len(self._members))]

    def head(self, member):
        return self._members[member][:HEAD_BYTES]

    def read(self, member):
        return self._members[member]

    def rebuild(self, changes):
        parts = [self._header]
        for member, old in enumerate(self._members):
            contents = changes.get(member, [old])
            parts += size_of(contents).to_bytes(4, "little"), *contents
        return parts

    def outline(self):
        return Outline(self._header)
