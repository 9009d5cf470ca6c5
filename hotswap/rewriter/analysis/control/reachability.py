"""Which instructions can run.

The search starts from entries and follows known destinations. What it finds may show further ways in: an
opaque function, or code that only a pointer leads to. It is then repeated with those too. The ways in only
ever grow, so this ends.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hotswap import lazy
from hotswap.rewriter.analysis.control.computed_jumps import opaque_functions, whole_functions
from hotswap.rewriter.analysis.control.destinations import Destinations
from hotswap.rewriter.analysis.control.links import Links, find_links
from hotswap.rewriter.analysis.control.listing import Listing
from hotswap.rewriter.analysis.control.orphans import is_senseless, orphans
from hotswap.rewriter.analysis.control.pc_values import PcValue, follow, loaded_range
from hotswap.rewriter.analysis.control.references import References, has_prologue
from hotswap.rewriter.analysis.control.transfers import Transfer
from hotswap.rewriter.arrays import Flags, Indices, covered, distinct, find, flagged, indices, ranges

if TYPE_CHECKING:
    from hotswap.rewriter.analysis.control.dry_run.walk import Paths

INDIRECT = (Transfer.SET_PC, Transfer.SWAP_PC, Transfer.ADD_PC)


class Edges(NamedTuple):
    """From instructions, in ascending order, to instructions."""

    sources: Indices
    targets: Indices


class Reachability(NamedTuple):
    reachable: Flags
    entries: Indices  # where control may come from outside the object
    taken: Indices  # instructions whose address is kept, in a register or in data
    edges: Edges  # the transfers that can run and whose destination is known
    unknown_transfers: Indices  # the others that can run
    links: Links
    opaque: Indices  # functions
    opaque_instructions: Indices
    contested: Indices  # instructions that may run, and that a load may read: they must not change
    skipping_calls: Indices  # those that come back past the words that follow them
    is_closed: bool  # every transfer has a known destination
    is_wild: bool  # some transfer that can run is *wild*: it has no known destination, and is no return
    unscanned: Indices  # positions that control may reach, but at which this listing starts no instruction


def find_reachable(listing: Listing, destinations: Destinations) -> Reachability:
    rough = found = _search(listing, destinations, indices(), None)
    if not len(rough.contested):
        return rough
    if (paths := lazy.dry_run.follow_paths(listing, rough.entries)) is None:
        return rough
    idle = indices()
    while True:
        idle = distinct(idle, found.contested[~paths.has_run[found.contested]])
        found = _search(listing, destinations, idle, paths)
        if paths.has_run[found.contested].all():
            return found if _is_cut_off(destinations, found, idle) else rough


def _is_cut_off(destinations: Destinations, found: Reachability, idle: Indices) -> bool:
    """Whether only calls lead into `idle`, and what follows it then keeps its place, to be returned to."""
    is_entered = found.reachable[idle - 1] & destinations.falls[idle - 1]
    ends = idle[find(idle, idle + 1) < 0] + 1
    resumed = ends[ends.searchsorted(idle[is_entered], "right")]
    return bool(
        (find(idle, found.edges.targets) < 0).all()
        and (find(found.links.observed_calls, idle[is_entered] - 1) >= 0).all()
        and (find(found.opaque_instructions, resumed) >= 0).all()
    )


def _search(
    listing: Listing, destinations: Destinations, idle: Indices, paths: "Paths | None"
) -> Reachability:
    """`idle` are instructions that `paths` shows never to run."""
    functions, falls = listing.functions, destinations.falls
    is_closed = bool((find(destinations.transfers, listing.of_kind(*INDIRECT)) >= 0).all())
    link_values: dict[int, PcValue] = {}
    references = References(listing, destinations, is_closed, ())
    leads = _leads(destinations, references)
    named = functions.firsts[functions.is_named] if functions.is_named.any() else functions.firsts

    # Ways into words that are shown to be code, and into those that only read as code.
    pointed = references.pointers[has_prologue(listing, references.pointers)]
    guessed = opaque = opaque_instructions = indices()
    opaque_size = 0  # in instructions, with those that may be data
    while True:
        shown = reachable = _reach(listing, destinations.stops, distinct(named, pointed), leads)
        if len(guessed) or len(opaque):
            starts = distinct(named, pointed, guessed, opaque_instructions)
            reachable = _reach(listing, destinations.stops, starts, leads)
        shown[idle] = reachable[idle] = False
        edges, unknown = _sort_transfers(listing, destinations, reachable)
        taken = distinct(references.kept(reachable), pointed, guessed)
        apart = taken[~(reachable & falls)[taken - 1]] if len(taken) else taken
        links = find_links(listing, destinations, reachable, distinct(named, apart), unknown)
        wild = unknown[(find(links.returns, unknown) < 0) & (listing.kinds[unknown] > Transfer.CALL)]

        if followed := _follow_links(listing, edges, links.data_calls, link_values):
            link_values |= followed
            references = References(listing, destinations, is_closed, link_values.values())
        found = _without(references.code(reachable, wild), idle)
        if len(found := found[~shown[found] & (listing.kinds[found] != Transfer.FILL)]):
            pointed = distinct(pointed, found)
            continue
        if len(wild):
            taken = distinct(taken, references.callable(reachable))
        data = references.data(shown, reachable)
        if paths:
            data = distinct(data[~paths.has_run[data]], references.tables_at(paths.loose, shown))
        ways_in = distinct(edges.targets, named, taken)
        # An observed link may be what a wild transfer goes to, after any arithmetic.
        callers = functions.of(links.observed_calls) if len(wild) else indices()
        now_opaque = opaque_functions(listing, destinations, reachable, wild, ways_in)
        now_opaque = distinct(opaque, now_opaque, callers)
        whole = whole_functions(listing, now_opaque, wild)
        if len(now_opaque) > len(opaque) or len(whole) > opaque_size:
            opaque, opaque_size = now_opaque, max(opaque_size, len(whole))
            opaque_instructions = distinct(opaque_instructions, _without(whole, distinct(data, idle)))
            continue
        # Adopted even if nothing can call it: a trampoline may make a call wild for a second rewrite.
        uncalled = indices() if is_closed else np.flatnonzero(~reachable & (listing.kinds != Transfer.FILL))
        uncalled = _without(uncalled[has_prologue(listing, uncalled)], idle)
        uncalled = uncalled[(find(data, uncalled) < 0) & ~listing.is_data(listing.address(uncalled))]
        if len(uncalled):
            pointed = distinct(pointed, uncalled)
            continue
        may_enter = bool(len(wild)) or references.has_readable_pointers
        hidden, doubtful = _hidden_entries(listing, destinations, reachable, data, bool(len(wild)), may_enter)
        hidden, doubtful = _without(hidden, idle), _without(doubtful, idle)
        if len(hidden):
            is_sure = has_prologue(listing, hidden)
            pointed = distinct(pointed, hidden[is_sure])
            guessed = guessed if is_sure.any() else distinct(guessed, hidden)
            continue
        if not len(wild):
            doubtful = doubtful[find(references.only_stored, doubtful) >= 0]
        if len(doubtful):
            guessed = distinct(guessed, doubtful)
            continue
        unbounded, loaded = links.data_calls, references.loaded(shown, reachable, wild)
        if paths:
            unbounded = unbounded[find(paths.loose_functions, functions.of(unbounded)) >= 0]
            loaded = distinct(loaded, paths.loaded)
        after_calls = _read_after(listing, destinations, unbounded, ways_in, link_values)
        contested = distinct(data, after_calls, loaded)
        return Reachability(
            reachable=reachable,
            entries=distinct(named, pointed, guessed, references.pointers[reachable[references.pointers]]),
            taken=taken,
            edges=edges,
            unknown_transfers=unknown,
            links=links,
            opaque=opaque,
            opaque_instructions=opaque_instructions,
            contested=contested[reachable[contested]],
            skipping_calls=links.observed_calls[find(idle, links.observed_calls + 1) >= 0],
            is_closed=is_closed,
            is_wild=bool(len(wild)),
            unscanned=_unscanned(listing, destinations, references, reachable, bool(len(wild))),
        )


def _without(instructions: Indices, others: Indices) -> Indices:
    return instructions[find(others, instructions) < 0]


def _leads(destinations: Destinations, references: References) -> Edges:
    """If the source of one of these can run, so can its target."""
    takers, functions = references.taken_functions()
    sources = np.concatenate([destinations.transfers, takers])
    targets = np.concatenate([destinations.instructions, functions])
    order = np.flatnonzero(targets >= 0)
    order = order[np.argsort(sources[order], kind="stable")]
    return Edges(sources[order], targets[order])


def _follow_links(
    listing: Listing, edges: Edges, calls: Indices, known: dict[int, PcValue]
) -> dict[int, PcValue]:
    """For more of these calls, the address that the callee makes of the link and loads from."""
    found = {}
    for call, row, address in np.stack(
        [calls, find(edges.sources, calls), listing.address(calls)], 1
    ).tolist():
        if row >= 0 and call not in known:
            value = follow(listing.code, call, address + 4, int(edges.targets[row]), None)
            if value and value.load is not None:
                found[call] = value
    return found


def _read_after(
    listing: Listing, destinations: Destinations, calls: Indices, ways_in: Indices, known: dict[int, PcValue]
) -> Indices:
    """What follows each call up to a stop or a way in, unless its link is seen to lead out of the code."""
    loaded = indices([loaded_range(listing.code, value).start & ~3 for value in known.values()])
    elsewhere = distinct(indices(list(known))[listing.text.positions(loaded) < 0])
    firsts = calls[find(elsewhere, calls) < 0] + 1
    if not len(firsts):
        return firsts
    bounds = distinct(destinations.stops + 1, ways_in)
    return ranges(firsts, bounds[bounds.searchsorted(firsts, "right")] - firsts)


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
    listing: Listing,
    destinations: Destinations,
    reachable: Flags,
    data: Indices,
    is_wild: bool,
    may_enter: bool,
) -> tuple[Indices, Indices]:
    """Unreached code that has an exported label, or that a wild transfer might lead to.

    The second result is the entries of such code among `data`, the words that a load may read.
    """
    labels = listing.index_at(listing.object.exported_labels)
    labels = distinct(labels[(labels >= 0) & ~reachable[labels]])
    if not len(labels) and not may_enter:
        return indices(), indices()
    is_open = ~reachable & (listing.kinds != Transfer.FILL)
    for gateway in destinations.gateways:
        is_open[gateway.steps[0] : gateway.steps[0] + 2] = False
    unreached = np.flatnonzero(is_open)
    unreached = unreached[~listing.is_data(listing.address(unreached))]
    if is_wild and len(compiled := unreached[has_prologue(listing, unreached)]):
        return compiled, indices()
    # Code may follow data with nothing between them.
    unreached = unreached[~is_senseless(listing.code, unreached)]
    continues = reachable & ~flagged(listing.functions.firsts, len(listing.code))
    firsts, lasts = orphans(listing.code, unreached, destinations.falls, continues)
    exported = labels[np.searchsorted(firsts, labels, "right") > np.searchsorted(lasts, labels)]
    exported = exported[find(data, exported) < 0]
    if len(exported):
        return exported, indices()
    # Those that others branch to are found from there, in the mode that they really have.
    is_target = find(distinct(destinations.instructions), firsts) >= 0
    firsts = firsts if is_target.all() else firsts[~is_target]
    is_data = find(data, firsts) >= 0
    return firsts[~is_data] if is_wild else indices(), firsts[is_data]


def _unscanned(
    listing: Listing, destinations: Destinations, references: References, reachable: Flags, is_wild: bool
) -> Indices:
    is_missed = reachable[destinations.transfers] & (destinations.instructions < 0)
    jumped_to = listing.text.positions(destinations.addresses[is_missed])
    taken = listing.text.positions(references.addresses(reachable, is_wild))
    # An address that is merely taken, and points into an instruction that runs, is not an entry.
    positions = distinct(jumped_to, taken[~reachable[listing.index_around(taken)]])
    return positions[(positions >= 0) & (find(listing.code.starts, positions) < 0)]
