"""Kernels: their descriptors, joined to their metadata."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotswap.elf.metadata import MAX_WORKGROUP_SIZE, NAME, SGPR_COUNT, SYMBOL_NAME, VGPR_COUNT, Metadata
from hotswap.elf.records import STT_OBJECT, Integers, Section, decode_name, locate
from hotswap.elf.symbols import Symbols
from hotswap.errors import BadInput, printable

DESCRIPTOR = np.dtype(
    {
        "names": [
            "group_segment_size", "private_segment_size", "kernarg_size", "entry_offset",
            "rsrc3", "rsrc1", "rsrc2", "properties", "preload",
        ],
        "formats": ["<u4", "<u4", "<u4", "<i8", "<u4", "<u4", "<u4", "<u2", "<u2"],
        "offsets": [0, 4, 8, 16, 44, 48, 52, 56, 58],
        "itemsize": 64,
    }
)  # fmt: skip
SUFFIX = b".kd"
ENTRY_ALIGNMENT = 256
VGPR_BLOCKS_MASK, VGPR_BLOCK, MAX_VGPRS = 0x3F, 16, 1024
INST_PREF_SIZE_SHIFT, INST_PREF_SIZE_MASK, INST_PREF_UNIT = 4, 0xFF, 128
LARGEST_WORKGROUP = 1024


class Descriptor(NamedTuple):
    """The fields of a kernel descriptor. `entry_offset` counts from the descriptor's own address."""

    group_segment_size: int
    private_segment_size: int
    kernarg_size: int
    entry_offset: int
    rsrc3: int
    rsrc1: int
    rsrc2: int
    properties: int
    preload: int


def _descriptor_rows(symbols: Symbols, rows: Integers) -> Iterator[int]:
    """Of rows in order of address: one for each descriptor's name, in order of name within an address."""
    named = zip(symbols.addresses[rows].tolist(), symbols.raw_names(rows), rows.tolist(), strict=True)
    for _, aliases in groupby(named, itemgetter(0)):
        # Names run to hundreds of bytes, so comparing neighbours is quicker than hashing.
        previous = b""
        for _, name, row in sorted(aliases):
            if name != previous and name.endswith(SUFFIX):
                yield row
            previous = name


