"""Finds the gfx1250 code in a file that no rewrite reaches, and notes what other GPU code the file has.

Every byte is either in a code object that a format hands out, or is searched. A format need not say where
its members lie: the container's own bytes are searched too, less each member that is a view of them, and a
hit is dropped for each equal header in a member that is a copy. That can hide only the twin of a member,
which shows once the member is rewritten. So it is the result of a rewrite that is surveyed.
"""

from collections import Counter
from collections.abc import Callable, Generator, Iterator
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from hotswap import containers, lazy
from hotswap.containers import bundle
from hotswap.containers.base import GFX1250, GFX1250_STRICT, MOST_NESTING, Buffer, Container, Paged, machine
from hotswap.containers.search import images, pickles
from hotswap.containers.search.source import Source, magics, may_have_payloads
from hotswap.errors import BadInput

GFX12_5_GENERIC = 0x5B
BITCODE_MAGICS = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b", b"\x03\x02\x23\x07")  # bare, wrapped, and SPIR-V
KPACK_SECTION = b".rocm_kpack_ref\0"
ZIP_START, ZIP_END = b"PK\3\4", b"PK\5\6"
ZIP_ENDING_BYTES = 1024  # with room for a comment


class Kind(Enum):
    GFX1250 = auto()
    OTHER_GPU = auto()
    GENERIC = auto()
    BITCODE = auto()
    RELOCATABLE = auto()
    KPACK = auto()


class Hit(NamedTuple):
    place: str
    data: bytes | None  # None if it cannot be read
    problem: str = ""


