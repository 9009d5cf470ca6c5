"""AMD's first rewriter holds that A0 has no block-16 scales. Its second, and LLVM, hold that it has."""

from hotswap.plugin import Instruction, Refusal, Site, rule


@rule(
    "scale16",
    opcodes="v_wmma_scale16_f32_16x16x128_f8f6f4",
    summary="Does a WMMA with block-16 scales as two with block-32 scales",
    exact=False,
    evidence="AMD's first rewriter; its second, and LLVM's target for A0, keep the instruction",
    default=False,
)
def decompose(site: Site) -> list[Instruction]:
    raise Refusal("hotswap has no decomposition for it")
