"""The MessagePack metadata notes: checked in one pass, indexed on demand, and edited as bytes.

A note can pass a megabyte, nearly all of it argument lists that nobody asks for. The index records where
the few editable fields lie, so neither reading nor writing builds the whole document.
"""

import re
import struct
from array import array
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import msgpack
import numpy as np

from hotswap.elf.headers import describe
from hotswap.elf.records import SHT_NOTE, Buffer, Integers, Section, align, decode_name, splice
from hotswap.errors import BadInput, printable

NOTE_HEADER = struct.Struct("<III")
NT_AMDGPU_METADATA = 32
MAX_NESTING = 32
MAX_COUNT = 1 << 32

SGPR_COUNT = b".sgpr_count"
VGPR_COUNT = b".vgpr_count"
MAX_WORKGROUP_SIZE = b".max_flat_workgroup_size"
REVISION = b".gfx1250_revision"
SYMBOL_NAME = b".symbol"
NAME = b".name"

_INDEXED = {
    SGPR_COUNT: int, VGPR_COUNT: int, MAX_WORKGROUP_SIZE: int,
    REVISION: bytes, SYMBOL_NAME: bytes, NAME: bytes,
}  # fmt: skip
_OTHER_TYPES = {
    b".group_segment_fixed_size": int, b".private_segment_fixed_size": int, b".kernarg_segment_size": int,
    b".kernarg_segment_align": int, b".wavefront_size": int, b".sgpr_spill_count": int,
    b".vgpr_spill_count": int, b".language": bytes,
}  # fmt: skip
_ARGUMENT_TYPES = {b".offset": int, b".size": int, b".value_kind": bytes, b".name": bytes}
_ARGS_KEY = b"\xa5.args"
_TYPE_NAMES = {int: "an integer", bytes: "a string"}
_INTEGER_TAGS = {2: b"\xcc", 3: b"\xcd", 5: b"\xce", 9: b"\xcf"}

Edit = tuple[int, int, bytes]
"""New bytes for a range of the original file."""


class Note(NamedTuple):
    """The file offsets of a metadata note: its header, its document, and the end of its padding."""

    section: Section
    header: int
    start: int
    end: int
    padded_end: int


class Field(NamedTuple):
    """One key's value in one entry of `amdhsa.kernels`, and the range of the file that encodes it."""

    entry: int
    start: int
    end: int
    value: Any


