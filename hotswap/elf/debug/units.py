"""`.debug_info`: no entry changes size, so every reference to one stays right. Lists are written afresh."""

from collections import defaultdict

from hotswap.elf.debug import entries as forms
from hotswap.elf.debug.entries import Attribute, Specification, read_abbreviations
from hotswap.elf.debug.lists import DWARF5_NAMES, LOCATIONS, RANGES, Lists
from hotswap.elf.debug.moves import Moves
from hotswap.elf.debug.reader import Reader, Unsupported, fixed, uleb

STMT_LIST, LOW_PC, HIGH_PC, START_SCOPE, ENTRY_PC, AT_RANGES = 0x10, 0x11, 0x12, 0x2C, 0x52, 0x55
ADDR_BASE, CALL_RETURN_PC = 0x73, 0x7D
LIST_BASES = {RANGES: 0x74, LOCATIONS: 0x8C}
LOCATION_ATTRIBUTES = {0x02, 0x19, 0x2A, 0x40, 0x46, 0x48, 0x4A, 0x4D}
# Offsets into macro and string tables, which do not change, and the bases that are handled by name.
OTHER_OFFSETS = {0x43, 0x72, 0x79, 0x2119, ADDR_BASE, *LIST_BASES.values()}
CONSTANT_FORMS = {forms.DATA1, forms.DATA2, forms.DATA4, forms.DATA8, forms.UDATA}
DWO_NAMES = {0x76, 0x2130}
# What follows the abbreviation offset in the header of a compile, type and partial unit.
HEADER_REST = {1: 0, 2: 12, 3: 0}

Attributes = dict[int, Attribute]


def move_units(old: dict[str, bytes], moves: Moves, line_offsets: dict[int, int]) -> dict[str, bytearray]:
    """The new contents of `.debug_info` and of the sections that it leads to."""
    new: dict[str, bytearray] = defaultdict(bytearray)
    for name in (".debug_info", ".debug_abbrev"):
        new[name] += old.get(name, b"")
    for name in old.keys() & {*DWARF5_NAMES, *DWARF5_NAMES.values()}:
        new[name] = bytearray()
    section = Reader(old.get(".debug_info", b""))
    while section:
        _Unit(section.record(), old, new, moves, line_offsets).move()
    return new


