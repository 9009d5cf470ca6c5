"""Finds code that no known path reaches, for when there are ways in that cannot be followed."""

import numpy as np

from hotswap.isa import Code, opcode_mask
from hotswap.rewriter.arrays import Flags, Indices, offsets

IS_NOP = opcode_mask("s_nop")


def orphans(code: Code, unreached: Indices, falls: Flags, continues: Flags) -> tuple[Indices, Indices]:
    """The first and last instructions of those stretches of `unreached` that read as code and not as data.

    Such a stretch has only known opcodes, and ends in a jump, or runs on where `continues` allows.
    """
    if not len(unreached):
        return unreached, unreached
    ends_here = np.append(np.diff(unreached) > 1, True) | ~falls[unreached]
    bounds = np.append(0, np.flatnonzero(ends_here) + 1)
    firsts, lasts = unreached[bounds[:-1]], unreached[bounds[1:] - 1]
    opcodes = code.opcodes[unreached]
    unknown, useful = (np.diff(offsets(flags)[bounds]) for flags in (opcodes == 0, ~IS_NOP[opcodes]))
    is_code = (unknown == 0) & (useful > 0) & (~falls[lasts] | continues[lasts + 1])
    return firsts[is_code], lasts[is_code]
