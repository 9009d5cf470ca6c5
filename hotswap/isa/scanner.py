"""Finds every instruction in an array of words.

Each word is given the opcode and length that it would have if an instruction started there. A word
that no earlier word could span does start one, and the rest are found by walking on from all of
those at once. Nearly every walk ends within a few steps.

No index is out of range: `mode="wrap"` is only the quickest way for NumPy to take.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import formats
from .codec import MAX_WORDS
from .formats import ENCODING_BY_PREFIX, ENCODINGS, LITERAL_32, LITERAL_64, PREFIX_SHIFT, Format
from .layouts import literal_words
from .opcodes import DPP, FORMATS, LAYOUT_IDS, LAYOUT_TEXTS, NUMBERS, ids_by_number, layout_by_id

Indices = NDArray[np.integer[Any]] | Sequence[int]

_CHUNK = 1 << 16  # words; a chunk's temporary arrays stay in the processor's cache
_FEW_WALKERS = 24  # below this a NumPy step costs more than taking the steps one by one


class HardwareField(NamedTuple):
    """The bits of a hardware register that each of some s_getreg or s_setreg instructions names."""

    register: NDArray[np.int64]
    offset: NDArray[np.int64]
    size: NDArray[np.int64]


class Code:
    """Words, and for each instruction its first word's index, its opcode id and its length in words."""

    __slots__ = ("lengths", "opcodes", "starts", "words")

    def __init__(
        self,
        words: NDArray[np.uint32],
        starts: NDArray[np.int64],
        opcodes: NDArray[np.uint16],
        lengths: NDArray[np.uint8],
    ) -> None:
        self.words, self.starts, self.opcodes, self.lengths = words, starts, opcodes, lengths

    def __len__(self) -> int:
        return len(self.starts)

    def words_of(self, index: int | np.integer[Any]) -> tuple[int, ...]:
        start = self.starts.item(index)
        return tuple(self.words[start : start + self.lengths.item(index)].tolist())

    # Fields of many instructions at once. The caller picks `rows` of a format that has the field.

    def word(self, rows: Indices, number: int = 0) -> NDArray[np.int64]:
        return self.words.take(self.starts[rows] + number).astype(np.int64)

    def simm16(self, rows: Indices) -> NDArray[np.int64]:
        """SOPP and SOPK, unsigned."""
        return self.word(rows) & 0xFFFF

    def branch_offset(self, rows: Indices) -> NDArray[np.int64]:
        """The same field with its sign: words from the end of a branch or s_call_i64 to its target."""
        return self.simm16(rows).astype(np.int16).astype(np.int64)

    def sdst(self, rows: Indices) -> NDArray[np.int64]:
        """SOP1, SOP2 and SOPK."""
        return self.word(rows) >> 16 & 0x7F

    def ssrc0(self, rows: Indices) -> NDArray[np.int64]:
        """SOP1, SOP2 and SOPC."""
        return self.word(rows) & 0xFF

    def hwreg(self, rows: Indices) -> HardwareField:
        immediate = self.simm16(rows)
        return HardwareField(immediate & 0x3F, immediate >> 6 & 0x1F, (immediate >> 11) + 1)


class _Tables(NamedTuple):
    """A key numbers every opcode of every format, known or not: `first_key + opcode number`."""

    by_prefix: NDArray[np.uint32]  # first_key << 17 | opcode mask << 5 | opcode shift
    ids: NDArray[np.uint16]  # by DPP variant // 8 and key
    lengths: NDArray[np.uint8]  # by key, with a literal that the opcode always has
    formats: NDArray[np.uint8]  # by key


