"""Repairs the addresses that re-laid code computes from the program counter.

A sequence that jumps into its own function follows the instruction that it led to. Any other keeps its value,
since data never moves and every function can still be entered at its old address. A prefetch follows the code
that it fetched.

Invariant: every repair is computed from the input's words, so it can be made again for another arrangement.
Addresses count bytes here.
"""

import numpy as np

from hotswap.isa import Literal, Sgpr, decode, encode, op, opcode_mask
from hotswap.isa.hardware import VCC
from hotswap.rewriter.analysis.control.pc_values import PcValue
from hotswap.rewriter.analysis.control.transfers import Transfer
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.analysis.queries import is_live
from hotswap.rewriter.arrays import Flags, Indices, find, indices
from hotswap.rewriter.placement.inline.locator import Locator
from hotswap.rewriter.placement.inline.relaxation import Extension

PREFETCH_REACH = 1 << 23  # bytes, either way
FETCHES_CODE = opcode_mask("s_prefetch_inst.*")
OFFSET_MASK = 0xFFFFFF  # a prefetch's signed offset, in its second word
PREFETCH_BYTES = 8
CORRECTION = Extension(words=3, instructions=1)  # s_add_nc_u64 with a 64-bit literal
LONG_CALL = Extension(words=4, instructions=2)  # s_call_i64 becomes s_get_pc_i64, that and s_swap_pc_i64


def only_prefetches(program: Program, found: PcValue) -> bool:
    """Whether the pair is used for nothing else, so that its value may change."""
    return bool(found.prefetches) and not is_live(program, found.prefetches[-1], found.pair.mask)


class References:
    """The address sequences, relative prefetches and calls to other functions in the inline functions."""

    def __init__(self, program: Program, is_inline: Flags) -> None:
        self._program, flow, functions = program, program.flow, program.functions
        starts = indices([found.start for found in flow.sequences])
        is_wanted = flow.reachable[starts] & is_inline[functions.of(starts)]
        self._sequences = [found for found, wanted in zip(flow.sequences, is_wanted, strict=True) if wanted]
        self._starts = starts[is_wanted]
        self._addresses = indices([found.address for found in self._sequences])
        # A floating sequence is left as it is, and its prefetches make up for the change in its value.
        self._is_floating = np.array([only_prefetches(program, found) for found in self._sequences], np.bool_)
        # An inner one jumps within its own function.
        self._is_inner = np.array([found.transfer is not None for found in self._sequences], np.bool_)
        self._is_inner &= program.text.positions(self._addresses) >= 0
        self._is_inner &= functions.at(self._addresses) == functions.of(self._starts)
        # The address of a function is a pointer to it, and may be used as one beside the jump.
        self._is_inner &= find(functions.addresses, self._addresses) < 0
        self._literal_sizes = list(map(self._literal_words, self._sequences, self._is_inner.tolist()))
        prefetches = flow.of_kind(Transfer.PREFETCH)
        self._prefetches = prefetches[flow.reachable[prefetches] & is_inline[functions.of(prefetches)]]
        self._long_calls = self._find_long_calls(is_inline)

    def extensions(self) -> dict[int, Extension]:
        """What must follow each of some instructions."""
        corrected = self._starts[~self._is_floating & (indices(self._literal_sizes) == 0)]
        return dict.fromkeys(corrected.tolist(), CORRECTION) | dict.fromkeys(self._long_calls, LONG_CALL)

    def repair(self, locator: Locator) -> Indices:
        """Edits the spaced words. Returns the prefetches whose targets are out of their reach."""
        flow, starts, addresses = self._program.flow, self._starts, self._addresses
        unadjusted = addresses + locator.address(starts) - flow.address(starts)
        values = np.where(self._is_inner, locator.follow(starts, addresses), addresses)
        values = np.where(self._is_floating, unadjusted, values)
        self._adjust(locator, (values - unadjusted).tolist())
        self._lengthen_calls(locator)

        # A prefetch counts from the value of a sequence, or else from its own end.
        counts = [len(found.prefetches) for found in self._sequences]
        based = indices([index for found in self._sequences for index in found.prefetches])
        relative = self._prefetches
        old_bases = np.append(addresses.repeat(counts), flow.address(relative) + PREFETCH_BYTES)
        new_bases = np.append(values.repeat(counts), locator.address(relative) + PREFETCH_BYTES)
        return self._aim(locator, np.append(based, relative), old_bases, new_bases)

    def _find_long_calls(self, is_inline: Flags) -> dict[int, int]:
        """Each call to another function, with its target. How far it must reach is not yet known."""
        program, flow, functions = self._program, self._program.flow, self._program.functions
        calls = np.flatnonzero(flow.kinds[flow.sources] == Transfer.CALL)
        callers, callees = flow.sources[calls], flow.targets[calls]
        is_long = is_inline[functions.of(callers)] & (functions.of(callers) != functions.of(callees))
        # The long form does its arithmetic in the link pair, which therefore cannot be null or EXEC.
        is_long &= program.code.sdst(callers) <= VCC.index
        return dict(zip(callers[is_long].tolist(), flow.address(callees[is_long]).tolist(), strict=True))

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
        """Add to the value of each sequence: in its literal, or else with an added instruction."""
        edited = [
            found.steps[0] if size else found.start
            for found, size in zip(self._sequences, self._literal_sizes, strict=True)
        ]
        places = locator.spaced.place(indices(edited)).tolist()
        for row in np.flatnonzero(~self._is_floating).tolist():
            if size := self._literal_sizes[row]:
                literal = self._program.code.words_of(edited[row])[1:]
                distance = changes[row] + sum(word << 32 * part for part, word in enumerate(literal))
                words = [distance >> 32 * part & 0xFFFFFFFF for part in range(size)]
            else:
                words = _add(self._sequences[row].pair, changes[row])
            first = places[row] + 1
            locator.spaced.words[first : first + len(words)] = words

    def _lengthen_calls(self, locator: Locator) -> None:
        calls = indices(list(self._long_calls))
        for index, place, address in np.stack(
            [calls, locator.spaced.place(calls), locator.address(calls)], 1
        ).tolist():
            link = decode(self._program.code.words_of(index)).operands[0]
            assert isinstance(link, Sgpr)
            add = _add(link, self._long_calls[index] - address - 4)
            words = [*encode(op.s_get_pc_i64(link)), *add, *encode(op.s_swap_pc_i64(link, link))]
            locator.spaced.words[place : place + len(words)] = words

    def _aim(self, locator: Locator, prefetches: Indices, old_bases: Indices, new_bases: Indices) -> Indices:
        code = self._program.code
        words = code.word(prefetches, 1)
        fields = words & OFFSET_MASK
        targets = old_bases + np.where(fields < PREFETCH_REACH, fields, fields - 2 * PREFETCH_REACH)
        targets = np.where(
            FETCHES_CODE[code.opcodes[prefetches]], locator.follow(prefetches, targets), targets
        )
        offsets = targets - new_bases
        locator.spaced.words[locator.spaced.place(prefetches) + 1] = (
            words & ~OFFSET_MASK | offsets & OFFSET_MASK
        )
        return indices(prefetches[(offsets < -PREFETCH_REACH) | (offsets >= PREFETCH_REACH)])


def _add(pair: Sgpr, distance: int) -> list[int]:
    return list(encode(op.s_add_nc_u64(pair, pair, Literal(distance % (1 << 64), 2))))
