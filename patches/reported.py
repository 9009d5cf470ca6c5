"""Instructions that differ on A0 in ways that are not public. They are kept, and the user is told."""

from hotswap.plugin import Site, rule


@rule(
    "barrier-state",
    opcodes="s_get_barrier_state",
    summary="Warns of s_get_barrier_state, which differs on A0",
    exact=True,
    evidence="AMD's newer rewriter, which also only reports it",
)
def barrier_state(site: Site) -> None:
    site.warn("s_get_barrier_state differs on A0, and is kept as it is")
