"""Repairs the addresses that re-laid code computes from the program counter.

A sequence that jumps within its function follows the instruction that it led to. Any other keeps its value,
since data never moves and every function can still be entered at its old address. A prefetch follows the code
that it fetched.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hotswap.isa import Literal, Sgpr, decode, encode, op, opcode_mask
from hotswap.rewriter.analysis.pc_values import PcValue
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.analysis.queries import is_live
from hotswap.rewriter.analysis.transfers import Transfer
from hotswap.rewriter.arrays import Flags, Indices, Words, indices

PREFETCH_REACH = 1 << 23  # bytes, either way
FETCHES_CODE = opcode_mask("s_prefetch_inst.*")
ADD_WORDS = 3  # s_add_nc_u64 with a 64-bit literal
LONG_CALL_WORDS = 5
VCC = 106  # the last pair that a long call may do its arithmetic in: not null, and not EXEC


class Locator(NamedTuple):
    """Where things are once the functions are laid out."""

    words: Words
    place: Callable[[Indices], Indices]  # of an instruction's own first word, in `words`
    address: Callable[[Indices], Indices]  # the same, in the new image
    follow: Callable[
        [Indices, Indices], Indices
    ]  # an old address to its new one, as seen from an instruction


def only_prefetches(program: Program, found: PcValue) -> bool:
    """Whether the pair is used for nothing else, so that its value may change."""
    return bool(found.prefetches) and not is_live(program, found.prefetches[-1], found.pair.mask)


class References:
    def __init__(self, program: Program, is_inline: Flags) -> None:
        self._program, flow, functions = program, program.flow, program.functions
        starts = indices([found.start for found in flow.sequences])
        is_wanted = flow.reachable[starts] & is_inline[functions.of(starts)]
        self._sequences = [found for found, wanted in zip(flow.sequences, is_wanted, strict=True) if wanted]
        self._starts, self._addresses = (
            starts[is_wanted],
            indices([found.address for found in self._sequences]),
        )
        self._is_floating = np.array([only_prefetches(program, found) for found in self._sequences], np.bool_)
        self._is_inner = np.array([found.transfer is not None for found in self._sequences], np.bool_)
        self._is_inner &= program.text.positions(self._addresses) >= 0
        self._is_inner &= functions.at(self._addresses) == functions.of(self._starts)
        self._sizes = list(map(self._literal_words, self._sequences, self._is_inner.tolist()))
        prefetches = flow.of_kind(Transfer.PREFETCH)
        self._prefetches = prefetches[flow.reachable[prefetches] & is_inline[functions.of(prefetches)]]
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
        corrected = dict.fromkeys(
            self._starts[~self._is_floating & (indices(self._sizes) == 0)].tolist(), ADD_WORDS
        )
        return corrected | dict.fromkeys(self.long_calls, LONG_CALL_WORDS - 1)

    def repair(self, locator: Locator) -> Indices:
        """Returns the instructions whose targets are out of their reach."""
        starts, addresses = self._starts, self._addresses
        unadjusted = addresses + locator.address(starts) - self._program.flow.address(starts)
        values = np.where(self._is_inner, locator.follow(starts, addresses), addresses)
        values = np.where(self._is_floating, unadjusted, values)
        self._adjust(locator, (values - unadjusted).tolist())
        self._lengthen_calls(locator)

        counts = [len(found.prefetches) for found in self._sequences]
        based, relative = (
            indices([i for found in self._sequences for i in found.prefetches]),
            self._prefetches,
        )
        old_bases = np.append(addresses.repeat(counts), self._program.flow.address(relative) + 8)
        new_bases = np.append(values.repeat(counts), locator.address(relative) + 8)
        return self._aim(locator, np.append(based, relative), old_bases, new_bases)

    def _literal_words(self, found: PcValue, is_inner: bool) -> int:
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
        return distance.words if distance.words == 2 or is_inner else 0

    def _adjust(self, locator: Locator, changes: list[int]) -> None:
        edited = [
            found.steps[0] if size else found.start
            for found, size in zip(self._sequences, self._sizes, strict=True)
        ]
        rows = zip(
            self._sequences,
            edited,
            locator.place(indices(edited)).tolist(),
            self._sizes,
            changes,
            strict=True,
        )
        for (found, index, place, size, change), is_floating in zip(
            rows, self._is_floating.tolist(), strict=True
        ):
            if is_floating:
                continue
            literal = self._program.code.words_of(index)[1:]
            distance = change + sum(word << 32 * part for part, word in enumerate(literal))
            words = [distance >> 32 * part & 0xFFFFFFFF for part in range(size)] or _add(found.pair, change)
            locator.words[place + 1 : place + 1 + len(words)] = words

    def _lengthen_calls(self, locator: Locator) -> None:
        calls = indices(list(self.long_calls))
        for index, place, address in np.stack(
            [calls, locator.place(calls), locator.address(calls)], 1
        ).tolist():
            link = decode(self._program.code.words_of(index)).operands[0]
            assert isinstance(link, Sgpr)
            add = _add(link, self.long_calls[index] - address - 4)
            words = [*encode(op.s_get_pc_i64(link)), *add, *encode(op.s_swap_pc_i64(link, link))]
            locator.words[place : place + len(words)] = words

    def _aim(self, locator: Locator, prefetches: Indices, old_bases: Indices, new_bases: Indices) -> Indices:
        code = self._program.code
        words = indices(code.words[code.starts[prefetches] + 1])
        targets = old_bases + (words & 0xFFFFFF ^ PREFETCH_REACH) - PREFETCH_REACH
        targets = np.where(
            FETCHES_CODE[code.opcodes[prefetches]], locator.follow(prefetches, targets), targets
        )
        offsets = targets - new_bases
        locator.words[locator.place(prefetches) + 1] = words & 0xFF000000 | offsets & 0xFFFFFF
        return indices(prefetches[(offsets < -PREFETCH_REACH) | (offsets >= PREFETCH_REACH)])


def _add(pair: Sgpr, distance: int) -> list[int]:
    return list(encode(op.s_add_nc_u64(pair, pair, Literal(distance % (1 << 64), 2))))