class _Unit:
    def __init__(
        self,
        reader: Reader,
        old: dict[str, bytes],
        new: dict[str, bytearray],
        moves: Moves,
        line_offsets: dict[int, int],
    ) -> None:
        self._reader, self._old, self._new, self._moves = reader, old, new, moves
        self._line_offsets = line_offsets
        version = self._version = reader.fixed(2)
        kind, address_size = (reader.byte(), reader.byte()) if version == 5 else (1, 0)
        self._table = Attribute(reader, forms.DATA4, version)
        if not 2 <= version <= 5 or (address_size or reader.byte()) != 8 or kind not in HEADER_REST:
            raise Unsupported("a unit is split, or has an unknown version or address size")
        reader.take(HEADER_REST[kind])
        table = Reader(old.get(".debug_abbrev", b""), self._table.value)
        self._abbreviations, self._table_end = read_abbreviations(table), table.position
        moves.spend((table.position - self._table.value) // 16)
        self._root: Attributes = {}
        self._lists: dict[str, Lists] = {}
        self._pointers: list[tuple[str, Attribute, int]] = []

    def move(self) -> None:
        reader, version = self._reader, self._version
        while reader:
            if not (code := reader.uleb()):
                continue
            specifications = self._abbreviations.get(code)
            if specifications is None:
                raise Unsupported("an entry has no abbreviation")
            self._moves.spend(len(specifications))
            attributes = {name: Attribute(reader, form, version) for name, form, _, _ in specifications}
            self._root = self._root or attributes
            for name, attribute in attributes.items():
                self._move_attribute(name, attribute)
            if HIGH_PC in attributes:
                self._move_range(attributes, specifications)
        if DWO_NAMES & self._root.keys():
            raise Unsupported("part of it is in another file")
        for kind, base in LIST_BASES.items():
            if kind in self._lists or base in self._root:
                table, first = self._lists_of(kind).finish()
                if base in self._root:
                    self._write(self._root[base], table)
                for owner, attribute, offset in self._pointers:
                    if owner == kind:
                        self._write(attribute, first + offset)

    def _move_attribute(self, name: int, attribute: Attribute) -> None:
        form, value = attribute.form, attribute.value
        is_offset = form == forms.SEC_OFFSET or (self._version < 4 and form in (forms.DATA4, forms.DATA8))
        if form == forms.ADDR:
            self._write(attribute, (self._moves.end if name == CALL_RETURN_PC else self._moves.start)(value))
        elif name == STMT_LIST:
            if value not in self._line_offsets:
                raise Unsupported("a unit has no line table")
            self._write(attribute, self._line_offsets[value])
        elif form == forms.RNGLISTX or (is_offset and name == AT_RANGES):
            self._move_list(RANGES, attribute)
        elif form == forms.LOCLISTX or (is_offset and name in LOCATION_ATTRIBUTES):
            self._move_list(LOCATIONS, attribute)
        elif (form == forms.SEC_OFFSET and name not in OTHER_OFFSETS) or (
            name in (START_SCOPE, ENTRY_PC) and form in CONSTANT_FORMS and value
        ):
            raise Unsupported(f"attribute {name:#x} holds an offset that cannot be updated")

    def _move_list(self, kind: str, attribute: Attribute) -> None:
        lists = self._lists_of(kind)
        base = self._address(self._root[LOW_PC]) if LOW_PC in self._root else 0
        if attribute.form in (forms.RNGLISTX, forms.LOCLISTX):
            offset = lists.offset_of(attribute.value, self._base(LIST_BASES[kind]))
            lists.add(lists.read(offset, base, self._lookup), attribute.value)
        else:
            offset = lists.add(lists.read(attribute.value, base, self._lookup))
            self._pointers.append((kind, attribute, offset))

    def _move_range(self, attributes: Attributes, specifications: list[Specification]) -> None:
        high = attributes[HIGH_PC]
        if LOW_PC not in attributes or high.form not in (forms.ADDR, *CONSTANT_FORMS):
            raise Unsupported("a range has no start, or an unknown form of end")
        low = self._address(attributes[LOW_PC])
        end = high.value if high.form == forms.ADDR else low + high.value
        start = self._moves.start(low)
        ranges = self._moves.ranges(low, end) or [(start, start)]
        if len(ranges) == 1 and ranges[0][0] == start:
            self._write(high, ranges[0][1] - start * (high.form != forms.ADDR))
        elif attributes is self._root:
            self._turn_into_list(high, next(each for each in specifications if each[0] == HIGH_PC))
            self._pointers.append((RANGES, high, self._lists_of(RANGES).add([((low, end), b"")])))
        else:
            raise Unsupported("a scope covers functions that have moved apart")

    def _turn_into_list(self, high: Attribute, specification: Specification) -> None:
        """Make the unit's DW_AT_high_pc a DW_AT_ranges, in a copy of its abbreviations."""
        _, declared, start, end = specification
        form, size = forms.SEC_OFFSET if self._version >= 4 else forms.DATA4, high.end - high.start
        if size < 4 or declared == forms.INDIRECT:
            raise Unsupported("a unit has no room for a list of ranges")
        if size > 4:
            # An indirect form, padded, takes up the bytes that the offset leaves.
            self._new[".debug_info"][high.start : high.end - 4] = uleb(form, size - 4)
            high.start = high.end - 4
        high.form = form
        old, new = self._old[".debug_abbrev"], self._new[".debug_abbrev"]
        self._write(self._table, len(new))
        new += old[self._table.value : start] + bytes([AT_RANGES, forms.INDIRECT if size > 4 else form])
        new += old[end : self._table_end]

    def _lists_of(self, kind: str) -> Lists:
        if kind not in self._lists:
            name = DWARF5_NAMES[kind] if self._version == 5 else kind
            self._lists[kind] = Lists(
                kind, self._version, self._old.get(name, b""), self._new[name], self._moves
            )
        return self._lists[kind]

    def _base(self, name: int) -> int:
        if name not in self._root or self._version < 5:
            raise Unsupported("a unit has an index but no table")
        return self._root[name].value

    def _lookup(self, index: int) -> int:
        return Reader(self._old.get(".debug_addr", b""), self._base(ADDR_BASE) + 8 * index).fixed(8)

    def _address(self, attribute: Attribute) -> int:
        if attribute.form in forms.ADDRX_FORMS:
            return self._lookup(attribute.value)
        if attribute.form != forms.ADDR:
            raise Unsupported("an address has an unknown form")
        return attribute.value

    def _write(self, attribute: Attribute, value: int) -> None:
        size = attribute.end - attribute.start
        encoded = uleb(value, size) if attribute.form in forms.LEB128_FORMS else fixed(value, size)
        if len(encoded) != size:
            raise Unsupported("a value does not fit its field")
        self._new[".debug_info"][attribute.start : attribute.end] = encoded
