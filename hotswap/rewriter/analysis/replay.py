"""Where M0 may change while a memory instruction that reads it can still be replayed."""

from collections import defaultdict

import numpy as np

from hotswap.isa import M0, UNITS, Unit, opcode_mask, scalar_effects
from hotswap.isa.hazards import MASK_CLEARINGS
from hotswap.rewriter.analysis.control.flow import Flow
from hotswap.rewriter.analysis.control.transfers import Transfer
from hotswap.rewriter.arrays import Flags, flagged

IS_REPLAY_WAIT = opcode_mask("s_wait_xcnt|s_wait_idle")


def mask_may_change(flow: Flow) -> Flags:
    """For each instruction, whether a path from it can set M0's low half before replay is waited for."""
    code, size = flow.code, len(flow.code)
    reachable = np.flatnonzero(flow.reachable)
    _, writes = scalar_effects(code, reachable)
    column, bit = divmod(M0.index, 64)
    writers = reachable[writes[:, column] >> np.uint64(bit) & np.uint64(1) != 0]
    calls = flow.of_kind(Transfer.CALL, Transfer.SWAP_PC)
    changes = [
        writers[~np.isin(code.words[code.starts[writers]], MASK_CLEARINGS)],
        calls[flow.falls[calls]],
        flow.unknown_transfers,
        flow.select(UNITS == Unit.UNKNOWN),
    ]
    waits = flow.select(IS_REPLAY_WAIT)
    is_wait = flagged(waits[code.simm16(waits) == 0], size)
    is_barrier = (is_wait | ~flow.falls).tobytes()
    sources = defaultdict(list)
    for source, target in zip(flow.sources.tolist(), flow.targets.tolist(), strict=True):
        sources[target].append(source)

    # Backwards from each change. No instruction is marked twice.
    exposed, stack = bytearray(size), np.concatenate(changes).tolist()
    while stack:
        index = stack.pop()
        while not exposed[index]:
            exposed[index] = 1
            stack += sources.get(index, ())
            if index == 0 or is_barrier[index - 1]:
                break
            index -= 1
    return np.frombuffer(exposed, np.bool_)
