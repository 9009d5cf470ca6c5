"""Which instructions an `s_clause` covers, and which clauses can stay."""

import numpy as np

from hotswap.isa import UNITS, Unit, opcode_mask
from hotswap.rewriter.analysis.control.transfers import TRANSFERS, Transfer
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.arrays import Indices, indices, ranges

IS_CLAUSE = opcode_mask("s_clause")
LENGTH = 0x3F  # the bits of the immediate that hold the number of members, less one
# Scalar arithmetic is left out because placement repairs it where it computes an address.
MAY_BE_MEMBER = np.isin(UNITS, (Unit.SMEM, Unit.VMEM, Unit.DS, Unit.VALU, Unit.MATRIX))
MAY_BE_MEMBER &= TRANSFERS == Transfer.NONE
MAY_BE_MEMBER |= opcode_mask("s_(nop|delay_alu|set_vgpr_msb)")


def clause_members(program: Program, clauses: Indices) -> tuple[Indices, Indices]:
    """Each instruction of the clauses, and beside it the s_clause that covers it."""
    counts = _lengths(program, clauses)
    return ranges(clauses + 1, counts), np.repeat(clauses, counts)


def sound_clauses(program: Program) -> Indices:
    """Those that hold no jump, no wait, and nothing that placement may change."""
    clauses = program.flow.select(IS_CLAUSE)
    members, owners = clause_members(program, clauses)
    is_sound = np.ones(len(clauses), np.bool_)
    is_sound[np.searchsorted(clauses, owners[~MAY_BE_MEMBER[program.code.opcodes[members]]])] = False
    return indices(clauses[is_sound])


def touched_clauses(program: Program, clauses: Indices, sites: Indices) -> Indices:
    """Those with one of the sorted `sites` among their members, or that are one: a site may move alone."""
    lasts = clauses + _lengths(program, clauses)
    return indices(clauses[np.searchsorted(sites, clauses) < np.searchsorted(sites, lasts, "right")])


def _lengths(program: Program, clauses: Indices) -> Indices:
    code = program.code
    return indices(np.minimum((code.simm16(clauses) & LENGTH) + 1, len(code) - 1 - clauses))
