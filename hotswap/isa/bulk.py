"""The registers of many scanned instructions at once, with the meanings that `effects` gives them."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .dataflow import ALL_SCALARS, scalar_mask
from .formats import Unit
from .layouts import OperandSpec
from .opcodes import LAYOUT_IDS, LAYOUT_TEXTS, layout_by_id
from .operands import EXEC_HI, EXEC_LO, NULL, VCC_LO
from .scanner import Code, Indices

READ, WRITE, KILL = 1, 2, 4
VECTOR_SLOTS = 8
_SCALAR_SLOTS = 5
_MAX_WIDTH = 32
_CHUNK = 1 << 12

_VECTOR_KINDS = ("vgpr", "vgpr16", "opposite", "source", "source16")
_SCALAR_KINDS = ("sgpr", "pair", "scalar", "source", "source16")


class VectorOperands(NamedTuple):
    """A row for each instruction and a column for each operand that can be a VGPR, in assembly order.

    Where `count` is 0 the other three mean nothing. An UNKNOWN instruction has no operands here.
    """

    first: NDArray[np.int16]  # as encoded, 0..255
    count: NDArray[np.uint8]  # type: ignore[assignment]
    role: NDArray[np.uint8]
    access: NDArray[np.uint8]  # READ | WRITE | KILL


class _Slots:
    """By layout and slot, where an operand's field is and what it means."""

    def __init__(self, slots: int) -> None:
        shape = (len(LAYOUT_TEXTS), slots)
        self.word = np.zeros(shape, np.intp)
        self.width, self.role, self.access = np.zeros((3, *shape), np.uint8)
        self.shift, self.mask, self.added = np.zeros((3, *shape), np.uint32)
        self.used = np.zeros(len(LAYOUT_TEXTS), np.uint8)

    def add(self, layout_id: int, spec: OperandSpec, shift: int, mask: int, added: int = 0) -> None:
        place = layout_id, self.used[layout_id]
        self.used[layout_id] += 1
        self.word[place], self.shift[place] = divmod(shift, 32)
        self.mask[place], self.added[place] = mask, added
        self.width[place], self.role[place] = spec.width, spec.role
        self.access[place] = READ * spec.read | WRITE * spec.written | KILL * (not spec.read)

    def fields(self, code: Code, starts: NDArray[np.int64], layouts: NDArray[np.intp]) -> NDArray[np.uint32]:
        """A row for each instruction and a column for each slot. One that is not used gives 0."""
        positions = self.word.take(layouts, axis=0)
        positions += starts[:, None]
        fields = code.words.take(positions)
        fields >>= self.shift.take(layouts, axis=0)
        fields &= self.mask.take(layouts, axis=0)
        return fields


