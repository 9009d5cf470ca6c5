"""Call frame information. `.eh_frame` is loaded, so its entries are changed where they lie."""

import struct
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from hotswap.elf.code_map import CodeMap
from hotswap.elf.code_object import CodeObject
from hotswap.elf.debug.reader import Reader, Unsupported, record
from hotswap.elf.layout import Layout
from hotswap.elf.records import SHF_COMPRESSED, Integers, Section, locate

DW_EH_PE_pcrel, DW_EH_PE_omit = 0x10, 0xFF
POINTER_SIZES = {0x00: 8, 0x04: 8, 0x0C: 8, 0x10: 8, 0x1B: 4, 0x1C: 8}
SEARCH_TABLE_HEADER = b"\x01\x1b\x03\x3b"  # version 1, and pairs of 4-byte offsets from the header
DW_CFA_advance_loc, DW_CFA_offset = 0x40, 0x80
ADVANCE_SIZES = {0x02: 1, 0x03: 2, 0x04: 4}
# The operands of the other instructions: n is a LEB128 number, and b a block.
OPERANDS = {
    0x05: "nn", 0x06: "n", 0x07: "n", 0x08: "n", 0x09: "nn", 0x0A: "", 0x0B: "", 0x0C: "nn", 0x0D: "n",
    0x0E: "n", 0x0F: "b", 0x10: "nb", 0x11: "nn", 0x12: "nn", 0x13: "n", 0x14: "nn", 0x15: "nn", 0x16: "nb",
    0x2E: "n", 0x2F: "nn", 0x30: "nnn", 0x31: "nnn",
}  # fmt: skip


def move_frames(obj: CodeObject, layout: Layout, moves: CodeMap, sections: list[Section]) -> list[str]:
    warnings, is_searchable = [], True
    for section in sections:
        try:
            frames = _Frames(obj, section, moves)
        except Unsupported as error:
            layout.empty(section.number)
            warnings.append(f"dropped {section.name}: {error}")
            is_searchable &= not section.allocated
            continue
        layout.replace(section.number, frames.contents + frames.appended)
        if frames.dropped:
            warnings.append(f"dropped {frames.dropped} of the entries of {section.name}: {frames.reason}")
    if (header := obj.section(".eh_frame_hdr")) and header.file_size and not header.is_code:
        old = bytes(header.contents(obj.data))
        new = _search_table(old, header.address, moves) if is_searchable else None
        if new is None:
            new = (old[:2] + bytes([DW_EH_PE_omit] * 2) + old[4:8]).ljust(len(old), b"\0")[: len(old)]
            warnings.append("dropped the search table of .eh_frame_hdr")
        layout.replace(header.number, new)
    return warnings


def _search_table(old: bytes, base: int, moves: CodeMap) -> bytes | None:
    count = int.from_bytes(old[8:12], "little")
    if not old.startswith(SEARCH_TABLE_HEADER) or 12 + 8 * count > len(old):
        return None
    table = np.frombuffer(old, "<i4", 2 * count, 12).reshape(-1, 2).astype(np.int64)
    table[:, 0] = moves.starts(table[:, 0] + base) - base
    if (table != table.astype("<i4")).any():
        return None
    return (
        old[:12] + table[table[:, 0].argsort(kind="stable")].astype("<i4").tobytes() + old[12 + 8 * count :]
    )


