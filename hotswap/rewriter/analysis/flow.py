"""Control flow: which instructions can run, and where each can go next.

Instructions are named by their index in `code`. Words that no path reaches may be data, so no later step
reads or changes them, unless they read as code and there is a way in that cannot be followed. A transfer
whose target is not known is one of three things:

- a call, which goes to a function or to an address that the code takes;
- a return, through a pair that calls link with;
- a computed jump, which makes its own function *opaque*: any of its instructions may be the target.
"""

from functools import cached_property

import numpy as np

from hotswap.elf import CodeObject
from hotswap.errors import Refused, RefusedSite
from hotswap.isa import decode, opcode_mask, scalar_effects, scan
from hotswap.rewriter.analysis.functions import Functions
from hotswap.rewriter.analysis.orphans import orphans
from hotswap.rewriter.analysis.pc_values import PcValue, constant_value, follow
from hotswap.rewriter.analysis.text import Text
from hotswap.rewriter.analysis.transfers import TRANSFERS, Transfer
from hotswap.rewriter.arrays import (
    Flags,
    Indices,
    covered,
    distinct,
    find,
    flagged,
    indices,
    looked_up,
    ranges,
)

RETURN_ADDRESS = 30  # s[30:31], by the calling convention
MOST_SCANS = 64  # each one follows branches over data that put the previous scan out of step
# All that most searches look for. They are a small part of any code, so they are picked out once.
NOTABLE = (TRANSFERS % Transfer.FILL > 0) | opcode_mask(
    "UNKNOWN|s_(clause|set_vgpr_msb|setreg.*)|v_(wmma|swmmac).*"
)
IS_NOTABLE = 16
CLASSES = (TRANSFERS | NOTABLE * IS_NOTABLE).astype(np.uint8)
ADDS_TO_A_PAIR = opcode_mask(r"s_(add|sub|lshl\d_add)_.*")


class _Labels:
    def __init__(self, flags: Flags) -> None:
        self._flags = flags

    def __contains__(self, index: object) -> bool:
        return isinstance(index, int) and bool(self._flags[index])


