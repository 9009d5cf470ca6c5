"""Facts about gfx1250 that are not in the opcode table. A set of registers is an integer, a bit for each."""

from enum import IntEnum

from .operands import VGPR_COUNT as VGPR_COUNT
from .operands import Sgpr

# Encodings
S_NOP = 0xBF800000
S_CODE_END = 0xBF9F0000
V_NOP = 0x7E000000

# A wave, and where it runs
LANES = 32
SIMDS = 4  # that share a workgroup's waves
MOST_WAVES = 16  # on one SIMD
LARGEST_LDS = 320 << 10

# The register files
SGPR_COUNT = 106
VCC = Sgpr(106, 2)
EVERY_SGPR = (1 << SGPR_COUNT) - 1
# After a write of these, a read of the flat scratch base needs a wait.
FLAT_SCRATCH_SGPRS = Sgpr(102, 2)
VGPR_BANK = 256  # what an 8-bit field can name
VGPR_BLOCK = 16  # VGPRs are allocated in blocks
EVERY_VGPR = (1 << VGPR_COUNT) - 1

# For s_getreg and s_setreg
HW_REG_WAVE_MODE = 1
HW_REG_WAVE_SCHED_MODE = 26
HW_REG_IB_STS2 = 28
FP16_OVFL_BIT = 23  # in MODE

# LLVM's calling convention
RETURN_ADDRESS = Sgpr(30, 2)
ARGUMENT_SGPRS = Sgpr(0, 36).mask  # with the return address and the stack pointers
CALLEE_SAVED_SGPRS = EVERY_SGPR & ~Sgpr(0, 30).mask & ~sum(0xFF << first for first in range(40, 96, 16))
ARGUMENT_VGPRS = (1 << 32) - 1  # and results. Every caller has them all: it passes the work-item's id in v31.
PASSED_ON_VGPRS = (1 << 31) - 1  # a vector that arrives in these may be returned untouched
KERNEL_TWIN_PREFIX = "__clang_ocl_kern_imp_"  # the callable copy of an OpenCL kernel, which returns nothing
CALLEE_SAVED_VGPRS = sum(0xFF << first for first in range(40, VGPR_COUNT, 16))  # every other eight


def waves_on_a_simd(vgprs: int) -> int:
    return min(VGPR_COUNT // VGPR_BLOCK // -(-int(vgprs) // VGPR_BLOCK), MOST_WAVES)


def result_vgprs(written: int) -> int:
    """Where a function that writes these VGPRs may leave its result. No argument arrives in v31."""
    return PASSED_ON_VGPRS | written & ARGUMENT_VGPRS


def hwreg(register: int, offset: int, size: int) -> int:
    """The immediate with which s_getreg and s_setreg name some bits of a hardware register."""
    return register | offset << 6 | (size - 1) << 11


class Scope(IntEnum):
    """How far a memory instruction's effect must be seen."""

    CU = 0
    SE = 1
    DEV = 2
    SYS = 3