class _Frames:
    """One section, updated. An FDE that cannot follow its code is left covering none."""

    def __init__(self, obj: CodeObject, section: Section, moves: CodeMap) -> None:
        if section.flags & SHF_COMPRESSED:
            raise Unsupported("it is compressed")
        self._obj, self._section, self._moves = obj, section, moves
        self._data = bytes(section.contents(obj.data))
        self._is_eh = section.name == ".eh_frame"
        self.contents, self.appended = bytearray(self._data), bytearray()
        self.dropped, self.reason = 0, ""
        bounds = self._bounds()
        firsts, ends = bounds[:-1], bounds[1:]
        if not len(firsts):
            return
        pointers = self._windows(4)[firsts + 4]
        is_fde = pointers != (0 if self._is_eh else -1)
        cies = (firsts + 4 - pointers if self._is_eh else pointers)[is_fde]
        # Linked objects repeat one CIE, so FDEs are grouped by what theirs says.
        formats = {cie: self._format(cie) for cie in firsts[~is_fde].tolist()}
        if not formats.keys() >= set(cies.tolist()):
            raise Unsupported("an FDE has no CIE")
        kinds = {kind: number for number, kind in enumerate(set(formats.values()))}
        if len(kinds) > 64:
            raise Unsupported("it has more than 64 kinds of CIE")
        owners = np.array([kinds[kind] for kind in formats.values()])[firsts[~is_fde].searchsorted(cies)]
        for kind, number in kinds.items():
            self._move(firsts[is_fde][owners == number], ends[is_fde][owners == number], *kind)

    def _bounds(self) -> Integers:
        data, read, position, bounds = self._data, struct.Struct("<I").unpack_from, 0, [0]
        last = len(data) - 4
        while position <= last and (length := read(data, position)[0]) >= 4:
            position += length + 4
            bounds.append(position)
        if position > len(data) or data[position:].strip(b"\0"):
            raise Unsupported("an entry is cut short, or is 64-bit DWARF")
        return np.array(bounds, np.int64)

    def _windows(self, size: int) -> Integers:
        """The signed number that starts at each byte."""
        return np.ndarray(max(len(self.contents) - size + 1, 0), f"<i{size}", self.contents, strides=1)

    def _format(self, offset: int) -> tuple[int, int, bool]:
        """Of a CIE: the code alignment, the pointer encoding, and whether its FDEs have augmentation data."""
        cie = Reader(self._data, offset).record()
        cie.take(4)
        version, augmentation = cie.byte(), cie.string()
        is_known = augmentation in (b"", b"zR", b"zRS") or augmentation.startswith(b"[llvm:")
        if version not in (1, 3, 4) or not is_known or (version == 4 and cie.take(2) != b"\x08\0"):
            raise Unsupported("a CIE has an unknown version or augmentation")
        alignment, _, _ = cie.uleb(), cie.sleb(), cie.byte() if version == 1 else cie.uleb()
        is_augmented = augmentation.startswith(b"z")
        encoding = int.from_bytes(cie.take(cie.uleb()), "little") if is_augmented else 0
        if alignment not in (1, 2, 4) or encoding not in POINTER_SIZES:
            raise Unsupported("a CIE has an unknown alignment or pointer encoding")
        if _split(cie.take(cie.end - cie.position))[0]:
            raise Unsupported("a CIE advances the location")
        return alignment, encoding, is_augmented

    def _move(self, firsts: Integers, ends: Integers, alignment: int, encoding: int, augmented: bool) -> None:
        moves, size = self._moves, POINTER_SIZES[encoding]
        fields, bodies = self._windows(size), firsts + 8 + 2 * size + augmented
        data = np.frombuffer(self._data, np.uint8)
        if (bodies > ends).any() or (augmented and data[bodies - 1].any()):
            raise Unsupported("an FDE is cut short, or has augmentation data")
        bases = (firsts + 8 + self._section.address) * bool(encoding & DW_EH_PE_pcrel)
        starts, lengths = fields[firsts + 8] + bases, fields[firsts + 8 + size].astype(np.int64)
        if (lengths < 0).any() or (lengths >> 48).any():
            raise Unsupported("an FDE has an impossible length")
        rows = moves.function_at(starts)
        stops = np.where(rows >= 0, np.minimum(starts + lengths, moves.old_ends[rows]), starts + lengths)
        new_starts = moves.starts(starts)
        new_lengths = (moves.ends(stops) - new_starts) * (lengths > 0)
        if size == 4 and (np.abs(new_starts - bases) >> 31).any():
            raise Unsupported("code has moved out of reach of its FDE")
        fields[firsts + 8], fields[firsts + 8 + size] = new_starts - bases, new_lengths

        def drop(row: int, reason: str) -> None:
            fields[firsts[row] + 8 + size] = 0
            self.contents[bodies[row] : ends[row]] = bytes(int(ends[row] - bodies[row]))
            if reason:
                self.dropped, self.reason = self.dropped + 1, reason

        is_torn = self._is_torn(starts, lengths, rows)
        for row in np.flatnonzero(is_torn).tolist():
            drop(row, "one entry covers functions that have moved apart")
        grown = np.flatnonzero((new_lengths != stops - starts) & ~is_torn)
        columns = (column[grown] for column in (bodies, ends, starts, stops, new_starts))
        grown = grown[~self._move_usual(alignment, *columns)]
        if not len(grown):
            return
        places = np.stack([grown, bodies[grown], ends[grown], starts[grown], stops[grown]], 1).tolist()
        programs, locations = [], []
        for row, body, end, start, stop in places:
            try:
                offsets, parts = _split(self._data[body:end])
            except Unsupported as error:
                drop(row, str(error))
                continue
            if offsets:
                programs.append((row, body, end, offsets, parts))
                # The function's own start would count as the end of the one before it.
                locations += [min(start + alignment * offset, stop) if offset else 0 for offset in offsets]
        if not programs:
            return
        moved, origins = iter(moves.ends(np.array(locations, np.int64)).tolist()), new_starts.tolist()
        for row, body, end, offsets, parts in programs:
            new = tuple([max(next(moved) - origins[row], 0) // alignment for _ in offsets])
            if new == offsets:
                continue
            program = _join(new, parts)
            if len(program) <= end - body:
                self.contents[body:end] = program.ljust(end - body, b"\0")
            elif self._is_eh or self._section.allocated:
                drop(row, "a longer advance does not fit")
            else:
                entry = self.contents[firsts[row] + 4 : body] + program
                self.appended += record(entry + bytes(-(len(entry) + 4) % 8))
                drop(row, "")

    def _move_usual(self, alignment: int, *columns: Integers) -> NDArray[np.bool_]:
        """Update in bulk the programs that compilers give kernels, and say which those were.

        They are empty, or are one short advance and then the same few instructions.
        """
        bodies, ends, starts, stops, new_starts = columns
        data, places = np.frombuffer(self._data, np.uint8), bodies[:, None] + np.arange(16)
        programs = data.take(places, mode="clip") * (places < ends[:, None])
        is_short, heads = ends - bodies <= 16, programs[:, 0].astype(np.int64)
        is_empty: NDArray[np.bool_] = is_short & ~programs.any(1)
        is_usual: NDArray[np.bool_] = is_short & (heads > DW_CFA_advance_loc) & (heads < DW_CFA_offset)
        if not is_usual.any():
            return is_empty
        sample = int(is_usual.argmax())
        try:
            if _split(self._data[bodies[sample] + 1 : ends[sample]])[0]:
                return is_empty
        except Unsupported:
            return is_empty
        is_usual &= (programs[:, 1:] == programs[sample, 1:]).all(1)
        locations = np.minimum(starts + alignment * (heads & 0x3F), stops)
        distances = (self._moves.ends(locations) - new_starts) // alignment
        is_usual &= (distances >= 0) & (distances < 0x40)
        np.frombuffer(self.contents, np.uint8)[bodies[is_usual]] = DW_CFA_advance_loc | distances[is_usual]
        return is_usual | is_empty

    def _is_torn(self, starts: Integers, lengths: Integers, rows: Integers) -> NDArray[np.bool_]:
        """Whether each range runs on into another function, and either of them is laid out afresh."""
        entries, laid_out, stops = self._obj.functions.addresses, self._moves.old_starts, starts + lengths
        crosses = entries.searchsorted(stops) > entries.searchsorted(starts, "right")
        if crosses.any():
            crosses &= (rows >= 0) | (laid_out.searchsorted(stops) > laid_out.searchsorted(starts))
            crosses &= locate(self._obj.code_sections, starts) >= 0
        return crosses


@lru_cache(maxsize=256)
def _split(program: bytes) -> tuple[tuple[int, ...], tuple[bytes, ...]]:
    """The location after each advance, in units of code alignment, and the instructions around them."""
    reader, location, offsets, parts = Reader(program), 0, [], [bytearray()]
    while reader:
        start, opcode = reader.position, reader.byte()
        if opcode & 0xC0 == DW_CFA_advance_loc or opcode in ADVANCE_SIZES:
            location += opcode & 0x3F if opcode & 0xC0 else reader.fixed(ADVANCE_SIZES[opcode])
            offsets.append(location)
            parts.append(bytearray())
        elif opcode:
            operands = "n" * (opcode & 0xC0 == DW_CFA_offset) if opcode & 0xC0 else OPERANDS.get(opcode)
            if operands is None:
                raise Unsupported(f"call frame instruction {opcode:#x} is not known")
            for operand in operands:
                value = reader.uleb()
                if operand == "b":
                    reader.take(value)
            parts[-1] += program[start : reader.position]
    return tuple(offsets), tuple(map(bytes, parts))


def _join(offsets: tuple[int, ...], parts: tuple[bytes, ...]) -> bytes:
    program, location = bytearray(parts[0]), 0
    for offset, part in zip(offsets, parts[1:], strict=True):
        distance, location = offset - location, offset
        if distance < 0x40:
            program.append(DW_CFA_advance_loc | distance)
        else:
            opcode = 0x02 + (distance > 0xFF) + (distance > 0xFFFF)
            program += bytes([opcode]) + distance.to_bytes(ADVANCE_SIZES[opcode], "little")
        program += part
    return bytes(program)
