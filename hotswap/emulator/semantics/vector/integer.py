"""Moves, integer arithmetic, bit operations and integer comparisons."""

import operator
from functools import partial
from typing import Any

import numpy as np

from hotswap.emulator.number_formats import Array, pack, unpack
from hotswap.emulator.semantics.vector.table import Function, Table, for_kinds, operations
from hotswap.emulator.wave import WORD
from hotswap.isa.hardware import LANES

_LANES_BELOW = (1 << np.arange(LANES)) - 1


def _same(a: Array) -> Array:
    return a


def _with_carry(total: Array) -> tuple[Array, Array]:
    return total, total >> 32 != 0


def _multiply_add_with_carry(a: Array, b: Array, c: Array) -> tuple[Array, Array]:
    """The carry is bit 64 of the exact sum."""
    exact = a.astype(object) * b.astype(object) + c.astype(object)
    return (exact & 2**64 - 1).astype(np.uint64), (exact >> 64 & 1).astype(bool)


def _bit_length(a: Array) -> Any:
    return np.frexp(a)[1]


def _leading_zeros(a: Array) -> Array:
    return np.where(a == 0, -1, 32 - _bit_length(a))


def _reverse_bits(a: Array) -> Array:
    return np.packbits(np.unpackbits(a.astype(">u4").view(np.uint8)), bitorder="little").view("<u4")


def _signed_field(a: Array, offset: Array, width: Array) -> Any:
    size = 1 << (width & 31)
    return (a >> (offset & 31) & size - 1 ^ size >> 1) - (size >> 1)


def _truth_table(a: Array, b: Array, c: Array, bitop3: int) -> Array:
    result = np.zeros(LANES, np.int64)
    for row in range(8):
        if bitop3 >> row & 1:
            result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return result


def _permute_bytes(high: Array, low: Array, selectors: Array) -> Any:
    """Selectors 0..7 pick a byte, 8..11 spread the sign of a half, 12 gives 0x00 and the rest 0xFF."""
    pair = high << 32 | low
    places = np.arange(0, 32, 8)[:, None]
    selector = selectors >> places & 0xFF
    sign = -(pair >> 16 * (selector & 3) + 15 & 1)
    constant = np.where(selector == 12, 0, 0xFF)
    picked = np.where(selector < 8, pair >> 8 * (selector & 7), np.where(selector < 12, sign, constant))
    return ((picked & 0xFF) << places).sum(axis=0)


def _look_up(bits: int, high: Array, low: Array, selectors: Array) -> Any:
    """Each of 16 nibbles picks one of the 16 elements that the first two sources hold together."""
    table = unpack(np.concatenate([_words(low), _words(high)]), bits)
    return pack(np.take_along_axis(table, unpack(_words(selectors), 4), axis=0), bits)


def _words(source: Array) -> Array:
    """A row for each register of a u32 or a u64."""
    return np.array([source & WORD, source >> 32] if source.dtype == np.uint64 else [source], np.uint32)


def _fields(a: Array, bits: int, signed: int = 0) -> Any:
    sign = 1 << bits - 1 if signed else 0
    return (a >> np.arange(0, 32, bits)[:, None] & (1 << bits) - 1 ^ sign) - sign


def _dot(bits: int, a: Array, b: Array, c: Array, neg_lo: int = 0) -> Any:
    return (_fields(a, bits, neg_lo & 1) * _fields(b, bits, neg_lo & 2)).sum(axis=0) + c


def _differences(bits: int, a: Array, b: Array, c: Array) -> Any:
    return np.abs(_fields(a, bits) - _fields(b, bits)).sum(axis=0) + c


def _saturated_pair(low: int, high: int, bits: int, a: Array, b: Array) -> Any:
    return np.clip(a, low, high) & (1 << bits) - 1 | np.clip(b, low, high) << bits


def nested(outer: Function, inner: Function) -> Function:
    return lambda a, b, c: outer(inner(a, b), c)


def _median(a: Array, b: Array, c: Array) -> Any:
    return np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))


_BITWISE: dict[str, Function] = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}

