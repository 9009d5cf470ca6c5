"""Collects changes to a code object, and writes them all at once."""

from bisect import bisect_right
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hotswap.elf import provenance
from hotswap.elf.code_map import CodeMap
from hotswap.elf.code_object import CodeObject
from hotswap.elf.debug import follow_code
from hotswap.elf.headers import EF_AMDGPU_MACH, GFX1250_STRICT
from hotswap.elf.kernels import (
    DESCRIPTOR,
    ENTRY_ALIGNMENT,
    INST_PREF_SIZE_MASK,
    INST_PREF_SIZE_SHIFT,
    INST_PREF_UNIT,
    MAX_VGPRS,
    VGPR_BLOCK,
    VGPR_BLOCKS_MASK,
)
from hotswap.elf.layout import Layout, Room, front_room, growth_room, segment_room
from hotswap.elf.metadata import REVISION, SGPR_COUNT, VGPR_COUNT
from hotswap.elf.moved_symbols import add_local_symbols, move_symbols
from hotswap.elf.records import SYMBOL, Integers, Section, locate

_A0 = b"\xa2A0"


class Editor:
    """Changes to one object, which itself stays as it is. A request that cannot be right is a ValueError."""

    def __init__(self, obj: CodeObject) -> None:
        self._obj = obj
        self._code_starts = [section.address for section in obj.code_sections]
        self._copies: dict[int, NDArray[np.uint32]] = {}
        self._appended: tuple[Room, bytes] | None = None
        self._front = b""
        self._label_names: list[str] = []
        self._label_ranges: list[Integers] = []
        self._sgprs = np.zeros(len(obj.kernels), np.int64)
        self._vgprs = np.zeros(len(obj.kernels), np.int64)
        self._entries = obj.kernels.entries.copy()
        self._marked = self._is_strict = False
        self._rewrite: provenance.Provenance | None = None
        self._rooms: list[Room] = []
        self._code_map: CodeMap | None = None
        self.warnings: list[str] = []  # of the last `finish`

    def write(self, address: int, words: Sequence[int] | NDArray[np.integer]) -> None:
        """Overwrite consecutive words of the existing code. A whole section is kept, not copied."""
        position = bisect_right(self._code_starts, address) - 1
        if position < 0 or address % 4 or address + 4 * len(words) > self._obj.code_sections[position].end:
            raise ValueError(f"{len(words)} words at {address:#x} are not within a code section")
        section = self._obj.code_sections[position]
        start = (address - section.address) // 4
        if isinstance(words, np.ndarray) and words.dtype == "<u4" and words.nbytes == section.size:
            self._copies[section.number] = words.view("<u4")
            return
        self._copy(section)[start : start + len(words)] = words

    def write_each(self, addresses: ArrayLike, words: ArrayLike) -> None:
        """Overwrite one word of the existing code at each address."""
        targets = np.asarray(addresses, np.int64)
        values = np.broadcast_to(np.asarray(words, np.uint32), targets.shape)
        homes = locate(self._obj.code_sections, targets, 4)
        if (homes < 0).any() or (targets % 4).any():
            raise ValueError("an address is not that of a word in a code section")
        for position in np.flatnonzero(np.bincount(homes)).tolist():
            section, own = self._obj.code_sections[position], homes == position
            self._copy(section)[(targets[own] - section.address) // 4] = values[own]

    def _copy(self, section: Section) -> NDArray[np.uint32]:
        if section.number not in self._copies:
            words = self._copies[section.number] = np.zeros((section.size + 3) // 4, "<u4")
            words.view(np.uint8)[: section.size] = section.contents(self._obj.data)
        return self._copies[section.number]

    def rooms(self) -> list[Room]:
        """Where appended code can start, best first. The last room is a new segment, and anything fits."""
        self._rooms = self._rooms or [
            room for room in (growth_room(self._obj), segment_room(self._obj)) if room
        ]
        return list(self._rooms)

    def append_code(self, room: Room, words: ArrayLike) -> None:
        """Add code in one of `rooms`. It must end in enough `s_code_end` to cover instruction prefetch."""
        code = np.asarray(words, "<u4").tobytes()
        if self._appended:
            raise ValueError("code has been appended already")
        if room not in self.rooms() or len(code) > room.capacity:
            raise ValueError(f"no room for {len(code)} bytes at {room.address:#x}")
        if code:
            self._appended = room, code

    def prepend_code(self, words: ArrayLike) -> None:
        """Add code that ends where the first code section starts, within `front_room`."""
        code = np.asarray(words, "<u4").tobytes()
        if code and len(code) > front_room(self._obj).capacity:
            raise ValueError(f"no room for {len(code)} bytes before the code")
        self._front = code

    def add_labels(self, names: Sequence[str], addresses: ArrayLike, sizes: ArrayLike) -> None:
        """Name code with local STT_NOTYPE symbols.

        A stripped object gets none: a loader that prefers `.symtab` would find no kernels in a new one.
        """
        ranges = np.empty((len(names), 2), np.int64)
        ranges[:, 0], ranges[:, 1] = addresses, sizes
        self._label_names += names
        self._label_ranges.append(ranges)

    def raise_registers(self, sgprs: ArrayLike, vgprs: ArrayLike) -> None:
        """Declare at least these counts, by kernel row. No count is ever lowered, so 0 changes nothing."""
        if np.max(vgprs, initial=0) > MAX_VGPRS:
            raise ValueError(f"a wave has at most {MAX_VGPRS} VGPRs")
        np.maximum(self._sgprs, np.asarray(sgprs, np.int64), out=self._sgprs)
        np.maximum(self._vgprs, np.asarray(vgprs, np.int64), out=self._vgprs)

    def set_entries(self, rows: ArrayLike, addresses: ArrayLike) -> None:
        """Point descriptors at new entries. Their prefetch is capped to end within the entry's section."""
        entries, kernels = np.asarray(addresses, np.int64), np.asarray(rows, np.int64)
        # An entry that the input has misaligned may stay so.
        if (entries % ENTRY_ALIGNMENT)[entries != self._obj.kernels.entries[kernels]].any():
            raise ValueError(f"a kernel's entry must be aligned to {ENTRY_ALIGNMENT} bytes")
        self._entries[kernels] = entries

    def move_code(self, code_map: CodeMap) -> None:
        """Have descriptors, symbols and debug information follow code that was written to new places."""
        self._code_map = code_map
        self.set_entries(np.arange(len(self._entries)), code_map.starts(self._obj.kernels.entries))

    def mark_a0(self) -> None:
        """Set every `.gfx1250_revision` that exists to A0."""
        self._marked = True

    def mark_strict(self) -> None:
        """Change the machine number and the metadata's target to those of `gfx1250-strict`."""
        self._is_strict = True

    def record(self, rewrite: provenance.Provenance) -> None:
        """Add an entry to the note of the object's rewrites."""
        self._rewrite = rewrite

    def finish(self) -> bytes:
        """The edited file."""
        sections = self._obj.sections
        layout = Layout(
            self._obj, {n: words.view(np.uint8)[: sections[n].size].data for n, words in self._copies.items()}
        )
        if self._appended:
            room, code = self._appended
            if room == segment_room(self._obj):
                layout.add_code_section(code)
            else:
                layout.grow_code(code)
        if self._front:
            layout.grow_front(self._front)
        code_sections = sorted((s for s in layout.sections if s.is_code), key=lambda s: s.address)
        self._write_descriptors(layout, code_sections)
        self._write_metadata(layout)
        self.warnings = []
        if self._code_map and self._code_map.moves_anything:
            move_symbols(self._obj, layout, self._code_map)
            self.warnings = follow_code(self._obj, layout, self._code_map)
        self._write_labels(layout, code_sections)
        if self._rewrite:
            self._write_provenance(layout, self._rewrite)
        if self._is_strict:
            layout.flags = layout.flags & ~EF_AMDGPU_MACH | GFX1250_STRICT
        return layout.to_bytes()

    def _write_descriptors(self, layout: Layout, code: list[Section]) -> None:
        kernels = self._obj.kernels
        moved, raised = self._entries != kernels.entries, self._vgprs > kernels.allocated_vgprs
        homes = locate(code, self._entries, 4)
        if (homes < 0).any():
            raise ValueError("a kernel's entry is not within a code section")
        following = np.array([section.end for section in code], np.int64)[homes] - self._entries
        prefetch = np.minimum(kernels.prefetch_bytes, following) // INST_PREF_UNIT
        blocks = (self._vgprs - 1) // VGPR_BLOCK
        for number in set(kernels.section_numbers[moved | raised].tolist()):
            section, contents = self._obj.sections[number], bytearray(layout.contents(number))
            # A descriptor-shaped window at every byte, so that the fields of any descriptors are one gather.
            windows = np.ndarray(len(contents) - DESCRIPTOR.itemsize + 1, DESCRIPTOR, contents, strides=1)
            own = kernels.section_numbers == number

            rows = np.flatnonzero(own & moved)
            at = kernels.descriptors[rows] - section.address
            windows["entry_offset"][at] = self._entries[rows] - kernels.descriptors[rows]
            others = windows["rsrc3"][at] & ~np.uint32(INST_PREF_SIZE_MASK << INST_PREF_SIZE_SHIFT)
            windows["rsrc3"][at] = others | prefetch[rows] << INST_PREF_SIZE_SHIFT

            # Ascending, so that the largest need wins where two symbols share a descriptor.
            rows = np.flatnonzero(own & raised)
            rows = rows[np.argsort(blocks[rows])]
            at = kernels.descriptors[rows] - section.address
            windows["rsrc1"][at] = windows["rsrc1"][at] & ~np.uint32(VGPR_BLOCKS_MASK) | blocks[rows]
            layout.replace(number, contents)

    def _write_metadata(self, layout: Layout) -> None:
        metadata, edits = self._obj.metadata, []
        for key, needed in ((SGPR_COUNT, self._sgprs), (VGPR_COUNT, self._vgprs)):
            if needed.any():
                edits += metadata.raise_counts(key, self._obj.kernels.by_metadata_entry(needed))
        if self._marked:
            edits += [(f.start, f.end, _A0) for f in metadata.fields(REVISION) if f.value != b"A0"]
        if self._is_strict:
            edits += metadata.strict_targets()
        for number, contents in metadata.edited_sections(edits).items():
            layout.replace(number, contents)

    def _write_provenance(self, layout: Layout, rewrite: provenance.Provenance) -> None:
        section = provenance.find_section(self._obj.sections)
        number = section.number if section else layout.add_section(provenance.SECTION_NAME)
        layout.replace(number, provenance.encode([*self._obj.rewrites, rewrite]))

    def _write_labels(self, layout: Layout, code: list[Section]) -> None:
        if self._label_names:
            labels = np.zeros(len(self._label_names), SYMBOL)
            labels["value"], labels["size"] = np.concatenate(self._label_ranges).T
            if (locate(code, labels["value"]) < 0).any():
                raise ValueError("a label is not within a code section")
            add_local_symbols(layout, labels, self._label_names)