class _Tables:
    """Filled as layouts are met: parsing all of them would cost more than a small object's rewrite."""

    def __init__(self) -> None:
        count = len(LAYOUT_TEXTS)
        self.filled = np.zeros(count, np.bool_)
        self.scalar, self.vector = _Slots(_SCALAR_SLOTS), _Slots(VECTOR_SLOTS)
        self.reads, self.writes = np.zeros((2, count, 2), np.uint64)
        # The VALU layouts that can touch a scalar other than EXEC only as a source, and the bits of their
        # first two words that say that each source is a VGPR.
        self.is_plain = np.zeros(count, np.bool_)
        self.vgpr_bits = np.zeros((2, count), np.uint32)
        self.masks = np.zeros((_MAX_WIDTH + 1, 512, 2), np.uint64)  # by width and selector
        # Operands whose number or width takes more than their own field: a list, and an index into it.
        self.irregular_specs: list[OperandSpec | None] = [None]
        self.irregular = np.zeros((count, VECTOR_SLOTS), np.uint8)

    def layouts(self, opcodes: NDArray[np.uint16]) -> NDArray[np.intp]:
        layouts = LAYOUT_IDS.take(opcodes).astype(np.intp)
        if not (is_filled := self.filled.take(layouts)).all():
            for layout_id in set(layouts[~is_filled].tolist()):
                self._fill(layout_id)
        return layouts

    def _fill(self, layout_id: int) -> None:
        layout = layout_by_id(layout_id)
        reads, writes = layout.implicit_reads if layout_id else ALL_SCALARS, layout.implicit_writes
        for spec in layout.operands:
            if spec.kind == "vcc":
                reads, writes = reads | VCC_LO.mask * spec.read, writes | VCC_LO.mask * spec.written
            if spec.kind in _SCALAR_KINDS:
                self.scalar.add(layout_id, spec, spec.shift, spec.field_mask, added=spec.kind == "pair")
                for width in spec.widths:
                    self._fill_masks(width)
            if spec.kind in _VECTOR_KINDS:
                if spec.sized_by or spec.kind == "opposite":
                    if spec not in self.irregular_specs:
                        self.irregular_specs.append(spec)
                    self.irregular[layout_id, self.vector.used[layout_id]] = self.irregular_specs.index(spec)
                mask = spec.field_mask & ~0x80 if spec.kind.endswith("16") else spec.field_mask
                self.vector.add(layout_id, spec, spec.shift, mask, added=0 if "source" in spec.kind else 256)
        self.reads[layout_id], self.writes[layout_id] = _halves(reads), _halves(writes)
        scalars = [spec for spec in layout.operands if spec.kind in _SCALAR_KINDS]
        self.is_plain[layout_id] = (
            layout.unit is Unit.VALU
            and not (reads | writes) & ~(EXEC_LO.mask | EXEC_HI.mask)
            and all(spec.field_mask == 0x1FF and spec.shift < 64 for spec in scalars)
        )
        if self.is_plain[layout_id]:
            for spec in scalars:
                self.vgpr_bits[spec.shift // 32, layout_id] |= 256 << spec.shift % 32
        self.filled[layout_id] = True

    def _fill_masks(self, width: int) -> None:
        if not self.masks[width, 0, 0]:
            self.masks[width, :256] = [_halves(scalar_mask(selector, width)) for selector in range(256)]


_tables = cache(_Tables)


def _halves(mask: int) -> tuple[int, int]:
    return mask & (1 << 64) - 1, mask >> 64


def _chunks(code: Code, indices: Indices) -> Iterator[tuple[slice, NDArray[np.int64], NDArray[np.intp]]]:
    chosen = np.asarray(indices, np.intp)
    for first in range(0, len(chosen), _CHUNK):
        part = slice(first, first + _CHUNK)
        yield part, code.starts.take(chosen[part]), _tables().layouts(code.opcodes.take(chosen[part]))


def may_touch_scalars(code: Code, indices: Indices) -> NDArray[np.bool_]:
    """A quick test that rules out most vector arithmetic. EXEC counts only where it is an operand."""
    tables, found = _tables(), np.empty(len(indices), np.bool_)
    for part, starts, layouts in _chunks(code, indices):
        first, second = ~code.words.take(starts), ~code.words.take(starts + 1, mode="clip")
        lacking = first & tables.vgpr_bits[0].take(layouts) | second & tables.vgpr_bits[1].take(layouts)
        found[part] = (lacking != 0) | ~tables.is_plain.take(layouts)
    return found


def scalar_effects(code: Code, indices: Indices) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    """What each instruction reads and writes: selectors 0..63 in column 0, and 64..127 in column 1."""
    tables = _tables()
    slots, masks = tables.scalar, tables.masks.reshape(-1, 2)
    reads, writes = np.empty((2, len(indices), 2), np.uint64)
    for part, starts, layouts in _chunks(code, indices):
        reads[part], writes[part] = tables.reads.take(layouts, axis=0), tables.writes.take(layouts, axis=0)
        fields = slots.fields(code, starts, layouts)
        is_scalar = (fields < 128) | (fields - 251 < 3)
        used = slots.used.take(layouts)
        for slot in range(used.max()):
            rows = (is_scalar[:, slot] & (used > slot)).nonzero()[0]
            places = layouts.take(rows) * _SCALAR_SLOTS + slot
            selectors = fields.take(rows * _SCALAR_SLOTS + slot) << slots.added.take(places)
            keys = slots.width.take(places).astype(np.intp) * 512 + selectors
            access = slots.access.take(places)
            for result, bit in ((reads[part], READ), (writes[part], WRITE)):
                chosen = (access & bit != 0).nonzero()[0]
                targets = rows.take(chosen)
                merged = result.take(targets, axis=0) | masks.take(keys.take(chosen), axis=0)
                # Assigning whole rows as single 16-byte items is several times faster.
                result.view("V16")[targets, 0] = merged.view("V16")[:, 0]
    return reads, writes


def vector_operands(code: Code, indices: Indices) -> VectorOperands:
    tables = _tables()
    slots = tables.vector
    first = np.empty((len(indices), VECTOR_SLOTS), np.int16)
    count, role, access = np.empty((3, len(indices), VECTOR_SLOTS), np.uint8)
    for part, starts, layouts in _chunks(code, indices):
        role[part], access[part] = slots.role.take(layouts, axis=0), slots.access.take(layouts, axis=0)
        fields, widths = slots.fields(code, starts, layouts), slots.width.take(layouts, axis=0)
        is_vector = (fields | slots.added.take(layouts, axis=0)) >= 256
        irregular = tables.irregular.take(layouts, axis=0).ravel()
        places = (irregular > 0).nonzero()[0]
        kinds = irregular.take(places)
        for kind in np.bincount(kinds).nonzero()[0].tolist():
            chosen, spec = places[kinds == kind], tables.irregular_specs[kind]
            own_starts = starts.take(chosen // VECTOR_SLOTS)
            if spec and spec.kind == "opposite":
                fields.put(chosen, fields.take(chosen) << 1 | ~code.words.take(own_starts + 1) >> 24 & 1)
            elif spec:
                widths.put(chosen, _widths(spec, code.words, own_starts))
        first[part], count[part] = fields & 0xFF, widths * is_vector
    return VectorOperands(first, count, role, access)


def _widths(spec: OperandSpec, words: NDArray[np.uint32], starts: NDArray[np.int64]) -> NDArray[np.uint8]:
    choice = np.zeros(len(starts), np.uint32)
    if spec.sizing:
        for shift, mask, place in spec.sizing.runs:
            choice |= (words.take(starts + shift // 32) >> shift % 32 & mask) << place
    else:
        choice[words.take(starts) & 0x7F == NULL.index] = 1
    return np.array(spec.widths, np.uint8).take(choice)
