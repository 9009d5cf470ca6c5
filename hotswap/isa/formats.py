"""The encoding formats of gfx1250: how to tell them apart, and where each keeps its opcode."""

from enum import IntEnum
from typing import NamedTuple


class Format(IntEnum):
    UNKNOWN = 0
    SOP1 = 1
    SOP2 = 2
    SOPC = 3
    SOPK = 4
    SOPP = 5
    SMEM = 6
    VOP1 = 7
    VOP2 = 8
    VOPC = 9
    VOP3 = 10
    VOP3P = 11
    VOP3PX2 = 12
    VOPD = 13
    VOPD3 = 14
    DS = 15
    FLAT = 16
    GLOBAL = 17
    SCRATCH = 18
    BUFFER = 19
    TENSOR = 20


class Unit(IntEnum):
    """What executes an instruction. CONTROL is every SOPP and whatever else changes the PC."""

    UNKNOWN = 0
    SALU = 1
    CONTROL = 2
    SMEM = 3
    VALU = 4
    MATRIX = 5
    DS = 6
    VMEM = 7


class Encoding(NamedTuple):
    """Bit numbers run across the whole instruction: bit 32 is bit 0 of the second word."""

    format: Format
    prefix: str  # the leading bits of the first word
    opcode_shift: int
    opcode_bits: int
    words: int  # without DPP word or literal
    sources: tuple[int, ...] = ()  # where the selectors that can ask for a literal start
    source_mask: int = 0x1FF
    dpp_selector: int | None = None  # where the selector that can ask for a DPP word starts


# Where two prefixes match, the longer one wins. A VOP3PX2 is a VOP3P scale prefix and a VOP3P body.
ENCODINGS = {
    encoding.format: encoding
    for encoding in (
        Encoding(Format.UNKNOWN, "", 0, 0, 1),
        Encoding(Format.SOP1, "101111101", 8, 8, 1, (0,), 0xFF),
        Encoding(Format.SOP2, "10", 23, 7, 1, (0, 8), 0xFF),
        Encoding(Format.SOPC, "101111110", 16, 7, 1, (0, 8), 0xFF),
        Encoding(Format.SOPK, "1011", 23, 5, 1),
        Encoding(Format.SOPP, "101111111", 16, 7, 1),
        Encoding(Format.SMEM, "111101", 13, 6, 2),
        Encoding(Format.VOP1, "0111111", 9, 8, 1, (0,), dpp_selector=0),
        Encoding(Format.VOP2, "0", 25, 6, 1, (0,), dpp_selector=0),
        Encoding(Format.VOPC, "0111110", 17, 8, 1, (0,), dpp_selector=0),
        Encoding(Format.VOP3, "110101", 16, 10, 2, (32, 41, 50), dpp_selector=32),
        Encoding(Format.VOP3P, "11001100", 16, 8, 2, (32, 41, 50), dpp_selector=32),
        Encoding(Format.VOPD, "110010", 17, 9, 2, (0, 32)),
        Encoding(Format.VOPD3, "11001111", 12, 12, 3),
        Encoding(Format.DS, "110110", 18, 8, 2),
        Encoding(Format.FLAT, "11101100", 14, 8, 3),
        Encoding(Format.GLOBAL, "11101110", 14, 8, 3),
        Encoding(Format.SCRATCH, "11101101", 14, 8, 3),
        Encoding(Format.BUFFER, "110001", 14, 8, 3),
        Encoding(Format.TENSOR, "110100", 14, 8, 3),
    )
}
PREFIX_SHIFT = 23  # the top nine bits settle the format

LITERAL_64, LITERAL_32 = 254, 255
DPP_SELECTORS = {233: 8, 234: 8, 250: 16}  # 234 is DPP8 with `fi`

# The upper halves of the first words of the two parts of a VOP3PX2.
SCALE_PREFIXES = (0xCC35, 0xCC3A)
SCALED_BODIES = (0xCC33, 0xCC88)

# A 32-bit encoding has no op_sel field: it picks a register's upper half with bit 7 of its number.
# The codec presents those bits as an op_sel field that starts here, past the longest instruction.
VIRTUAL_OP_SEL = 160


def scaled_number(prefix: int, body: int) -> int:
    """The opcode number of a VOP3PX2, from the upper halves of its parts' first words."""
    return (prefix & 0xFF) << 8 | body & 0xFF


def _encodings_by_prefix() -> list[Encoding]:
    table = [ENCODINGS[Format.UNKNOWN]] * 512
    for encoding in sorted(ENCODINGS.values(), key=lambda encoding: len(encoding.prefix)):
        span = 512 >> len(encoding.prefix)
        first = int(encoding.prefix or "0", 2) * span
        table[first : first + span] = [encoding] * span
    return table


ENCODING_BY_PREFIX = _encodings_by_prefix()
