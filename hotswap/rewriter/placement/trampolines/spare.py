"""Keeps count of the words among the code that nothing runs or reads, for bodies, gateways and islands.

They are padding, the unused addresses before the first code section, and the dead tails of windows.
Addresses count words here.

Invariant: no word is given out twice, and none lies where a computed jump may land.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hotswap.elf.layout import front_room
from hotswap.isa.hardware import S_CODE_END
from hotswap.rewriter.analysis.control.transfers import Transfer
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.arrays import Flags, Indices, flagged
from hotswap.rewriter.placement.inline.arrangement import LEAST_GUARD


class Stretch(NamedTuple):
    address: int
    is_spare: bytearray

    def overlap(self, addresses: range) -> tuple[int, int]:
        """As offsets. It may be empty."""
        low, high = (max(0, bound - self.address) for bound in (addresses.start, addresses.stop))
        return low, min(high, len(self.is_spare))


class Spare:
    def __init__(self, program: Program, is_inline: Flags) -> None:
        text = program.text
        is_padding = flagged(_padding(program, is_inline), len(text.words))
        self._positions: list[int] = text.section_starts.tolist()
        self._sections = []
        for address, start, length in zip(
            text.section_addresses.tolist(), self._positions, text.section_lengths.tolist(), strict=True
        ):
            is_padding[start + max(0, length - LEAST_GUARD) : start + length] = False
            self._sections.append(Stretch(address // 4, bytearray(is_padding[start : start + length].data)))
        front = _front_words(program)
        self._stretches = [Stretch(self._sections[0].address - front, bytearray(b"\1" * front))]
        self._stretches += self._sections

    def add(self, addresses: range) -> None:
        for section in self._sections:
            low, high = section.overlap(addresses)
            if low < high:
                section.is_spare[low:high] = b"\1" * (high - low)

    def take(self, addresses: range, words: int, *, highest: bool) -> int | None:
        """The address of so many words in a row, which are then no longer spare."""
        for stretch in reversed(self._stretches) if highest else self._stretches:
            # The front fills from the code downwards, so that the section grows no more than it must.
            search = bytearray.rfind if highest or stretch is self._stretches[0] else bytearray.find
            found = search(stretch.is_spare, b"\1" * words, *stretch.overlap(addresses))
            if found >= 0:
                stretch.is_spare[found : found + words] = bytes(words)
                return stretch.address + found
        return None

    def positions(self, addresses: range) -> Iterator[range]:
        """Those in the text, a section at a time."""
        for section, start in zip(self._sections, self._positions, strict=True):
            low, high = section.overlap(addresses)
            if low < high:
                yield range(start + low, start + high)


def _padding(program: Program, is_inline: Flags) -> Indices:
    """Positions. Inline placement has its own use for the padding of its functions."""
    flow, functions = program.flow, program.functions
    # The first word of a stretch stays, to stop whatever runs on into it.
    is_fill = flow.kinds == Transfer.FILL
    fill = 1 + np.flatnonzero(is_fill[1:] & is_fill[:-1] & ~flow.is_label[1:])
    positions, owners = program.code.starts[fill], functions.of(fill)
    is_usable = (program.text.words[positions] == S_CODE_END) & ~is_inline[owners]
    sizes = functions.sizes[owners]
    is_outside = (sizes > 0) & (4 * (positions - functions.starts[owners]) >= sizes)
    is_outside &= ~flagged(flow.unbounded, len(functions))[owners]
    is_usable &= is_outside | ~flagged(flow.opaque, len(functions))[owners]
    is_spare = flagged(positions[is_usable], len(program.text.words))
    for start, end in program.object.data_in_code.tolist():
        first = int(program.text.positions(np.array([start & ~3]))[0])
        is_spare[first : first + (end + 3) // 4 - start // 4] = False
    return np.flatnonzero(is_spare)


def _front_words(program: Program) -> int:
    """Code with no symbol starts where its section does, so it would seem to take in the front."""
    is_named = program.functions.is_named
    if not is_named[0] and (0 in program.flow.opaque or not is_named.any()):
        return 0
    return front_room(program.object).capacity // 4
