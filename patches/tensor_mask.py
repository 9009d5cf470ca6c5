"""A tensor load whose descriptor has a multicast mask hangs A0. The mask is bits 15:0 of group 1."""

from hotswap.plugin import Instruction, Refusal, Sgpr, Site, op, rule

LAST_GROUP_START = 98


@rule(
    "tensor-mask",
    opcodes="tensor_load_to_lds",
    summary="Clears a tensor load's multicast mask, which hangs A0",
    exact=True,
    evidence="Both of AMD's rewriters",
)
def clear(site: Site) -> list[Instruction] | None:
    load, group = site.instruction, site.instruction["vaddr1"]
    if not isinstance(group, Sgpr) or group.index > LAST_GROUP_START:
        raise Refusal("descriptor group 1 must lie within s0 to s105")
    mask = group.part(0)
    clearing = op.s_pack_hh_b32_b16(mask, 0, mask)
    if site.follows(clearing):
        return None
    if any(mask.overlaps(load[name]) for name in ("vaddr0", "vaddr2", "vaddr3")):
        raise Refusal("the register that holds the mask is also part of another descriptor group")
    if not site.is_live(mask):
        return [clearing, load]
    saved = site.scratch_sgprs()
    return [op.s_mov_b32(saved, mask), clearing, load, op.s_mov_b32(mask, saved)]
