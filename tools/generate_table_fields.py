"""The fields that each format may have. The generator asks LLVM which of them an opcode uses."""

import re
from typing import NamedTuple

from hotswap.isa.formats import Format

NULL = 124


class Slot(NamedTuple):
    """A field that may hold a register. `kinds` are tried in order."""

    name: str
    shift: int
    kinds: tuple[str, ...]


class Candidate(NamedTuple):
    """A field that may hold a modifier. It does if its bits change what `marker` finds in the text."""

    name: str
    positions: tuple[int, ...]
    marker: str = ""


def slots(*descriptions):
    rows = (description.split() for description in descriptions)
    return [Slot(name, int(shift), tuple(kinds)) for name, shift, *kinds in rows]


def span(first, count):
    return tuple(range(first, first + count))


_SOURCES = ("src0 32 source", "src1 41 source", "src2 50 source")
_FLAT = slots("saddr 0 sgpr", "vdst 32 vgpr", "vdata 55 vgpr", "vaddr 64 vgpr")

SLOTS = {
    Format.SOP1: slots("sdst 16 sgpr", "src0 0 scalar"),
    Format.SOP2: slots("sdst 16 sgpr", "src0 0 scalar", "src1 8 scalar"),
    Format.SOPC: slots("src0 0 scalar", "src1 8 scalar"),
    Format.SOPK: slots("sdst 16 sgpr"),
    Format.SOPP: [],
    Format.SMEM: slots("sdst 6 sgpr", "sbase 0 pair", "soffset 57 sgpr"),
    Format.VOP1: slots("vdst 17 vgpr sgpr", "src0 0 source"),
    Format.VOP2: slots("vdst 17 vgpr", "src0 0 source", "src1 9 vgpr"),
    Format.VOPC: slots("src0 0 source", "src1 9 vgpr"),
    Format.VOP3: slots("vdst 0 vgpr sgpr", "sdst 8 sgpr", *_SOURCES),
    Format.VOP3P: slots("vdst 0 vgpr", *_SOURCES),
    Format.VOP3PX2: slots(
        *("vdst 64 vgpr", "src0 96 source", "src1 105 source", "src2 114 source"),
        *("scale_src0 32 source", "scale_src1 41 source"),
    ),
    Format.VOPD: slots(
        *("vdstX 56 vgpr", "src0X 0 source", "vsrc1X 9 vgpr"),
        *("vdstY 49 opposite", "src0Y 32 source", "vsrc1Y 41 vgpr"),
    ),
    Format.VOPD3: slots(
        *("vdstX 64 vgpr", "src0X 0 source", "vsrc1X 48 vgpr", "vsrc2X 56 vgpr sgpr"),
        *("vdstY 88 vgpr", "src0Y 32 source", "vsrc1Y 72 vgpr", "vsrc2Y 80 vgpr sgpr"),
    ),
    Format.DS: slots("vdst 56 vgpr", "addr 32 vgpr", "data0 40 vgpr", "data1 48 vgpr"),
    Format.FLAT: _FLAT,
    Format.GLOBAL: _FLAT,
    Format.SCRATCH: _FLAT,
    Format.BUFFER: slots("vdata 32 vgpr", "vaddr 64 vgpr", "srsrc 41 sgpr", "soffset 0 sgpr"),
    Format.TENSOR: slots("vaddr0 64 sgpr", "vaddr1 72 sgpr", "vaddr2 80 sgpr", "vaddr3 88 sgpr"),
}

# Values of the other bits to start from, since LLVM insists on some of them.
SVE, ATOMIC_RETURN, OFFEN = 1 << 49, 1 << 52, 1 << 62
_OP_SEL_HI = (3 << 59 | 1 << 14, 0, 3 << 59, 1 << 14)
_MATRICES = 256 << 32 | 256 << 41
SEEDS = {
    Format.SOP1: (0, 0x80),
    Format.SMEM: (0, NULL << 57),
    Format.VOP3: (0, 126),
    Format.VOP3P: (*_OP_SEL_HI, 1 << 58, _MATRICES),
    Format.VOP3PX2: tuple((bits | _MATRICES) << 64 | 1 << 58 for bits in _OP_SEL_HI),
    Format.FLAT: (0, ATOMIC_RETURN, NULL),
    Format.GLOBAL: (0, ATOMIC_RETURN, NULL),
    Format.SCRATCH: (SVE,),
    Format.BUFFER: (OFFEN | 1 << 55, OFFEN, 0),
    Format.TENSOR: (1 | 1 << 22 | NULL << 56,),
}

# These have a bit for each source, and an opcode may use only some of them.
PER_SOURCE = {"neg", "abs", "op_sel", "op_sel_hi", "neg_lo", "neg_hi", "negX", "negY", "index_key"}

_NEG = r"-\|?[vs]\[?\d+|sext\(\w+"
_ABS = r"\|[vs]\[?\d+"
_CACHE_POLICY = [Candidate("th", span(52, 3)), Candidate("scope", span(50, 2)), Candidate("nv", (7,))]
_MEMORY = [Candidate("offset", span(72, 24)), Candidate("scale_offset", (48,)), *_CACHE_POLICY]
_REUSE = [Candidate("matrix_a_reuse", (13,)), Candidate("matrix_b_reuse", (14,))]
_SCALES = [
    Candidate("matrix_a_scale", (11,)),
    Candidate("matrix_b_scale", (59,)),
    Candidate("matrix_a_scale_fmt", (61, 62)),
    Candidate("matrix_b_scale_fmt", (8, 9)),
    *_REUSE,
]