class Metadata:
    """The kernel entries of every metadata note. A linker leaves one note for each of its inputs."""

    def __init__(self, data: bytes, sections: Sequence[Section]) -> None:
        self._data = data
        self._starts, self._ends = array("q"), array("q")  # of the entries
        self.targets: list[Field] = []
        self._keys: set[bytes] = set()
        # What the last entry was like
        self._opening, self._other_keys = b"", 0
        self._good_items: list[Any] = []
        self._shape: object = None
        self._places: list[int] = []
        self._good_arguments: set[bytes] = set()
        self.notes = [note for s in sections if s.type == SHT_NOTE for note in _find_notes(data, s)]
        for note in self.notes:
            try:
                self._check_note(note)
            except msgpack.StackError:
                raise _malformed(f"nested more than {MAX_NESTING} deep") from None
            except msgpack.OutOfData:
                raise _malformed("the document is cut short") from None
            except (ValueError, OverflowError) as error:
                raise _malformed(printable(str(error)[:200]) or "not MessagePack") from None

    def __len__(self) -> int:
        return len(self._starts)

    def decode(self, entry: int) -> dict[str, Any]:
        start, end = self._starts[entry], self._ends[entry]
        decoded: dict[str, Any] = msgpack.unpackb(self._data[start:end], unicode_errors="backslashreplace")
        return decoded

    def encoded_entries(self) -> list[bytes]:
        return [self._data[start:end] for start, end in zip(self._starts, self._ends, strict=True)]

    def fields(self, key: bytes) -> list[Field]:
        return list(map(Field._make, self._fields[key])) if key in self._keys else []

    def strings(self, key: bytes) -> dict[int, bytes]:
        """A key's value by entry, for the entries that have it."""
        return {entry: value for entry, _, _, value in self._fields[key]}

    def counts(self, key: bytes) -> Integers:
        """A key's value in each entry, or -1."""
        counts = [-1] * len(self)
        for entry, _, _, value in self._fields[key]:
            counts[entry] = value
        return np.array(counts, np.int64)

    def raise_counts(self, key: bytes, needed: Integers) -> list[Edit]:
        """The edits that lift a key to at least the needed value in each entry that has it."""
        wanted = needed.tolist()
        return [
            (start, end, _encode_count(wanted[entry], end - start))
            for entry, start, end, value in self._fields[key]
            if wanted[entry] > value
        ]

    def strict_targets(self) -> list[Edit]:
        """The edits that make each `amdhsa.target` name `gfx1250-strict`, and keep its features."""
        edits = []
        for target in self.targets:
            name = re.sub("gfx1250(?=:|$)", "gfx1250-strict", decode_name(target.value))
            name = re.sub(r"^amdgpu12\.50-", "amdgpu12.50s-", name)
            edits.append((target.start, target.end, msgpack.packb(name)))
        return edits

    def edited_sections(self, edits: list[Edit]) -> dict[int, bytes]:
        """The new contents of each note section that the edits touch, by section number."""
        pending = sorted(edits, reverse=True)
        notes: dict[Section, list[tuple[int, int, Buffer]]] = {}
        for note in sorted(self.notes, key=lambda note: note.start):
            own = []
            while pending and pending[-1][0] < note.end:
                start, end, replacement = pending.pop()
                own.append((start - note.start, end - note.start, replacement))
            if own:
                base = note.section.offset
                edit = (note.header - base, note.padded_end - base, self._edited_note(note, own))
                notes.setdefault(note.section, []).append(edit)
        return {s.number: b"".join(splice(s.contents(self._data), own)) for s, own in notes.items()}

    def _edited_note(self, note: Note, edits: list[Edit]) -> bytes:
        document = b"".join(splice(memoryview(self._data)[note.start : note.end], edits))
        header = bytearray(self._data[note.header : note.start])
        struct.pack_into("<I", header, 4, len(document))
        return b"".join([header, document, bytes(-len(document) % _note_alignment(note.section))])

    def _check_note(self, note: Note) -> None:
        document = memoryview(self._data)[note.start : note.end]
        # Skipping allocates nothing, and proves that every declared length is real before anything is built.
        probe = _unpacker(document)
        probe.skip()
        if any(document[probe.tell() :]):
            raise _malformed("bytes follow the document")
        reader = _unpacker(document)
        for _ in range(self._map_length(reader, note.start, "the document")):
            key = _check_key(reader.unpack())
            if key != b"amdhsa.kernels":
                start, value = note.start + reader.tell(), reader.unpack()
                _check_nesting(value)
                if key == b"amdhsa.target" and isinstance(value, bytes):
                    self.targets.append(Field(-1, start, note.start + reader.tell(), value))
                continue
            if self._data[note.start + reader.tell()] not in (*range(0x90, 0xA0), 0xDC, 0xDD):
                raise _malformed("amdhsa.kernels is not an array")
            for _ in range(reader.read_array_header()):
                self._check_kernel(reader, note.start)

    def _map_length(self, reader: msgpack.Unpacker, base: int, what: str) -> int:
        tag = self._data[base + reader.tell()]
        if tag >> 4 != 8 and tag not in (0xDE, 0xDF):
            raise _malformed(f"{what} is not a map")
        return int(reader.read_map_header())

    def _check_kernel(self, reader: msgpack.Unpacker, base: int) -> None:
        start = base + reader.tell()
        # Neighbours mostly open with the same bytes, up to the end of their arguments.
        if self._opening and self._data.startswith(self._opening, start):
            reader.read_bytes(len(self._opening))
        else:
            self._check_opening(reader, base)
        items = list(islice(reader, 2 * self._other_keys))
        # Entries nearly all have the same keys and types, which need checking only once.
        shape = items[::2], list(map(type, items[1::2]))
        if shape != self._shape:
            self._shape, self._places = shape, self._check_shape(items)
            self._good_items = [None] * len(items)
        for place in self._places:
            value = items[place]
            if value == self._good_items[place] and items[place - 1] != b".args":
                continue
            if type(value) is int:
                if not 0 <= value < MAX_COUNT:
                    raise _malformed(f"{items[place - 1].decode()} is out of range")
            elif items[place - 1] == b".args":
                self._check_arguments(msgpack.packb(value))
            else:
                _check_nesting(value)
        self._good_items = items
        self._starts.append(start)
        self._ends.append(base + reader.tell())

    def _check_opening(self, reader: msgpack.Unpacker, base: int) -> None:
        """Reads an entry's header, and its arguments if they come first."""
        start = base + reader.tell()
        self._opening, self._other_keys = b"", self._map_length(reader, base, "a kernel's entry")
        if self._other_keys and self._data.startswith(_ARGS_KEY, first := base + reader.tell()):
            reader.skip()
            reader.skip()
            end = base + reader.tell()
            self._check_arguments(self._data[first + len(_ARGS_KEY) : end])
            self._opening, self._other_keys = self._data[start:end], self._other_keys - 1

    def _check_shape(self, items: list[Any]) -> list[int]:
        """Returns the places of the values that must be looked at in every entry."""
        places = []
        for place in range(1, len(items), 2):
            key, kind = _check_key(items[place - 1]), type(items[place])
            if kind is not (expected := _INDEXED.get(key) or _OTHER_TYPES.get(key, kind)):
                raise _wrong_type(key, expected)
            if key == b".args" or kind in (list, dict) or _INDEXED.get(key) is int:
                places.append(place)
            self._keys.add(key)
        return places

    @cached_property
    def _fields(self) -> dict[bytes, list[tuple[int, int, int, Any]]]:
        fields: dict[bytes, list[tuple[int, int, int, Any]]] = {key: [] for key in _INDEXED}
        for entry, (base, end) in enumerate(zip(self._starts, self._ends, strict=True)):
            reader = msgpack.Unpacker(raw=True, read_size=end - base, max_buffer_size=end - base)
            reader.feed(self._data[base:end])
            unpack, skip, tell = reader.unpack, reader.skip, reader.tell
            for _ in range(reader.read_map_header()):
                if (key := unpack()) in fields:
                    start, value = tell(), unpack()
                    fields[key].append((entry, base + start, base + tell(), value))
                else:
                    skip()
        return fields

    def _check_arguments(self, encoded: bytes) -> None:
        # Instances of one template share an argument list, so few lists are decoded.
        if encoded in self._good_arguments:
            return
        arguments = msgpack.unpackb(encoded, raw=True)
        if type(arguments) is not list or not all(type(argument) is dict for argument in arguments):
            raise _malformed(".args is not an array of maps")
        for argument in arguments:
            for key, value in argument.items():
                if key not in _ARGUMENT_TYPES:
                    _check_nesting(value)
                elif type(value) is not _ARGUMENT_TYPES[key]:
                    raise _wrong_type(key, _ARGUMENT_TYPES[key])
        self._good_arguments.add(encoded)


