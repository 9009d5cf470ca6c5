"""A0 corrupts a two-address DS access that is not aligned. Addresses are not known, so all are split."""

from hotswap.plugin import Instruction, Refusal, Site, op, rule

LARGEST_OFFSET = 0xFFFF


@rule(
    "ds-2addr",
    opcodes="ds_.*_2addr_.*",
    summary="Splits a two-address DS instruction, which A0 gets wrong when it is not aligned",
    exact=True,
    evidence="Both of AMD's rewriters, and LLVM's target for A0",
)
def split(site: Site) -> list[Instruction]:
    first, second = (_half(site.instruction, half) for half in (0, 1))
    if _stores_two_values_at_one_address(site.instruction):
        site.warn("a two-address DS store has equal offsets, and which value B0 keeps is not confirmed")
    # The original reads all its inputs before it writes.
    if _clobbers(first, second):
        if _clobbers(second, first):
            raise Refusal("each half of the exchange would overwrite an input of the other")
        if "data0" in first and first.modifier("offset") == second.modifier("offset"):
            raise Refusal(
                "the first half of the exchange would overwrite an input of the second, "
                "and at one address their order matters"
            )
        first, second = second, first
    # Later waits count one operation here. Finishing both keeps them right without touching them.
    return [first, second, op.s_wait_dscnt(0)]


def _half(original: Instruction, half: int) -> Instruction:
    width = 2 if original.name.endswith("b64") else 1
    offset = original.modifier(f"offset{half}") * 4 * width * (64 if "stride64" in original.name else 1)
    if offset > LARGEST_OFFSET:
        raise Refusal(f"a byte offset of {offset} does not fit a single-address instruction")
    results = [original.vgpr("vdst").part(half * width, width)] if "vdst" in original else []
    data = [original[f"data{half}"]] if "data0" in original else []
    single = original.name.replace("_2addr", "").replace("_stride64", "")
    return op[single](*results, original["addr"], *data, offset=offset)


def _clobbers(earlier: Instruction, later: Instruction) -> bool:
    return "vdst" in earlier and any(map(earlier.vgpr("vdst").overlaps, later.operands[1:]))


def _stores_two_values_at_one_address(original: Instruction) -> bool:
    is_one_address = original.modifier("offset0") == original.modifier("offset1")
    return is_one_address and "data0" in original and original["data0"] != original["data1"]
