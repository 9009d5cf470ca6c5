"""On A0 a write of MODE is ordered after earlier instructions only if two VALU slots come before it."""

from itertools import takewhile

from hotswap.isa.hardware import HW_REG_WAVE_MODE
from hotswap.plugin import Instruction, Site, op, rule

SLOTS = 2


@rule(
    "mode-write",
    opcodes="s_setreg(_imm32)?_b32",
    summary="Puts two v_nop before a write of MODE",
    exact=True,
    evidence="AMD's newer rewriter",
)
def pad(site: Site) -> list[Instruction] | None:
    if site.instruction.immediate("simm16") & 0x3F != HW_REG_WAVE_MODE:
        return None
    present = len(list(takewhile(lambda earlier: earlier.opcode.base == "v_nop", site.preceding(SLOTS))))
    return [*[op.v_nop()] * (SLOTS - present), site.instruction] if present < SLOTS else None
