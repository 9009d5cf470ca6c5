"""On A0 a write of MODE is ordered after earlier instructions only if two VALU slots come before it."""

from itertools import takewhile

from hotswap.isa.hardware import HW_REG_WAVE_MODE
from hotswap.options import Options
from hotswap.plugin import Instruction, Site, op, rule
from hotswap.rewriter.analysis.entries import opening_writes
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.arrays import Indices, indices

SLOTS = 2


@rule(
    "mode-write",
    opcodes="s_setreg(_imm32)?_b32",
    summary="Puts two v_nop before a write of MODE",
    exact=True,
    evidence="AMD's newer rewriter",
)
def _pad(site: Site) -> list[Instruction] | None:
    if site.instruction.immediate("simm16") & 0x3F != HW_REG_WAVE_MODE:
        return None
    present = len(list(takewhile(lambda earlier: earlier.opcode.base == "v_nop", site.preceding(SLOTS))))
    return [*[op.v_nop()] * (SLOTS - present), site.instruction] if present < SLOTS else None


def _first_in_their_wave(program: Program, options: Options) -> Indices:
    """These have no earlier instruction to be ordered after, unless a prologue may be put before them."""
    return indices() if "entry-prologue" in options.enable else opening_writes(program)


pad = _pad._replace(spares=_first_in_their_wave)
