"""The instruction record, and the checks that make a built one encodable."""

import struct
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from operator import index as as_integer
from types import MappingProxyType
from typing import TYPE_CHECKING

from hotswap import lazy

from .layouts import Layout, OperandSpec, Role
from .opcodes import Opcode, opcodes_named
from .operands import (
    INLINE_VALUES,
    M0,
    NULL,
    SGPR_SELECTORS,
    VCC_LO,
    VGPR_COUNT,
    Constant,
    Literal,
    Operand,
    Sgpr,
    Vgpr,
)

if TYPE_CHECKING:
    from .dataflow import Effects

Argument = Operand | float

_NO_MODIFIERS: Mapping[str, int] = MappingProxyType({})
_INLINE_INTEGERS = {value: Constant(key) for key, value in INLINE_VALUES.items() if isinstance(value, int)}
_INLINE_FLOATS = {value: Constant(key) for key, value in INLINE_VALUES.items() if isinstance(value, float)}
_SPECIAL_SOURCES = {230, 231, *range(235, 240), 251, 252, 253}
_ACCEPTED = {"v": "a VGPR", "s": "an SGPR", "m": "M0", "c": "an inline constant", "l": "a literal"}


class Instruction:
    """An opcode, its operands in assembly order, and the modifiers that differ from their defaults.

    Make one with `op` or `decode`: the constructor checks nothing. The operands of an UNKNOWN
    instruction are its words.
    """

    __slots__ = ("known_effects", "modifiers", "name", "opcode", "operands")
    opcode: Opcode
    name: str
    operands: tuple[Operand, ...]
    modifiers: Mapping[str, int]
    known_effects: "Effects | None"  # kept by `effects`

    def __init__(
        self, opcode: Opcode, operands: tuple[Operand, ...], modifiers: dict[str, int] | None = None
    ) -> None:
        assign = object.__setattr__
        assign(self, "opcode", opcode)
        assign(self, "name", opcode.name)
        assign(self, "operands", operands)
        assign(self, "modifiers", MappingProxyType(modifiers) if modifiers else _NO_MODIFIERS)
        assign(self, "known_effects", None)

    def modifier(self, name: str) -> int:
        """A modifier's value: its default if it is not set, and 0 if the opcode does not have it."""
        if name in self.modifiers:
            return self.modifiers[name]
        spec = self.opcode.modifiers.get(name)
        return spec.default if spec else 0

    def __getitem__(self, name: str) -> Operand:
        return self.operands[self.opcode.layout.places[name]]

    def immediate(self, name: str) -> int:
        """The value of an operand that is an immediate field or a literal."""
        operand = self[name]
        if isinstance(operand, int | Literal):
            return operand if isinstance(operand, int) else operand.value
        raise TypeError(f"{self.name}: {name} is {operand}, not an immediate")

    def vgpr(self, name: str) -> Vgpr:
        """An operand that has to be VGPRs."""
        operand = self[name]
        if not isinstance(operand, Vgpr):
            raise ValueError(f"{self.name}: {name} must be VGPRs")
        return operand

    def __contains__(self, name: str) -> bool:
        return name in self.opcode.layout.places

    @property
    def halves(self) -> dict[str, int]:
        """For each operand that is half of a VGPR, which half: 0 the lower, 1 the upper."""
        op_sel = self.modifier("op_sel")
        return {
            spec.name: op_sel >> spec.half_bit & 1
            for spec, operand in zip(self.opcode.operands, self.operands, strict=False)
            if spec.half_bit is not None and isinstance(operand, Vgpr)
        }

    @property
    def components(self) -> tuple["Instruction", ...]:
        """The two halves of a dual-issue instruction as single ones; otherwise the instruction itself.

        Both halves read their sources before either writes. Raises ValueError for
        v_dual_dot2acc, which LLVM decodes though gfx1250 has no such single instruction.
        """
        names = self.name.split(" :: ")
        return (
            (self,) if len(names) == 1 else (self._component(names[0], "X"), self._component(names[1], "Y"))
        )

    def _component(self, dual_name: str, suffix: str) -> "Instruction":
        named = zip(self.opcode.operands, self.operands, strict=True)
        operands = [operand for spec, operand in named if spec.name.endswith(suffix)]
        modifiers = {"neg": self.modifier("neg" + suffix)}
        name = dual_name.replace("v_dual_", "v_")
        if name == "v_cndmask_b32" and len(operands) == 3:
            operands.append(VCC_LO)
        elif name == "v_bitop2_b32":
            name, modifiers = "v_bitop3_b32", {"bitop3": self.modifier("bitop3")}
            operands.append(_INLINE_INTEGERS[0])
        opcode = [opcode for opcode in opcodes_named(name) if not opcode.dpp][-1]
        return Instruction(opcode, tuple(operands), {key: value for key, value in modifiers.items() if value})

    def replace(self, name: str | None = None, /, **changes: Argument) -> "Instruction":
        """A copy with other operands or modifiers, and with another opcode if one is named.

        Another opcode keeps the operands and modifiers that it has under the same names. A set
        modifier that it lacks must be cleared here, so that none is dropped by accident.
        """
        current = dict(zip(self.opcode.layout.places, self.operands, strict=False))
        failure = None
        for opcode in (self.opcode,) if name is None else opcodes_named(name):
            places = opcode.layout.places
            modifiers = {**self.modifiers, **{key: changes[key] for key in changes if key not in places}}
            for key in self.opcode.modifiers.keys() - opcode.modifiers.keys():
                if modifiers.get(key) == self.opcode.modifiers[key].default:
                    del modifiers[key]
            try:
                if missing := [key for key in places if key not in changes and key not in current]:
                    raise ValueError(f"{opcode.name} also needs {', '.join(missing)}")
                operands = [changes[key] if key in changes else current[key] for key in places]
                return checked(opcode, operands, modifiers, self if opcode is self.opcode else None)
            except ValueError as error:
                failure = failure or error
        raise failure or ValueError(name)

    def text(self, *, physical: bool = False) -> str:
        """LLVM's syntax. VGPRs have the 8-bit numbers of the encoding unless `physical` is set."""
        return lazy.syntax.instruction_text(self, physical)

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return f"<{self.text(physical=True)}>"

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Instruction)
            and self.opcode is other.opcode
            and self.operands == other.operands
            and self.modifiers == other.modifiers
        )

    def __hash__(self) -> int:
        return hash((self.opcode.id, self.operands, frozenset(self.modifiers.items())))

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("instructions are immutable; use replace()")

    def __reduce__(self) -> tuple[object, ...]:
        return Instruction, (self.opcode, self.operands, dict(self.modifiers))