OPERATIONS: Table = {
    **operations("u16 -> u16", mov_b16=_same, not_b16=operator.invert),
    **operations("u64 -> u64", mov_b64=_same),
    **operations("u16 -> u32", cvt_u32_u16=_same),
    **operations("i16 -> i32", cvt_i32_i16=_same),
    **operations(
        "u32 -> u32",
        mov_b32=_same,
        not_b32=operator.invert,
        bfrev_b32=_reverse_bits,
        clz_i32_u32=_leading_zeros,
        ctz_i32_b32=lambda a: _bit_length(a & -a) - 1,
        prng_b32=lambda a: a << 1 ^ (a >> 31) * 197,
    ),
    **operations("i32 -> i32", cls_i32=lambda a: _leading_zeros(a ^ a >> 31)),
    **for_kinds("b16 b32", "T T mask -> T", cndmask_T=lambda a, b, chosen: np.where(chosen, b, a)),
    # Arithmetic
    **for_kinds(
        "u16 i16 u32 i32 u64 i64",
        "T T -> T",
        add_nc_T=operator.add,
        sub_nc_T=operator.sub,
        min_T=np.minimum,
        max_T=np.maximum,
    ),
    **for_kinds(
        "u16 i16 u32 i32",
        "T T T -> T",
        mad_T=lambda a, b, c: a * b + c,
        min3_T=nested(np.minimum, np.minimum),
        max3_T=nested(np.maximum, np.maximum),
        minmax_T=nested(np.maximum, np.minimum),
        maxmin_T=nested(np.minimum, np.maximum),
        med3_T=_median,
    ),
    **for_kinds("u16 u32", "T T -> T", mul_lo_T=operator.mul),
    **operations("u64 u64 -> u64", mul_u64=operator.mul),
    **for_kinds("u32 i32", "T T -> T", mul_hi_T=lambda a, b: a * b >> 32, subrev_nc_T=lambda a, b: b - a),
    **operations("u24 u24 -> u32", mul_u32_u24=operator.mul, mul_hi_u32_u24=lambda a, b: a * b >> 32),
    **operations("i24 i24 -> i32", mul_i32_i24=operator.mul, mul_hi_i32_i24=lambda a, b: a * b >> 32),
    **for_kinds("u16 u24", "T T u32 -> u32", mad_u32_T=lambda a, b, c: a * b + c),
    **for_kinds("i16 i24", "T T i32 -> i32", mad_i32_T=lambda a, b, c: a * b + c),
    **operations("u32 u32 u64 -> u64", mad_nc_u64_u32=lambda a, b, c: (a * b).astype(np.uint64) + c),
    **operations("i32 i32 i64 -> i64", mad_nc_i64_i32=lambda a, b, c: a * b + c),
    **operations("u32 u32 u64 -> u64 mask", mad_co_u64_u32=_multiply_add_with_carry),
    **operations("i32 i32 i64 -> i64 mask", mad_co_i64_i32=_multiply_add_with_carry),
    **operations(
        "u32 u32 -> u32 mask",
        add_co_u32=lambda a, b: _with_carry(a + b),
        sub_co_u32=lambda a, b: _with_carry(a - b),
        subrev_co_u32=lambda a, b: _with_carry(b - a),
    ),
    **operations(
        "u32 u32 mask -> u32 mask",
        add_co_ci_u32=lambda a, b, carry: _with_carry(a + b + carry),
        sub_co_ci_u32=lambda a, b, borrow: _with_carry(a - b - borrow),
        subrev_co_ci_u32=lambda a, b, borrow: _with_carry(b - a - borrow),
    ),
    # Shifts and bits
    **operations("u16 u16 -> u16", **{f"{name}_b16": function for name, function in _BITWISE.items()}),
    **operations("u32 u32 -> u32", **{f"{name}_b32": function for name, function in _BITWISE.items()}),
    **operations(
        "u16 u16 -> u16", lshlrev_b16=lambda n, a: a << (n & 15), lshrrev_b16=lambda n, a: a >> (n & 15)
    ),
    **operations("u16 i16 -> i16", ashrrev_i16=lambda n, a: a >> (n & 15)),
    **operations("u32 i32 -> i32", ashrrev_i32=lambda n, a: a >> (n & 31)),
    **operations("u32 i64 -> i64", ashrrev_i64=lambda n, a: a >> (n & 63)),
    **operations(
        "u32 u64 -> u64",
        lshlrev_b64=lambda n, a: a << (n & 63).astype(np.uint64),
        lshrrev_b64=lambda n, a: a >> (n & 63).astype(np.uint64),
    ),
    **operations("u64 u32 u64 -> u64", lshl_add_u64=lambda a, n, c: (a << (n & 7).astype(np.uint64)) + c),
    **operations(
        "u32 u32 -> u32",
        lshlrev_b32=lambda n, a: a << (n & 31),
        lshrrev_b32=lambda n, a: a >> (n & 31),
        xnor_b32=lambda a, b: ~(a ^ b),
        bfm_b32=lambda width, offset: (1 << (width & 31)) - 1 << (offset & 31),
        bcnt_u32_b32=lambda a, b: np.bitwise_count(a) + b,
        mbcnt_lo_u32_b32=lambda a, b: np.bitwise_count(a & _LANES_BELOW) + b,
        mbcnt_hi_u32_b32=lambda a, b: b,
        cvt_pk_u16_u32=partial(_saturated_pair, 0, 0xFFFF, 16),
    ),
    **operations("i32 i32 -> u32", cvt_pk_i16_i32=partial(_saturated_pair, -0x8000, 0x7FFF, 16)),
    **operations(
        "u32 u32 u32 -> u32",
        add3_u32=lambda a, b, c: a + b + c,
        or3_b32=lambda a, b, c: a | b | c,
        xor3_b32=lambda a, b, c: a ^ b ^ c,
        and_or_b32=lambda a, b, c: a & b | c,
        xad_u32=lambda a, b, c: (a ^ b) + c,
        lshl_add_u32=lambda a, n, c: (a << (n & 31)) + c,
        lshl_or_b32=lambda a, n, c: a << (n & 31) | c,
        add_lshl_u32=lambda a, b, n: (a + b & WORD) << (n & 31),
        bfe_u32=lambda a, offset, width: a >> (offset & 31) & (1 << (width & 31)) - 1,
        bfi_b32=lambda mask, a, b: mask & a | ~mask & b,
        perm_b32=_permute_bytes,
        sad_u8=partial(_differences, 8),
        sad_u16=partial(_differences, 16),
        sad_u32=partial(_differences, 32),
        dot4_u32_u8=partial(_dot, 8),
        dot8_u32_u4=partial(_dot, 4),
    ),
    **operations(
        "u32 u32 i32 -> i32", "neg_lo", dot4_i32_iu8=partial(_dot, 8), dot8_i32_iu4=partial(_dot, 4)
    ),
    **operations("i32 u32 u32 -> i32", bfe_i32=_signed_field),
    **operations(
        "u32 u32 u16 -> u32",
        alignbit_b32=lambda a, b, n: (a << 32 | b) >> (n & 31) & WORD,
        alignbyte_b32=lambda a, b, n: (a << 32 | b) >> 8 * (n & 3) & WORD,
    ),
    **operations(
        "i32 i32 u32 -> u16",
        ashr_pk_i8_i32=lambda a, b, n: _saturated_pair(-128, 127, 8, a >> (n & 31), b >> (n & 31)),
        ashr_pk_u8_i32=lambda a, b, n: _saturated_pair(0, 255, 8, a >> (n & 31), b >> (n & 31)),
    ),
    **operations("u32 u32 u64 -> words", perm_pk16_b4_u4=partial(_look_up, 4)),
    **operations("u32 u64 u64 -> words", perm_pk16_b6_u4=partial(_look_up, 6)),
    **operations("u64 u64 u64 -> words", perm_pk16_b8_u4=partial(_look_up, 8)),
    **operations("u16 u16 u16 -> u16", "bitop3", bitop3_b16=_truth_table),
    **operations("u32 u32 u32 -> u32", "bitop3", bitop3_b32=_truth_table),
    **for_kinds(
        "u16 i16 u32 i32 u64 i64",
        "T T -> mask",
        **{f"cmp_{name}_T": getattr(operator, name) for name in ("lt", "eq", "le", "gt", "ne", "ge")},
    ),
}


def _add_then(select: Function, low: int, high: int) -> Function:
    return lambda a, b, c: select(np.clip(a + b, low, high), c)


for _kind, _type in {"u16": "uint16", "i16": "int16", "u32": "uint32", "i32": "int32"}.items():
    _limits = np.iinfo(_type)
    OPERATIONS |= for_kinds(
        _kind,
        "T T T -> T",
        add_min_T=_add_then(np.minimum, _limits.min, _limits.max),
        add_max_T=_add_then(np.maximum, _limits.min, _limits.max),
    )