def _find_notes(data: bytes, section: Section) -> Iterator[Note]:
    alignment, position = _note_alignment(section), section.offset
    while position + NOTE_HEADER.size <= section.file_end:
        name_size, size, kind = NOTE_HEADER.unpack_from(data, position)
        name = position + NOTE_HEADER.size
        start = position + align(NOTE_HEADER.size + name_size, alignment)
        if start + size > section.file_end:
            raise BadInput(f"malformed metadata: a note runs past the end of {describe(section)}")
        padded_end = min(start + align(size, alignment), section.file_end)
        if kind == NT_AMDGPU_METADATA and data[name : name + name_size].rstrip(b"\0") == b"AMDGPU":
            yield Note(section, position, start, start + size, padded_end)
        position = padded_end


def _note_alignment(section: Section) -> int:
    return 8 if section.alignment == 8 else 4


def _unpacker(document: memoryview) -> msgpack.Unpacker:
    """It reads a piece at a time, which spares a copy of a large document."""
    limit = max(len(document), 1024)
    return msgpack.Unpacker(_Pieces(document), raw=True, read_size=min(limit, 1 << 16), max_buffer_size=limit)


class _Pieces:
    def __init__(self, document: memoryview) -> None:
        self._rest = document

    def read(self, size: int) -> bytes:
        piece, self._rest = self._rest[:size], self._rest[size:]
        return bytes(piece)


def _encode_count(value: int, width: int) -> bytes:
    """Keep the old width where the value fits, so that the note keeps its size."""
    if width > 1 and value < 1 << 8 * (width - 1):
        return _INTEGER_TAGS[width] + value.to_bytes(width - 1, "big")
    return bytes(msgpack.packb(value))


def _check_key(key: object) -> bytes:
    if not isinstance(key, bytes):
        raise _malformed("a map key is not a string")
    return key


def _check_nesting(value: object, depth: int = 0) -> None:
    if not isinstance(value, list | dict):
        return
    if depth == MAX_NESTING:
        raise _malformed(f"nested more than {MAX_NESTING} deep")
    for item in value.values() if isinstance(value, dict) else value:
        if type(item) is not int:
            _check_nesting(item, depth + 1)


def _wrong_type(key: bytes, expected: type) -> BadInput:
    return _malformed(f"{decode_name(key)} is not {_TYPE_NAMES[expected]}")


def _malformed(cause: str) -> BadInput:
    return BadInput(f"malformed metadata: {cause}")
