"""Which registers an instruction reads and writes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .instruction import Instruction
from .opcodes import opcode_mask
from .operands import EXEC_LO, NULL, SCC_BIT, SGPR_SELECTORS, VCC_LO, VGPR_COUNT, Constant, Sgpr, Vgpr

ALL_SCALARS = (1 << SGPR_SELECTORS) - 1
ALL_VECTORS = (1 << VGPR_COUNT) - 1
_REAL_SCALARS = ALL_SCALARS & ~NULL.mask

# src_vccz, src_execz and src_scc
STATUS_SOURCES = {251: VCC_LO.mask, 252: EXEC_LO.mask, 253: 1 << SCC_BIT}


class Effects(NamedTuple):
    """Bit sets: scalars by selector, with SCC at SCC_BIT, and vectors by physical number.

    A partial or conditional write is also a read. `vector_kills` are the registers that are wholly
    replaced, in the active lanes. Relative moves report only the registers that they name.
    """

    scalar_reads: int
    scalar_writes: int
    vector_reads: int
    vector_writes: int
    vector_kills: int


def scalar_mask(selector: int, count: int) -> int:
    """The scalar registers behind a source or destination selector."""
    if selector >= SGPR_SELECTORS:
        return STATUS_SOURCES.get(selector, 0)
    return 0 if selector == NULL.index else (1 << count) - 1 << selector & _REAL_SCALARS


def effects(instruction: Instruction) -> Effects:
    """An UNKNOWN instruction reads everything and writes nothing."""
    known = instruction.known_effects
    if known is None:
        object.__setattr__(instruction, "known_effects", known := _work_out(instruction))
    return known


def _work_out(instruction: Instruction) -> Effects:
    if not instruction.opcode.id:
        return Effects(ALL_SCALARS, 0, ALL_VECTORS, 0, 0)
    layout = instruction.opcode.layout
    scalar_reads, scalar_writes = layout.implicit_reads, layout.implicit_writes
    vector_reads = vector_writes = vector_kills = 0
    for spec, operand in zip(layout.operands, instruction.operands, strict=True):
        if isinstance(operand, Vgpr):
            mask = (1 << operand.count) - 1 << operand.index
            if spec.written:
                vector_writes |= mask
            if spec.read:
                vector_reads |= mask
            else:
                vector_kills |= mask
        elif isinstance(operand, Sgpr):
            mask = scalar_mask(operand.index, operand.count)
            if spec.written:
                scalar_writes |= mask
            if spec.read:
                scalar_reads |= mask
        elif isinstance(operand, Constant) and spec.read:
            scalar_reads |= STATUS_SOURCES.get(operand.selector, 0)
    return Effects(scalar_reads, scalar_writes, vector_reads, vector_writes, vector_kills)


def lane_crossers() -> NDArray[np.bool_]:
    """By id, those that may read a VGPR in a lane that EXEC leaves out. Too slow to match at import."""
    return opcode_mask(".*(dpp|lane|permute|swizzle|wmma|swmmac|_tr[0-9]|movrel|swaprel|cvt_scale).*|UNKNOWN")


def only_enables_lanes(instruction: Instruction) -> bool:
    """Of a write of EXEC: whether every active lane stays active."""
    if instruction.name == "s_or_b32":
        return EXEC_LO in instruction.operands[1:]
    return instruction.name == "s_or_saveexec_b32" and instruction.operands[0] != EXEC_LO
