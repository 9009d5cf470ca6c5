"""On A0 a halt can part a scale prefix from its WMMA, and another wave may then get the scale."""

from hotswap.plugin import Instruction, Site, op, rule


@rule(
    "sethalt",
    opcodes="s_sethalt",
    summary="Removes s_sethalt, which on A0 can part a scale prefix from its WMMA",
    exact=True,
    evidence="Proposed for AMD's first rewriter, and in neither",
    default=False,
)
def remove(site: Site) -> list[Instruction]:
    site.warn("s_sethalt is removed, so the halt is lost")
    return [op.s_nop(0)]
