"""The ways to name a place while editing. None of them is an address.

An *original* is an instruction's number in the input. A *drafted* instruction is a number in a `Stream`,
where the edits have been spliced in. Only `Stream` converts between the two.
"""

from typing import NamedTuple, NewType

import numpy as np

from hotswap.rewriter.arrays import Flags, Indices, indices

Originals = NewType("Originals", Indices)
Drafted = NewType("Drafted", Indices)


class Gap(NamedTuple):
    """A place for new words, beside a drafted instruction. Gaps sort in the order of the code.

    The gap before an instruction comes after any label, so every path into the instruction runs through it.
    The gap after it comes before the next label, so only paths from the instruction do.
    """

    instruction: int
    is_after: bool


class Gaps(NamedTuple):
    """Many of `Gap`."""

    instructions: Drafted
    is_after: Flags

    @classmethod
    def of(cls, gaps: list[Gap]) -> "Gaps":
        instructions = Drafted(indices([gap.instruction for gap in gaps]))
        return cls(instructions, np.array([gap.is_after for gap in gaps], np.bool_))

    @classmethod
    def before(cls, instructions: Drafted) -> "Gaps":
        return cls(instructions, np.zeros(len(instructions), np.bool_))

    @classmethod
    def after(cls, instructions: Drafted) -> "Gaps":
        return cls(instructions, np.ones(len(instructions), np.bool_))
