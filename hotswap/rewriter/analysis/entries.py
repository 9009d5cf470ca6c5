"""The first instructions of kernels."""

import numpy as np

from hotswap.isa import opcode_mask
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.arrays import Flags, Indices, distinct, flagged, indices

IS_SETREG = opcode_mask("s_setreg(_imm32)?_b32")


def may_run_again(program: Program, entries: Indices) -> Flags:
    """Whether code can lead to each kernel's entry, as well as the dispatch."""
    flow = program.flow
    is_target = flagged(np.concatenate([flow.targets, flow.taken, flow.opaque_instructions]), len(flow.code))
    again: Flags = is_target[entries] | (flow.reachable[entries - 1] & flow.falls[entries - 1])
    return again


def opening_writes(program: Program) -> Indices:
    """The writes of hardware registers that run only as the first instruction of a wave."""
    entries = distinct(program.functions.firsts[program.functions.of_kernels])
    writes = entries[IS_SETREG[program.code.opcodes[entries]]]
    return indices(writes[~may_run_again(program, writes)])
