"""A0 cannot multicast a load. Every workgroup of a cluster issues its own, so only bandwidth is lost."""

from hotswap.plugin import M0, Instruction, Site, op, rule


@rule(
    "cluster-load",
    opcodes="cluster_load_.*",
    summary="Turns a cluster load, which A0 cannot multicast, into a global load",
    exact=True,
    evidence="AMD's first rewriter; its second clears the multicast mask instead",
)
def make_global(site: Site) -> list[Instruction] | None:
    clearings = op.s_mov_b32(M0, 0), op.s_pack_hh_b32_b16(M0, 0, M0)
    # A load that is replayed reads M0 again.
    if any(earlier in clearings for earlier in site.preceding(1)) and not site.mask_may_change():
        return None
    return [site.instruction.replace(site.instruction.name.replace("cluster_", "global_"))]
