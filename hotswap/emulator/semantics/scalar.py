"""Scalar integer instructions."""

import operator
import re
from collections.abc import Callable

from hotswap.emulator.semantics import control, scalar_float
from hotswap.emulator.semantics.lookup import Action, applied
from hotswap.emulator.wave import WORD, NotModelled, Wave, signed
from hotswap.isa import EXEC_LO, M0, NULL, Constant, Instruction, Literal, Operand, Sgpr
from hotswap.isa.hardware import VCC

Function = Callable[..., int]

_NAME = re.compile(r"s_(\w+?)((?:_[biu]\d+)+)")
_VCC_END = VCC.index + VCC.count

# A function gets the size of the first source in bits, then the sources: signed if the type is i32 or i64.
_LOGIC: dict[str, Function] = {
    "and": lambda _, a, b: a & b,
    "or": lambda _, a, b: a | b,
    "xor": lambda _, a, b: a ^ b,
    "nand": lambda _, a, b: ~(a & b),
    "nor": lambda _, a, b: ~(a | b),
    "xnor": lambda _, a, b: ~(a ^ b),
    "and_not0": lambda _, a, b: ~a & b,
    "or_not0": lambda _, a, b: ~a | b,
    "and_not1": lambda _, a, b: a & ~b,
    "or_not1": lambda _, a, b: a | ~b,
}


