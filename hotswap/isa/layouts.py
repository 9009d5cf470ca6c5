"""Where an opcode keeps its operands and modifiers, parsed from a block of the opcode table.

    FORMAT UNIT plain|dpp8|dpp16 WORD...     the encoding with default modifiers and all else zero
      operand NAME KIND@SHIFT+BITS ACCESS TYPE ACCEPTS ROLE WIDTH      in assembly order
      modifiers NAME=POSITIONS...            in the order in which they are printed
      reads NAME...                          scalar registers that no operand names
      writes NAME...

KIND       vgpr: a VGPR number             source: a 9-bit selector       scalar: an 8-bit selector
           sgpr: a 7-bit selector          pair: half of an SGPR number   immediate: a plain number
           vgpr16, source16: as vgpr and source, with bit 7 choosing the register's upper half
           opposite: a VGPR number less its lowest bit, which is the opposite of vdstX's
           vcc: always vcc_lo              literal: always the words that follow
ACCESS     r read, w written, e written before the sources are read, h half a register
ACCEPTS    v VGPRs, s SGPRs, m M0 alone, c inline constants, l a literal
WIDTH      in registers. `A,B,...?POSITIONS` is indexed by those bits, `A,B?off` by whether saddr
           is null. An operand of width 0 is absent.
POSITIONS  bit numbers, lowest bit first; `FIRST+COUNT` is a run and `_` a bit that is not there
"""

from enum import IntEnum
from functools import cache

from .formats import ENCODINGS, Format, Unit
from .operands import EXEC_HI, EXEC_LO, M0, NULL, SCC_BIT, VCC_LO


class Role(IntEnum):
    """Which two bits of the s_set_vgpr_msb mode give a VGPR operand its bank."""

    SRC0 = 0
    SRC1 = 1
    SRC2 = 2
    DST = 3
    UNBANKED = 4


_IMPLICIT = {
    "scc": 1 << SCC_BIT,
    "vcc_lo": VCC_LO.mask,
    "m0": M0.mask,
    "exec_lo": EXEC_LO.mask,
    "exec_hi": EXEC_HI.mask,
}
_OP_SEL_BITS = {"src0": 0, "src1": 1, "src2": 2, "vdst": 3}


class Field:
    """A number whose bits may be scattered over an encoding."""

    def __init__(self, positions: str) -> None:
        self.runs: list[tuple[int, int, int]] = []  # shift in the encoding, mask, shift in the value
        self.size = 0
        for run in positions.split(","):
            first, _, count = run.partition("+")
            if first != "_":
                self.runs.append((int(first), (1 << int(count or 1)) - 1, self.size))
            self.size += int(count or 1)
        self.encoding_mask = self.deposit(-1)
        self.value_mask = self.extract(-1)

    def extract(self, bits: int) -> int:
        value = 0
        for shift, mask, place in self.runs:
            value |= (bits >> shift & mask) << place
        return value

    def deposit(self, value: int) -> int:
        bits = 0
        for shift, mask, place in self.runs:
            bits |= (value >> place & mask) << shift
        return bits


_field = cache(Field)


class ModifierSpec:
    def __init__(self, name: str, positions: str, template: int) -> None:
        self.name = name
        self.field: Field = _field(positions)
        self.default = self.field.extract(template)
        # Offsets into memory are 24 bits and signed; those into LDS are 16 bits and unsigned.
        self.sign_bit = 1 << 23 if name == "offset" and self.field.size == 24 else 0


class OperandSpec:
    """One operand of an opcode. `width` is the width with default modifiers; see `width_in`."""

    def __init__(self, line: str) -> None:
        self.name, field, access, self.type, self.accepts, role, width = line.split()
        self.kind, _, place = field.partition("@")
        self.shift, bits = map(int, place.split("+"))
        self.field_mask = (1 << bits) - 1
        self.read = "r" in access
        self.written = "w" in access
        self.tied = self.read and self.written  # the old value is an input, or survives in part
        self.early_clobber = "e" in access
        self.half_bit = _OP_SEL_BITS[self.name] if "h" in access else None  # of op_sel
        self.role = Role.UNBANKED if role == "-" else Role[role.upper()]
        self.bank_shift = 2 * self.role
        widths, _, self.sized_by = width.partition("?")
        self.widths = tuple(map(int, widths.split(",")))
        self.width = self.widths[0]
        self.sizing: Field | None = _field(self.sized_by) if self.sized_by not in ("", "off") else None

    def width_in(self, bits: int) -> int:
        """The number of registers that the operand has in an encoding."""
        if self.sizing:
            return self.widths[self.sizing.extract(bits)]
        return self.widths[bits & 0x7F == NULL.index] if self.sized_by else self.width

    def __repr__(self) -> str:
        return f"<operand {self.name}>"


_operand_spec = cache(OperandSpec)


def literal_words(text: str) -> int:
    """How many words of literal a block's opcodes have whatever their selectors say."""
    if "literal@" not in text:
        return 0
    lines = [line.removeprefix("operand ") for line in text.split("\n  ") if "literal@" in line]
    return max(_operand_spec(line).width for line in lines)


class Layout:
    """What the opcodes of one block have in common."""

    def __init__(self, text: str) -> None:
        head, *lines = text.split("\n  ")
        format, unit, variant, *words = head.split()
        self.format, self.unit = Format[format], Unit[unit]
        self.dpp = 0 if variant == "plain" else int(variant.removeprefix("dpp"))
        self.encoding = ENCODINGS[Format.VOP3P if self.format is Format.VOP3PX2 else self.format]
        self.words = len(words)
        self.template = sum(int(word, 16) << 32 * place for place, word in enumerate(words))
        rows = [line.split(" ", 1) for line in lines]
        self.operands = tuple(_operand_spec(rest) for key, rest in rows if key == "operand")
        self.places = {spec.name: place for place, spec in enumerate(self.operands)}
        lists = {key: rest.split() for key, rest in rows}
        pairs = (modifier.split("=") for modifier in lists.get("modifiers", ()))
        self.modifiers = {name: ModifierSpec(name, positions, self.template) for name, positions in pairs}
        self.modifier_mask = sum(spec.field.encoding_mask for spec in self.modifiers.values())
        self.implicit_reads = sum(_IMPLICIT[name] for name in lists.get("reads", ()))
        self.implicit_writes = sum(_IMPLICIT[name] for name in lists.get("writes", ()))
        self.sized = any(spec.sized_by for spec in self.operands)
        self._sizing_mask = 0  # the bits on which the width of any operand depends
        for spec in self.operands:
            if spec.sized_by:
                self._sizing_mask |= spec.sizing.encoding_mask if spec.sizing else 0x7F
        self._widths: dict[int, tuple[int, ...]] = {}
        self.kinds = frozenset(spec.kind for spec in self.operands)
        self.literal_words = literal_words(text)
        # The selectors that can ask for a literal.
        has_room = not self.dpp and self.format not in (Format.VOPD3, Format.VOP3PX2)
        self.literal_sources = tuple(
            spec.shift for spec in self.operands if has_room and spec.kind in ("source", "source16", "scalar")
        )

    def widths_in(self, bits: int) -> tuple[int, ...]:
        """The number of registers that each operand has in an encoding."""
        bits &= self._sizing_mask
        if bits not in self._widths:
            self._widths[bits] = tuple(spec.width_in(bits) for spec in self.operands)
        return self._widths[bits]
