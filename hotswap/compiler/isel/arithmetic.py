"""Selects instructions for operations on numbers and masks."""

from hotswap.compiler.ir.facts import Facts
from hotswap.compiler.ir.nodes import BOOL, FLOAT16, FLOAT32, INT8, INT32, UINT8, Element
from hotswap.compiler.isel.emitter import Emitter
from hotswap.compiler.machine.nodes import Operand
from hotswap.isa import Sgpr

FLOAT = {name: f"v_{name}_f32" for name in ("add", "sub", "mul", "fma", "sqrt")}
FLOAT |= {"min": "v_minimum_f32", "max": "v_maximum_f32", "exp2": "v_exp_f32"}
SIGN = -(1 << 31)


def arithmetic(emit: Emitter, name: str, element: Element, operands: list[Operand], first: Facts) -> Operand:
    """`element` is that of the last operand, and `first` the facts of the first."""
    if name == "select":
        return _select(emit, element, *operands)
    if name in ("lt", "le", "eq", "ne"):
        test = "neq" if name == "ne" and element == FLOAT32 else name
        return emit.valu(f"v_cmp_{test}_{'f32' if element == FLOAT32 else 'i32'}_e64", *operands, kind=Sgpr)
    if name in ("floordiv", "mod"):
        return _divide(emit, name, *operands, may_be_negative=first.may_be_negative)
    if element != FLOAT32:
        return emit.integer(name, *operands)
    if name in ("neg", "abs"):
        return emit.valu(
            *(("v_xor_b32", SIGN) if name == "neg" else ("v_and_b32", ~SIGN)), emit.vector(operands[0])
        )
    if name == "div":  # within 2 units in the last place, while the divisor's reciprocal is a normal number
        return emit.valu("v_mul_f32", operands[0], emit.valu("v_rcp_f32", operands[1]))
    return emit.valu(FLOAT[name], *operands)


def convert(emit: Emitter, source: Element, target: Element, value: Operand) -> Operand:
    if source == BOOL:
        return _select(emit, INT32, value, 1, 0)
    if target in (INT8, UINT8):
        return value
    if source in (INT8, UINT8):
        return emit.valu("v_bfe_i32" if source == INT8 else "v_bfe_u32", value, 0, 8)
    if target == FLOAT16:
        return emit.valu("v_cvt_pk_f16_f32", value, 0)
    return emit.valu(
        {FLOAT16: "v_cvt_f32_f16", INT32: "v_cvt_f32_i32", FLOAT32: "v_cvt_i32_f32"}[source],
        emit.vector(value),
    )


def _select(emit: Emitter, element: Element, *operands: Operand) -> Operand:
    mask, chosen, otherwise = operands
    if element == BOOL:
        return emit.integer(
            "xor", emit.integer("and", emit.integer("xor", chosen, otherwise), mask), otherwise
        )
    return emit.valu("v_cndmask_b32_e64", otherwise, chosen, emit.scalar(mask))


def _divide(emit: Emitter, name: str, *operands: Operand, may_be_negative: bool) -> Operand:
    """Python's division, which rounds down, by a divisor that is not negative."""
    dividend, divisor = operands
    if divisor == 0:
        return 0
    if isinstance(divisor, int) and divisor.bit_count() == 1:
        is_quotient = name == "floordiv"
        return emit.integer(
            "shr" if is_quotient else "and",
            dividend,
            divisor.bit_length() - 1 if is_quotient else divisor - 1,
        )
    # For a negative x, x // d is ~(~x // d).
    sign = emit.integer("shr", dividend, 31) if may_be_negative else 0
    quotient = emit.integer(
        "xor", _unsigned_quotient(emit, emit.integer("xor", dividend, sign), divisor), sign
    )
    return (
        quotient
        if name == "floordiv"
        else emit.integer("sub", dividend, emit.integer("mul", quotient, divisor))
    )


def _unsigned_quotient(emit: Emitter, dividend: Operand, divisor: Operand) -> Operand:
    """For a dividend below 2^31."""
    if isinstance(divisor, int):
        shift = (divisor - 1).bit_length() - 1
        return emit.integer("lshr", emit.integer("mulhi", dividend, -(-(1 << 32 + shift) // divisor)), shift)
    # A reciprocal from floating point, a step of Newton's method, and then the estimate is at most 2 short.
    reciprocal = emit.valu("v_rcp_iflag_f32", emit.valu("v_cvt_f32_u32", divisor))
    inverse: Operand = emit.valu("v_cvt_u32_f32", emit.valu("v_mul_f32", 4294966784.0, reciprocal))
    error = emit.integer("mul", emit.integer("sub", 0, divisor), inverse)
    inverse = emit.integer("add", inverse, emit.integer("mulhi", inverse, error))
    quotient = emit.integer("mulhi", dividend, inverse)
    for _ in range(2):
        remainder = emit.integer("sub", dividend, emit.integer("mul", quotient, divisor))
        is_short = emit.valu("v_cmp_ge_u32_e64", remainder, divisor, kind=Sgpr)
        quotient = _select(emit, INT32, is_short, emit.integer("add", quotient, 1), quotient)
    return quotient
