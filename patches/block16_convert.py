"""A0 lacks the upper half of the values of `scale_sel`, which give each 16 elements their own scale."""

from hotswap.plugin import Refusal, Site, rule


@rule(
    "block16-convert",
    opcodes="v_cvt_scale_pk(8|16)_.*",
    summary="Refuses a scaled conversion with blocks of 16, which A0 lacks",
    exact=True,
    evidence="LLVM's target for A0",
)
def refuse(site: Site) -> None:
    largest = 7 if site.instruction.name.endswith(("fp8", "bf8")) else 3
    if site.instruction.modifier("scale_sel") > largest:
        raise Refusal(f"a block-16 scaled conversion has no rewrite, and A0 has scale_sel up to {largest}")
