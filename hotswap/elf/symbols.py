"""Symbol tables, and the functions and relocations that they describe."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from hotswap.elf.headers import describe
from hotswap.elf.records import (
    RELA,
    SHN_LORESERVE,
    SHN_UNDEF,
    SHT_DYNSYM,
    SHT_RELA,
    SHT_STRTAB,
    SHT_SYMTAB,
    STB_LOCAL,
    STT_FUNC,
    STT_OBJECT,
    SYMBOL,
    Integers,
    Section,
    Segment,
    decode_name,
    locate,
)
from hotswap.errors import BadInput, printable

R_AMDGPU_RELATIVE64 = 13

# A RELA entry and the value that it produces in an image loaded at address 0.
RELOCATION = np.dtype([*RELA.descr, ("value", "<i8"), ("defined", "?")])


def view_table(data: bytes, section: Section, entry: np.dtype[np.void]) -> NDArray[np.void]:
    if section.entry_size != entry.itemsize or section.size % entry.itemsize:
        raise BadInput(f"{describe(section)} is not a table of {entry.itemsize}-byte entries")
    return np.frombuffer(section.contents(data), entry)


class Symbols:
    """The entries of `.symtab` and `.dynsym` as columns. Most symbols therefore appear twice."""

    def __init__(self, data: bytes, sections: Sequence[Section]) -> None:
        self._data, self._section_count = data, len(sections)
        self.tables: dict[int, NDArray[np.void]] = {}
        name_offsets = [np.zeros(0, np.int64)]
        for kind in (SHT_SYMTAB, SHT_DYNSYM):
            found = [section for section in sections if section.type == kind]
            if len(found) > 1:
                raise BadInput(f"{describe(found[1])} is a second symbol table of its type")
            for section in found:
                table = self.tables[section.number] = view_table(data, section, SYMBOL)
                if section.info > len(table):
                    raise BadInput(f"{describe(section)} counts more local symbols than it holds")
                name_offsets.append(self._locate_names(sections, section))
        entries = np.frombuffer(b"".join(table.data for table in self.tables.values()), SYMBOL)
        self._name_offsets = np.concatenate(name_offsets)
        self.addresses: Integers = entries["value"]
        self.sizes: Integers = entries["size"]
        self.types: NDArray[np.uint8] = entries["info"] & 0xF
        self.exported: NDArray[np.bool_] = entries["info"] >> 4 != STB_LOCAL
        # Absolute and common symbols belong to no section, like undefined ones.
        self.sections: Integers = np.where(entries["section"] < SHN_LORESERVE, entries["section"], SHN_UNDEF)
        self._check_extents(sections)

    def _locate_names(self, sections: Sequence[Section], table: Section) -> Integers:
        if table.link >= len(sections) or sections[table.link].type != SHT_STRTAB:
            raise BadInput(f"{describe(table)} has no string table")
        strings = sections[table.link]
        offsets = self.tables[table.number]["name"].astype(np.int64) + strings.offset
        if (offsets > self._data.rfind(b"\0", strings.offset, strings.file_end)).any():
            raise BadInput(f"a symbol's name lies outside {describe(strings)}")
        return offsets

    def _check_extents(self, sections: Sequence[Section]) -> None:
        self.reject(self.sections >= len(sections), "is in a section that does not exist")
        starts, ends, allocated = np.array([(s.address, s.end, s.allocated) for s in sections]).T
        starts, ends = starts[self.sections], ends[self.sections]
        sized = (allocated[self.sections] != 0) & ((self.types == STT_FUNC) | (self.types == STT_OBJECT))
        outside = (self.addresses < starts) | (self.addresses > ends)
        outside |= (self.sizes < 0) | (self.sizes > ends - self.addresses)
        self.reject(sized & outside, "lies outside its section")

    def reject(self, faulty: NDArray[np.bool_], complaint: str) -> None:
        if faulty.any():
            raise BadInput(f"symbol {printable(self.name(int(faulty.argmax()))[:200])} {complaint}")

    def name(self, row: int) -> str:
        start = int(self._name_offsets[row])
        return decode_name(self._data[start : self._data.index(0, start)])

    def raw_names(self, rows: Integers) -> Iterator[bytes]:
        # Names may share bytes, so without a limit their total could be the square of the file's size.
        data, budget = self._data, 8 * len(self._data)
        for start in self._name_offsets[rows].tolist():
            end = data.index(0, start)
            budget -= end - start
            if budget < 0:
                raise BadInput("symbol names add up to more than 8 times the size of the file")
            yield data[start:end]

    def select(self, kind: int, sections: Sequence[Section]) -> Integers:
        """The rows of one symbol type within these sections."""
        is_wanted = np.zeros(self._section_count, np.bool_)
        is_wanted[[section.number for section in sections]] = True
        return np.flatnonzero((self.types == kind) & is_wanted.take(self.sections))


class Functions:
    """Where functions start, in ascending order: function symbols and kernel entries. Size 0 is unknown."""

    def __init__(
        self, symbols: Symbols, code: Sequence[Section], entries: Integers, kernel_name: Callable[[int], str]
    ) -> None:
        rows = symbols.select(STT_FUNC, code)
        rows = rows[locate(code, symbols.addresses[rows]) >= 0]
        misaligned = np.zeros(len(symbols.addresses), np.bool_)
        misaligned[rows] = symbols.addresses[rows] % 4 != 0
        symbols.reject(misaligned, "is a function that is not aligned to 4 bytes")
        # The first candidate names the function: an exported symbol, a local one, then a kernel.
        rows = rows[np.argsort(~symbols.exported[rows], kind="stable")]
        candidates = np.concatenate([symbols.addresses[rows], entries])
        # As np.unique would, but that imports all of numpy.ma.
        order = np.argsort(candidates, kind="stable")
        self._first = order[np.diff(candidates[order], prepend=-1) != 0]
        addresses = candidates[self._first]
        owners = addresses.searchsorted(candidates)
        self._symbols, self._rows, self._kernel_name = symbols, rows, kernel_name
        self.addresses: Integers = addresses
        self.sizes: Integers = np.zeros(len(addresses), np.int64)
        self.exported: NDArray[np.bool_] = np.zeros(len(addresses), np.bool_)
        owners = owners[: len(rows)]
        np.maximum.at(self.sizes, owners, symbols.sizes[rows])
        self.exported[owners[symbols.exported[rows]]] = True

    def __len__(self) -> int:
        return len(self.addresses)

    def name(self, row: int) -> str:
        candidate = int(self._first[row])
        if candidate < len(self._rows):
            return self._symbols.name(int(self._rows[candidate]))
        return self._kernel_name(candidate - len(self._rows))


def read_relocations(
    data: bytes, sections: Sequence[Section], loads: Sequence[Segment], symbols: Symbols
) -> NDArray[np.void]:
    """The relocations that the loader applies: those of RELA sections that name no target section."""
    found = [np.zeros(0, RELOCATION)]
    for section in sections:
        if section.type != SHT_RELA:
            continue
        entries = view_table(data, section, RELA)
        table = symbols.tables.get(section.link, np.zeros(1, SYMBOL))
        if (entries["symbol"] >= len(table)).any():
            raise BadInput(f"a relocation in {describe(section)} names a symbol that does not exist")
        if section.info:
            continue
        if (locate(loads, entries["offset"], 4) < 0).any():
            raise BadInput(f"a relocation in {describe(section)} lies outside the loaded image")
        named, relative = table[entries["symbol"]], entries["type"] == R_AMDGPU_RELATIVE64
        relocations = np.zeros(len(entries), RELOCATION)
        relocations[["offset", "type", "symbol", "addend"]] = entries
        relocations["value"] = entries["addend"] + np.where(relative, 0, named["value"])
        relocations["defined"] = relative | (named["section"] != SHN_UNDEF)
        found.append(relocations)
    return np.concatenate(found)
