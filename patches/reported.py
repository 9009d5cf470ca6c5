"""Instructions that differ on A0 in ways that are not public. They are kept, and the user is told."""

from hotswap.plugin import Site, rule

FOREVER = 0x8000
EVIDENCE = "AMD's newer rewriter, which also only reports it"


@rule(
    "monitor-sleep",
    opcodes="s_monitor_sleep",
    summary="Warns of an s_monitor_sleep with no time limit, which differs on A0",
    exact=True,
    evidence=EVIDENCE,
)
def monitor_sleep(site: Site) -> None:
    if site.instruction.immediate("simm16") & FOREVER:
        site.warn("s_monitor_sleep with no time limit differs on A0, and is kept as it is")


@rule(
    "barrier-state",
    opcodes="s_get_barrier_state",
    summary="Warns of s_get_barrier_state, which differs on A0",
    exact=True,
    evidence=EVIDENCE,
)
def barrier_state(site: Site) -> None:
    site.warn("s_get_barrier_state differs on A0, and is kept as it is")
