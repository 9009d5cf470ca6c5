"""Finds the kernels whose prologue runs in a *stub*, which the descriptor names and which jumps to the entry.

Their first instruction depends on its own address. It stays where it is, so every value that it leaves does.
"""

import numpy as np

from hotswap.isa import opcode_mask
from hotswap.isa.hazards import TRANSCENDENTAL
from hotswap.rewriter.analysis.control.transfers import Transfer
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.arrays import Flags, Indices, distinct, indices
from hotswap.rewriter.editing.edits import Edits

PROLOGUE_RULE = "entry-prologue"
IS_MATRIX = opcode_mask("v_s?wmmac?_.*")


def is_fixed(program: Program, sites: Indices) -> Flags:
    """Whether each depends on its own address, other than as a jump, which a body's own jump replaces."""
    kinds = program.flow.kinds[sites]
    fixed: Flags = (kinds != Transfer.NONE) & (program.flow.falls[sites] | (kinds == Transfer.CALL))
    return fixed


def stubbed_entries(program: Program, edits: Edits, sites: Indices) -> Indices:
    """Those of `sites` that are fixed, and that gain nothing but a prologue."""
    if PROLOGUE_RULE not in edits.sites:
        return indices()
    flow, functions = program.flow, program.functions
    entries = np.intersect1d(sites, functions.firsts[functions.of_kernels])
    others = [edited for rule, edited in edits.sites.items() if rule != PROLOGUE_RULE]
    entries = np.setdiff1d(entries[is_fixed(program, entries)], distinct(indices(), *others))
    # A way back to the entry misses the stub, whose v_nop may have been counted as padding for a hazard.
    if len(flow.select(IS_MATRIX | TRANSCENDENTAL.producers)):
        entries = np.setdiff1d(entries, distinct(flow.targets, flow.taken, flow.opaque_instructions))
    return indices(entries)
