"""A0 reads the flat scratch base as 64 bits only in a scalar instruction that names its low half."""

import numpy as np

from hotswap.plugin import Constant, Flags, Instruction, Literal, Refusal, Sgpr, Site, Words, op, rule

BASE_LO, BASE_HI = Constant(230), Constant(231)
WIDE = r"[sv]_(\w*[biuf]64\w*|pk_\w+_f32|m?qsad\w+|perm_pk16\w+|wmma_scale16\w+)"
WIDE_DUAL = r"v_dual_.*64.*"


def may_name_base(first: Words, second: Words) -> Flags:
    """Looks at every field that is a source in some encoding. The halves differ only in the lowest bit."""
    in_first = [first >> shift & 0xFE for shift in (0, 8)]
    in_second = [second >> shift & 0x1FE for shift in (0, 9, 18)]
    found: Flags = np.logical_or.reduce([field == BASE_LO.selector for field in in_first + in_second])
    return found


@rule(
    "flat-scratch-base",
    opcodes=f"{WIDE}|{WIDE_DUAL}",
    summary="Makes a 64-bit read of the flat scratch base in the one way that A0 allows",
    exact=True,
    evidence="AMD's newer rewriter, which states no cause",
    sieve=may_name_base,
)
def read_as_scalar(site: Site) -> list[Instruction] | None:
    reader = site.instruction
    wide = [spec.name for spec in reader.opcode.operands if spec.width == 2]
    low, high = ([name for name in wide if reader[name] == half] for half in (BASE_LO, BASE_HI))
    if reader.name.startswith("s_"):
        return [reader.replace(**dict.fromkeys(high, BASE_LO))] if high else None
    if not low and not high:
        return None
    if high and reader.name.startswith("v_pk_"):
        raise Refusal("which half of the flat scratch base a packed instruction reads here is not known")
    pair = site.scratch_sgprs(2)
    changed = reader.replace(**dict.fromkeys(low + high, pair))
    # The count rises only if the instruction also reads the same half as 32 bits.
    limit = 1 if "rev_" in reader.name else 2  # 64-bit shifts have the lower limit
    if _scalar_sources(changed) > max(limit, _scalar_sources(reader)):
        raise Refusal("with a copy of the base, it would read more scalars than the constant bus carries")
    return [op.s_mov_b64(pair, BASE_LO), changed]


def _scalar_sources(instruction: Instruction) -> int:
    sources = {instruction[spec.name] for spec in instruction.opcode.operands if not spec.written}
    return sum(
        isinstance(source, Sgpr | Literal) or (isinstance(source, Constant) and source.value is None)
        for source in sources
    )
