"""Why a function cannot be laid out afresh: a reference into or out of it is unknown, or cannot be fixed.

Invariant: a function with no reason here is entered from outside only at its start, holds no data, and
depends on its own address only in ways that `fixups` repairs. A layout may find further obstacles.
"""

from typing import NamedTuple

import numpy as np

from hotswap.elf.records import SHT_SYMTAB
from hotswap.isa import opcode_mask
from hotswap.isa.hardware import EVERY_SGPR
from hotswap.rewriter.analysis.control.orphans import IS_NOP, orphans
from hotswap.rewriter.analysis.control.pc_values import PcValue, loaded_range
from hotswap.rewriter.analysis.control.transfers import Transfer
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.analysis.queries import is_live
from hotswap.rewriter.arrays import Indices, find, flagged, indices
from hotswap.rewriter.placement.inline.extents import Extents
from hotswap.rewriter.placement.inline.fixups import only_prefetches

# What comes directly before `s_endpgm`. None of it reads an SGPR.
IS_FAREWELL = opcode_mask("s_(nop|sendmsg)")
LONGEST_FAREWELL = 8


def _may_be_read(found: PcValue) -> bool:
    return not found.steps and not found.prefetches and found.transfer is None


class Obstacle(NamedTuple):
    functions: Indices
    reason: str


