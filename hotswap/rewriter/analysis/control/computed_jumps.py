"""A computed jump makes its function *opaque*: it may land anywhere there."""

import numpy as np

from hotswap.rewriter.analysis.control.destinations import Destinations
from hotswap.rewriter.analysis.control.listing import Listing
from hotswap.rewriter.analysis.control.transfers import Transfer
from hotswap.rewriter.arrays import Flags, Indices, distinct, flagged, indices, ranges


def opaque_functions(
    listing: Listing, destinations: Destinations, reachable: Flags, unknown: Indices, ways_in: Indices
) -> Indices:
    """`unknown` are the transfers of unknown destination but for returns, and `ways_in` all labels."""
    functions, values = listing.functions, destinations.pc_values
    computed = unknown[np.isin(listing.kinds[unknown], (Transfer.SET_PC, Transfer.ADD_PC))]

    # A way into the middle of the arithmetic spoils the address that was worked out.
    starts = indices([value.start for value in values])
    ends = indices([value.transfer or value.start for value in values])
    is_entered = np.searchsorted(ways_in, ends, "right") > np.searchsorted(ways_in, starts, "right")
    entered = starts[is_entered & reachable[starts]]

    # So does adding something unknown to a code address, in a function that may then jump there.
    addresses = indices([value.address for value in values])
    positions = listing.text.positions(addresses)
    is_table = np.array([value.is_variable and not value.is_read_from for value in values], np.bool_)
    is_table &= (positions >= 0) & ~listing.is_data(addresses) & reachable[starts]
    is_table &= flagged(functions.of(unknown), len(functions))[functions.of(starts)]
    tables = listing.index_around(positions[is_table])
    return distinct(functions.of(np.concatenate([computed, entered, starts[is_table], tables])))


def unbounded_functions(listing: Listing, instructions: Indices) -> Indices:
    """Those that hold one of the instructions past the size that their symbol gives, if it gives any."""
    functions = listing.functions
    owners = functions.of(instructions)
    return distinct(
        owners[listing.address(instructions) >= functions.addresses[owners] + functions.sizes[owners]]
    )


def whole_functions(listing: Listing, rows: Indices, wild: Indices) -> Indices:
    """Their instructions, less padding and named data.

    They end at the size that the symbol gives, unless one of the `wild` transfers is a jump that lies past
    it, in code that has lost its own symbol.
    """
    functions = listing.functions
    jumps = wild[listing.kinds[wild] != Transfer.SWAP_PC]
    sizes = np.where(np.isin(rows, unbounded_functions(listing, jumps)), 0, functions.sizes[rows])
    ends = np.searchsorted(listing.code.starts, functions.starts[rows] + (sizes + 3) // 4)
    ends = np.where(sizes > 0, np.minimum(ends, functions.ends[rows]), functions.ends[rows])
    inside = ranges(functions.firsts[rows], ends - functions.firsts[rows])
    is_code: Flags = (listing.kinds[inside] != Transfer.FILL) & ~listing.is_data(listing.address(inside))
    return inside[is_code]