@cache
def _tables() -> _Tables:
    sizes = [1 << encoding.opcode_bits for encoding in ENCODINGS.values()]
    first_keys = dict(zip(ENCODINGS, np.cumsum([0, *sizes]).tolist(), strict=False))
    by_prefix = [
        first_keys[encoding.format] << 17 | (1 << encoding.opcode_bits) - 1 << 5 | encoding.opcode_shift
        for encoding in ENCODING_BY_PREFIX
    ]
    ids = np.zeros((3, sum(sizes)), np.uint16)
    firsts = np.array([first_keys.get(format, -1) for format in Format])[FORMATS]
    keyed = np.flatnonzero(firsts >= 0)
    ids[DPP[keyed] // 8, (firsts + NUMBERS)[keyed]] = keyed
    lengths = np.repeat([encoding.words for encoding in ENCODINGS.values()], sizes).astype(np.uint8)
    lengths += np.array(list(map(literal_words, LAYOUT_TEXTS)), np.uint8)[LAYOUT_IDS[ids[0]]]
    return _Tables(
        np.array(by_prefix, np.uint32), ids, lengths, np.repeat(list(ENCODINGS), sizes).astype(np.uint8)
    )


def scan(words: NDArray[np.uint32], entries: Indices = ()) -> Code:
    """Decode from the first word, and afresh from each of the sorted word indices `entries`.

    An instruction that spans an entry keeps its length. One that would pass the end is UNKNOWN
    and one word long.
    """
    words = np.ascontiguousarray(words, np.uint32)
    forced = np.asarray(entries, np.int64)
    # There is room for the most instructions that there can be. What stays unused is never touched.
    all_starts = np.empty(len(words), np.int64)
    all_opcodes, all_lengths = np.empty(len(words), np.uint16), np.empty(len(words), np.uint8)
    position = found = 0
    while position < len(words):
        count = min(_CHUNK, len(words) - position)
        opcodes, lengths = _measure(words[position : position + count + MAX_WORDS], count)
        first, last = np.searchsorted(forced, (position + 1, position + count + MAX_WORDS))
        strides = _stop_at_entries(lengths, forced[first:last] - position)
        starts = _walk(strides)
        rows = slice(found, found := found + len(starts))
        np.add(starts, position, out=all_starts[rows])
        opcodes.take(starts, out=all_opcodes[rows], mode="wrap")
        lengths.take(starts, out=all_lengths[rows], mode="wrap")
        position += int(starts[-1]) + int(strides[starts[-1]])
    return Code(words, all_starts[:found], all_opcodes[:found], all_lengths[:found])


def _measure(available: NDArray[np.uint32], count: int) -> tuple[NDArray[np.uint16], NDArray[np.uint8]]:
    """The opcode id and length of an instruction that started at each of the first `count` words."""
    tables = _tables()
    padded = available
    if len(available) < count + MAX_WORDS:
        padded = np.concatenate([available, np.zeros(MAX_WORDS, np.uint32)])
    first, second = padded[:count], padded[1 : count + 1]
    entry = tables.by_prefix.take(first >> PREFIX_SHIFT, mode="wrap")
    keys = ((first >> (entry & 31) & entry >> 5 & 0xFFF) + (entry >> 17)).astype(np.intp)
    opcodes, lengths = tables.ids[0].take(keys, mode="wrap"), tables.lengths.take(keys, mode="wrap")

    # Selectors that lengthen an instruction are rare, so a loose test picks the words worth a close look.
    loose = (first & 0xE8 == 0xE8) | (first & 0xFE00 == 0xFE00) | (second & 0x1E8 == 0xE8)
    loose |= (second & 0x1FE << 9 == 0xFE << 9) | (second & 0x1FE << 18 == 0xFE << 18)
    places = np.flatnonzero(loose)
    opcodes[places], lengths[places] = _extend(keys.take(places), first.take(places), second.take(places))

    upper = first >> 16
    for prefix in formats.SCALE_PREFIXES:
        places = np.flatnonzero(upper == prefix)
        for body in formats.SCALED_BODIES if len(places) else ():
            scaled = places[padded[places + 2] >> 16 == body]
            opcodes[scaled] = ids_by_number(Format.VOP3PX2)[formats.scaled_number(prefix, body)]
            lengths[scaled] = 4

    for place in range(max(0, len(available) - MAX_WORDS), count):
        if place + int(lengths[place]) > len(available):
            opcodes[place], lengths[place] = 0, 1
    return opcodes, lengths


# Every selector that can lengthen an instruction: its shift and its mask.
_SELECTORS = sorted({(shift, each.source_mask) for each in ENCODINGS.values() for shift in each.sources})


class _Sources:
    """By key, a bit for each of `_SELECTORS` that the opcode uses. Filled as opcodes are met."""

    _PENDING = 0xFF

    def __init__(self) -> None:
        self._used = np.full(len(_tables().lengths), self._PENDING, np.uint8)

    def of(self, keys: NDArray[np.intp]) -> NDArray[np.uint8]:
        tables = _tables()
        for key in set(keys[self._used.take(keys) == self._PENDING].tolist()):
            encoding, id = ENCODINGS[Format(tables.formats[key])], tables.ids[0, key]
            shifts = encoding.sources
            if id and shifts:
                shifts = layout_by_id(int(LAYOUT_IDS[id])).literal_sources
            self._used[key] = sum(1 << _SELECTORS.index((shift, encoding.source_mask)) for shift in shifts)
        return self._used.take(keys)


_sources = cache(_Sources)
_BY_FORMAT = [ENCODINGS.get(format, ENCODINGS[Format.UNKNOWN]) for format in Format]
_WORDS_BY_FORMAT = np.array([encoding.words for encoding in _BY_FORMAT], np.uint8)
_DPP_SHIFT_BY_FORMAT = np.array(
    [-1 if each.dpp_selector is None else each.dpp_selector for each in _BY_FORMAT]
)
_LITERAL_WORDS = np.zeros(512, np.uint8)
_LITERAL_WORDS[[LITERAL_32, LITERAL_64]] = 1, 2
_DPP_VARIANT = np.zeros(512, np.uint8)
_DPP_VARIANT[list(formats.DPP_SELECTORS)] = [dpp // 8 for dpp in formats.DPP_SELECTORS.values()]


def _extend(
    keys: NDArray[np.intp], first: NDArray[np.uint32], second: NDArray[np.uint32]
) -> tuple[NDArray[np.uint16], NDArray[np.uint8]]:
    """Opcode ids and lengths, with DPP words and literals taken into account."""
    tables = _tables()
    used, format = _sources().of(keys), tables.formats.take(keys)
    dpp_shift = _DPP_SHIFT_BY_FORMAT.take(format)
    literal_words, variant = np.zeros(len(keys), np.uint8), np.zeros(len(keys), np.uint8)
    for bit, (shift, mask) in enumerate(_SELECTORS):
        selector = ((second if shift >= 32 else first) >> shift % 32 & mask) * (used >> bit & 1)
        np.maximum(literal_words, _LITERAL_WORDS.take(selector), out=literal_words)
        if shift % 32 == 0 and mask == 0x1FF:
            variant |= _DPP_VARIANT.take(selector) * (dpp_shift == shift)
    words = _WORDS_BY_FORMAT.take(format)
    lengths = np.where(variant, words + 1, np.maximum(tables.lengths.take(keys), words + literal_words))
    return tables.ids[variant, keys], lengths


def _stop_at_entries(lengths: NDArray[np.uint8], entries: NDArray[np.int64]) -> NDArray[np.uint8]:
    """The distance from each word to the next instruction."""
    strides = lengths.copy()
    for distance in range(1, MAX_WORDS) if len(entries) else ():
        places = entries - distance
        places = places[(places >= 0) & (places < len(strides))]
        strides[places] = np.minimum(strides[places], distance)
    return strides


def _walk(strides: NDArray[np.uint8]) -> NDArray[np.int64]:
    """The places reached from place 0. Each is visited once, so the time is linear for any input."""
    count = len(strides)
    reached = np.ones(count + MAX_WORDS, np.bool_)
    for distance in range(1, min(MAX_WORDS, count)):
        reached[distance:count] &= strides[:-distance] <= distance
    # A certain start that is followed by another has nothing to find.
    walkers = np.flatnonzero(reached[:count] & ~reached[1 : count + 1])
    while len(walkers) >= _FEW_WALKERS:
        walkers += strides.take(walkers)
        walkers = walkers.compress(~reached.take(walkers))
        reached[walkers] = True
    steps, marks = strides.data, reached.view(np.uint8).data
    for place in walkers.tolist():
        place += steps[place]
        while not marks[place]:
            marks[place] = 1
            place += steps[place]
    return np.flatnonzero(reached[:count])
