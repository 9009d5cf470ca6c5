"""How long instructions take, in cycles. These are the figures of AMD's tools; none was measured on silicon.

A matrix instruction holds the matrix unit for its cycles, and the next can issue when they end. It may count
in `va_vdst` for longer: AMD's simulator multiplies the cycles by a factor, which its sources give as 1 or 4.
"""

import numpy as np
from numpy.typing import NDArray

from .formats import Unit
from .hazards import FINISHES_LATE, FP4, FP6, HAS_MATRIX_FORMATS, matrix_formats
from .instruction import Instruction
from .opcodes import OPCODE_NAMES, UNITS, opcode_mask
from .scanner import Code, Indices

SLOW_FACTOR = 4  # a matrix instruction has surely finished after this many times its cycles

VALU_LATENCY = 5
TRANSCENDENTAL_LATENCY = 7
SCALAR_LATENCY = 2
LDS_LATENCY = 20  # LLVM's figure
SLOW_LDS_LATENCY = 52  # that of AMD's assembly optimiser
BRANCH_LATENCY = 32

# By id. The dense WMMAs on 8-, 6- and 4-bit floats. Every other instruction is as fast on A0 as on B0.
IS_LOW_PRECISION = FINISHES_LATE

# By id. These prove no passing of time. The hardware may fold some of them away, and a rewrite adds, moves
# and removes the others. Any other instruction issues at least a cycle after the one before it.
TAKES_NO_SURE_TIME = opcode_mask(
    r"s_(delay_alu|set_vgpr_msb|clause|nop|wait_\w+|waitcnt|branch|cbranch_\w+)"
    r"|s_(get_pc|set_pc|add_pc|swap_pc|call)_i64"
) | (UNITS == Unit.UNKNOWN)


def _cycles(name: str, stepping: str) -> int:
    if name.endswith(("iu8", "iu4", "x4_f32")):
        return 16
    if name.startswith("v_swmmac") or name.endswith(("f16", "f8f6f4")):
        return 8
    on_b0 = 4 if "16x16x64" in name else 8
    return on_b0 if stepping == "b0" else 2 * on_b0


def _by_id(stepping: str) -> NDArray[np.int64]:
    cycles = np.zeros(len(UNITS), np.int64)
    for id in np.flatnonzero(UNITS == Unit.MATRIX).tolist():
        cycles[id] = _cycles(OPCODE_NAMES[id], stepping)
    return cycles


_CYCLES = {"a0": _by_id("a0"), "b0": _by_id("b0")}
_A0_WITH_8_BIT_INPUT = 16
_B0_WITH_FP4_ALONE = 4


def matrix_cycles(instruction: Instruction, stepping: str) -> int:
    """How long it holds the matrix unit on "a0" or "b0". A form that A0 lacks costs what replaces it."""
    id = instruction.opcode.id
    if HAS_MATRIX_FORMATS[id]:
        widest = min(instruction.modifier("matrix_a_fmt"), instruction.modifier("matrix_b_fmt"))
        if stepping == "a0" and widest < FP6:
            return _A0_WITH_8_BIT_INPUT
        if stepping == "b0" and widest == FP4:
            return _B0_WITH_FP4_ALONE
    return int(_CYCLES[stepping][id])


def matrix_cycles_on_a0(code: Code, indices: Indices) -> NDArray[np.int64]:
    """`matrix_cycles` for many scanned instructions."""
    chosen = np.asarray(indices, np.intp)
    opcodes = code.opcodes[chosen]
    cycles = _CYCLES["a0"][opcodes]
    mixed = np.flatnonzero(HAS_MATRIX_FORMATS[opcodes])
    cycles[mixed[np.minimum(*matrix_formats(code, chosen[mixed])) < FP6]] = _A0_WITH_8_BIT_INPUT
    return cycles