def checked(
    opcode: Opcode,
    arguments: Sequence[Argument],
    modifiers: Mapping[str, Argument],
    original: Instruction | None = None,
) -> Instruction:
    """Make an instruction, or raise ValueError. Operands kept from `original` are taken as they are."""
    layout = opcode.layout
    try:
        if len(arguments) != len(layout.operands):
            wanted = ", ".join(layout.places) or "none"
            raise ValueError(f"takes {len(layout.operands)} operands ({wanted}), not {len(arguments)}")
        if "sve" in layout.modifiers:
            modifiers = {**modifiers, "sve": arguments[layout.places["vaddr"]] != NULL}
        values, bits = _checked_modifiers(layout, **modifiers)
        if layout.sized and "saddr" in layout.places and arguments[layout.places["saddr"]] == NULL:
            bits |= NULL.index
        # The cache takes -0.0 for 0.0.
        check = _checked_operand.__wrapped__ if float in map(type, arguments) else _checked_operand
        widths = layout.widths_in(bits)
        if original is None:
            operands = list(map(check, layout.operands, widths, arguments))
        else:
            rows = zip(layout.operands, widths, arguments, original.operands, strict=True)
            operands = [
                kept if argument is kept and not spec.sized_by else check(spec, width, argument)
                for spec, width, argument, kept in rows
            ]
        _check_together(layout, operands, values)
    except ValueError as error:
        raise ValueError(f"{opcode.name}: {error}") from None
    return Instruction(opcode, tuple(operands), values)


@lru_cache(maxsize=1 << 12, typed=True)
def _checked_modifiers(layout: Layout, /, **modifiers: Argument) -> tuple[dict[str, int], int]:
    """Those that differ from their defaults, and their bits, on which the width of an operand may depend."""
    values = {}
    for name, argument in modifiers.items():
        spec = layout.modifiers.get(name)
        if spec is None:
            raise ValueError(f"has no modifier {name!r} (it has: {', '.join(layout.modifiers) or 'none'})")
        value = _integer(name, argument)
        if (value + spec.sign_bit) & ~spec.field.value_mask:
            low, high = -spec.sign_bit, spec.field.value_mask - spec.sign_bit
            limits = f"the mask {high:#b}" if high & high + 1 else f"{low}..{high}"
            raise ValueError(f"{name}={value} is outside {limits}")
        if value != spec.default:
            values[name] = value
    return values, sum(layout.modifiers[name].field.deposit(value) for name, value in values.items())


def _integer(name: str, argument: object) -> int:
    if not hasattr(argument, "__index__"):
        raise ValueError(f"{name} must be an integer, not {argument!r}")
    return int(as_integer(argument))


@lru_cache(maxsize=1 << 14, typed=True)
def _checked_operand(spec: OperandSpec, width: int, argument: Argument) -> Operand:
    if spec.kind == "immediate":
        value = _integer(spec.name, argument)
        if not -(spec.field_mask + 1) // 2 <= value <= spec.field_mask:
            raise ValueError(f"{spec.name}={value} does not fit in {spec.field_mask.bit_length()} bits")
        return value & spec.field_mask
    if width == 0:
        if argument != NULL:
            raise ValueError(f"{spec.name} must be NULL with these modifiers")
        return NULL
    if not isinstance(argument, Vgpr | Sgpr | Constant | Literal):
        argument = _number(spec, argument if isinstance(argument, float) else _integer(spec.name, argument))
    letter = {Vgpr: "v", Sgpr: "s", Constant: "c", Literal: "l"}[type(argument)]
    if argument == M0 and "m" in spec.accepts:
        return M0
    if letter not in spec.accepts and not (letter == "c" and _is_special_source(spec, argument)):
        accepted = " or ".join(_ACCEPTED[each] for each in spec.accepts)
        raise ValueError(f"{spec.name} must be {accepted}, not {argument}")
    if isinstance(argument, Literal):
        _check_literal(spec, argument)
    elif isinstance(argument, Constant):
        if argument.value is None and argument.selector not in _SPECIAL_SOURCES:
            raise ValueError(f"{spec.name}: selector {argument.selector} is not a constant")
    elif spec.kind == "vcc" and argument != VCC_LO:
        raise ValueError(f"{spec.name} must be VCC_LO, not {argument}")
    elif argument != NULL:
        _check_register(spec, width, argument)
    return argument


