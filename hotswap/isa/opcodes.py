"""The opcode table. Names and numbers are read at import, and a layout when it is first used."""

import os
import re
from collections.abc import Sequence
from functools import cache
from typing import overload

import numpy as np
from numpy.typing import NDArray

from .formats import Format, Unit
from .layouts import Layout


def _read_table() -> tuple[list[str], list[int], list[str]]:
    """Each block's layout text and number of opcodes, and every opcode's row."""
    with open(os.path.join(os.path.dirname(__file__), "opcodes.txt"), encoding="utf-8") as file:
        blocks = file.read().rstrip().split("\n\n")[1:]
    layouts, counts, rows = ["UNKNOWN UNKNOWN plain 00000000"], [1], ["000 UNKNOWN"]
    for block in blocks:
        layout, _, listing = block.partition("\n  opcodes\n")
        lines = listing.split("\n")
        layouts.append(layout)
        counts.append(len(lines))
        rows += lines
    return layouts, counts, rows


LAYOUT_TEXTS, _COUNTS, _ROWS = _read_table()
_HEADS = [text[:24].split(" ", 3) for text in LAYOUT_TEXTS]

# All by opcode id.
OPCODE_NAMES = [row[4:].lstrip() for row in _ROWS]
LAYOUT_IDS = np.repeat(np.arange(len(_COUNTS), dtype=np.uint16), _COUNTS)
FORMATS = np.array([Format[head[0]].value for head in _HEADS], np.uint8)[LAYOUT_IDS]
UNITS = np.array([Unit[head[1]].value for head in _HEADS], np.uint8)[LAYOUT_IDS]
DPP = np.array([{"dpp8": 8, "dpp16": 16}.get(head[2], 0) for head in _HEADS], np.uint8)[LAYOUT_IDS]


@cache
def layout_by_id(layout_id: int) -> Layout:
    return Layout(LAYOUT_TEXTS[layout_id])


def _base(name: str) -> str:
    return name.removesuffix("_dpp").removesuffix("_e32").removesuffix("_e64")


class Opcode:
    """One opcode in one encoding. There is one object for each id, so they compare by identity.

    The DPP16 and DPP8 forms of an opcode share a name, as do the VOPD and VOPD3 forms of a pair.
    """

    def __init__(self, id: int) -> None:
        self.id = id
        self.name = OPCODE_NAMES[id]
        self.base = _base(self.name)
        self.number = int(_ROWS[id][:4], 16)
        self.layout = layout = layout_by_id(int(LAYOUT_IDS[id]))
        self.format, self.unit, self.dpp = layout.format, layout.unit, layout.dpp
        self.operands, self.modifiers = layout.operands, layout.modifiers
        if self.format is Format.VOP3PX2:
            self.template = layout.template | self.number >> 8 << 16 | (self.number & 0xFF) << 80
        else:
            self.template = layout.template | self.number << layout.encoding.opcode_shift

    def __repr__(self) -> str:
        return f"<opcode {self.name}>"

    def __reduce__(self) -> tuple[object, tuple[int]]:
        return opcode_by_id, (self.id,)


@cache
def opcode_by_id(id: int) -> Opcode:
    return Opcode(id)


class _Opcodes(Sequence[Opcode]):
    def __len__(self) -> int:
        return len(_ROWS)

    @overload
    def __getitem__(self, index: int) -> Opcode: ...
    @overload
    def __getitem__(self, index: slice) -> list[Opcode]: ...
    def __getitem__(self, index: int | slice) -> Opcode | list[Opcode]:
        ids = range(len(_ROWS))[index]
        return opcode_by_id(ids) if isinstance(ids, int) else [opcode_by_id(id) for id in ids]


OPCODES: Sequence[Opcode] = _Opcodes()
UNKNOWN = opcode_by_id(0)


@cache
def ids_by_number() -> dict[tuple[int, int, int], int]:
    """Opcode ids by format, DPP variant and number."""
    numbers = [int(row[:4], 16) for row in _ROWS]
    keys = zip(FORMATS.tolist(), DPP.tolist(), numbers, strict=True)
    return dict(zip(keys, range(len(_ROWS)), strict=True))


@cache
def _ids_by_name() -> dict[str, list[int]]:
    ids: dict[str, list[int]] = {}
    for id, name in enumerate(OPCODE_NAMES):
        ids.setdefault(name, []).append(id)
        if (base := _base(name)) != name:
            ids.setdefault(base, []).append(id)
    return ids


@cache
def opcodes_named(name: str) -> tuple[Opcode, ...]:
    """The opcodes that have this name or base: shortest encoding first, and those with DPP last."""
    if name not in _ids_by_name():
        raise ValueError(f"gfx1250 has no instruction named {name!r}")
    return tuple(sorted(map(opcode_by_id, _ids_by_name()[name]), key=lambda opcode: opcode.dpp > 0))


def opcode(name: str) -> Opcode:
    """The opcode with this name. A name without its suffix gives the shortest encoding."""
    return opcodes_named(name)[0]


# Patterns with no negated class, anchor, flag, look-around or back-reference.
_STAYS_WITHIN_A_LINE = re.compile(r"([\w :.*+?|)\[\]]|\((?!\?)|\\[wd])*")


@cache
def _all_names() -> str:
    return "\n".join(["", *_ids_by_name(), ""])


@cache
def opcode_mask(pattern: str) -> NDArray[np.bool_]:
    """By id, whether the regular expression matches the whole of an opcode's name or base."""
    ids = _ids_by_name()
    mask = np.zeros(len(_ROWS), np.bool_)
    if _STAYS_WITHIN_A_LINE.fullmatch(pattern):
        # One search through all the names is many times quicker than one for each, and start-up has dozens.
        names = [found[1] for found in re.finditer(f"\n({pattern})(?=\n)", _all_names())]
    else:
        names = list(filter(re.compile(pattern).fullmatch, ids))
    mask[[id for name in names for id in ids.get(name, ())]] = True
    mask.flags.writeable = False
    return mask
