"""At the cluster barrier, A0 can write SCC before it knows which wave came first. Other barriers work."""

from hotswap.plugin import Constant, Instruction, Refusal, Site, op, rule

CLUSTER_BARRIER = -3


@rule(
    "barrier-isfirst",
    opcodes="s_barrier_signal_isfirst",
    summary="Stops asking who is first at the cluster barrier, which A0 cannot tell, if nothing uses it",
    exact=True,
    evidence="Both of AMD's rewriters know the fault; the condition on SCC is hotswap's",
)
def signal_only(site: Site) -> list[Instruction] | None:
    barrier = site.instruction["src0"]
    # An id in M0 is never negative.
    if not isinstance(barrier, Constant) or barrier.value != CLUSTER_BARRIER:
        return None
    if site.scc_is_live():
        raise Refusal("A0 cannot tell which wave is first at the cluster barrier, and SCC may be read later")
    return [op.s_barrier_signal(barrier)]
