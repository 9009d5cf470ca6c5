"""The opcode table. Names and numbers are read at import, and a layout when it is first used."""

import os
import re
from bisect import bisect_left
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
_FORMAT_VALUES = {format.name: format.value for format in Format}
_UNIT_VALUES = {unit.name: unit.value for unit in Unit}
_DPP_VALUES = {"plain": 0, "dpp8": 8, "dpp16": 16}

# All by opcode id.
OPCODE_NAMES = [row[4:].lstrip() for row in _ROWS]
NUMBERS = np.array([int(row[:4], 16) for row in _ROWS])
LAYOUT_IDS = np.repeat(np.arange(len(_COUNTS), dtype=np.uint16), _COUNTS)
FORMATS = np.array([_FORMAT_VALUES[head[0]] for head in _HEADS], np.uint8)[LAYOUT_IDS]
UNITS = np.array([_UNIT_VALUES[head[1]] for head in _HEADS], np.uint8)[LAYOUT_IDS]
DPP = np.array([_DPP_VALUES[head[2]] for head in _HEADS], np.uint8)[LAYOUT_IDS]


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
        self.number = int(NUMBERS[id])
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
def ids_by_number(format: Format, dpp: int = 0) -> dict[int, int]:
    """The ids of the opcodes of one format and DPP variant."""
    ids = np.flatnonzero((format == FORMATS) & (dpp == DPP))
    return dict(zip(NUMBERS[ids].tolist(), ids.tolist(), strict=True))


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
_CHOICE = re.compile(r"\(([\w|]+)\)(\?|(?![*+{]))")  # of plain words, such as (load|store) or (_imm32)?
_MOST_GROUPS = 4  # Each multiplies the spellings.


@cache
def _sorted_names() -> list[str]:
    return sorted(_ids_by_name())


@cache
def _all_names() -> str:
    return "\n".join(["", *_ids_by_name(), ""])


def _spellings(pattern: str) -> list[str]:
    """The alternatives, with choices multiplied out: `s_(nop|wait).*` gives `s_nop.*` and `s_wait.*`."""
    if not (choice := _CHOICE.search(pattern)):
        return pattern.split("|")
    words = choice[1].split("|") + ([""] if choice[2] else [])
    before, after = pattern[: choice.start()], pattern[choice.end() :]
    return [spelling for word in words for spelling in _spellings(before + word + after)]


def _names_spelled(spelling: str) -> list[str]:
    """`spelling` is a whole name, or the start of some followed by `.*`."""
    if not spelling.endswith(".*"):
        return [spelling]
    names, start = _sorted_names(), spelling.removesuffix(".*")
    return names[bisect_left(names, start) : bisect_left(names, start + "~")]  # ~ sorts after all of a name


def _names_matching(pattern: str) -> list[str]:
    """Start-up has dozens of patterns. Most only list names, which are quicker to look up than to match."""
    if not _STAYS_WITHIN_A_LINE.fullmatch(pattern):
        return list(filter(re.compile(pattern).fullmatch, _ids_by_name()))
    if pattern.count("(") <= _MOST_GROUPS:
        spellings = _spellings(pattern)
        if all(spelling.removesuffix(".*").isidentifier() for spelling in spellings):
            return [name for spelling in spellings for name in _names_spelled(spelling)]
    # One search through all the names is many times quicker than one for each.
    return [found[1] for found in re.finditer(f"\n({pattern})(?=\n)", _all_names())]


@cache
def opcode_mask(pattern: str) -> NDArray[np.bool_]:
    """By id, whether the regular expression matches the whole of an opcode's name or base."""
    ids = _ids_by_name()
    mask = np.zeros(len(_ROWS), np.bool_)
    mask[[id for name in _names_matching(pattern) for id in ids.get(name, ())]] = True
    mask.flags.writeable = False
    return mask
