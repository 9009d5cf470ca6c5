"""Follows the *link*, the address that a call leaves in a pair, through the code that it calls.

Invariant: a jump is a return only if, on every path from every call, its pair holds that link unchanged.
A link that is used in any other way is *observed*, and the calls that may have left it are listed.

By the calling convention, what is entered through a pointer or from outside has its link in s[30:31], and a
callee keeps its caller's spills, in lanes and on the stack.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property, reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from hotswap.isa import scalar_effects, vector_operands
from hotswap.isa.hardware import ARGUMENT_SGPRS, CALLEE_SAVED_SGPRS, EVERY_SGPR, RETURN_ADDRESS
from hotswap.rewriter.analysis.control.destinations import Destinations
from hotswap.rewriter.analysis.control.link_places import Held, Part, Place, joined, linked, step
from hotswap.rewriter.analysis.control.listing import Listing
from hotswap.rewriter.analysis.control.pc_values import decoded
from hotswap.rewriter.analysis.control.transfers import Transfer
from hotswap.rewriter.arrays import Flags, Indices, distinct, indices
from hotswap.rewriter.propagation import closure, gathered

PAGE = 1024  # instructions
UNKNOWN_WRITES = ARGUMENT_SGPRS | (EVERY_SGPR & ~CALLEE_SAVED_SGPRS)  # by a callee that is not known


class Links(NamedTuple):
    returns: Indices
    observed_calls: Indices
    data_calls: Indices  # those of them that are not shown to return, and whose link a load may use


class Registers(NamedTuple):
    """A bit set for each instruction of one page."""

    read: list[int]
    written: list[int]
    vectors: list[int]


def find_links(
    listing: Listing, destinations: Destinations, reachable: Flags, ways_in: Indices, unknown: Indices
) -> Links:
    """`ways_in` may be entered through a pointer; `unknown` are the transfers with no known destination."""
    calls = listing.of_kind(Transfer.CALL, Transfer.SWAP_PC)
    calls = calls[reachable[calls] & destinations.falls[calls]]
    if not len(calls) and not len(unknown):
        return Links(indices(), indices(), indices())
    return _Search(listing, destinations, calls, ways_in).links()


class _Search:
    """Blocks are named by their first instruction."""

    def __init__(self, listing: Listing, found: Destinations, calls: Indices, ways_in: Indices) -> None:
        self._listing, self._falls = listing, found.falls
        is_known = found.instructions >= 0
        targets = found.instructions[is_known]
        self._targets = dict(zip(found.transfers[is_known].tolist(), targets.tolist(), strict=True))
        self._pairs = dict(zip(calls.tolist(), listing.code.sdst(calls).tolist(), strict=True))
        ends = distinct(found.transfers, found.stops, calls) + 1
        self._bounds: list[int] = distinct(ends, targets, ways_in, listing.functions.firsts).tolist()
        self._registers: dict[tuple[int, int], Registers] = {}

        self._held: dict[int, Held] = {}
        self._pending: set[int] = set()
        self._predecessors: dict[int, set[int]] = defaultdict(set)
        self._returns: dict[int, int] = {}  # the jump that ends each of some blocks
        self._left_at: dict[int, int] = {}  # and the SGPRs that still hold the link there
        self._observers: set[int] = set()
        self._loaders: set[int] = set()

        for call, pair in self._pairs.items():
            if call in self._targets:
                self._arrive(self._targets[call], linked(pair))
        functions = listing.functions
        kernels = functions.firsts[functions.is_kernel]
        self._public = set(ways_in.tolist()) - set(kernels.tolist())
        indirect = {pair for call, pair in self._pairs.items() if call not in self._targets}
        # An indirect call may have any of them as its callee, so all such calls must agree on a pair.
        pair = indirect.pop() if len(indirect) == 1 else RETURN_ADDRESS.index
        # What is jumped to has the link of the code that jumps, if that has any.
        for entries in (self._public - set(self._targets.values()), self._public):
            for entry in entries - self._held.keys():
                self._arrive(entry, linked(pair))
            self._solve()
        if self._held:
            # A kernel has no link, which matters where it runs on into code that is also called.
            for block in closure(kernels.tolist(), self._successors) & self._held.keys():
                self._arrive(block, {})
            self._solve()

    def links(self) -> Links:
        data_calls = self._calls_before(self._loaders)
        if data_calls:
            data_calls -= self._calls_before(self._returns)
        observed = self._calls_before(self._observers) | self._calls_read_after()
        found = self._returns.values(), observed, data_calls
        return Links(*(indices(sorted(instructions)) for instructions in found))

    def _successors(self, block: int) -> list[int]:
        """A call is stepped over."""
        last = self._end(block) - 1
        following = [last + 1] if self._falls[last] else []
        if last in self._targets and last not in self._pairs:
            following.append(self._targets[last])
        return following

    def _end(self, block: int) -> int:
        row = bisect_right(self._bounds, block)
        return self._bounds[row] if row < len(self._bounds) else len(self._listing.code)

    def _calls_before(self, blocks: Iterable[int]) -> set[int]:
        entries = closure(blocks, self._predecessors.__getitem__)
        is_public = not entries.isdisjoint(self._public)
        return {
            call
            for call in self._pairs
            if (self._targets[call] in entries if call in self._targets else is_public)
        }

    def _calls_read_after(self) -> set[int]:
        """Those whose caller reads the link, or a copy that the callee has left in an SGPR."""
        left_by = gathered(self._callees, self._successors, lambda block: self._left_at.get(block, 0))
        left = {
            call: 3 << pair | (left_by[self._targets[call]] if call in self._targets else 0)
            for call, pair in self._pairs.items()
        }
        # Of the registers that may hold a link on entry to each block: those that it reads, and keeps.
        searched, read, kept = (defaultdict[int, int](int) for _ in range(3))
        stack = [(call + 1, registers) for call, registers in left.items()]
        while stack:
            block, holders = stack.pop()
            if holders := holders & ~searched[block]:
                searched[block] |= holders
                now_read, holders = self._read_and_kept(block, holders)
                read[block] |= now_read
                kept[block] |= holders
                stack += [(successor, holders) for successor in self._successors(block) if holders]
        if not any(read.values()):
            return set()
        live = gathered(
            searched,
            lambda block: self._successors(block) if kept[block] else (),
            read.__getitem__,
            kept.__getitem__,
        )
        return {call for call, registers in left.items() if live[call + 1] & registers}

    def _read_and_kept(self, block: int, holders: int) -> tuple[int, int]:
        first, registers = self._page_of(block)
        read = 0
        for row in range(block - first, self._end(block) - first):
            read |= registers.read[row] & holders
            holders &= ~registers.written[row]
            if not holders:
                break
        return read, holders

    def _arrive(self, block: int, held: Held) -> None:
        merged = joined(self._held[block], held) if block in self._held else held
        if merged != self._held.get(block):
            self._held[block] = merged
            self._pending.add(block)

    def _solve(self) -> None:
        while self._pending:
            for block in sorted(self._pending):
                self._pending.discard(block)
                held = self._run(block)
                for successor in self._successors(block):
                    self._predecessors[successor].add(block)
                    self._arrive(successor, held)

    def _run(self, block: int) -> Held:
        code, held = self._listing.code, self._held[block]
        first, registers = self._page_of(block)
        scalars, vectors = _masks(held)
        self._returns.pop(block, None)
        for row, index in enumerate(range(block, self._end(block)), block - first):
            if (registers.read[row] | registers.written[row]) & scalars or registers.vectors[row] & vectors:
                if self._is_return(index, held):
                    self._returns[block] = index
                    self._left_at[block] = sum(1 << place.register for place in held if place.lane is None)
                    break
                held, is_observed, may_load = step(held, *decoded(code.words_of(index)))
                scalars, vectors = _masks(held)
                if is_observed:
                    self._observers.add(block)
                if may_load:
                    self._loaders.add(block)
        last = self._end(block) - 1
        is_computed = self._listing.kinds[last] == Transfer.SET_PC and last not in self._targets
        if (
            is_computed
            and block not in self._returns
            and not linked(RETURN_ADDRESS.index).items() <= held.items()
        ):
            self._observers.add(block)  # it is no tail call, and may leave for any place in a caller
        if last in self._pairs and any(place.lane is None for place in held):
            written = self._written_from[self._targets[last]] if last in self._targets else UNKNOWN_WRITES
            lost = [place for place in held if place.lane is None and written >> place.register & 1]
            held = held | dict.fromkeys(lost, Part.DERIVED)
        return held

    def _is_return(self, index: int, held: Held) -> bool:
        if self._listing.kinds[index] != Transfer.SET_PC or index in self._targets:
            return False
        pair = int(self._listing.code.ssrc0([index])[0])
        return (held.get(Place(pair)), held.get(Place(pair + 1))) == (Part.LOW, Part.HIGH)

    @cached_property
    def _callees(self) -> set[int]:
        return {self._targets[call] for call in self._pairs if call in self._targets}

    @cached_property
    def _written_from(self) -> dict[int, int]:
        """The SGPRs that each callee, or one of its own, may write."""
        return gathered(self._callees, self._entered, self._written_in)

    def _written_in(self, block: int) -> int:
        first, registers = self._page_of(block)
        end = self._end(block)
        is_indirect_call = end - 1 in self._pairs and end - 1 not in self._targets
        unseen = UNKNOWN_WRITES if is_indirect_call else 0
        return reduce(or_, registers.written[block - first : end - first], unseen)

    def _entered(self, block: int) -> list[int]:
        """The successors, with a known callee."""
        target = self._targets.get(self._end(block) - 1)
        return self._successors(block) + ([] if target is None else [target])

    def _page_of(self, block: int) -> tuple[int, Registers]:
        """Only the pages that a link reaches are read. A block that runs past its page is read whole."""
        code, first = self._listing.code, block - block % PAGE
        span = first, max(min(first + PAGE, len(code)), self._end(block))
        if span not in self._registers:
            instructions = np.arange(*span)
            read, written = (
                [low | high << 64 for low, high in zip(*sets.T.tolist(), strict=True)]
                for sets in scalar_effects(code, instructions)
            )
            operands = vector_operands(code, instructions)
            # VGPRs are folded onto 64 bits, which is enough to pass over most instructions.
            spans = (np.uint64(1) << operands.count.astype(np.uint64)) - np.uint64(1)
            shifts = (operands.first % 64).astype(np.uint64)
            folded = spans << shifts | spans >> (np.uint64(64) - shifts)
            self._registers[span] = Registers(read, written, np.bitwise_or.reduce(folded, 1).tolist())
        return first, self._registers[span]


def _masks(held: Held) -> tuple[int, int]:
    scalars = sum({1 << place.register for place in held if not place.is_vector})
    return scalars, sum({1 << place.register % 64 for place in held if place.is_vector})
