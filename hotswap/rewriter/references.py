"""Repairs the addresses that re-laid code computes from the program counter.

A sequence that jumps within its function follows the instruction that it led to. Any other keeps its value,
since data never moves and every function can still be entered at its old address. A prefetch follows the code
that it fetched.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hotswap.isa import Literal, Sgpr, decode, encode, op
from hotswap.rewriter.arrays import Flags, Words, indices
from hotswap.rewriter.program import Program
from hotswap.rewriter.questions import is_live
from hotswap.rewriter.sequences import Sequence
from hotswap.rewriter.transfers import Transfer

PREFETCH_REACH = range(-(1 << 23), 1 << 23)
ADD_WORDS = 3  # s_add_nc_u64 with a 64-bit literal
LONG_CALL_WORDS = 5
VCC = 106  # the last pair that a long call may do its arithmetic in: not null, and not EXEC


class Locator(NamedTuple):
    """Where things are once the functions are laid out."""

    words: Words
    place: Callable[[int], int]  # of an instruction's own first word, in `words`
    address: Callable[[int], int]  # the same, in the new image
    follow: Callable[[int, int], int]  # an old address to its new one, as seen from an instruction


def only_prefetches(program: Program, found: Sequence) -> bool:
    """Whether the pair is used for nothing else, so that its value may change."""
    return bool(found.prefetches) and not is_live(program, found.prefetches[-1], found.pair.mask)


class References:
    def __init__(self, program: Program, is_inline: Flags) -> None:
        self._program, flow, functions = program, program.flow, program.functions
        starts = indices([found.start for found in flow.sequences])
        is_wanted = flow.reachable[starts] & is_inline[functions.of(starts)]
        self._sequences = [found for found, wanted in zip(flow.sequences, is_wanted, strict=True) if wanted]
        self._floating = {found.start for found in self._sequences if only_prefetches(program, found)}
        prefetches = flow.of_kind(Transfer.PREFETCH)
        self._prefetches = prefetches[
            flow.reachable[prefetches] & is_inline[functions.of(prefetches)]
        ].tolist()
        calls = np.flatnonzero(flow.kinds[flow.sources] == Transfer.CALL)
        callers, callees = flow.sources[calls], flow.targets[calls]
        is_long = is_inline[functions.of(callers)] & (functions.of(callers) != functions.of(callees))
        is_long &= program.code.words[program.code.starts[callers]] >> 16 & 0x7F <= VCC
        # How far such a call must reach is not known until every size is, so it takes the long form.
        self.long_calls = dict(
            zip(callers[is_long].tolist(), flow.address(callees[is_long]).tolist(), strict=True)
        )

    def extra_words(self) -> dict[int, int]:
        """How many words must follow each of some instructions."""
        adjusted = (found for found in self._sequences if found.start not in self._floating)
        corrected = {found.start: ADD_WORDS for found in adjusted if not self._literal_words(found)}
        return corrected | dict.fromkeys(self.long_calls, LONG_CALL_WORDS - 1)

    def repair(self, locator: Locator) -> list[int]:
        """Returns the instructions whose targets are out of their reach."""
        failed = []
        for found in self._sequences:
            shift = locator.address(found.start) - self._old_address(found.start)
            value = found.address + shift
            if found.start not in self._floating:
                value = (
                    locator.follow(found.start, found.address)
                    if self._is_inner_jump(found)
                    else found.address
                )
                self._adjust(locator, found, value - found.address - shift)
            for index in found.prefetches:
                failed += self._aim(locator, index, found.address, value)
        for index in self._prefetches:
            failed += self._aim(locator, index, self._old_address(index) + 8, locator.address(index) + 8)
        for index, callee in self.long_calls.items():
            link = decode(self._program.code.words_of(index)).operands[0]
            assert isinstance(link, Sgpr)
            add = _add(link, callee - locator.address(index) - 4)
            _write(
                locator,
                index,
                0,
                [*encode(op.s_get_pc_i64(link)), *add, *encode(op.s_swap_pc_i64(link, link))],
            )
        return failed

    def _old_address(self, index: int) -> int:
        return int(self._program.flow.address(indices([index]))[0])

    def _is_inner_jump(self, found: Sequence) -> bool:
        if found.transfer is None or self._program.text.positions(indices([found.address]))[0] < 0:
            return False
        functions = self._program.functions
        return bool(functions.at(indices([found.address])) == functions.of(indices([found.start])))

    def _literal_words(self, found: Sequence) -> int:
        """The size of the literal that holds the whole distance, or 0 if there is none that can be edited.

        The form with a carry is never edited, since the SCC that it leaves depends on its literals.
        """
        if len(found.steps) != 1:
            return 0
        step = decode(self._program.code.words_of(found.steps[0]))
        distance = step.operands[-1]
        if step.name != "s_add_nc_u64" or not isinstance(distance, Literal):
            return 0
        # A jump forward within the function stays forward, and far short of 2 GiB.
        return distance.words if distance.words == 2 or self._is_inner_jump(found) else 0

    def _adjust(self, locator: Locator, found: Sequence, change: int) -> None:
        if size := self._literal_words(found):
            literal = self._program.code.words_of(found.steps[0])[1:]
            distance = change + sum(word << 32 * part for part, word in enumerate(literal))
            _write(locator, found.steps[0], 1, [distance >> 32 * part & 0xFFFFFFFF for part in range(size)])
        else:
            _write(locator, found.start, 1, _add(found.pair, change))

    def _aim(self, locator: Locator, index: int, old_base: int, new_base: int) -> list[int]:
        words = self._program.code.words_of(index)
        prefetch = decode(words)
        target = old_base + prefetch.modifier("offset")
        offset = (locator.follow(index, target) if "_inst" in prefetch.name else target) - new_base
        _write(locator, index, 1, [words[1] & 0xFF000000 | offset & 0xFFFFFF])
        return [index] * (offset not in PREFETCH_REACH)


def _add(pair: Sgpr, distance: int) -> list[int]:
    return list(encode(op.s_add_nc_u64(pair, pair, Literal(distance % (1 << 64), 2))))


def _write(locator: Locator, index: int, word: int, words: list[int]) -> None:
    start = locator.place(index) + word
    locator.words[start : start + len(words)] = words
