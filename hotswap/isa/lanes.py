"""How instructions bear on the lanes that EXEC leaves out."""

from .instruction import Instruction
from .opcodes import opcode_mask
from .operands import EXEC_LO

# These may read a VGPR in a lane that is not active.
CROSSES_LANES = opcode_mask(
    ".*(dpp|lane|permute|swizzle|wmma|swmmac|_tr[0-9]|movrel|swaprel|cvt_scale).*|UNKNOWN"
)


def only_enables_lanes(instruction: Instruction) -> bool:
    """Of a write of EXEC: whether every active lane stays active."""
    if instruction.name == "s_or_b32":
        return EXEC_LO in instruction.operands[1:]
    return instruction.name == "s_or_saveexec_b32" and instruction.operands[0] != EXEC_LO
