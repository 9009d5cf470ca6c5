"""How far a dependent instruction must stay behind a matrix instruction on stepping A0.

A matrix instruction keeps running while later vector instructions issue, and the hardware does not
interlock them. Distances are slots: VALU instructions in between. A dependent matrix instruction
needs one slot more than a dependent VALU instruction. The figures are those that LLVM 22 pads to.
"""

import numpy as np
from numpy.typing import NDArray

from .formats import Format, Unit
from .instruction import Instruction
from .opcodes import FORMATS, OPCODE_NAMES, UNITS
from .scanner import Code, Indices

_FP6 = 2  # the matrix formats below this one, FP8 and BF8, have 8 bits
_SLOTS_WITH_8_BIT_INPUT = 8


def _slots(name: str) -> int:
    if name.startswith("v_swmmac"):
        return 4 if name.endswith("iu8") else 2
    if name.endswith("x4_f32"):
        return 0
    return 8 if name.endswith("iu8") else 4


def _by_id() -> tuple[NDArray[np.int64], NDArray[np.bool_], NDArray[np.bool_]]:
    slots = np.zeros(len(UNITS), np.int64)
    mixed, late = np.zeros((2, len(UNITS)), np.bool_)
    for id in np.flatnonzero(UNITS == Unit.MATRIX).tolist():
        name = OPCODE_NAMES[id]
        slots[id] = _slots(name)
        mixed[id] = name.endswith("f8f6f4")
        late[id] = name.startswith("v_wmma") and name.endswith(("fp8", "bf8", "f4"))
    return slots, mixed, late


# By id. FINISHES_LATE are the dense WMMAs on 8-, 6- and 4-bit floats, which take longer on A0.
_SLOTS, _HAS_MATRIX_FORMATS, FINISHES_LATE = _by_id()


def slots_after(instruction: Instruction) -> tuple[int, int]:
    """The slots needed before a dependent VALU and a dependent matrix instruction; zeros for others."""
    id = instruction.opcode.id
    slots = int(_SLOTS[id])
    if _HAS_MATRIX_FORMATS[id]:
        narrowest = min(instruction.modifier("matrix_a_fmt"), instruction.modifier("matrix_b_fmt"))
        slots = _SLOTS_WITH_8_BIT_INPUT if narrowest < _FP6 else slots
    return slots, slots + (slots > 0)


def matrix_slots(code: Code, indices: Indices) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """`slots_after` for many scanned instructions."""
    chosen = np.asarray(indices, np.intp)
    opcodes = code.opcodes[chosen]
    slots = _SLOTS[opcodes]
    mixed = np.flatnonzero(_HAS_MATRIX_FORMATS[opcodes])
    body = code.starts[chosen[mixed]] + 2 * (FORMATS[opcodes[mixed]] == Format.VOP3PX2)
    first, second = code.words[body], code.words[body + 1]
    a_format, b_format = first >> 11 & 7, second >> 27 & 3 | first >> 12 & 4
    slots[mixed[np.minimum(a_format, b_format) < _FP6]] = _SLOTS_WITH_8_BIT_INPUT
    return slots, slots + (slots > 0)
