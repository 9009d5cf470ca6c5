"""Where each transfer of control leads, as far as the instructions around it show, whether or not it runs."""

from typing import NamedTuple

import numpy as np

from hotswap.isa import decode, opcode_mask
from hotswap.rewriter.analysis.control.listing import Listing
from hotswap.rewriter.analysis.control.pc_values import ADDRESS_SPACE, PcValue, constant_value, follow
from hotswap.rewriter.analysis.control.transfers import Transfer
from hotswap.rewriter.arrays import Flags, Indices, distinct, find, flagged, indices

ADDS_TO_A_PAIR = opcode_mask("s_(add|sub|lshl(1|2|3|4)_add)_.*")


class Destinations(NamedTuple):
    # A row for each transfer whose destination is known, in ascending order.
    transfers: Indices
    addresses: Indices
    instructions: Indices  # at those addresses, or -1 where none starts

    pc_values: list[PcValue]  # one for each s_get_pc_i64
    gateways: list[PcValue]  # one for each s_call_i64 that is really a jump
    falls: Flags  # whether control can go on to the next instruction
    stops: Indices  # where it cannot; of a stretch of padding, only the two ends


def find_destinations(listing: Listing) -> Destinations:
    code = listing.code
    short = listing.of_kind(Transfer.BRANCH, Transfer.JUMP, Transfer.CALL)
    short_addresses = listing.address(short) + 4 + 4 * code.branch_offset(short)
    landings = listing.index_at(short_addresses)
    pc_values = _pc_values(listing, landings)

    is_call = listing.kinds[short] == Transfer.CALL
    gateways = _gateways(listing, short[is_call], landings[is_call])
    gateway_calls = indices([gateway.start for gateway in gateways])
    rows = np.searchsorted(short, gateway_calls)
    short_addresses[rows] = [gateway.address for gateway in gateways]
    landings[rows] = listing.index_at(short_addresses[rows])

    long = {value.transfer: value.address for value in pc_values if value.transfer is not None}
    long |= _added_to_the_counter(listing)
    transfers = np.concatenate([short, indices(list(long))])
    order = np.argsort(transfers, kind="stable")
    long_addresses = indices(list(long.values()))
    addresses = np.concatenate([short_addresses, long_addresses])[order]
    instructions = np.concatenate([landings, listing.index_at(long_addresses)])[order]

    is_fill: Flags = listing.kinds == Transfer.FILL
    stops = _stops(listing, is_fill, gateway_calls)
    falls = ~is_fill
    falls[stops] = False
    return Destinations(transfers[order], addresses, instructions, pc_values, gateways, falls, stops)


def _pc_values(listing: Listing, branched_to: Indices) -> list[PcValue]:
    starts = listing.of_kind(Transfer.GET_PC)
    if not len(starts):
        return []
    landings = np.concatenate([branched_to, listing.functions.firsts])
    is_label = flagged(landings[landings >= 0], len(listing.code))
    found = (
        follow(listing.code, start, address + 4, start + 1, is_label)
        for start, address in zip(starts.tolist(), listing.address(starts).tolist(), strict=True)
    )
    return [value for value in found if value]


def _gateways(listing: Listing, calls: Indices, callees: Indices) -> list[PcValue]:
    """A gateway adds a constant to the return address and jumps there."""
    adds = (callees >= 0) & ADDS_TO_A_PAIR[listing.code.opcodes[callees]]
    gateways = []
    for call, address, callee in np.stack([calls, listing.address(calls), callees], 1)[adds].tolist():
        value = follow(listing.code, call, address + 4, callee, None)
        if value is None or (value.steps, value.transfer) != ((callee,), callee + 1):
            continue
        if listing.kinds[callee + 1] == Transfer.SET_PC:
            gateways.append(value)
    return gateways


def _added_to_the_counter(listing: Listing) -> dict[int, int]:
    """The destination of each s_add_pc_i64 whose operand is a constant."""
    code, found = listing.code, {}
    jumps = listing.of_kind(Transfer.ADD_PC)
    for index, address in zip(jumps.tolist(), listing.address(jumps).tolist(), strict=True):
        distance = constant_value(decode(code.words_of(index)).operands[0], 2)
        if distance is not None:
            found[index] = (address + 4 * int(code.lengths[index]) + distance) % ADDRESS_SPACE
    return found


def _stops(listing: Listing, is_fill: Flags, gateway_calls: Indices) -> Indices:
    # A trap that ends a function is an abort: the next function is not its continuation.
    traps = listing.of_kind(Transfer.TRAP)
    aborts = traps[find(listing.functions.firsts, traps + 1) >= 0]
    jumps = listing.of_kind(Transfer.JUMP, Transfer.SET_PC, Transfer.ADD_PC, Transfer.END)
    edges = np.flatnonzero(np.diff(is_fill, prepend=False, append=False))
    return distinct(jumps, aborts, gateway_calls, edges[::2], edges[1::2] - 1)
