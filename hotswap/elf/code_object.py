"""A linked gfx1250 code object, read and checked."""

from bisect import bisect_right
from functools import cached_property
from mmap import mmap

import numpy as np
from numpy.typing import NDArray

from hotswap.elf import headers, provenance
from hotswap.elf.kernels import DESCRIPTOR, Kernels
from hotswap.elf.metadata import REVISION, Metadata
from hotswap.elf.records import PT_LOAD, STT_NOTYPE, STT_OBJECT, Integers, Section, decode_name, locate
from hotswap.elf.symbols import Functions, Symbols, read_relocations
from hotswap.errors import BadInput


class CodeObject:
    """A read-only view of the bytes. The constructor makes every check, and raises only `BadInput`."""

    def __init__(self, data: bytes) -> None:
        if not isinstance(data, bytes | bytearray | memoryview | mmap):
            raise BadInput(f"a code object must be given as bytes, not as {type(data).__name__}")
        self.data = data = bytes(data)
        self.header = headers.read_header(data)
        self.strict = self.header.flags & headers.EF_AMDGPU_MACH == headers.GFX1250_STRICT
        self.segments = headers.read_segments(data, self.header)
        self.sections = headers.read_sections(data, self.header)
        self.loads = tuple(segment for segment in self.segments if segment.type == PT_LOAD)
        headers.check_file_ranges(self.header, self.sections)
        headers.check_mapping(self.sections, self.loads)
        self.code_sections = tuple(sorted((s for s in self.sections if s.is_code), key=lambda s: s.address))
        self.symbols = Symbols(data, self.sections)
        self.debug_only = headers.is_debug_only(self.sections, self.loads)
        # The kernels that a debug-only file names are in another file.
        described = () if self.debug_only else self.sections
        self.metadata = Metadata(data, described)
        self.kernels = Kernels(data, described, self.code_sections, self.symbols, self.metadata)
        self.functions = Functions(self.symbols, self.code_sections, self.kernels.entries, self.kernels.name)
        self.relocations = read_relocations(data, self.sections, self.loads, self.symbols)

    def section(self, name: str) -> Section | None:
        return next((section for section in self.sections if section.name == name), None)

    def words(self, section: Section) -> NDArray[np.uint32]:
        """A read-only view of the section's whole words."""
        return np.frombuffer(section.contents(self.data), "<u4", section.file_size // 4)

    def read(self, address: int, size: int) -> bytes:
        """Bytes of one segment as it is loaded, before relocation."""
        segment = self.loads[bisect_right(self.loads, address, key=lambda load: load.address) - 1]
        if not segment.address <= address <= address + size <= segment.end:
            raise BadInput(f"{size} bytes at {address:#x} lie outside the loaded image")
        start = segment.offset + address - segment.address
        return self.data[start : min(start + size, segment.file_end)].ljust(size, b"\0")

    @property
    def trailer(self) -> memoryview:
        """The bytes after all that the headers describe."""
        return memoryview(self.data)[headers.described_size(self.header, self.segments, self.sections) :]

    @property
    def rewrites(self) -> tuple[provenance.Provenance, ...]:
        """What the object says of the rewrites that made it, oldest first."""
        section = provenance.find_section(self.sections)
        return provenance.decode(section.contents(self.data)) if section else ()

    @cached_property
    def data_in_code(self) -> Integers:
        """The ascending (start, end) addresses of data symbols within code sections."""
        rows = self.symbols.select(STT_OBJECT, self.code_sections)
        starts = self.symbols.addresses[rows]
        ranges = np.stack([starts, starts + self.symbols.sizes[rows]], axis=1)
        # A descriptor is 64 bytes of data whatever size its symbol declares.
        descriptors = self.kernels.descriptors[locate(self.code_sections, self.kernels.descriptors) >= 0]
        ranges = np.concatenate([ranges, descriptors[:, None] + [0, DESCRIPTOR.itemsize]])
        ranges = ranges[ranges[:, 1] > ranges[:, 0]]
        return np.unique(ranges, axis=0) if len(ranges) else ranges

    @cached_property
    def code_pointers(self) -> Integers:
        """The ascending addresses within code sections that relocations produce."""
        values: Integers = self.relocations["value"][self.relocations["defined"]]
        return np.array(sorted(set(values[locate(self.code_sections, values) >= 0].tolist())), np.int64)

    @cached_property
    def exported_labels(self) -> Integers:
        """The addresses of untyped, non-local symbols within code sections: assembly often omits `.type`."""
        rows = self.symbols.select(STT_NOTYPE, self.code_sections)
        return np.sort(self.symbols.addresses[rows[self.symbols.exported[rows]]])

    @cached_property
    def revisions(self) -> set[str]:
        """The values of `.gfx1250_revision` in the metadata."""
        return {decode_name(field.value) for field in self.metadata.fields(REVISION)}
