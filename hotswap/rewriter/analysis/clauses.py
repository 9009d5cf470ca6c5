"""Which instructions an `s_clause` covers."""

import numpy as np

from hotswap.isa import opcode_mask
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.arrays import Indices, ranges

IS_CLAUSE = opcode_mask("s_clause")
LENGTH = 0x3F  # the bits of the immediate that hold the number of members, less one


def clause_members(program: Program, clauses: Indices) -> tuple[Indices, Indices]:
    """Each instruction of the clauses, and beside it the s_clause that covers it."""
    code = program.code
    stated, remaining = (code.simm16(clauses) & LENGTH) + 1, len(code) - 1 - clauses
    counts = np.minimum(stated, remaining)
    return ranges(clauses + 1, counts), np.repeat(clauses, counts)
