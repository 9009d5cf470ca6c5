"""Tells returns from computed jumps. One of those makes its function *opaque*: it may land anywhere there."""

import numpy as np

from hotswap.isa import scalar_effects
from hotswap.isa.hardware import RETURN_ADDRESS
from hotswap.rewriter.analysis.control.destinations import ADDS_TO_A_PAIR, Destinations
from hotswap.rewriter.analysis.control.listing import Listing
from hotswap.rewriter.analysis.control.transfers import Transfer
from hotswap.rewriter.arrays import Flags, Indices, distinct, flagged, indices, ranges

LOOK_BACK = 16  # instructions before a jump


def is_return(listing: Listing, falls: Flags, reachable: Flags, jumps: Indices) -> Flags:
    """Whether each goes through a pair that calls link with, to which nothing has just been added."""
    if not len(jumps):
        return np.zeros(0, np.bool_)
    code, functions = listing.code, listing.functions
    calls = listing.of_kind(Transfer.CALL, Transfer.SWAP_PC)
    is_link = flagged(code.sdst(calls[reachable[calls] & falls[calls]]), 256)
    pairs, in_kernel = code.ssrc0(jumps), functions.is_kernel[functions.of(jumps)]
    returns: Flags = is_link[pairs] | ((pairs == RETURN_ADDRESS.index) & ~in_kernel)
    returns &= listing.kinds[jumps] == Transfer.SET_PC

    pair_masks = scalar_effects(code, jumps)[0]
    undecided = np.flatnonzero(returns)
    for distance in range(1, LOOK_BACK + 1):
        undecided = undecided[jumps[undecided] >= distance]
        undecided = undecided[falls[jumps[undecided] - distance]]
        earlier = jumps[undecided] - distance
        writes = (scalar_effects(code, earlier)[1] & pair_masks[undecided]).any(axis=1)
        returns[undecided[writes & ADDS_TO_A_PAIR[code.opcodes[earlier]]]] = False
        undecided = undecided[~writes]
    return returns


def opaque_functions(
    listing: Listing, destinations: Destinations, reachable: Flags, unknown: Indices, ways_in: Indices
) -> Indices:
    """`unknown` are the transfers whose destination is not known, and `ways_in` all labels and entries."""
    functions, values = listing.functions, destinations.pc_values
    jumps = unknown[np.isin(listing.kinds[unknown], (Transfer.SET_PC, Transfer.ADD_PC))]
    computed = jumps[~is_return(listing, destinations.falls, reachable, jumps)]

    # A way into the middle of the arithmetic spoils the address that was worked out.
    starts = indices([value.start for value in values])
    ends = indices([value.transfer or value.start for value in values])
    is_entered = np.searchsorted(ways_in, ends, "right") > np.searchsorted(ways_in, starts, "right")
    entered = starts[is_entered & reachable[starts]]

    # So does adding something unknown to a code address, in a function that may then jump there.
    addresses = indices([value.address for value in values])
    positions = listing.text.positions(addresses)
    is_table = np.array([value.is_variable for value in values], np.bool_)
    is_table &= (positions >= 0) & ~listing.is_data(addresses) & reachable[starts]
    is_table &= flagged(functions.of(unknown), len(functions))[functions.of(starts)]
    tables = listing.index_around(positions[is_table])
    return distinct(functions.of(np.concatenate([computed, entered, starts[is_table], tables])))


def whole_functions(listing: Listing, rows: Indices) -> Indices:
    """Their instructions, up to the size that the symbol gives, less padding and named data."""
    functions = listing.functions
    sizes = functions.sizes[rows]
    ends = np.searchsorted(listing.code.starts, functions.starts[rows] + (sizes + 3) // 4)
    ends = np.where(sizes > 0, np.minimum(ends, functions.ends[rows]), functions.ends[rows])
    inside = ranges(functions.firsts[rows], ends - functions.firsts[rows])
    is_code: Flags = (listing.kinds[inside] != Transfer.FILL) & ~listing.is_data(listing.address(inside))
    return inside[is_code]