def _busy_quads(bits: int, value: int) -> list[int]:
    return [quad for quad in range(bits // 4) if value >> 4 * quad & 15]


def _leading_zeros(bits: int, value: int) -> int:
    return bits - value.bit_length() if value else -1


def _extract(bits: int, value: int, field: int) -> int:
    return value >> field % bits & (1 << (field >> 16 & 0x7F)) - 1


def _extract_signed(bits: int, value: int, field: int) -> int:
    return signed(value >> field % bits, size) if (size := field >> 16 & 0x7F) else 0


_SETS_SCC_IF_NONZERO: dict[str, Function] = {
    **_LOGIC,
    "not": lambda _, a: ~a,
    "abs": lambda _, a: abs(a),
    "absdiff": lambda _, a, b: abs(signed(a - b)),
    "lshl": lambda bits, a, b: a << b % bits,
    "lshr": lambda bits, a, b: a >> b % bits,
    "ashr": lambda bits, a, b: a >> b % bits,
    "bfe_u": _extract,
    "bfe_i": _extract_signed,
    "bcnt0": lambda bits, a: bits - a.bit_count(),
    "bcnt1": lambda _, a: a.bit_count(),
    "quadmask": lambda bits, a: sum(1 << quad for quad in _busy_quads(bits, a)),
    "wqm": lambda bits, a: sum(15 << 4 * quad for quad in _busy_quads(bits, a)),
}
_KEEPS_SCC: dict[str, Function] = {
    "mov": lambda _, a: a,
    "movk": lambda _, a: a,
    "sext": lambda _, a: a,
    "brev": lambda bits, a: int(f"{a:0{bits}b}"[::-1], 2),
    "ctz": lambda _, a: (a & -a).bit_length() - 1,
    "clz": _leading_zeros,
    "cls": lambda bits, a: _leading_zeros(bits, max(a, ~a)),
    "bitreplicate": lambda _, a: 3 * int(f"{a:b}", 4),
    "bitset0": lambda bits, old, a: old & ~(1 << a % bits),
    "bitset1": lambda bits, old, a: old | 1 << a % bits,
    "bfm": lambda bits, a, b: (1 << a % bits) - 1 << b % bits,
    "mul": lambda _, a, b: a * b,
    "mulk": lambda _, a, b: a * b,
    "mul_hi": lambda _, a, b: a * b >> 32,
    "add_nc": lambda _, a, b: a + b,
    "sub_nc": lambda _, a, b: a - b,
    "pack_ll": lambda _, a, b: a & 0xFFFF | b << 16,
    "pack_lh": lambda _, a, b: a & 0xFFFF | b >> 16 << 16,
    "pack_hl": lambda _, a, b: a >> 16 | b << 16,
    "pack_hh": lambda _, a, b: a >> 16 | b >> 16 << 16,
}
_COMPARES: dict[str, Function] = {
    "cmp_eq": operator.eq,
    "cmp_lg": operator.ne,
    "cmp_gt": operator.gt,
    "cmp_ge": operator.ge,
    "cmp_lt": operator.lt,
    "cmp_le": operator.le,
}
# These get SCC and the sources. Afterwards SCC says whether the result was too large for its type.
_SETS_SCC_ON_OVERFLOW: dict[str, Function] = {
    "add_co": lambda _, a, b: a + b,
    "addk_co": lambda _, a, b: a + b,
    "sub_co": lambda _, a, b: a - b,
    "add_co_ci": lambda carry, a, b: a + b + carry,
    "sub_co_ci": lambda borrow, a, b: a - b - borrow,
    "lshl1_add": lambda _, a, b: (a << 1) + b,
    "lshl2_add": lambda _, a, b: (a << 2) + b,
    "lshl3_add": lambda _, a, b: (a << 3) + b,
    "lshl4_add": lambda _, a, b: (a << 4) + b,
}


def prepare(instruction: Instruction) -> Action | None:
    if action := control.prepare(instruction) or scalar_float.prepare(instruction):
        return action
    if not (match := _NAME.fullmatch(instruction.name)):
        return None
    stem, last_type = match[1], match[2].rpartition("_")[2]
    kind, bits = last_type[0], int(last_type[1:])
    if stem.startswith("movrel"):
        return _relative_move(instruction, stem)
    if stem.endswith("exec"):
        return _exec_update(instruction, stem, bits)
    step = _step(f"bfe_{kind}" if stem == "bfe" else stem, bits, kind == "i")
    if step is None:
        return None
    named = zip(instruction.opcode.operands, instruction.operands, strict=True)
    sources = [
        _reader(operand, spec.width, bits if kind == "i" else 0) for spec, operand in named if spec.read
    ]
    target = instruction.operands[0] if "sdst" in instruction else None
    compute = applied(step, [operator.attrgetter("scc"), *sources])

    def run(wave: Wave) -> None:
        result, scc = compute(wave)
        wave.scc = bool(scc)
        if target is not None:
            wave.write_scalar(target, result)

    if not isinstance(target, Sgpr) or target.count > 1 or target.index == NULL.index:
        return run
    index = target.index

    def run_into_one_register(wave: Wave) -> None:
        result, scc = compute(wave)
        wave.scc, wave.sgprs[index] = bool(scc), result & WORD

    return run_into_one_register


def _reader(operand: Operand, width: int, signed_bits: int) -> Callable[[Wave], int]:
    if isinstance(operand, int):
        return lambda _: signed(operand, 16)
    if isinstance(operand, Constant) and isinstance(operand.value, int) and not signed_bits:
        value = operand.value & (1 << 32 * width) - 1
        return lambda _: value
    if not signed_bits:
        if isinstance(operand, Sgpr) and operand.count == 1 and operand != NULL:
            index = operand.index
            return lambda wave: wave.sgprs[index]
        return lambda wave: wave.read_scalar(operand, width)
    bits = min(signed_bits, 32 * operand.words) if isinstance(operand, Literal) else signed_bits
    return lambda wave: signed(wave.read_scalar(operand, width), bits)


def _step(stem: str, bits: int, is_signed: bool) -> Callable[..., tuple[int, int]] | None:
    """A function from SCC and the sources to the result and SCC."""
    mask, lowest = (1 << bits) - 1, -(1 << bits - 1) if is_signed else 0
    if stem in _KEEPS_SCC:
        function = _KEEPS_SCC[stem]
        return lambda scc, *sources: (function(bits, *sources), scc)
    if stem in _SETS_SCC_IF_NONZERO:
        function = _SETS_SCC_IF_NONZERO[stem]
        return lambda _, *sources: (result := function(bits, *sources), result & mask)
    if stem in _SETS_SCC_ON_OVERFLOW:
        function = _SETS_SCC_ON_OVERFLOW[stem]
        return lambda scc, a, b: (result := function(scc, a, b), not 0 <= result - lowest <= mask)
    if stem in _COMPARES:
        function = _COMPARES[stem]
        return lambda _, a, b: (0, function(a, b))
    others: dict[str, Callable[..., tuple[int, int]]] = {
        "min": lambda _, a, b: (min(a, b), a < b),
        "max": lambda _, a, b: (max(a, b), a >= b),
        "cselect": lambda scc, a, b: (a if scc else b, scc),
        "cmov": lambda scc, old, a: (a if scc else old, scc),
        "cmovk": lambda scc, old, a: (a if scc else old, scc),
        "bitcmp0": lambda _, a, b: (0, ~a >> b % bits & 1),
        "bitcmp1": lambda _, a, b: (0, a >> b % bits & 1),
    }
    return others.get(stem)


def _exec_update(instruction: Instruction, stem: str, bits: int) -> Action:
    logic, _, form = stem.rpartition("_")
    function, exec_mask = _LOGIC[logic], Sgpr(EXEC_LO.index, bits // 32)
    target, source = instruction.operands

    def run(wave: Wave) -> None:
        old = wave.read_scalar(exec_mask)
        new = function(bits, wave.read_scalar(source, exec_mask.count), old) & (1 << bits) - 1
        wave.write_scalar(exec_mask, new)
        wave.write_scalar(target, old if form == "saveexec" else new)
        wave.scc = new != 0

    return run


def _relative_move(instruction: Instruction, stem: str) -> Action:
    target, source = instruction.operands
    width = instruction.opcode.operands[0].width

    def run(wave: Wave) -> None:
        m0 = wave.sgprs[M0.index] & WORD
        steps = {"movrels": (m0, 0), "movreld": (0, m0)}.get(stem, (m0 & 0x3FF, m0 >> 16 & 0x3FF))
        wave.write_scalar(_shifted(target, steps[1]), wave.read_scalar(_shifted(source, steps[0]), width))

    return run


def _shifted(register: Operand, step: int) -> Operand:
    if not step:
        return register
    if not isinstance(register, Sgpr) or register.index + register.count + step > _VCC_END:
        raise NotModelled(f"M0 takes a relative move {step} registers on, which is outside the SGPRs")
    return Sgpr(register.index + step, register.count)
