"""Assembly text that the tests of the matrix rules share."""

WAIT = "s_wait_alu 0x0f9f"
BOTH_FP4 = "matrix_a_fmt:MATRIX_FMT_FP4 matrix_b_fmt:MATRIX_FMT_FP4"
# Turning these off leaves a patch's own output to be seen.
SPACING = ("wmma-hazard", "wmma-wait")
# A write of MODE from a register, already padded, after which the banks may be anything.
UNKNOWN_BANKS = ["v_nop", "v_nop", "s_setreg_b32 hwreg(HW_REG_WAVE_MODE), s0"]


def switch(previous, mode):
    return ["s_wait_xcnt 0", f"s_set_vgpr_msb {previous << 8 | mode:#06x}"]
