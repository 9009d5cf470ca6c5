"""Which instructions can run.

The search starts from entries and follows known destinations. What it finds may show further ways in: an
opaque function, or code that only a pointer leads to. It is then repeated with those too. The ways in only
ever grow, so this ends.
"""

from typing import NamedTuple

import numpy as np

from hotswap.rewriter.analysis.control.computed_jumps import opaque_functions, whole_functions
from hotswap.rewriter.analysis.control.destinations import Destinations
from hotswap.rewriter.analysis.control.listing import Listing
from hotswap.rewriter.analysis.control.orphans import orphans
from hotswap.rewriter.analysis.control.transfers import Transfer
from hotswap.rewriter.arrays import Flags, Indices, covered, distinct, find, flagged, indices, ranges

INDIRECT = (Transfer.SET_PC, Transfer.SWAP_PC, Transfer.ADD_PC)


class Edges(NamedTuple):
    """From instructions, in ascending order, to instructions."""

    sources: Indices
    targets: Indices


class TakenAddresses(NamedTuple):
    """A row for each address that code computes and keeps, so that it may later be jumped to."""

    takers: Indices
    addresses: Indices
    instructions: Indices  # -1 for data, or where none starts


class Reachability(NamedTuple):
    reachable: Flags
    entries: Indices  # where control may come from outside the object
    taken: Indices  # instructions whose address is kept, in a register or in data
    edges: Edges  # the transfers that can run and whose destination is known
    unknown_transfers: Indices  # the others that can run
    opaque: Indices  # functions
    opaque_instructions: Indices
    is_closed: bool  # every transfer has a known destination
    unscanned: Indices  # positions that control may reach, but at which this listing starts no instruction


def find_reachable(listing: Listing, destinations: Destinations) -> Reachability:
    functions = listing.functions
    pointers = listing.index_at(listing.object.code_pointers)
    pointers = pointers[pointers >= 0]
    named = functions.firsts[functions.is_named] if functions.is_named.any() else functions.firsts
    entries = distinct(named, pointers)
    is_closed = bool((find(destinations.transfers, listing.of_kind(*INDIRECT)) >= 0).all())
    kept = _taken_addresses(listing, destinations, is_closed)
    leads = _leads(destinations, kept)

    opaque = opaque_instructions = indices()
    while True:
        reachable = _reach(listing, destinations.stops, distinct(entries, opaque_instructions), leads)
        taken = distinct(kept.instructions[(kept.instructions >= 0) & reachable[kept.takers]], pointers)
        edges, unknown = _sort_transfers(listing, destinations, reachable)
        ways_in = distinct(edges.targets, entries, taken)
        now_opaque = distinct(opaque, opaque_functions(listing, destinations, reachable, unknown, ways_in))
        if len(now_opaque) > len(opaque):
            opaque, opaque_instructions = now_opaque, whole_functions(listing, now_opaque)
        elif len(hidden := _hidden_entries(listing, destinations, reachable, unknown)):
            pointers, entries = distinct(pointers, hidden), distinct(entries, hidden)
        else:
            unscanned = _unscanned(listing, destinations, kept, reachable)
            return Reachability(
                reachable, entries, taken, edges, unknown, opaque, opaque_instructions, is_closed, unscanned
            )


def _taken_addresses(listing: Listing, destinations: Destinations, is_closed: bool) -> TakenAddresses:
    values = [value for value in destinations.pc_values if value.transfer is None and not value.is_read_from]
    if is_closed:  # A bare copy of the program counter can then never become a destination.
        values = [value for value in values if value.steps]
    addresses = indices([value.address for value in values])
    instructions = np.where(listing.is_data(addresses), -1, listing.index_at(addresses))
    return TakenAddresses(indices([value.start for value in values]), addresses, instructions)


