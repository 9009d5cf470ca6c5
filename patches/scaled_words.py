"""The shortcuts for the usual forms of scaled WMMAs, worked out on their words.

Invariant: no factor crosses into the next bank, and the first half of a split writes nothing that the second
reads even if all share a bank. So an answer holds in every bank mode.
"""

from hotswap.isa.hardware import VGPR_BANK
from hotswap.isa.opcodes import opcodes_named

from .matrix import FP4

# By the first word of the scale prefix: the opcode with 16 rows, and how many registers a scale has.
PREFIXES = {
    0xCC350000: (opcodes_named("v_wmma_scale_f32_16x16x128_f8f6f4")[0].id, 1),
    0xCC3A0000: (opcodes_named("v_wmma_scale16_f32_16x16x128_f8f6f4")[0].id, 2),
}
B_SCALE_FORMAT, A_SCALE_UPPER_LANES, REUSE = 0x300, 0x800, 0x6000  # in that word
A_SCALE_FORMAT, B_SCALE_UPPER_LANES = 0x60000000, 0x08000000  # in the next
WHOLE, HALF = 0xCC880000, 0xCC336000  # the third word without D; a half names fp4 as both formats
SIXTEEN_ROWS = 0xCC330000  # the same without formats
D, FORMATS, WHOLE_UNUSED = 0xFF, 0x7800, 0x4000  # in that word
B_FORMAT = 0x18000000  # its lower two bits, in the fourth word
WHOLE_SELECTS = 0x18000000  # the fourth word without A, B and C
SOURCES = (1 << 27) - 1  # three selectors of 9 bits
V0 = 0x100
INLINE_ZERO = 0x80
SCALE_FIELDS = SOURCES | A_SCALE_FORMAT | B_SCALE_UPPER_LANES

Found = tuple[tuple[int, ...], tuple[int, ...]] | None


def name_v0(words: tuple[int, ...]) -> Found:
    prefix, scales, body, sources = words
    form = PREFIXES.get(prefix & ~(B_SCALE_FORMAT | A_SCALE_UPPER_LANES | REUSE))
    if not form or scales & ~SCALE_FIELDS or body & ~(D | FORMATS) != SIXTEEN_ROWS:
        return None
    a_format, b_format = body >> 11 & 7, (body >> 14 & 1) << 2 | sources >> 27 & 3
    if sources & ~(SOURCES | B_FORMAT) or max(a_format, b_format) > FP4:
        return None
    (a, b, c), (a_scale, b_scale, unused) = _selectors(sources), _selectors(scales)
    if unused == V0 or min(a_scale, b_scale) < V0 or (c < V0 and c != INLINE_ZERO):
        return None
    if not (_fits(a, 16) and _fits(b, 16)):
        return None
    return (form[0],), (prefix, a_scale | b_scale << 9 | V0 << 18 | scales & ~SOURCES, body, sources)


def split_scaled(words: tuple[int, ...]) -> Found:
    prefix, scales, body, sources = words
    prefix &= ~REUSE
    if prefix & ~B_SCALE_FORMAT not in PREFIXES or scales & ~SCALE_FIELDS:
        return None
    if body & ~(D | WHOLE_UNUSED) != WHOLE or sources & ~SOURCES != WHOLE_SELECTS:
        return None
    opcode, scale_width = PREFIXES[prefix & ~B_SCALE_FORMAT]
    d, (a, b, c), (a_scale, b_scale, unused) = V0 + (body & D), _selectors(sources), _selectors(scales)
    if unused != V0 or c not in (d, INLINE_ZERO):
        return None
    inputs = ((a, 16), (b, 8), (a_scale, scale_width), (b_scale, scale_width))
    if not all(_fits(first, count) for first, count in ((d, 16), *inputs)):
        return None
    if any(d < first + count and first < d + 8 for first, count in inputs):
        return None
    second_c = c + 8 if c == d else c
    first_half = (prefix, scales, HALF | d - V0, a | b << 9 | c << 18)
    second_half = (prefix | A_SCALE_UPPER_LANES, scales, HALF | d + 8 - V0, a + 8 | b << 9 | second_c << 18)
    return (opcode, opcode), first_half + second_half


def _fits(selector: int, count: int) -> bool:
    """Whether it names aligned VGPRs within one bank."""
    return V0 <= selector <= V0 + VGPR_BANK - count and (count == 1 or selector % 2 == 0)


def _selectors(word: int) -> tuple[int, int, int]:
    return word & 0x1FF, word >> 9 & 0x1FF, word >> 18 & 0x1FF