class Flow:
    def __init__(self, code_object: CodeObject, text: Text) -> None:
        self.object, self.text = code_object, text
        known = [code_object.functions.addresses, code_object.code_pointers, code_object.data_in_code[:, 1]]
        positions = text.positions(np.concatenate(known))
        self.forced_starts = distinct(positions[positions >= 0], text.section_starts)
        for _ in range(MOST_SCANS):
            self.code = scan(text.words, self.forced_starts)
            self.functions = Functions(code_object, text, self.code)
            self._find_transfers()
            self._find_reachable()
            missed = self._targets_inside_instructions()
            if not len(missed):
                self._refuse_overlaps()
                return
            self.forced_starts = distinct(self.forced_starts, missed)
        reason = f"code and data alternate too often to tell apart in {MOST_SCANS} passes"
        raise Refused([self.refusal(int(np.searchsorted(self.code.starts, missed[0])) - 1, reason)])

    def address(self, instructions: Indices) -> Indices:
        return self.text.addresses(self.code.starts[instructions])

    def index_at(self, addresses: Indices) -> Indices:
        """-1 where no instruction starts."""
        return find(self.code.starts, self.text.positions(addresses))

    def select(self, opcodes: Flags) -> Indices:
        """The reachable instructions with these opcodes."""
        if (opcodes & ~NOTABLE).any():
            found = np.flatnonzero(looked_up(opcodes, self.code.opcodes))
        else:
            found = self._notable.compress(opcodes.take(self._notable_opcodes))
        return found[self.reachable[found]]

    def of_kind(self, *kinds: int) -> Indices:
        """Reachable or not. Padding is not listed."""
        return self._special.compress(flagged(indices(kinds), Transfer.FILL + 1).take(self._special_kinds))

    def refusal(self, index: int, reason: str, rule: str = "control-flow") -> RefusedSite:
        at = indices([index])
        name = self.functions.name(int(self.functions.of(at)[0]))
        return RefusedSite(
            name, int(self.address(at)[0]), str(decode(self.code.words_of(index))), reason, rule
        )

    @cached_property
    def is_label(self) -> Flags:
        """Whether control can arrive other than from the instruction before."""
        labels = flagged(np.concatenate([self.targets, self.entries, self.taken]), len(self.code))
        labels[self.opaque_instructions] = True
        return labels

    def _find_transfers(self) -> None:
        """Give every transfer its target address, if it has one, whether or not it can run."""
        code = self.code
        classes = looked_up(CLASSES, code.opcodes)
        self._notable, self.kinds = np.flatnonzero(classes >= IS_NOTABLE), classes & IS_NOTABLE - 1
        self._notable_opcodes = code.opcodes.take(self._notable).astype(np.intp)
        kinds = TRANSFERS.take(self._notable_opcodes)
        self._special, self._special_kinds = self._notable.compress(kinds), kinds.compress(kinds)

        short = self.of_kind(Transfer.BRANCH, Transfer.JUMP, Transfer.CALL)
        goals = self.address(short) + 4 + 4 * code.words[code.starts[short]].astype(np.int16).astype(np.int64)
        self._follow_sequences(short, goals)
        resolved = {found.transfer: found.address for found in self.sequences if found.transfer is not None}
        for index in self.of_kind(Transfer.ADD_PC).tolist():
            distance = constant_value(decode(code.words_of(index)).operands[0], 2)
            if distance is not None:
                end = int(self.address(indices([index]))[0]) + 4 * int(code.lengths[index])
                resolved[index] = (end + distance) % (1 << 63)
        self._gateway_calls = indices([found.start for found in self.gateways])
        goals[np.searchsorted(short, self._gateway_calls)] = [found.address for found in self.gateways]

        sources = np.concatenate([short, indices(list(resolved))])
        order = np.argsort(sources, kind="stable")
        self._sources = sources[order]
        self._goals = np.concatenate([goals, indices(list(resolved.values()))])[order]
        self._targets = self.index_at(self._goals)

        # A trap that ends a function is an abort: the next function is not its continuation.
        traps = self.of_kind(Transfer.TRAP)
        aborts = traps[find(self.functions.firsts, traps + 1) >= 0]
        stops = self.of_kind(Transfer.JUMP, Transfer.SET_PC, Transfer.ADD_PC, Transfer.END)
        self._is_fill: Flags = self.kinds == Transfer.FILL
        # Of a stretch of padding, only the two ends can stop anything.
        edges = np.flatnonzero(np.diff(self._is_fill, prepend=False, append=False))
        self._stops = distinct(stops, aborts, self._gateway_calls, edges[::2], edges[1::2] - 1)
        self.falls = ~self._is_fill
        self.falls[self._stops] = False

    def _follow_sequences(self, short: Indices, goals: Indices) -> None:
        code, starts = self.code, self.of_kind(Transfer.GET_PC)
        is_call = self.kinds[short] == Transfer.CALL
        self.sequences: list[PcValue] = []
        self.gateways: list[PcValue] = []
        if len(starts):
            landings = np.concatenate([self.index_at(goals), self.functions.firsts])
            labels = _Labels(flagged(landings[landings >= 0], len(code)))
            for start, address in zip(starts.tolist(), self.address(starts).tolist(), strict=True):
                if found := follow(code, start, address + 4, start + 1, labels):
                    self.sequences.append(found)
        # A gateway adds a constant to the return address and jumps there: the call is really a jump.
        calls, callees = short[is_call], self.index_at(goals[is_call])
        adds = (callees >= 0) & ADDS_TO_A_PAIR[code.opcodes[callees]]
        for call, address, callee in np.stack([calls, self.address(calls), callees], 1)[adds].tolist():
            found = follow(code, call, address + 4, callee, ())
            is_gateway = found and (found.steps, found.transfer) == ((callee,), callee + 1)
            if found and is_gateway and self.kinds[callee + 1] == Transfer.SET_PC:
                self.gateways.append(found)

    def _find_reachable(self) -> None:
        functions = self.functions
        pointers = self.index_at(self.object.code_pointers)
        named = functions.firsts[functions.is_named] if functions.is_named.any() else functions.firsts
        self.entries = distinct(named, pointers[pointers >= 0])

        takers = [found for found in self.sequences if found.transfer is None and not found.is_read_from]
        # Where every transfer has a known target, a bare copy of the program counter can never become one.
        indirect = self.of_kind(Transfer.SET_PC, Transfer.SWAP_PC, Transfer.ADD_PC)
        self.is_closed = bool((find(self._sources, indirect) >= 0).all())
        takers = [found for found in takers if found.steps or not self.is_closed]
        self._takers = indices([found.start for found in takers])
        self._taken_addresses = indices([found.address for found in takers])
        taken = np.where(self._is_data(self._taken_addresses), -1, self.index_at(self._taken_addresses))
        sources = np.concatenate([self._sources, self._takers])
        targets = np.concatenate([self._targets, taken])
        order = np.flatnonzero(targets >= 0)
        order = order[np.argsort(sources[order], kind="stable")]

        self.opaque = indices()
        self.opaque_instructions = indices()
        pointers = pointers[pointers >= 0]
        while True:
            seeds = distinct(self.entries, pointers, self.opaque_instructions)
            self.reachable = self._reach(seeds, sources[order], targets[order])
            self.taken = distinct(taken[(taken >= 0) & self.reachable[self._takers]], pointers)
            self._sort_transfers()
            opaque = distinct(self.opaque, self._opaque_functions())
            if len(opaque) > len(self.opaque):
                self.opaque, self.opaque_instructions = opaque, self._whole_functions(opaque)
            elif len(hidden := self._hidden_entries()):
                pointers = distinct(pointers, hidden)
                self.entries = distinct(self.entries, hidden)
            else:
                return

    def _hidden_entries(self) -> Indices:
        """Unreached code that has an exported label, or that a transfer of unknown target might lead to."""
        labels = self.index_at(self.object.exported_labels)
        labels = distinct(labels[(labels >= 0) & ~self.reachable[labels]])
        if not len(labels) and not len(self.unknown_transfers):
            return indices()
        is_open = ~self.reachable & (self.kinds != Transfer.FILL)
        for gateway in self.gateways:
            is_open[gateway.steps[0] : gateway.steps[0] + 2] = False
        unreached = np.flatnonzero(is_open)
        continues = self.reachable & ~flagged(self.functions.firsts, len(self.code))
        firsts, lasts = orphans(
            self.code, unreached[~self._is_data(self.address(unreached))], self.falls, continues
        )
        exported = labels[np.searchsorted(firsts, labels, "right") > np.searchsorted(lasts, labels)]
        if len(exported) or not len(self.unknown_transfers):
            return exported
        # Those that others branch to are found from there, in the mode that they really have.
        is_target = find(distinct(self._targets), firsts) >= 0
        return firsts if is_target.all() else firsts[~is_target]

    def _reach(self, frontier: Indices, sources: Indices, targets: Indices) -> Flags:
        """Works on runs that end where control cannot fall through: a way in reaches all the rest."""
        ends = self._stops + 1
        earliest = ends.copy()
        while len(frontier):
            runs = np.searchsorted(self._stops, frontier)
            news = (np.diff(runs, prepend=-1) != 0) & (frontier < earliest[runs])
            frontier, runs = frontier[news], runs[news]
            low, high = np.searchsorted(sources, frontier), np.searchsorted(sources, earliest[runs])
            earliest[runs] = frontier
            frontier = np.sort(targets[ranges(low, high - low)])
        return covered(earliest, ends, len(self.code)) & ~self._is_fill

    def _sort_transfers(self) -> None:
        """Keep the transfers that can run, as known edges and as those whose target is unknown."""
        known = self.reachable[self._sources] & (self._targets >= 0)
        self.sources, self.targets = self._sources[known], self._targets[known]
        indirect = self.of_kind(Transfer.SET_PC, Transfer.SWAP_PC, Transfer.ADD_PC)
        unknown = distinct(indirect, self._sources[~known])
        # An opaque function may hold a gateway, whose jump is accounted for at each call of it.
        in_gateways = indices([found.transfer or 0 for found in self.gateways])
        unknown = unknown[self.reachable[unknown] & (find(self.sources, unknown) < 0)]
        self.unknown_transfers = unknown[find(distinct(in_gateways), unknown) < 0]

    def _opaque_functions(self) -> Indices:
        code, functions, unknown = self.code, self.functions, self.unknown_transfers
        jumps = unknown[(self.kinds[unknown] == Transfer.SET_PC) | (self.kinds[unknown] == Transfer.ADD_PC)]
        computed = jumps[~self.is_return(jumps)]
        # Arithmetic on a code address, or a way into the middle of a sequence, spoils what was worked out.
        has_unknown = flagged(functions.of(unknown), len(functions))
        ways_in = distinct(self.targets, self.entries, self.taken)
        spans = indices([(found.start, found.transfer or found.start) for found in self.sequences]).reshape(
            -1, 2
        )
        entered = np.diff(np.searchsorted(ways_in, spans, "right"))[:, 0] > 0
        variable = indices([(found.start, found.address) for found in self.sequences if found.is_variable])
        starts, addresses = variable.reshape(-1, 2).T
        in_code = (self.text.positions(addresses) >= 0) & ~self._is_data(addresses)
        in_code &= self.reachable[starts] & has_unknown[functions.of(starts)]
        spoiled = np.concatenate([computed, spans[entered & self.reachable[spans[:, 0]], 0], starts[in_code]])
        tables = np.searchsorted(code.starts, self.text.positions(addresses[in_code]), "right") - 1
        return distinct(functions.of(spoiled), functions.of(tables))

    def is_return(self, jumps: Indices) -> Flags:
        if not len(jumps):
            return np.zeros(0, np.bool_)
        code = self.code
        calls = self.of_kind(Transfer.CALL, Transfer.SWAP_PC)
        calls = calls[self.reachable[calls] & self.falls[calls]]
        links = code.words[code.starts[calls]] >> 16 & 0x7F
        pairs = code.words[code.starts[jumps]] & 0xFF
        in_kernel = self.functions.is_kernel[self.functions.of(jumps)]
        returns: Flags = flagged(indices(links), 256)[pairs] | ((pairs == RETURN_ADDRESS) & ~in_kernel)
        returns &= self.kinds[jumps] == Transfer.SET_PC
        # The last write of the pair on the way to the jump must not be an addition.
        pair_masks = scalar_effects(code, jumps)[0]
        undecided = np.flatnonzero(returns)
        for distance in range(1, 17):
            undecided = undecided[jumps[undecided] >= distance]
            undecided = undecided[self.falls[jumps[undecided] - distance]]
            earlier = jumps[undecided] - distance
            writes = (scalar_effects(code, earlier)[1] & pair_masks[undecided]).any(axis=1)
            returns[undecided[writes & ADDS_TO_A_PAIR[code.opcodes[earlier]]]] = False
            undecided = undecided[~writes]
        return returns

    def _whole_functions(self, rows: Indices) -> Indices:
        functions = self.functions
        sizes = functions.sizes[rows]
        ends = np.searchsorted(self.code.starts, functions.starts[rows] + (sizes + 3) // 4)
        ends = np.where(sizes > 0, np.minimum(ends, functions.ends[rows]), functions.ends[rows])
        inside = ranges(functions.firsts[rows], ends - functions.firsts[rows])
        is_code: Flags = (self.kinds[inside] != Transfer.FILL) & ~self._is_data(self.address(inside))
        return inside[is_code]

    def _is_data(self, addresses: Indices) -> Flags:
        starts, ends = np.sort(self.object.data_in_code, axis=0).T
        is_data: Flags = np.searchsorted(starts, addresses, "right") > np.searchsorted(
            ends, addresses, "right"
        )
        return is_data

    def _targets_inside_instructions(self) -> Indices:
        goals = self.text.positions(self._goals[self.reachable[self._sources] & (self._targets < 0)])
        taken = self._taken_addresses[self.reachable[self._takers]]
        taken = self.text.positions(taken[~self._is_data(taken)])
        # An address that is merely taken, and points into an instruction that runs, is not an entry.
        taken = taken[~self.reachable[np.searchsorted(self.code.starts, taken, "right") - 1]]
        positions = distinct(goals, taken)
        return positions[(positions >= 0) & (find(self.code.starts, positions) < 0)]

    def _refuse_overlaps(self) -> None:
        before = np.searchsorted(self.code.starts, self.forced_starts[1:]) - 1
        spills = self.code.starts[before] + self.code.lengths[before] > self.forced_starts[1:]
        overlapping = before[spills & self.reachable[before]].tolist()
        if overlapping:
            reason = "a branch or a symbol points into the middle of this instruction"
            raise Refused(self.refusal(index, reason) for index in overlapping)