def _leads(destinations: Destinations, kept: TakenAddresses) -> Edges:
    """If the source of one of these can run, so can its target."""
    sources = np.concatenate([destinations.transfers, kept.takers])
    targets = np.concatenate([destinations.instructions, kept.instructions])
    order = np.flatnonzero(targets >= 0)
    order = order[np.argsort(sources[order], kind="stable")]
    return Edges(sources[order], targets[order])


def _reach(listing: Listing, stops: Indices, frontier: Indices, leads: Edges) -> Flags:
    """Works on runs that end where control cannot fall through: a way in reaches all the rest of its run."""
    ends = stops + 1
    earliest = ends.copy()  # the first instruction reached in each run
    while len(frontier):
        runs = np.searchsorted(stops, frontier)
        is_new = (np.diff(runs, prepend=-1) != 0) & (frontier < earliest[runs])
        frontier, runs = frontier[is_new], runs[is_new]
        low, high = np.searchsorted(leads.sources, frontier), np.searchsorted(leads.sources, earliest[runs])
        earliest[runs] = frontier
        frontier = np.sort(leads.targets[ranges(low, high - low)])
    reachable: Flags = covered(earliest, ends, len(listing.code)) & (listing.kinds != Transfer.FILL)
    return reachable


def _sort_transfers(listing: Listing, destinations: Destinations, reachable: Flags) -> tuple[Edges, Indices]:
    """The transfers that can run: those with a known destination, and the others."""
    is_known = reachable[destinations.transfers] & (destinations.instructions >= 0)
    edges = Edges(destinations.transfers[is_known], destinations.instructions[is_known])
    unknown = distinct(listing.of_kind(*INDIRECT), destinations.transfers[~is_known])
    unknown = unknown[reachable[unknown] & (find(edges.sources, unknown) < 0)]
    # An opaque function may hold a gateway, whose jump is accounted for at each call of it.
    in_gateways = distinct(indices([gateway.transfer or 0 for gateway in destinations.gateways]))
    return edges, unknown[find(in_gateways, unknown) < 0]


def _hidden_entries(
    listing: Listing, destinations: Destinations, reachable: Flags, unknown_transfers: Indices
) -> Indices:
    """Unreached code that has an exported label, or that a transfer of unknown destination might lead to."""
    labels = listing.index_at(listing.object.exported_labels)
    labels = distinct(labels[(labels >= 0) & ~reachable[labels]])
    if not len(labels) and not len(unknown_transfers):
        return indices()
    is_open = ~reachable & (listing.kinds != Transfer.FILL)
    for gateway in destinations.gateways:
        is_open[gateway.steps[0] : gateway.steps[0] + 2] = False
    unreached = np.flatnonzero(is_open)
    unreached = unreached[~listing.is_data(listing.address(unreached))]
    continues = reachable & ~flagged(listing.functions.firsts, len(listing.code))
    firsts, lasts = orphans(listing.code, unreached, destinations.falls, continues)
    exported = labels[np.searchsorted(firsts, labels, "right") > np.searchsorted(lasts, labels)]
    if len(exported) or not len(unknown_transfers):
        return exported
    # Those that others branch to are found from there, in the mode that they really have.
    is_target = find(distinct(destinations.instructions), firsts) >= 0
    return firsts if is_target.all() else firsts[~is_target]


def _unscanned(
    listing: Listing, destinations: Destinations, kept: TakenAddresses, reachable: Flags
) -> Indices:
    is_missed = reachable[destinations.transfers] & (destinations.instructions < 0)
    jumped_to = listing.text.positions(destinations.addresses[is_missed])
    addresses = kept.addresses[reachable[kept.takers]]
    taken = listing.text.positions(addresses[~listing.is_data(addresses)])
    # An address that is merely taken, and points into an instruction that runs, is not an entry.
    positions = distinct(jumped_to, taken[~reachable[listing.index_around(taken)]])
    return positions[(positions >= 0) & (find(listing.code.starts, positions) < 0)]
