"""An `s_monitor_sleep` may not sleep for ever. It may always wake early, so a time limit does no harm."""

from hotswap.plugin import Instruction, Site, op, rule

FOREVER = 0x8000
LONGEST = 127


@rule(
    "monitor-sleep",
    opcodes="s_monitor_sleep",
    summary="Gives an s_monitor_sleep with no time limit the longest limit",
    exact=True,
    evidence="The newest LLVM, which does the same for both steppings",
)
def limit(site: Site) -> list[Instruction] | None:
    return [op.s_monitor_sleep(LONGEST)] if site.instruction.immediate("simm16") & FOREVER else None
