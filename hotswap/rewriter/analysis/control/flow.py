"""Control flow: which instructions can run, and where each can go next.

Instructions are named by their index in `code`. Words that no path reaches may be data, so no later step
reads or changes them, unless they read as code and there is a way in that cannot be followed. A transfer
whose target is not known is one of three things:

- a call, which goes to a function or to an address that the code takes;
- a return, through a pair that is shown to hold a link;
- a computed jump, which makes its own function *opaque*: any of its instructions may be the target.
"""

from functools import cached_property

import numpy as np

from hotswap.elf import CodeObject
from hotswap.errors import Refused
from hotswap.rewriter.analysis.control.computed_jumps import unbounded_functions
from hotswap.rewriter.analysis.control.destinations import Destinations, find_destinations
from hotswap.rewriter.analysis.control.listing import Listing
from hotswap.rewriter.analysis.control.reachability import Reachability, find_reachable
from hotswap.rewriter.analysis.control.text import Text
from hotswap.rewriter.arrays import Flags, Indices, distinct, find, flagged

MOST_SCANS = 64  # each one follows branches over data that put the previous scan out of step


class Flow:
    """A listing with its destinations and reachability, under one name. None of it changes once found."""

    def __init__(self, listing: Listing, destinations: Destinations, found: Reachability) -> None:
        self._listing = listing
        self.object, self.text, self.code = listing.object, listing.text, listing.code
        self.functions, self.kinds = listing.functions, listing.kinds
        self.forced_starts = listing.forced_starts
        self.address, self.index_at = listing.address, listing.index_at
        self.of_kind, self.refusal = listing.of_kind, listing.refusal

        self.falls = destinations.falls
        self.sequences, self.gateways = destinations.pc_values, destinations.gateways

        self.reachable, self.entries, self.taken = found.reachable, found.entries, found.taken
        self.sources, self.targets = found.edges
        self.unknown_transfers, self.is_closed = found.unknown_transfers, found.is_closed
        self.opaque, self.opaque_instructions = found.opaque, found.opaque_instructions
        self.unbounded = unbounded_functions(listing, self.opaque_instructions)
        self._returns, self.observed_calls = found.links.returns, found.links.observed_calls
        self.is_wild, self.contested = found.is_wild, found.contested
        self.skipping_calls = found.skipping_calls

    def select(self, opcodes: Flags) -> Indices:
        """The reachable instructions with these opcodes."""
        found = self._listing.with_opcodes(opcodes)
        return found[self.reachable[found]]

    def is_return(self, jumps: Indices) -> Flags:
        return find(self._returns, jumps) >= 0

    @cached_property
    def is_label(self) -> Flags:
        """Whether control can arrive other than from the instruction before."""
        labels = flagged(np.concatenate([self.targets, self.entries, self.taken]), len(self.code))
        labels[self.opaque_instructions] = True
        labels[self.contested] = labels[self.contested + 1] = True
        return labels


def find_flow(code_object: CodeObject, text: Text) -> Flow:
    """Data among the code can put a scan out of step, so it is repeated until every way in is a start."""
    known = [code_object.functions.addresses, code_object.code_pointers, code_object.data_in_code[:, 1]]
    positions = text.positions(np.concatenate(known))
    forced_starts = distinct(positions[positions >= 0], text.section_starts)
    for _ in range(MOST_SCANS):
        listing = Listing(code_object, text, forced_starts)
        destinations = find_destinations(listing)
        found = find_reachable(listing, destinations)
        if not len(found.unscanned):
            _refuse_overlaps(listing, found.reachable)
            return Flow(listing, destinations, found)
        forced_starts = distinct(forced_starts, found.unscanned)
    reason = f"code and data alternate too often to tell apart in {MOST_SCANS} passes"
    raise Refused([listing.refusal(int(listing.index_around(found.unscanned)[0]), reason)])


def _refuse_overlaps(listing: Listing, reachable: Flags) -> None:
    code, starts = listing.code, listing.forced_starts[1:]
    before = np.searchsorted(code.starts, starts) - 1
    spills = code.starts[before] + code.lengths[before] > starts
    if overlapping := before[spills & reachable[before]].tolist():
        reason = "a branch or a symbol points into the middle of this instruction"
        raise Refused(listing.refusal(index, reason) for index in overlapping)