class Survey:
    def __init__(self, is_excluded: Callable[[str], bool]) -> None:
        self.kinds: set[Kind] = set()
        self._is_excluded = is_excluded

    def file(self, data: Buffer, place: str = "", depth: int = 0, *, is_stray: bool = False) -> Iterator[Hit]:
        """`is_stray` says that no rewrite reaches even the members."""
        with containers.within(place):
            container = containers.open_container(data, depth)
            if container is not None:
                yield from self._container(container, data, place, depth, is_stray)
                return
        source = Source.of(data)
        if containers.is_object(data) and not is_stray:
            self.kinds.add(Kind.GFX1250)
            yield from self._search(source, [(images.object_size(source, 0) or 1, len(data))], place, depth)
        else:
            yield from self.unclaimed(source, place, depth)

    def unclaimed(self, source: Source, place: str = "", depth: int = 0) -> Iterator[Hit]:
        head = source.read(0, 4)
        self._note(source, head, place)
        yield from self._search(source, [(0, source.size)], place, depth)
        for start, contents in pickles.strings(source) if pickles.is_pickle(head) else ():
            inner = containers.place_of(place, f"a pickle's string at {start:#x}")
            if contents is None:
                yield Hit(inner, None, f"it inflates to more than {images.LONGEST_STRING >> 20} MiB")
            else:
                yield from self._decoded(contents, inner, depth)
        if may_have_payloads(source, head):
            yield from self._payloads(source, place, depth)
        if head != ZIP_START and ZIP_END in source.read(max(source.size - ZIP_ENDING_BYTES, 0), source.size):
            yield from self._appended(source, containers.place_of(place, "the ZIP archive at its end"), depth)

    def _payloads(self, source: Source, place: str, depth: int) -> Iterator[Hit]:
        from hotswap.containers.search import payloads

        try:
            for start, contents in payloads.unpacked(source):
                if depth >= MOST_NESTING:
                    raise BadInput(f"it is nested more than {MOST_NESTING} deep")
                inner = containers.place_of(place, f"the stream at {start:#x}")
                yield from self.file(contents, inner, depth + 1, is_stray=True)
        except BadInput as error:
            yield Hit(containers.place_of(place, "its compressed payload"), None, str(error))

    def _appended(self, source: Source, place: str, depth: int) -> Iterator[Hit]:
        try:
            for name, contents in lazy.appended.members(source):
                if depth >= MOST_NESTING:
                    raise BadInput(f"it is nested more than {MOST_NESTING} deep")
                if not self._is_excluded(name):
                    yield from self.file(contents, containers.place_of(place, name), depth + 1, is_stray=True)
        except BadInput as error:
            yield Hit(place, None, str(error))

    def _decoded(self, contents: Buffer, place: str, depth: int) -> Iterator[Hit]:
        if depth >= MOST_NESTING:
            yield Hit(place, None, f"it is nested more than {MOST_NESTING} deep")
        else:
            yield from self.unclaimed(Source.of(contents), place, depth + 1)

    def _note(self, source: Source, head: bytes, place: str) -> None:
        if head == b"\x7fELF" and KPACK_SECTION in (images.section_names(source) or b""):
            self.kinds.add(Kind.KPACK)
        # Bitcode ends with its table of strings, which holds the triple.
        if head in BITCODE_MAGICS and (
            "amdgcn" in place or b"amdgcn" in source.read(max(source.size - (1 << 16), 0), 1 << 16)
        ):
            self.kinds.add(Kind.BITCODE)

    def _container(
        self, container: Container, data: Buffer, place: str, depth: int, is_stray: bool
    ) -> Iterator[Hit]:
        source, spans, copies = Source.of(data), [(0, 1)], []
        self._note(source, source.read(0, 4), place)
        for member, name in enumerate(container.names):
            contents = container.read(member)
            if span := _span(contents, data):
                spans.append(span)
            else:
                copies.append(member)
            if not self._is_excluded(name):
                yield from self.file(contents, containers.place_of(place, name), depth + 1, is_stray=is_stray)
        if isinstance(container, Paged):
            for name, value in container.other_values():
                yield from self.file(value, containers.place_of(place, name), depth + 1, is_stray=True)
            return
        gaps = _gaps(spans, len(data))
        if any(_header(source, at) for gap in gaps for at in source.find(magics, *gap)):
            members = (Source.of(container.read(member)) for member in copies)
            claimed = Counter(_header(each, at) for each in members for at in each.find(magics))
            yield from self._search(source, gaps, place, depth, claimed)

    def _search(
        self,
        source: Source,
        spans: list[tuple[int, int]],
        place: str,
        depth: int,
        claimed: Counter[bytes] | None = None,
    ) -> Iterator[Hit]:
        done = 0
        for start in (at for span in spans for at in source.find(magics, *span)):
            if start < done or not (header := _header(source, start)):
                continue
            is_twin = claimed is not None and header in claimed
            if claimed and claimed[header] > 0:
                claimed[header] -= 1
                continue
            inner = containers.place_of(place, f"offset {start:#x}")
            if (escaped := images.escaped_start(source, start)) is not None:
                text = images.rest_of_string(source, escaped)
                done = escaped + len(text)
                yield from self._decoded(images.unescape(text), inner, depth)
            elif header.startswith(bundle.COMPRESSED_MAGIC):
                done = start + (yield from self._bundle(source, start, inner, depth))
            elif self._is_gfx1250(header):
                if size := images.object_size(source, start):
                    done = start + size
                    self.kinds.add(Kind.GFX1250)
                    yield Hit(inner, source.read(start, size))
                elif images.has_kernels(source, start) and not is_twin:
                    yield Hit(inner, None, "it is a gfx1250 object that is cut short or stored in pieces")

    def _is_gfx1250(self, header: bytes) -> bool:
        """Notes what else it is."""
        if containers.is_object(header):
            return True
        kinds = {GFX1250: Kind.RELOCATABLE, GFX1250_STRICT: Kind.RELOCATABLE, GFX12_5_GENERIC: Kind.GENERIC}
        self.kinds.add(kinds.get(machine(header) or 0, Kind.OTHER_GPU))
        return False

    def _bundle(self, source: Source, start: int, place: str, depth: int) -> Generator[Hit, None, int]:
        """Returns how many bytes it is known to take."""
        data = source.read(start, images.bundle_size(source, start) or 0)
        try:
            if depth >= MOST_NESTING:
                raise BadInput(f"it is nested more than {MOST_NESTING} deep")
            found = bundle.Bundle(data)
            for member, name in enumerate(found.names):
                yield from self.file(
                    found.read(member), containers.place_of(place, name), depth + 1, is_stray=True
                )
        except BadInput as error:
            yield Hit(place, None, str(error))
        return 0 if data[4:5] == b"\x01" else len(data)


def _header(source: Source, start: int) -> bytes:
    """Enough to tell one hit from another, or nothing for a mere magic."""
    head = source.read(start, 64)
    if head.startswith(bundle.COMPRESSED_MAGIC) and images.bundle_size(source, start):
        return head[:20]
    return head if images.is_gpu_header(head) or images.escaped_start(source, start) is not None else b""


def _span(member: Buffer, data: Buffer) -> tuple[int, int] | None:
    """Where a member lies in its container, if it is a view of it."""
    inner, outer = (np.frombuffer(each, np.uint8).ctypes.data for each in (member, data))
    start = inner - outer
    return (start, start + len(member)) if 0 <= start <= len(data) - len(member) else None


def _gaps(spans: list[tuple[int, int]], size: int) -> list[tuple[int, int]]:
    gaps, reached = [], 0
    for start, end in [*sorted(spans), (size, size)]:
        if start > reached:
            gaps.append((reached, start))
        reached = max(reached, end)
    return gaps
