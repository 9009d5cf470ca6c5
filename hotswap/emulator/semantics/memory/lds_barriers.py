"""LDS barriers: 8 bytes that count arrivals down, and that waves poll for a change of phase.

The first word holds the pending count, with the phase above it. The second holds the initial count.
"""

import numpy as np

from hotswap.emulator.semantics.lookup import Action
from hotswap.emulator.semantics.memory.transfers import (
    Addresses,
    Bytes,
    Locate,
    active_lanes,
    write_registers,
)
from hotswap.emulator.wave import WORD, Fault, Wave
from hotswap.isa import Instruction

BARRIER_BYTES = 8

_PENDING, _RAN_OUT = (1 << 29) - 1, 1 << 28
_INITIAL_COUNT = 0xFFFF


def prepare(instruction: Instruction, locate: Locate) -> Action:
    def arrive_after_copies(wave: Wave) -> None:
        addresses = locate(wave, active_lanes(wave))[1]
        wave.later("asynccnt", lambda: arrive_once(wave, addresses), addresses.tolist())

    def arrive_at_once(wave: Wave) -> None:
        if len(lanes := active_lanes(wave)):
            counts = wave.vgprs[instruction.vgpr("data0").index][lanes]
            old = _arrive(wave, locate(wave, lanes)[1], counts.tolist())
            write_registers(wave, instruction.vgpr("vdst"), lanes, old)

    return arrive_after_copies if "_async_" in instruction.name else arrive_at_once


def arrive_once(wave: Wave, addresses: Addresses) -> None:
    _arrive(wave, addresses, [1] * len(addresses))


def _arrive(wave: Wave, addresses: Addresses, counts: list[int]) -> Bytes:
    """Lanes take turns. The result is what each one found."""
    if (addresses % BARRIER_BYTES).any():
        raise Fault(f"an LDS barrier's address must be a multiple of {BARRIER_BYTES}")
    old = np.empty((len(addresses), BARRIER_BYTES), np.uint8)
    for lane, (address, count) in enumerate(zip(addresses[:, None], counts, strict=True)):
        old[lane] = wave.lds_barriers.read(address, BARRIER_BYTES)
        state, initial = old[lane].view(np.uint32).tolist()
        state = state - count & WORD  # A count that runs out borrows from the phase.
        if state & _RAN_OUT:
            state = state & ~_PENDING | initial & _INITIAL_COUNT
        wave.lds_barriers.write(address, np.array([[state]], np.uint32).view(np.uint8))
    return old
