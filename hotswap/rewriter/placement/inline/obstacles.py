"""Why a function cannot be laid out afresh: a reference into or out of it is unknown, or cannot be fixed.

Invariant: a function with no reason here is entered from outside only at its start, holds no data, and
depends on its own address only in ways that `fixups` repairs. A layout may find further obstacles.
"""

from typing import NamedTuple

import numpy as np

from hotswap.elf.records import SHT_SYMTAB
from hotswap.rewriter.analysis.control.orphans import IS_NOP, orphans
from hotswap.rewriter.analysis.control.transfers import Transfer
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.arrays import Indices, find, flagged, indices
from hotswap.rewriter.placement.inline.extents import Extents
from hotswap.rewriter.placement.inline.fixups import only_prefetches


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
        self._hold_unmarked_data(extents.strays)

        follows = functions.firsts[1:]
        falls_in = follows[flow.reachable[follows - 1] & flow.falls[follows - 1] & flow.reachable[follows]]
        self._within(np.append(falls_in, falls_in - 1), "one function runs on into the next")
        crossing = flow.targets[functions.of(flow.sources) != functions.of(flow.targets)]
        named = np.concatenate([flow.address(crossing), flow.address(flow.taken), code_object.code_pointers])
        named = np.concatenate([named, self._computed_addresses(), code_object.exported_labels])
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
            kept.append(found.address)
            is_base = found.is_variable or found.is_read_from
            if is_base and program.text.positions(indices([found.address & ~3])) >= 0:
                self._at(indices([found.address]), "code reads from it, or adds to its address")
        followed = indices([found.start for found in flow.sequences])
        starts = flow.of_kind(Transfer.GET_PC)
        self._within(
            starts[flow.reachable[starts] & (find(followed, starts) < 0)], "it reads its own address"
        )
        return indices(kept)