class Kernels:
    """A row for each `.kd` symbol, in the order of the descriptors' addresses."""

    def __init__(
        self,
        data: bytes,
        sections: Sequence[Section],
        code: Sequence[Section],
        symbols: Symbols,
        metadata: Metadata,
    ) -> None:
        self._metadata, self._table = metadata, symbols
        rows = symbols.select(STT_OBJECT, [section for section in sections if section.allocated])
        rows = rows[symbols.addresses[rows].argsort(kind="stable")]
        self._rows = np.array(list(_descriptor_rows(symbols, rows)), np.int64)
        self.descriptors: Integers = symbols.addresses[self._rows]

        stored = sorted((s for s in sections if s.allocated and s.file_size), key=lambda s: s.address)
        homes = locate(stored, self.descriptors, DESCRIPTOR.itemsize)
        self._reject(homes < 0, "its descriptor lies outside the file")
        self.section_numbers: Integers = np.array([s.number for s in stored], np.int64)[homes]
        offsets = self.descriptors + np.array([s.offset - s.address for s in stored], np.int64)[homes]
        windows = np.lib.stride_tricks.sliding_window_view(np.frombuffer(data, np.uint8), DESCRIPTOR.itemsize)
        self._records = windows[offsets].reshape(-1).view(DESCRIPTOR)

        self.entries: Integers = self.descriptors + self._records["entry_offset"]
        self._reject(locate(code, self.entries, 4) < 0, "its entry lies outside the code")
        self._reject(self.entries % 4 != 0, "its entry is not aligned to 4 bytes")
        rsrc1, rsrc3 = self._records["rsrc1"].astype(np.int64), self._records["rsrc3"].astype(np.int64)
        self.allocated_vgprs: Integers = ((rsrc1 & VGPR_BLOCKS_MASK) + 1) * VGPR_BLOCK
        self.prefetch_bytes: Integers = (rsrc3 >> INST_PREF_SIZE_SHIFT & INST_PREF_SIZE_MASK) * INST_PREF_UNIT

    def _reject(self, faulty: NDArray[np.bool_], complaint: str) -> None:
        if faulty.any():
            raise BadInput(f"kernel {printable(self.name(int(faulty.argmax()))[:200])}: {complaint}")

    def __len__(self) -> int:
        return len(self._rows)

    def name(self, row: int) -> str:
        """The descriptor's symbol without `.kd`."""
        return self._table.name(self._rows.item(row))[: -len(SUFFIX)]

    def index(self, name: str) -> int:
        """The row of a kernel, given its `name`, its descriptor's symbol or its metadata's `.name`."""
        if name not in self._rows_by_name:
            raise BadInput(f"no kernel named {printable(name)}")
        return self._rows_by_name[name]

    def descriptor(self, row: int) -> Descriptor:
        return Descriptor._make(self._records[row].item())

    def metadata(self, row: int) -> dict[str, Any] | None:
        """The kernel's entry in `amdhsa.kernels`, freshly decoded."""
        entry = int(self._entry_of_row[row])
        return self._metadata.decode(entry) if entry >= 0 else None

    def rows_with_other_metadata(self, other: "Kernels") -> list[int]:
        """The rows whose entries are not the same bytes in another object with as many kernels."""
        before, after = self._metadata.encoded_entries(), other._metadata.encoded_entries()
        if before == after and self._symbols == other._symbols:
            return []
        before, after = [*before, b""], [*after, b""]  # for the rows that have no entry
        entries = zip(self._entry_of_row.tolist(), other._entry_of_row.tolist(), strict=True)
        return [row for row, (mine, theirs) in enumerate(entries) if before[mine] != after[theirs]]

    @cached_property
    def sgpr_counts(self) -> Integers:
        """`.sgpr_count`, which includes VCC where it is used, or -1."""
        return self._counts(SGPR_COUNT)

    @cached_property
    def vgpr_counts(self) -> Integers:
        """`.vgpr_count`, or -1."""
        return self._counts(VGPR_COUNT)

    @cached_property
    def max_workgroup_sizes(self) -> Integers:
        sizes = self._counts(MAX_WORKGROUP_SIZE)
        return np.where(sizes > 0, sizes, LARGEST_WORKGROUP)

    def by_metadata_entry(self, counts: Integers) -> Integers:
        """Counts by kernel row, rearranged by metadata entry."""
        largest = np.zeros(len(self._metadata) + 1, np.int64)
        np.maximum.at(largest, self._entry_of_row, counts)
        return largest[self._first_twins]

    def _counts(self, key: bytes) -> Integers:
        largest = np.full(len(self._metadata) + 1, -1, np.int64)
        np.maximum.at(largest, self._first_twins, self._metadata.counts(key))
        return largest[self._entry_of_row]

    @cached_property
    def _symbols(self) -> list[bytes]:
        """Names can be a tenth of a file, and most rewrites need none."""
        return list(self._table.raw_names(self._rows))

    @cached_property
    def _entry_of_symbol(self) -> dict[bytes, int]:
        return {symbol: entry for entry, symbol in reversed(self._metadata.strings(SYMBOL_NAME).items())}

    @cached_property
    def _entry_of_row(self) -> Integers:
        return np.array([self._entry_of_symbol.get(symbol, -1) for symbol in self._symbols], np.int64)

    @cached_property
    def _first_twins(self) -> Integers:
        """For each entry, the first with its symbol: a linker merges weak kernels but not their metadata."""
        first = list(range(len(self._metadata)))
        for entry, symbol in self._metadata.strings(SYMBOL_NAME).items():
            first[entry] = self._entry_of_symbol[symbol]
        return np.array(first, np.int64)

    @cached_property
    def _rows_by_name(self) -> dict[str, int]:
        source_names = self._metadata.strings(NAME)
        entries = enumerate(self._entry_of_row.tolist())
        rows = {decode_name(source_names[entry]): row for row, entry in entries if entry in source_names}
        rows.update((decode_name(symbol), row) for row, symbol in enumerate(self._symbols))
        rows.update((self.name(row), row) for row in range(len(self)))
        return rows
