"""All that a patch needs. Another package adds rules through the entry-point group `hotswap.rules`."""

from hotswap.isa import M0, Constant, Instruction, Literal, Sgpr, Vgpr, op
from hotswap.rewriter.rule import Refusal, Site, rule

__all__ = ["M0", "Constant", "Instruction", "Literal", "Refusal", "Sgpr", "Site", "Vgpr", "op", "rule"]
