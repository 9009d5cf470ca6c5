"""The hazard table: how far apart instructions must stay. The rules page lists those that no edit can create.

A matrix instruction keeps running while later vector instructions issue, and the hardware does not
interlock them. Distances are slots: VALU instructions in between. A dependent matrix instruction
needs one slot more than a dependent VALU instruction. The figures are those that LLVM 22 pads to on A0.
The other hazards are the same on both steppings.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .dataflow import Effects
from .formats import Format, Unit
from .instruction import Instruction
from .opcodes import FORMATS, OPCODE_NAMES, UNITS, opcode_mask
from .operands import EXEC_LO, SGPR_SELECTORS
from .scanner import Code, Indices

FP6, FP4 = 2, 4  # matrix formats. Those below FP6, which are FP8 and BF8, have 8 bits.
_SLOTS_WITH_8_BIT_INPUT = 8
LONGEST_DISTANCE = _SLOTS_WITH_8_BIT_INPUT + 1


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
_SLOTS, HAS_MATRIX_FORMATS, FINISHES_LATE = _by_id()


def slots_after(instruction: Instruction) -> tuple[int, int]:
    """The slots needed before a dependent VALU and a dependent matrix instruction; zeros for others."""
    id = instruction.opcode.id
    slots = int(_SLOTS[id])
    if HAS_MATRIX_FORMATS[id]:
        narrowest = min(instruction.modifier("matrix_a_fmt"), instruction.modifier("matrix_b_fmt"))
        slots = _SLOTS_WITH_8_BIT_INPUT if narrowest < FP6 else slots
    return slots, slots + (slots > 0)


def matrix_slots(code: Code, indices: Indices) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """`slots_after` for many scanned instructions."""
    chosen = np.asarray(indices, np.intp)
    opcodes = code.opcodes[chosen]
    slots = _SLOTS[opcodes]
    mixed = np.flatnonzero(HAS_MATRIX_FORMATS[opcodes])
    slots[mixed[np.minimum(*matrix_formats(code, chosen[mixed])) < FP6]] = _SLOTS_WITH_8_BIT_INPUT
    return slots, slots + (slots > 0)


def matrix_formats(code: Code, indices: NDArray[np.intp]) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    """The formats of A and B, for scanned instructions that have them."""
    body = code.starts[indices] + 2 * (FORMATS[code.opcodes[indices]] == Format.VOP3PX2)
    first, second = code.words[body], code.words[body + 1]
    return first >> 11 & 7, second >> 27 & 3 | first >> 12 & 4


class Use(NamedTuple):
    """The registers of one instruction or of several, a bit for each: the scalars, then the VGPRs."""

    reads: int
    writes: int

    def joined(self, other: "Use") -> "Use":
        return Use(self.reads | other.reads, self.writes | other.writes)

    def clash(self, later: "Use") -> int:
        """The results that the later instruction reads, and the sources that it overwrites."""
        return self.writes & later.reads | self.reads & later.writes


NOTHING = Use(0, 0)
_HAS_SCALAR_RESULT = opcode_mask("v_read(first)?lane_b32|v_s_.*")


def use_of(opcode: int, effects: Effects) -> Use:
    """A mask or a carry is written apart from the result, and does not count."""
    scalar_writes = effects.scalar_writes if _HAS_SCALAR_RESULT[opcode] else 0
    return Use(
        effects.vector_reads << SGPR_SELECTORS | effects.scalar_reads | EXEC_LO.mask,
        effects.vector_writes << SGPR_SELECTORS | scalar_writes,
    )


class Neighbours(NamedTuple):
    """One of `slots` must run between a producer and a victim that depends on it. The masks are by id."""

    producers: NDArray[np.bool_]
    victims: NDArray[np.bool_]
    slots: NDArray[np.bool_]
    reason: str
    through_exec: bool = False  # every victim depends on the producer

    def held(self, producer: Use) -> Use:
        """The registers of a producer that a victim must keep away from."""
        return Use(0, EXEC_LO.mask) if self.through_exec else producer


IS_SLOT = (UNITS == Unit.VALU) | (UNITS == Unit.MATRIX)
_IS_TRANSCENDENTAL = opcode_mask("v_(s_)?(exp|log|rcp|rcp_iflag|rsq|sqrt|sin|cos|tanh)_(f|bf).*")

TRANSCENDENTAL = Neighbours(
    producers=_IS_TRANSCENDENTAL,
    victims=IS_SLOT & ~_IS_TRANSCENDENTAL | opcode_mask("(global|cluster)_load_async_to_lds_.*"),
    slots=IS_SLOT,
    reason="it needs a VALU slot after the transcendental instruction that it depends on",
)
COMPARE_TO_PERMLANE = Neighbours(
    producers=opcode_mask("v_cmpx_.*"),
    victims=opcode_mask("v_permlane.*"),
    slots=IS_SLOT & ~opcode_mask("v_nop"),
    reason="it needs a VALU instruction other than v_nop after the v_cmpx before it",
    through_exec=True,
)
NEIGHBOURS = (TRANSCENDENTAL, COMPARE_TO_PERMLANE)

# The very next instruction must be a VALU instruction that issues in one cycle, or a matrix instruction.
# Only some are known to be such. Any other VALU instruction is trusted where the original has it.
NEEDS_FOLLOWER = opcode_mask("v_perm_pk16_.*")
SAFE_FOLLOWERS = opcode_mask("v_nop|v_(mov|and|or|xor|cndmask|lshlrev|lshrrev|bfe|add_nc)_(b32|u32)") | (
    (UNITS == Unit.MATRIX) & (_SLOTS > 0)
)

# A cluster load that is replayed reads M0 again. Until s_wait_xcnt, only these may write it.
MASK_CLEARINGS = (0xBEFD0080, 0x9A7D7D80)  # s_mov_b32 m0, 0 and s_pack_hh_b32_b16 m0, 0, m0
