"""Between words and instruction records."""

from collections.abc import Sequence
from functools import cache, lru_cache

from .formats import (
    DPP_SELECTORS,
    ENCODING_BY_PREFIX,
    LITERAL_32,
    LITERAL_64,
    PREFIX_SHIFT,
    SCALE_PREFIXES,
    SCALED_BODIES,
    VIRTUAL_OP_SEL,
    Format,
    scaled_number,
)
from .instruction import Instruction
from .layouts import Layout, OperandSpec
from .opcodes import UNKNOWN, Opcode, ids_by_number, opcode_by_id
from .operands import NULL, SGPR_SELECTORS, VCC_LO, VGPR_COUNT, Constant, Literal, Operand, Sgpr, Vgpr

MAX_WORDS = 5
_WORD = 0xFFFFFFFF
_HALF = 0x80  # of a register number in a 32-bit encoding with 16-bit operands
_VGPR_SELECTOR = 256
_VDST_X = 56  # where a VOPD keeps its first destination


def identify(bits: int) -> tuple[Opcode, int]:
    """The opcode and length in words of the instruction at the low end of `bits`."""
    encoding = ENCODING_BY_PREFIX[bits >> PREFIX_SHIFT & 0x1FF]
    upper = bits >> 16 & 0xFFFF
    if upper in SCALE_PREFIXES and (body := bits >> 80 & 0xFFFF) in SCALED_BODIES:
        return opcode_by_id(ids_by_number(Format.VOP3PX2)[scaled_number(upper, body)]), 4
    number = bits >> encoding.opcode_shift & (1 << encoding.opcode_bits) - 1
    opcode = opcode_by_id(ids_by_number(encoding.format).get(number, 0))
    sources = opcode.layout.literal_sources if opcode.id else encoding.sources
    if encoding.dpp_selector is not None and encoding.dpp_selector in sources:
        dpp = DPP_SELECTORS.get(bits >> encoding.dpp_selector & 0x1FF)
        if dpp:
            return opcode_by_id(ids_by_number(encoding.format, dpp).get(number, 0)), encoding.words + 1
    literal_words = opcode.layout.literal_words
    for shift in sources:
        selector = bits >> shift & encoding.source_mask
        if selector in (LITERAL_32, LITERAL_64):
            literal_words = max(literal_words, 1 + (selector == LITERAL_64))
    return opcode, encoding.words + literal_words


def decode(words: Sequence[int], mode: int = 0) -> Instruction:
    """The first instruction of `words`, with the physical registers that it has under a bank mode."""
    bits = 0
    for word in words[MAX_WORDS - 1 :: -1]:
        bits = bits << 32 | int(word)
    opcode, length = identify(bits)
    if length > len(words):
        if not len(words):
            raise ValueError("there are no words to decode")
        opcode, length = UNKNOWN, 1
    if not opcode.id:
        return Instruction(UNKNOWN, tuple(map(int, words[:length])))
    layout = opcode.layout
    mode = int(mode) & 0xFF
    operands: list[Operand] = []
    for spec, width in zip(layout.operands, layout.widths_in(bits), strict=True):
        kind = spec.kind
        field = bits >> spec.shift & spec.field_mask
        if kind == "immediate":
            operands.append(field)
            continue
        if spec.half_bit is not None and kind.endswith("16"):
            if field & _HALF and (kind == "vgpr16" or field >= _VGPR_SELECTOR):
                field ^= _HALF
                bits |= 1 << VIRTUAL_OP_SEL + spec.half_bit
        elif kind == "opposite":
            field = field << 1 | ~bits >> _VDST_X & 1
        operand = _register_or_constant(kind, field, width, mode >> spec.bank_shift & 3)
        operands.append(operand or _literal(layout, spec, field, bits))
    return Instruction(opcode, tuple(operands), _modifiers(layout, bits & layout.modifier_mask))


@lru_cache(maxsize=1 << 12)
def _modifiers(layout: Layout, bits: int) -> dict[str, int]:
    return {
        name: (modifier.field.extract(bits) ^ modifier.sign_bit) - modifier.sign_bit
        for name, modifier in layout.modifiers.items()
        if (bits ^ layout.template) & modifier.field.encoding_mask
    }


