"""What the addresses that an object computes or stores say about the words that they point to.

Invariant: an address alone never makes words code. They must also start as the calling convention says, or
read as code and be where a wild transfer is seen to get its address from. All else is data.
"""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from hotswap import lazy
from hotswap.rewriter.analysis.control.destinations import Destinations
from hotswap.rewriter.analysis.control.listing import Listing
from hotswap.rewriter.analysis.control.offset_tables import table_targets
from hotswap.rewriter.analysis.control.orphans import IS_NOP, is_senseless
from hotswap.rewriter.analysis.control.pc_values import PcValue, follow, loaded_range
from hotswap.rewriter.analysis.control.transfers import Transfer
from hotswap.rewriter.arrays import Flags, Indices, distinct, find, indices, ranges

# A compiled function first waits for what its caller left in flight.
PROLOGUE = (0xBFC80000, 0xBFC70000)  # s_wait_loadcnt_dscnt 0, s_wait_kmcnt 0


def has_prologue(listing: Listing, instructions: Indices) -> Flags:
    first, second = (listing.code.word(instructions, n) == word for n, word in enumerate(PROLOGUE))
    matches: Flags = first & second
    return matches


class References:
    def __init__(
        self, listing: Listing, destinations: Destinations, is_closed: bool, links: Iterable[PcValue]
    ) -> None:
        self._listing, self._destinations = listing, destinations
        self._values = [
            each for each in destinations.pc_values if each.transfer is None and not each.prefetches
        ]
        self._values += links
        self._takers = indices([value.start for value in self._values])
        self._loads = [loaded_range(listing.code, value) for value in self._values]
        self._addresses = indices([load.start for load in self._loads])
        self._instructions = self._index_at(self._addresses)
        # Where every destination is known, a bare copy of the program counter cannot become one.
        may_be_entered = [
            not each.is_read_from and bool(each.steps or not is_closed) for each in self._values
        ]
        self._may_be_entered = np.array(may_be_entered, np.bool_) & (self._instructions >= 0)
        pointers = listing.object.code_pointers
        self._fetched = self._dereferenced()
        pointers = self._index_at(pointers[find(distinct(indices(list(self._fetched))), pointers) < 0])
        self.pointers = pointers[pointers >= 0]
        self.only_stored = self.pointers[find(distinct(self._instructions), self.pointers) < 0]
        # To fetch a pointer from its own data, code must first compute where that is.
        names_data = bool((listing.text.positions(self._addresses & ~3) < 0).any())
        self.has_readable_pointers = names_data and bool(len(self.only_stored))

    def taken_functions(self) -> tuple[Indices, Indices]:
        """The instructions that take the address of a compiled function, and its first instruction."""
        takers, targets = self._takers[self._may_be_entered], self._instructions[self._may_be_entered]
        is_function = has_prologue(self._listing, targets)
        return takers[is_function], targets[is_function]

    def kept(self, reachable: Flags) -> Indices:
        """The instructions that can run and whose address is kept, in a register or in data."""
        kept = distinct(self._instructions[self._may_be_entered & reachable[self._takers]], self.pointers)
        return kept[reachable[kept]]

    def code(self, reachable: Flags, wild: Indices) -> Indices:
        """The instructions that are pointed to in order to be run."""
        if not len(wild):
            return indices() if self.has_readable_pointers else self._well_formed(self.only_stored)
        listing = self._listing
        jumps = set(zip(listing.functions.of(wild).tolist(), listing.code.ssrc0(wild).tolist(), strict=True))
        owners = listing.functions.of(self._takers).tolist()
        is_jumped_to = [
            (owner, each.pair.index) in jumps for owner, each in zip(owners, self._values, strict=True)
        ]
        computed = self._instructions[
            self._may_be_entered & reachable[self._takers] & np.array(is_jumped_to, np.bool_)
        ]
        return self._well_formed(distinct(computed, self._stored_entries(wild), self._in_tables))

    def callable(self, reachable: Flags) -> Indices:
        """Where else a wild transfer may lead: a table's targets, and callees whose address may be known."""
        listing, found = self._listing, self._destinations
        is_swap = (listing.kinds[found.transfers] == Transfer.SWAP_PC) & (found.instructions >= 0)
        is_swap &= listing.code.sdst(found.transfers) != listing.code.ssrc0(found.transfers)
        is_unnamed = (listing.kinds[found.transfers] == Transfer.CALL) & (found.instructions >= 0)
        is_unnamed &= found.falls[found.transfers] & (find(listing.functions.firsts, found.instructions) < 0)
        targets = distinct(found.instructions[is_swap | is_unnamed], self._in_tables)
        return targets[reachable[targets]]

    def data(self, shown: Flags, reachable: Flags) -> Indices:
        """What a load may read: each stretch that is pointed into and not `shown` to be code."""
        stored = self._listing.object.code_pointers
        addresses = np.append(self._addresses[reachable[self._takers]], stored)
        return self.tables_at(np.append(addresses, self._indexed_from_end(shown, reachable)), shown)

    def tables_at(self, addresses: Indices, shown: Flags) -> Indices:
        listing = self._listing
        positions = listing.text.positions(addresses & ~3)
        inside = listing.index_around(positions[positions >= 0])
        inside = inside[~shown[inside]]
        if not len(inside):
            return inside
        firsts = distinct(np.flatnonzero(shown[:-1] & ~shown[1:]) + 1, indices([0]))
        ends = np.append(np.flatnonzero(~shown[:-1] & shown[1:]) + 1, len(shown) - 1)
        stretches = distinct(ends.searchsorted(inside, "right"))
        # A table is taken to run from the lowest address in its stretch to the end of that.
        inside = distinct(inside)
        starts = inside[inside.searchsorted(firsts[firsts.searchsorted(ends[stretches]) - 1])]
        return ranges(starts, ends[stretches] - starts)

    def _indexed_from_end(self, shown: Flags, reachable: Flags) -> Indices:
        """The address of each stretch whose end is indexed from, which can only be backwards."""
        listing = self._listing
        is_indexed = np.array([bool(each.steps) and each.is_variable for each in self._values], np.bool_)
        addresses = self._addresses[is_indexed & reachable[self._takers]] & ~3
        before, at = listing.text.positions(addresses - 4), listing.text.positions(addresses)
        before, at = before[before >= 0], at[before >= 0]
        is_outside = at < 0
        before, at = listing.index_around(before), listing.index_around(np.where(is_outside, before, at))

        def is_padding(instructions: Indices) -> Flags:
            is_fill: Flags = listing.kinds[instructions] == Transfer.FILL
            return is_fill | IS_NOP[listing.code.opcodes[instructions]]

        # A table's last word may look like padding, but so does what lies before a function.
        is_function = has_prologue(listing, at) | (find(listing.functions.firsts, at) >= 0)
        is_end = is_outside | np.where(shown[at], ~(is_function & is_padding(before)), is_padding(at))
        if not len(lasts := before[is_end & ~shown[before]]):
            return indices()
        firsts = distinct(np.flatnonzero(shown[:-1] & ~shown[1:]) + 1, indices([0]))
        return listing.address(firsts[firsts.searchsorted(lasts, "right") - 1])

    def loaded(self, shown: Flags, reachable: Flags, wild: Indices) -> Indices:
        """The instructions that a load is seen to read, or to index into."""
        functions = self._listing.functions
        loads = [load for load, runs in zip(self._loads, reachable[self._takers], strict=True) if runs]
        fetched = (each for values in self._fetched.values() for each in values if reachable[each.start])
        loads += [loaded_range(self._listing.code, each) for each in fetched]
        later = self._later_loads(reachable, wild)
        bases = self._around(indices([load.start for load in later if not load]))
        bases = bases[shown[bases]]
        indexed = ranges(bases, functions.ends[functions.of(bases)] - bases)
        return distinct(self._around(indices([byte for load in loads + later for byte in load])), indexed)

    def _later_loads(self, reachable: Flags, wild: Indices) -> list[range]:
        listing = self._listing
        transfers = [each for each in self._destinations.pc_values if each.transfer is not None]
        values = [each for each in self._values if each.steps or listing.kinds[each.start] == Transfer.GET_PC]
        values += [each for each in transfers if listing.kinds[each.transfer] == Transfer.SWAP_PC]
        positions = listing.text.positions(indices([value.address & ~3 for value in values]))
        rows = np.flatnonzero((positions >= 0) & reachable[indices([value.start for value in values])])
        if not len(rows):
            return []
        search = lazy.code_loads.CodeLoads(listing, self._destinations, wild)
        compiled = has_prologue(listing, listing.index_around(positions[rows])).tolist()
        pairs = zip(rows.tolist(), compiled, strict=True)
        return [load for row, is_compiled in pairs for load in search.through(values[row], is_compiled)]

    def _around(self, addresses: Indices) -> Indices:
        positions = self._listing.text.positions(addresses & ~3)
        return distinct(self._listing.index_around(positions[positions >= 0]))

    def addresses(self, reachable: Flags, is_wild: bool) -> Indices:
        """Those at which an instruction or a table may start."""
        addresses = self._addresses[reachable[self._takers]]
        if is_wild:
            addresses = np.append(addresses, self._table_addresses)
        return addresses[~self._listing.is_data(addresses)]

    @cached_property
    def _table_addresses(self) -> Indices:
        code_object = self._listing.object
        stored = code_object.relocations["value"][code_object.relocations["defined"]].astype(np.int64)
        bases = distinct(self._addresses, indices([value.address for value in self._values]), stored)
        return distinct(indices(list(table_targets(code_object, bases.tolist()))))

    @cached_property
    def _in_tables(self) -> Indices:
        instructions = self._index_at(self._table_addresses)
        return instructions[instructions >= 0]

    def _dereferenced(self) -> dict[int, list[PcValue]]:
        """The stored pointers that code is seen to fetch and then to load through."""
        code_object = self._listing.object
        found: dict[int, list[PcValue]] = {}
        if len(code_object.code_pointers):
            defined = code_object.relocations[code_object.relocations["defined"]]
            stored = dict(zip(defined["offset"].tolist(), defined["value"].tolist(), strict=True))
            for value, load in zip(self._values, self._loads, strict=True):
                if value.load is not None and load and load.start in stored:
                    fetched = follow(self._listing.code, value.load, stored[load.start], value.load + 1, None)
                    if fetched and fetched.load is not None:
                        found.setdefault(stored[load.start], []).append(fetched)
        return found

    def _stored_entries(self, wild: Indices) -> Indices:
        """The pointers to what lies within the size of a function, follows a wild jump, or ends in one."""
        listing, stops, pointers = self._listing, self._destinations.stops, self.pointers
        functions = listing.functions
        owners = functions.of(pointers)
        is_inside = listing.address(pointers) < functions.addresses[owners] + functions.sizes[owners]
        returns = listing.kinds[stops[stops.searchsorted(pointers)]] == Transfer.SET_PC
        read = [value.is_read_from or value.is_variable for value in self._values]
        is_read = find(distinct(self._instructions[np.array(read, np.bool_)]), pointers) >= 0
        return indices(pointers[(is_inside | returns | (find(wild, pointers - 1) >= 0)) & ~is_read])

    def _index_at(self, addresses: Indices) -> Indices:
        return np.where(self._listing.is_data(addresses), -1, self._listing.index_at(addresses))

    def _well_formed(self, entries: Indices) -> Indices:
        """Those from which only sensible instructions lead to a jump or to the end of the program."""
        listing, stops = self._listing, self._destinations.stops
        lasts = stops[stops.searchsorted(entries)]
        firsts = entries[np.diff(lasts, prepend=-1) != 0]
        run = ranges(firsts, distinct(lasts) - firsts)
        senseless = run[is_senseless(listing.code, run)]
        is_sensible = senseless.searchsorted(entries) == senseless.searchsorted(lasts)
        return indices(entries[is_sensible & (listing.kinds[lasts] != Transfer.FILL)])