class Obstacles:
    def __init__(self, program: Program, extents: Extents) -> None:
        self._program = program
        self.reasons: dict[int, str] = {}  # the first that was found for each function
        flow, functions, code_object = program.flow, program.functions, program.object

        self._add(flow.opaque, "it has a computed jump")
        self._add(np.flatnonzero(~functions.is_named), "no symbol says where it starts")
        self._at(code_object.data_in_code[:, 0], "it holds data")
        self._at(code_object.data_in_code[:, 1] - 1, "it holds data")
        self._within(
            indices([end for call in flow.gateways for end in (call.start, *call.steps)]), "it has a gateway"
        )
        unknown = flow.unknown_transfers
        self._within(unknown[flow.kinds[unknown] <= Transfer.CALL], "it branches out of the object's code")
        self._within(
            flow.select(np.arange(len(IS_NOP)) == 0), "an unknown instruction may depend on its address"
        )
        self._within(flow.contested, "code reads from it, or adds to its address")
        self._within(flow.observed_calls, "the address that one of its calls leaves is used as a value")
        self._hold_unmarked_data(extents.strays)
        self._hold_unnamed_functions(extents)

        follows = functions.firsts[1:]
        falls_in = follows[flow.reachable[follows - 1] & flow.falls[follows - 1] & flow.reachable[follows]]
        self._within(np.append(falls_in, falls_in - 1), "one function runs on into the next")
        crossing = flow.targets[functions.of(flow.sources) != functions.of(flow.targets)]
        named = np.concatenate([flow.address(crossing), flow.address(flow.taken), code_object.code_pointers])
        named = np.concatenate([named, self._computed_addresses(), code_object.exported_labels])
        named = np.concatenate([named, self._jumped_to_and_kept()])
        named = named[program.text.positions(named & ~3) >= 0]
        is_entry = find(functions.addresses, named) >= 0
        self._at(named[~is_entry], "something outside points into the middle of it")
        # Those that must still work when entered at their old address.
        self.is_referenced = flagged(functions.at(named[is_entry]), len(functions)) | ~functions.is_kernel
        self.can_name_copies = any(section.type == SHT_SYMTAB for section in code_object.sections)

    def _add(self, functions: Indices, reason: str) -> None:
        for function in set(functions.tolist()):
            self.reasons.setdefault(function, reason)

    def _within(self, instructions: Indices, reason: str) -> None:
        self._add(self._program.functions.of(instructions), reason)

    def _at(self, addresses: Indices, reason: str) -> None:
        self._add(self._program.functions.at(addresses), reason)

    def _hold_unmarked_data(self, strays: Indices) -> None:
        """Dead code can move with its function. Anything else is taken for data, which never moves."""
        if len(strays):
            code, flow = self._program.code, self._program.flow
            unreached = np.flatnonzero(~flow.reachable & (flow.kinds != Transfer.FILL))
            firsts, lasts = orphans(code, unreached, flow.falls, flow.reachable)
            is_code = np.searchsorted(firsts, strays, "right") > np.searchsorted(lasts, strays)
            self._within(strays[~is_code], "it holds words that may be data")
            # With arithmetic that is not followed, a function may read any of its own words.
            readers = indices([found.start for found in flow.sequences if _may_be_read(found)])
            is_read = flagged(self._program.functions.of(readers), len(self._program.functions))
            self._within(
                strays[is_read[self._program.functions.of(strays)]], "it holds words that may be data"
            )

    def _hold_unnamed_functions(self, extents: Extents) -> None:
        """Code past the size of a symbol is another function, to which a wild transfer may lead."""
        functions = self._program.functions
        if self._program.flow.is_wild:
            is_longer = (functions.sizes > 0) & (4 * (extents.ends - extents.starts) > functions.sizes + 3)
            self._add(np.flatnonzero(is_longer), "code with no symbol follows it")

    def _jumped_to_and_kept(self) -> Indices:
        """The addresses that a function computes to jump within itself, and that must keep their value."""
        program, functions = self._program, self._program.functions
        jumps = [found for found in program.flow.sequences if found.transfer is not None]
        transfers = indices([found.transfer or 0 for found in jumps])
        addresses = indices([found.address for found in jumps])
        is_inner = program.flow.reachable[transfers] & (functions.at(addresses) == functions.of(transfers))
        is_entry = find(functions.addresses, addresses) >= 0
        is_relinked = program.flow.kinds[transfers] == Transfer.SWAP_PC
        is_relinked &= program.code.sdst(transfers) == program.code.ssrc0(transfers)
        is_kept = is_inner & is_entry
        for row in np.flatnonzero(is_inner & ~is_entry & ~is_relinked).tolist():
            jump, pair = int(transfers[row]), jumps[row].pair.mask
            is_kept[row] = not self._leaves_kernel(jump, pair) and is_live(program, jump, pair)
        return indices(addresses[is_kept])

    def _leaves_kernel(self, jump: int, pair: int) -> bool:
        """Whether the wave then ends with the pair unread. Most long jumps do, which spares the data flow."""
        flow = self._program.flow
        row = int(find(flow.sources, indices([jump]))[0])
        if row < 0 or flow.falls[jump] or pair & ~EVERY_SGPR:
            return False
        first = int(flow.targets[row])
        is_farewell = IS_FAREWELL[flow.code.opcodes[first : first + LONGEST_FAREWELL]]
        return bool(flow.kinds[first + is_farewell.argmin()] == Transfer.END)

    def _computed_addresses(self) -> Indices:
        """Those that code computes and may read or keep. Using one as a base pins its function."""
        program, flow = self._program, self._program.flow
        kept = []
        for found in flow.sequences:
            if found.transfer is not None or not flow.reachable[found.start]:
                continue
            # Such a copy keeps its old value, which is right for data and cannot be used to reach code.
            is_bare = not found.steps and bool(found.prefetches or not found.is_read_from)
            if (is_bare and flow.is_closed) or only_prefetches(program, found):
                continue
            if found.prefetches:
                self._within(indices([found.start]), "the address that it prefetches from has another use")
            kept += [found.address, loaded_range(program.code, found).start]
            is_base = found.is_variable or found.is_read_from
            if is_base and program.text.positions(indices([found.address & ~3])) >= 0:
                self._at(indices([found.address]), "code reads from it, or adds to its address")
        followed = indices([found.start for found in flow.sequences])
        starts = flow.of_kind(Transfer.GET_PC)
        self._within(
            starts[flow.reachable[starts] & (find(followed, starts) < 0)], "it reads its own address"
        )
        return indices(kept)
