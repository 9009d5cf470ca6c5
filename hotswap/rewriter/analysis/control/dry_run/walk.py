"""Shows which words never run, by following every path with what it knows of its scalar registers.

Invariant: there is an answer only if every transfer on every path has a known destination, or returns to a
caller outside the object. Few objects hold words that may be both code and data, and only they pay for it.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hotswap.elf import CodeObject
from hotswap.isa import SCC_BIT, Effects, Instruction, Sgpr, Unit, Vgpr
from hotswap.rewriter.analysis.control.dry_run.values import (
    PAIR,
    Known,
    Lane,
    Symbol,
    Value,
    address_in,
    halves,
    is_among,
    loaded_address,
    number_in,
    read,
    step,
    updated,
)
from hotswap.rewriter.analysis.control.listing import Listing
from hotswap.rewriter.analysis.control.pc_values import decoded
from hotswap.rewriter.analysis.control.references import has_prologue
from hotswap.rewriter.analysis.control.transfers import Transfer
from hotswap.rewriter.arrays import Flags, Indices, distinct, indices

MOST_STEPS = 50_000
# The addresses that one addition may give, beside one for each call. More are the mark of an endless loop.
MOST_SUMS = 256
ADDITIONS = ("s_add_nc_u64", "s_add_co_u32")
GIVEN = Symbol("given")
FROM_OUTSIDE: Known = dict.fromkeys(range(106), GIVEN)
BANKED = Lane(0, -1)  # is known once the bank mode may have changed, so that a VGPR's name says too little
LEAVE_A_LINK = (Transfer.GET_PC, Transfer.CALL, Transfer.SWAP_PC)
SCC_BRANCHES = {"s_cbranch_scc0": 0, "s_cbranch_scc1": 1}


class _Lost(Exception):
    """A path cannot be followed."""


class Paths(NamedTuple):
    has_run: Flags
    loaded: Indices  # the instructions that a load with a known address reads
    loose: Indices  # the addresses that may be put to a use that is not followed
    loose_functions: Indices  # whose code one of those points into


def follow_paths(listing: Listing, entries: Indices) -> Paths | None:
    """Of `entries`, those that open as a compiled function does may be called from outside."""
    code_object, functions = listing.object, listing.functions
    run = _DryRun(listing)
    public = functions.firsts[functions.is_exported | (not functions.is_named.any())]
    compiled = entries[has_prologue(listing, entries)]
    labels = code_object.exported_labels
    try:
        run.explore(listing.address(functions.firsts[functions.is_kernel]).tolist(), {})
        run.explore(listing.address(np.append(public, compiled)).tolist(), FROM_OUTSIDE)
        run.explore(labels[~listing.is_data(labels)].tolist(), FROM_OUTSIDE)
        # Another object may call what the loader points to, unless that is seen to be a table.
        stored = code_object.code_pointers[~listing.is_data(code_object.code_pointers)]
        run.explore(sorted(set(stored.tolist()) - run.tables), FROM_OUTSIDE)
    except _Lost:
        return None
    if _may_fetch_pointers(code_object, run.loose | run.unresolved):
        run.loose.update(stored.tolist())
    loaded, loose = (_instructions_around(listing, addresses) for addresses in (run.loaded, run.loose))
    # A table that no path enters ends where code starts again. One that follows a call may not.
    follows_call = np.isin(listing.kinds[loose - 1], (Transfer.CALL, Transfer.SWAP_PC))
    loose_functions = distinct(functions.of(loose[run.has_run[loose] | follows_call]))
    return Paths(
        run.has_run, loaded, indices([each for each in run.loose if each < PAIR // 2]), loose_functions
    )


def _may_fetch_pointers(code_object: CodeObject, addresses: set[int]) -> bool:
    """Whether one of the addresses is in a section that holds stored pointers."""
    slots = code_object.relocations["offset"]
    for section in code_object.sections:
        start, end = section.address, section.address + section.size
        if ((start <= slots) & (slots < end)).any() and any(start <= each <= end for each in addresses):
            return True
    return False


def _instructions_around(listing: Listing, addresses: set[int]) -> Indices:
    positions = listing.text.positions(indices([each & ~3 for each in addresses if each < PAIR // 2]))
    return listing.index_around(positions[positions >= 0])


class _DryRun:
    def __init__(self, listing: Listing) -> None:
        self._listing, self._steps = listing, 0
        self._seen: set[tuple[int, frozenset[object]]] = set()
        self._sums = defaultdict[int, set[Value]](set)
        self._most_sums = MOST_SUMS + len(listing.of_kind(Transfer.CALL, Transfer.SWAP_PC))
        self.has_run: Flags = np.zeros(len(listing.code), np.bool_)
        self.tables: set[int] = set()  # addresses that loads go through
        self.loaded: set[int] = set()
        self.loose: set[int] = set()
        self.unresolved: set[int] = set()  # the addresses of loads whose result is not known

    def explore(self, addresses: list[int], known: Known) -> None:
        stack = [(self._index_at(address), known) for address in addresses]
        while stack:
            index, known = stack.pop()
            if (state := (index, frozenset(known.items()))) not in self._seen:
                self._seen.add(state)
                self._steps += 1
                if self._steps > MOST_STEPS:
                    raise _Lost
                self.has_run[index] = True
                stack += self._following(index, known)

    def _index_at(self, address: int | None) -> int:
        if address is None or not 0 <= address < PAIR // 2:
            raise _Lost
        if (index := int(self._listing.index_at(indices([address]))[0])) < 0:
            raise _Lost
        return index

    def _following(self, index: int, known: Known) -> list[tuple[int, Known]]:
        listing, kind = self._listing, self._listing.kinds[index]
        if kind in (Transfer.END, Transfer.FILL):
            return []
        instruction, effect = decoded(listing.code.words_of(index))
        name = instruction.name
        if instruction.opcode.unit == Unit.UNKNOWN or "movrel" in name or name == "s_rfe_i64":
            raise _Lost
        if kind not in (Transfer.NONE, Transfer.PREFETCH, Transfer.TRAP):
            return self._transfer(index, instruction, known)
        self._note_table(index, instruction, known)
        if name == "s_set_vgpr_msb" or name.startswith("s_setreg"):
            known = known | {BANKED: 1}
        states = step(known, instruction, effect, listing.object)
        self._note_uses(instruction, effect, known, states)
        if name in ADDITIONS:
            self._sums[index].add(read(states[0], instruction.operands[0])[0])
            if len(self._sums[index]) > self._most_sums:
                raise _Lost
        if BANKED in known:
            for state in states:
                self._let_loose(state.pop(place) for place in list(state) if isinstance(place, Lane))
                state[BANKED] = 1
        return [(index + 1, state) for state in states]

    def _note_uses(
        self, instruction: Instruction, effect: Effects, known: Known, states: list[Known]
    ) -> None:
        """An address is loose once it is read, unless all that comes of that is known."""
        result = instruction.operands[0] if instruction.operands else None
        if isinstance(result, Sgpr) and result.mask & effect.scalar_writes:
            if (address := loaded_address(known, instruction)) is not None:
                self.loaded.update(range(address, address + 4 * result.count))
                if None in read(states[0], result, result.count):
                    self.unresolved.add(address)
                return
            if all(None not in read(state, result, result.count) for state in states) and (
                instruction.name != "s_and_b32"
            ):
                return
        if instruction.name != "v_writelane_b32" or number_in(read({}, instruction.operands[2])) not in range(
            32
        ):
            self._let_loose(
                known[place] for place in known if is_among(place, effect.scalar_reads, effect.vector_reads)
            )

    def _let_loose(self, values: Iterable[Value]) -> None:
        self.loose.update(value.address for value in values if isinstance(value, Symbol) and value != GIVEN)

    def _transfer(self, index: int, instruction: Instruction, known: Known) -> list[tuple[int, Known]]:
        listing, kind, at = self._listing, self._listing.kinds[index], indices([index])
        following = int(listing.address(at)[0]) + 4 * int(listing.code.lengths[index])
        target: int | None
        if kind in (Transfer.SET_PC, Transfer.SWAP_PC):
            pair = read(known, instruction.operands[-1], 2)
            if kind == Transfer.SET_PC and pair == [GIVEN, GIVEN]:
                return []
            target = address_in(pair)
        elif kind == Transfer.ADD_PC:
            distance = number_in(read(known, instruction.operands[0], 2))
            target = None if distance is None else (following + distance) % PAIR
        elif kind == Transfer.GET_PC:
            target = following
        else:
            target = following + 4 * int(listing.code.branch_offset(at)[0])
        if kind in LEAVE_A_LINK and isinstance(link := instruction.operands[0], Sgpr):
            known = updated(known, dict(enumerate(halves(following), link.index)))
        targets = [target]
        if instruction.name in SCC_BRANCHES and isinstance(scc := known.get(SCC_BIT), int):
            targets = [target if scc == SCC_BRANCHES[instruction.name] else following]
        elif kind == Transfer.BRANCH:
            targets.append(following)
        return [(self._index_at(address), known) for address in targets]

    def _note_table(self, index: int, instruction: Instruction, known: Known) -> None:
        """A load takes its base from a pair of SGPRs, or from the sum that was made just before it."""
        sources = list(instruction.operands[1:])
        if instruction.name.startswith("v_add_nc_u64"):
            total, instruction = instruction.operands[0], decoded(self._listing.code.words_of(index + 1))[0]
            if not isinstance(total, Vgpr) or total not in instruction.operands[1:]:
                return
        if instruction.name.startswith(("s_load", "global_load", "flat_load")):
            bases = (address_in(read(known, each, 2)) for each in sources if isinstance(each, Sgpr))
            self.tables.update(base for base in bases if base is not None)
