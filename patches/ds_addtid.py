"""An addtid instruction accesses LDS at M0 + 4 * lane. B0 uses 20 bits of M0 for that, and A0 only 16."""

from hotswap.plugin import M0, Instruction, Site, op, rule

ADDRESS_BITS = 0xFFFFF


@rule(
    "ds-addtid",
    opcodes="ds_(load|store)_addtid_b32",
    summary="Computes the address of an addtid DS instruction, which A0 cuts to 16 bits",
    exact=True,
    evidence="Both of AMD's rewriters",
)
def compute_address(site: Site) -> list[Instruction]:
    original, offset = site.instruction, site.instruction.modifier("offset")
    if "vdst" in original:
        address = original.vgpr("vdst")
        access = op.ds_load_b32(address, address, offset=offset)
    else:
        address = site.scratch_vgprs()
        access = op.ds_store_b32(address, original["data0"], offset=offset)
    return [
        op.v_mbcnt_lo_u32_b32(address, -1, 0),
        op.v_lshl_add_u32(address, address, 2, M0),
        op.v_and_b32(address, ADDRESS_BITS, address),
        access,
    ]
