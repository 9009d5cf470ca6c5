"""How each opcode bears on the program counter."""

import numpy as np

from hotswap.isa import OPCODE_NAMES, opcode_mask


class Transfer:
    """Plain integers: NumPy widens a whole array of bytes to compare it with a member of an enum."""

    NONE = 0
    BRANCH = 1  # conditional
    JUMP = 2
    CALL = 3
    SET_PC = 4
    SWAP_PC = 5
    ADD_PC = 6
    GET_PC = 7
    PREFETCH = 8  # relative to the program counter
    TRAP = 9
    END = 10
    FILL = 11  # padding, which no wave executes


TRANSFERS = np.zeros(len(OPCODE_NAMES), np.uint8)
for _transfer, _names in {
    Transfer.BRANCH: "s_cbranch_.*",
    Transfer.JUMP: "s_branch",
    Transfer.CALL: "s_call_i64",
    Transfer.SET_PC: "s_set_pc_i64|s_rfe_i64",
    Transfer.SWAP_PC: "s_swap_pc_i64",
    Transfer.ADD_PC: "s_add_pc_i64",
    Transfer.GET_PC: "s_get_pc_i64",
    Transfer.PREFETCH: "s_prefetch_(inst|data)_pc_rel",
    Transfer.TRAP: "s_trap",
    Transfer.END: "s_endpgm.*",
    Transfer.FILL: "s_code_end|v_illegal",
}.items():
    TRANSFERS[opcode_mask(_names)] = _transfer
