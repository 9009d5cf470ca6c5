"""All that a patch needs. Another package adds rules through the entry-point group `hotswap.rules`."""

from hotswap.isa import M0, Constant, Instruction, Literal, Operand, Sgpr, Vgpr, op
from hotswap.rewriter.arrays import Flags, Words
from hotswap.rewriter.rule import Refusal, Site, rule

__all__ = [
    "M0",
    "Constant",
    "Flags",
    "Instruction",
    "Literal",
    "Operand",
    "Refusal",
    "Sgpr",
    "Site",
    "Vgpr",
    "Words",
    "op",
    "rule",
]
