"""The gfx1250 instruction set: records, their encodings and their text, one at a time and in bulk."""

from .builder import op
from .bulk import KILL, READ, WRITE, VectorOperands, scalar_effects, vector_operands
from .codec import banks, decode, encode
from .dataflow import Effects, effects
from .formats import Format, Unit
from .hazards import FINISHES_LATE, matrix_slots, slots_after
from .instruction import Instruction
from .layouts import OperandSpec, Role
from .opcodes import FORMATS, OPCODE_NAMES, OPCODES, UNITS, UNKNOWN, Opcode, opcode, opcode_mask
from .operands import (
    EXEC_HI,
    EXEC_LO,
    M0,
    NULL,
    SCC_BIT,
    VCC_HI,
    VCC_LO,
    Constant,
    Literal,
    Operand,
    Register,
    Sgpr,
    Vgpr,
)
from .scanner import Code, scan

__all__ = [
    "EXEC_HI",
    "EXEC_LO",
    "FINISHES_LATE",
    "FORMATS",
    "KILL",
    "M0",
    "NULL",
    "OPCODES",
    "OPCODE_NAMES",
    "READ",
    "SCC_BIT",
    "UNITS",
    "UNKNOWN",
    "VCC_HI",
    "VCC_LO",
    "WRITE",
    "Code",
    "Constant",
    "Effects",
    "Format",
    "Instruction",
    "Literal",
    "Opcode",
    "Operand",
    "OperandSpec",
    "Register",
    "Role",
    "Sgpr",
    "Unit",
    "VectorOperands",
    "Vgpr",
    "banks",
    "decode",
    "effects",
    "encode",
    "matrix_slots",
    "op",
    "opcode",
    "opcode_mask",
    "scalar_effects",
    "scan",
    "slots_after",
    "vector_operands",
]
