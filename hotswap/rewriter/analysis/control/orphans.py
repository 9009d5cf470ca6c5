"""Finds code that no known path reaches, for when there are ways in that cannot be followed."""

import numpy as np

from hotswap.isa import UNITS, Code, Unit, opcode_mask
from hotswap.rewriter.arrays import Flags, Indices, offsets

IS_NOP = opcode_mask("s_nop")
IS_CLAUSE = opcode_mask("s_clause")
IN_CLAUSE = (UNITS == Unit.SMEM) | (UNITS == Unit.VMEM) | (UNITS == Unit.DS)


def is_senseless(code: Code, instructions: Indices) -> Flags:
    """An unknown opcode, or a clause of anything but memory instructions."""
    opcodes = code.opcodes[instructions]
    senseless: Flags = (opcodes == 0) | (IS_CLAUSE[opcodes] & ~IN_CLAUSE[code.opcodes[instructions + 1]])
    return senseless


def orphans(code: Code, unreached: Indices, falls: Flags, continues: Flags) -> tuple[Indices, Indices]:
    """The first and last instructions of those stretches of `unreached` that read as code and not as data.

    Such a stretch has only known opcodes, and ends in a jump, or runs on where `continues` allows.
    """
    if not len(unreached):
        return unreached, unreached
    ends_here = np.append(np.diff(unreached) > 1, True) | ~falls[unreached]
    bounds = np.append(0, np.flatnonzero(ends_here) + 1)
    firsts, lasts = unreached[bounds[:-1]], unreached[bounds[1:] - 1]
    flags = is_senseless(code, unreached), ~IS_NOP[code.opcodes[unreached]]
    unknown, useful = (np.diff(offsets(each)[bounds]) for each in flags)
    is_code = (unknown == 0) & (useful > 0) & (~falls[lasts] | continues[lasts + 1])
    return firsts[is_code], lasts[is_code]
