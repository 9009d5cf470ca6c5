"""Runs the replacement of a matrix instruction once for all the sites that differ only in their VGPRs.

Invariant: two replacements have the same *shape* only if a one-to-one renaming of VGPRs, which keeps the bank
and the alignment of each group, turns one into the other. Only instructions that treat all VGPRs alike have a
shape, so a trial of one is a trial of the other, from the renamed state. Each site's own encodings are still
checked, and the registers that a proof asks of its site are renamed with it.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from hotswap.isa import UNITS, Unit, Vgpr, opcode_mask
from hotswap.isa.hardware import VGPR_BANK, VGPR_COUNT
from hotswap.verifier.reading.image import decoded
from hotswap.verifier.reading.registers import SCALARS, VECTORS
from hotswap.verifier.replacements.encodings import malformed
from hotswap.verifier.replacements.equivalence import Proof, Words

IS_MATRIX = UNITS == Unit.MATRIX
HAS_SHAPE = IS_MATRIX | opcode_mask(
    "v_nop|v_(mov|and|or|perm|lshrrev|lshlrev|cndmask)_b32|v_mov_b64"
    "|s_(nop|wait_.*|delay_alu|set_vgpr_msb|mov_b32)"
)


@dataclass
class _Node:
    """The replacements that begin with the same shapes. A proof names VGPRs by order of appearance."""

    following: dict[Hashable, "_Node"] = field(default_factory=dict)
    proof: Proof | None = None


_roots: dict[Hashable, _Node] = {}


class _Naming:
    """Numbers the VGPRs of an original and its replacement in order of appearance."""

    def __init__(self, mode: int) -> None:
        self._mode = mode
        self.names: dict[int, int] = {}

    def shape(self, words: Words) -> Hashable | None:
        """Of the next instruction, if it has one."""
        (instruction, effects), names = decoded(words, self._mode), self.names
        if not HAS_SHAPE[instruction.opcode.id]:
            return None
        if instruction.name == "s_set_vgpr_msb":
            self._mode = words[0] & 0xFF
        if not (used := effects.vector_reads | effects.vector_writes):
            return words
        shape: list[Hashable] = [instruction.opcode.id, len(words), *instruction.modifiers.items()]
        for operand in instruction.operands:
            if not isinstance(operand, Vgpr):
                shape.append((type(operand).__name__, operand))
                continue
            group, used = range(operand.index, operand.index + operand.count), used & ~operand.mask
            if group.stop > VGPR_COUNT:
                return None
            numbers = tuple([names.setdefault(register, len(names)) for register in group])
            alignment = group.start % 2 if operand.count > 1 else None
            shape.append((numbers, alignment, group.start // VGPR_BANK, group[-1] // VGPR_BANK))
        return None if used else tuple(shape)


def remember(original: Words, mode: int, is_expert: bool, replacement: Sequence[Words], proof: Proof) -> None:
    naming = _Naming(mode)
    first, *others = shapes = [naming.shape(words) for words in (original, *replacement)]
    if None in shapes or not any(IS_MATRIX[decoded(words)[0].opcode.id] for words in replacement):
        return
    node = _roots.setdefault((first, mode, is_expert), _Node())
    for shape in others:
        node = node.following.setdefault(shape, _Node())
    node.proof = _renamed(proof, naming.names)


def recall(
    original: Words, mode: int, is_expert: bool, following: Iterable[Words]
) -> tuple[int, Proof] | None:
    """The length and the proof of a replacement at the start of `following`, if its shape is proven."""
    naming = _Naming(mode)
    node = _roots.get((naming.shape(original), mode, is_expert))
    for length, words in enumerate(following, 1):
        node = node.following.get(naming.shape(words)) if node else None
        if node is None or malformed(words, original):
            break
        if node.proof:
            return length, _renamed(node.proof, {name: register for register, name in naming.names.items()})
    return None


def forget() -> None:
    _roots.clear()


def _renamed(proof: Proof, names: dict[int, int]) -> Proof:
    def rename(registers: int) -> int:
        renamed, vectors = registers & SCALARS, registers >> VECTORS
        while vectors:
            highest = vectors.bit_length() - 1
            renamed, vectors = renamed | 1 << VECTORS + names[highest], vectors ^ 1 << highest
        return renamed

    unguarded = tuple(map(rename, proof.unguarded))
    return Proof(rename(proof.clobbered), proof.in_every_lane, unguarded, rename(proof.scratch))