@lru_cache(maxsize=1 << 12)
def _modifier_bits(layout: Layout, modifiers: tuple[tuple[str, int], ...]) -> int:
    """The bits that differ from the template."""
    bits = 0
    for name, value in modifiers:
        modifier = layout.modifiers[name]
        bits ^= modifier.field.deposit(value ^ modifier.default)
        if name == "fi" and layout.dpp == 8:
            bits ^= modifier.field.encoding_mask >> 1  # selector 233 becomes 234
    return bits


@cache
def _register_or_constant(kind: str, field: int, width: int, bank: int) -> Vgpr | Sgpr | Constant | None:
    if width == 0:
        return NULL
    if kind in ("vcc", "literal"):
        return VCC_LO if kind == "vcc" else None
    if kind in ("vgpr", "vgpr16", "opposite") or field >= _VGPR_SELECTOR:
        return Vgpr(bank << 8 | field & 0xFF, width)
    selector = field << 1 if kind == "pair" else field
    if selector < SGPR_SELECTORS:
        return NULL if selector == NULL.index else Sgpr(selector, width)
    return None if selector in (LITERAL_32, LITERAL_64) else Constant(selector)


def _literal(layout: Layout, spec: OperandSpec, field: int, bits: int) -> Literal | Constant:
    if spec.kind != "literal" and spec.shift not in layout.literal_sources:
        return Constant(field)  # the format has no room for a literal
    words = spec.width if spec.kind == "literal" else 1 + (field == LITERAL_64)
    return Literal(bits >> 32 * layout.words & (1 << 32 * words) - 1, words)


def encode(instruction: Instruction) -> tuple[int, ...]:
    """The instruction's words. They hold the low 8 bits of each VGPR's number; `banks` gives the rest."""
    opcode = instruction.opcode
    if not opcode.id:
        return tuple(word for word in instruction.operands if isinstance(word, int))
    layout = opcode.layout
    bits, literal_words = opcode.template ^ _modifier_bits(layout, tuple(instruction.modifiers.items())), 0
    halves = bits >> VIRTUAL_OP_SEL
    for spec, operand in zip(layout.operands, instruction.operands, strict=True):
        if isinstance(operand, Vgpr):
            field = operand.index & 0xFF | _VGPR_SELECTOR
            if halves and spec.half_bit is not None and halves >> spec.half_bit & 1:
                field |= _HALF
            elif spec.kind == "opposite":
                field >>= 1
        elif isinstance(operand, Sgpr):
            field = 0 if spec.sized_by and operand == NULL and spec.kind == "vgpr" else operand.index
            if spec.kind == "pair":
                field >>= 1
        elif isinstance(operand, Constant):
            field = operand.selector
        elif isinstance(operand, Literal):
            field = LITERAL_32 if operand.words == 1 else LITERAL_64
            literal_words = max(literal_words, operand.words)
            bits |= operand.value << 32 * layout.words
        else:
            field = operand
        bits |= (field & spec.field_mask) << spec.shift
    return tuple([bits >> shift & _WORD for shift in range(0, 32 * (layout.words + literal_words), 32)])


def banks(instruction: Instruction) -> tuple[int, int]:
    """Which bits of the s_set_vgpr_msb mode the instruction depends on, and what they must be."""
    mask = value = 0
    for spec, operand in zip(instruction.opcode.operands, instruction.operands, strict=False):
        if isinstance(operand, Vgpr):
            role_mask, needed = 3 << spec.bank_shift & 0xFF, operand.index >> 8 << spec.bank_shift
            if needed & ~role_mask:
                limit = VGPR_COUNT if role_mask else 256
                raise ValueError(f"{instruction.name}: {spec.name} must start below v{limit}")
            if (value ^ needed) & mask & role_mask:
                raise ValueError(
                    f"{instruction.name}: {spec.name} shares its bank with an operand in another"
                )
            mask |= role_mask
            value |= needed
    return mask, value