def _is_special_source(spec: OperandSpec, argument: Operand) -> bool:
    special = isinstance(argument, Constant) and argument.selector in _SPECIAL_SOURCES
    return special and spec.kind in ("scalar", "source") and "s" in spec.accepts


def _check_literal(spec: OperandSpec, literal: Literal) -> None:
    if spec.kind == "literal":
        allowed: Iterable[int] = (spec.width,)
    else:
        allowed = (1, 2) if spec.type in ("i64", "f64") and spec.shift < 32 else (1,)
    if literal.words not in allowed:
        raise ValueError(f"{spec.name} cannot be a literal of {32 * literal.words} bits")
    if not 0 <= literal.value < 1 << 32 * literal.words:
        raise ValueError(
            f"{spec.name}: {literal.value:#x} does not fit in {32 * literal.words} unsigned bits"
        )


def _check_register(spec: OperandSpec, width: int, register: Vgpr | Sgpr) -> None:
    if register.count != width:
        raise ValueError(f"{spec.name} must be {width} registers wide, not {register.count}")
    vector = isinstance(register, Vgpr)
    limit = SGPR_SELECTORS if not vector else 256 if spec.role is Role.UNBANKED else VGPR_COUNT
    if not 0 <= register.index < limit or register.index + width > (VGPR_COUNT if vector else limit):
        raise ValueError(f"{spec.name}: {register} is outside 0..{limit - 1}")
    alignment = 1 if width == 1 else 2 if vector or width == 2 else 4
    if register.index % alignment:
        raise ValueError(f"{spec.name}: {register} must start at a multiple of {alignment}")
    if vector and spec.kind.endswith("16") and register.index & 0x80:
        raise ValueError(f"{spec.name}: this encoding reaches only the first 128 VGPRs of a bank")


def _check_together(layout: Layout, operands: list[Operand], modifiers: dict[str, int]) -> None:
    if Literal in map(type, operands) and len({each for each in operands if isinstance(each, Literal)}) > 1:
        raise ValueError("can have only one literal")
    if layout.kinds.isdisjoint(("opposite", "source16")):
        return
    for spec, operand in zip(layout.operands, operands, strict=True):
        if spec.kind == "opposite":
            first = operands[0]
            if (
                isinstance(first, Vgpr)
                and isinstance(operand, Vgpr)
                and (first.index ^ operand.index) & 1 == 0
            ):
                raise ValueError("one destination must be even and the other odd")
        elif spec.kind == "source16" and modifiers.get("op_sel", 0) & 1 and not isinstance(operand, Vgpr):
            raise ValueError("only a VGPR has an upper half in this encoding")


def _number(spec: OperandSpec, value: float) -> Constant | Literal:
    """An integer is a bit pattern; a float is converted to the operand's type."""
    inline = "c" in spec.accepts
    wide = spec.type in ("i64", "f64")
    if isinstance(value, float):
        if inline and value in _INLINE_FLOATS and not spec.type.endswith("i16"):
            return _INLINE_FLOATS[value]
        value = _float_bits(spec, value)
        if spec.type == "f64" and value and not value & 0xFFFFFFFF and spec.kind != "literal":
            return Literal(value >> 32)  # a short literal is a double's upper half
    size = 64 if wide else 32
    if not -(1 << size - 1) <= value < 1 << size:
        raise ValueError(f"{spec.name}: {value:#x} does not fit in {size} bits")
    unsigned = value & (1 << size) - 1
    signed = unsigned - (unsigned >> size - 1 << size)
    if inline and signed in _INLINE_INTEGERS:
        return _INLINE_INTEGERS[signed]
    # Some opcodes extend a short literal with its sign and others with zeros.
    short = not wide or (spec.type == "i64" and unsigned < 1 << 31)
    return Literal(unsigned, 1 if short else 2)


def _float_bits(spec: OperandSpec, value: float) -> int:
    code = "<d" if spec.type in ("i64", "f64") else "<e" if spec.type in ("f16", "v2f16") else "<f"
    try:
        bits = int.from_bytes(struct.pack(code, value), "little")
    except OverflowError:
        raise ValueError(f"{spec.name}: {value} is too large for {spec.type}") from None
    if spec.type.endswith("i16"):
        raise ValueError(f"{spec.name} must be an integer, not {value}")
    if spec.type.endswith("bf16"):
        return bits + 0x7FFF + (bits >> 16 & 1) >> 16
    return bits
