"""Runs the split of a two-address LDS access once for all the sites that differ only in their VGPRs.

Invariant: two splits have the same *shape* only if a one-to-one renaming of VGPRs turns one into the other.
No LDS access treats one VGPR unlike another, so a trial of one is a trial of the other, from the renamed
state. Only a proof that names no register is shared, and each site's own encodings are still checked.
"""

from collections.abc import Hashable, Sequence
from functools import lru_cache

from hotswap.isa import Instruction, Vgpr
from hotswap.isa.hardware import VGPR_COUNT
from hotswap.verifier.reading.image import decoded
from hotswap.verifier.reading.modes import Values
from hotswap.verifier.replacements.encodings import malformed
from hotswap.verifier.replacements.equivalence import Proof, Words, prefixes
from hotswap.verifier.replacements.unforeseen import IS_PLAIN_LDS_ACCESS

MEMO_LIMIT = 100_000

_proven: set[Hashable] = set()


@lru_cache(maxsize=1 << 16)
def is_plain_split(original: Words, first: Words, second: Words, modes: Values, is_expert: bool) -> bool:
    """Whether the two are plain LDS accesses that do what the original does, and use no other register."""
    halves = first, second
    if not all(IS_PLAIN_LDS_ACCESS[decoded(half)[0].opcode.id] for half in halves):
        return False
    if any(malformed(half, original) for half in halves):
        return False
    shapes = tuple(_shape([decoded(words, mode)[0] for words in (original, *halves)]) for mode in modes)
    if None in shapes:
        return False
    if (shapes, is_expert) in _proven:
        return True
    verdicts = list(prefixes(original, modes, is_expert, halves))
    proof = verdicts[1] if len(verdicts) == len(halves) else None
    if not isinstance(proof, Proof) or proof.clobbered or proof.scratch or any(proof.unguarded):
        return False
    if len(_proven) > MEMO_LIMIT:
        _proven.clear()
    _proven.add((shapes, is_expert))
    return True


def _shape(accesses: Sequence[Instruction]) -> Hashable | None:
    """The accesses with their VGPRs numbered in order of appearance. None if one does not exist."""
    names: dict[int, int] = {}
    shape: list[Hashable] = []
    for access in accesses:
        shape += access.opcode.id, *access.modifiers.items()
        for operand in access.operands:
            if not isinstance(operand, Vgpr) or operand.index + operand.count > VGPR_COUNT:
                return None
            group = range(operand.index, operand.index + operand.count)
            shape.append(tuple([names.setdefault(register, len(names)) for register in group]))
            if operand.count > 1:
                shape.append(operand.index % 2)  # whether the group is aligned
    return tuple(shape)
