"""Checks the parts of a replacement's encoding that running it would not show to be wrong."""

from collections.abc import Sequence

from hotswap.isa import Constant, Format, Instruction, Literal, Sgpr, Unit, encode
from hotswap.verifier.reading.image import decoded

ZERO = Constant(128)
PERMITTED_CONTROL = ("s_nop", "s_wait_", "s_delay_alu", "s_set_vgpr_msb", "s_monitor_sleep")


def malformed(words: tuple[int, ...], original: tuple[int, ...]) -> str | None:
    """An oddity that the original had too is none of the rewrite's."""
    if (stray := _stray_bits(words)) and stray != _stray_bits(original):
        return f"its reserved bits {stray[0]:#010x} are wrong"
    instruction = decoded(words)[0]
    if instruction.opcode.format == Format.SOPP and not instruction.name.startswith(PERMITTED_CONTROL):
        return "it steers the wave in a way that the original does not"
    for spec, operand in zip(instruction.opcode.operands, instruction.operands, strict=False):
        if isinstance(operand, Literal) and operand.words > spec.width:
            return "it has a 64-bit literal in a 32-bit operand"
        is_odd = isinstance(operand, Sgpr) and operand.count > 1 and operand.index % 2
        if is_odd and operand not in decoded(original)[0].operands:
            return "a group of its SGPRs is not aligned"
    return None


def unfaithful_matrix(original: Instruction, replacement: Sequence[Instruction]) -> str | None:
    matrix = [each for each in replacement if each.opcode.unit == Unit.MATRIX]
    for each in matrix:
        # A reuse hint speaks of the neighbouring instruction, which a split changes.
        for name in ("matrix_a_reuse", "matrix_b_reuse", "clamp"):
            if each.modifier(name) and not (len(matrix) == 1 and original.modifier(name)):
                return f"{each.name} has {name} set"
        # A denormal, or the sign of a zero, is lost in the sum of any random state.
        if _constant_addend(each) not in (None, _constant_addend(original), (ZERO, 0, 0)):
            return f"{each.name} adds a constant that the original does not"
    return None


def _constant_addend(wmma: Instruction) -> tuple[Constant, int, int] | None:
    if "src2" not in wmma:
        return None
    addend = wmma["src2"]
    return (
        (addend, wmma.modifier("neg_lo"), wmma.modifier("neg_hi")) if isinstance(addend, Constant) else None
    )


def _stray_bits(words: tuple[int, ...]) -> list[int]:
    return [a ^ b for a, b in zip(words, encode(decoded(words)[0]), strict=False) if a != b]