def _shifted(candidates, shift):
    return [c._replace(positions=tuple(bit + shift for bit in c.positions)) for c in candidates]


_MATRIX_FORMATS = [Candidate("matrix_a_fmt", span(11, 3)), Candidate("matrix_b_fmt", (59, 60, 14))]
_NEGATIONS = [Candidate("neg_lo", span(61, 3)), Candidate("neg_hi", span(8, 3)), Candidate("clamp", (15,))]

# In the order in which LLVM prints them.
CANDIDATES = {
    Format.SMEM: [
        Candidate("offset", span(32, 24), r"0x\w+"),
        Candidate("scale_offset", (56,)),
        Candidate("th", (23, 24)),
        Candidate("scope", (21, 22)),
        Candidate("nv", (20,)),
    ],
    Format.VOP3: [
        Candidate("neg", span(61, 3), _NEG),
        Candidate("abs", span(8, 3), _ABS),
        Candidate("bitop3", (61, 62, 63, 8, 9, 10, 59, 60)),
        Candidate("op_sel", span(11, 4), r"op_sel:\S+|v\d+\.h"),
        Candidate("byte_sel", (12, 11)),
        Candidate("byte_sel", (13, 14)),
        Candidate("scale_sel", span(11, 4)),
        Candidate("bound_ctrl", (12,)),
        Candidate("fi", (11,)),
        Candidate("clamp", (15,)),
        Candidate("omod", (59, 60), r"mul:\d|div:2"),
    ],
    Format.VOP3P: [
        Candidate("neg", span(61, 3), _NEG),
        Candidate("abs", span(8, 3), _ABS),
        Candidate("op_sel", span(11, 3)),
        Candidate("op_sel_hi", (59, 60, 14)),
        Candidate("index_key", (11, 12)),
        *_MATRIX_FORMATS,
        *_SCALES,
        *_NEGATIONS,
    ],
    Format.VOP3PX2: [*_shifted(_MATRIX_FORMATS, 64), *_SCALES, *_shifted(_NEGATIONS, 64)],
    Format.VOPD3: [
        Candidate("negX", span(41, 3), _NEG),
        Candidate("negY", span(44, 3), _NEG),
        Candidate("bitop3", span(80, 8)),
    ],
    Format.DS: [
        Candidate("offset", span(0, 16)),
        Candidate("offset0", span(0, 8)),
        Candidate("offset1", span(8, 8)),
    ],
    Format.FLAT: _MEMORY,
    Format.GLOBAL: _MEMORY,
    Format.SCRATCH: [*_MEMORY, Candidate("sve", (49,), "off,")],
    Format.BUFFER: [
        Candidate("format", span(55, 7)),
        Candidate("idxen", (63,)),
        Candidate("offen", (62,)),
        Candidate("offset", span(72, 24)),
        *_CACHE_POLICY,
        Candidate("tfe", (22,)),
    ],
    Format.TENSOR: [Candidate("r128", (4,)), *_CACHE_POLICY],
}


def dpp_candidates(dpp, selector, word):
    """The modifiers of a DPP word that starts at bit `word`."""
    if dpp == 8:
        return [Candidate("dpp8", span(word + 8, 24)), Candidate("fi", (selector + 1,))]
    return _shifted(
        [
            Candidate("neg", (20, 22), _NEG),
            Candidate("abs", (21, 23), _ABS),
            Candidate("dpp_ctrl", span(8, 9), r"quad_perm:\S+|row_share:\S+|/\*.*\*/"),
            Candidate("row_mask", span(28, 4)),
            Candidate("bank_mask", span(24, 4)),
            Candidate("bound_ctrl", (19,)),
            Candidate("fi", (18,)),
        ],
        word,
    )


# The bits that can decide how many registers an operand has. "off" stands for saddr being null.
SIZED_BY = {
    (Format.VOP3P, "src0"): "matrix_a_fmt",
    (Format.VOP3P, "src1"): "matrix_b_fmt",
    (Format.VOP3PX2, "src0"): "matrix_a_fmt",
    (Format.VOP3PX2, "src1"): "matrix_b_fmt",
    (Format.FLAT, "vaddr"): "off",
    (Format.GLOBAL, "vaddr"): "off",
    (Format.FLAT, "vdst"): (52,),
    (Format.GLOBAL, "vdst"): (52,),
    (Format.SCRATCH, "vaddr"): (49,),
    (Format.BUFFER, "vaddr"): (62, 63),
    (Format.BUFFER, "vdata"): (22,),
}

# These keep or use their destination's old value, though LLVM's machine descriptions do not always say so.
MERGES = re.compile(
    r".*(_d16|_fmac_|_dot2acc_|_load_block).*|s_(cmovk?|bitset.)_.*|._(movreld|movrelsd|swaprel).*|v_ashr_pk_.*"
)

# LLVM's AMDGPU::OperandType: the type of the value, and whether it may be a literal.
OPERAND_TYPES = {
    **dict(enumerate(["i32", "i64", "i16", "f32", "f64", "bf16", "f16", "v2bf16", "v2f16", "v2f16"], 13)),
    **dict(enumerate(["v2i16", "v2f16", "v2i32", "v2f32", "i16", "i32", "i64", "bf16", "f16", "f32"], 23)),
    **dict(enumerate(["f64", "v2i16", "v2bf16", "v2f16", "i32", "f32", "f16", "f64"], 33)),
}
TAKES_LITERAL = range(13, 27)
BARRIER_ID = 37
ALWAYS_LITERAL = {38: 1, 39: 1, 40: 2}
