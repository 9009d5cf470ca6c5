import numpy as np
import pytest

import hotswap
import support
from hotswap.emulator import launch
from hotswap.isa import Constant, Literal, Vgpr, decode, scan
from support.compare import assert_same
from support.trace import assert_kept, assert_refused, assert_rewrites, lines, rewritten, traces

# The value of each code. The last is where 0xFF would lie if it were not NaN.
VALUES = np.array(
    [code * 2.0**-17 if code < 8 else (1 + code % 8 / 8) * 2.0 ** (code // 8 - 15) for code in range(256)]
)
SET_OVFL = "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 23, 1), 1"
NEAREST = "v_cvt_pk_fp8_f32 v0, v1, v2 clamp"
STOCHASTIC = "v_cvt_sr_fp8_f32 v0, v1, v2 clamp"


def f32_bits(values):
    return np.asarray(values, np.float32).view(np.uint32)


def reference(bits, saturates, seeds=None):
    """Every step is exact in float64: the gaps between values are powers of two."""
    with np.errstate(invalid="ignore"):
        magnitude = np.abs(bits.view(np.float32).astype(np.float64))
    below = np.minimum(np.searchsorted(VALUES, magnitude, "right") - 1, 0xFE)
    fraction = (magnitude - VALUES[below]) / (VALUES[below + 1] - VALUES[below])
    if seeds is None:
        goes_up = (fraction > 0.5) | ((fraction == 0.5) & (below % 2 == 1))
    else:
        goes_up = (fraction >= 1 - seeds / 2**32) & (magnitude >= VALUES[1] / 2)
    return np.where(np.isnan(magnitude), 0xFF, np.minimum(below + goes_up, 0xFF - saturates))


def boundaries():
    """Each value and midpoint, the ends of f32, their neighbours, and all of those negated."""
    ends = [2.0**-19, 2.0**-40, 2.0**-126, 2.0**17, np.inf, np.nan]
    points = f32_bits([*VALUES, *(VALUES[1:] + VALUES[:-1]) / 2, *ends])
    near = np.concatenate([points - 1, points, points + 1])
    return np.concatenate([near, near ^ 0x80000000])


def emulate(conversion, first, second, saturates=False):
    """v0 after the rewritten conversion, run as A0, for each pair of v1 and v2."""
    count = -(-len(first) // 32) * 32
    rows = np.zeros((count, 2), np.uint32)
    rows[: len(first)] = np.column_stack([first, second])
    source = lines(
        [SET_OVFL] * saturates,
        "s_load_b64 s[2:3], s[0:1], 0",
        "v_lshl_add_u32 v8, ttmp9, 5, v0",
        "v_lshlrev_b32 v8, 3, v8",
        "s_wait_kmcnt 0",
        "global_load_b32 v1, v8, s[2:3]",
        "global_load_b32 v2, v8, s[2:3] offset:4",
        "s_wait_loadcnt 0",
        conversion,
        "global_store_b32 v8, v0, s[2:3]",
        "s_endpgm",
    )
    output = hotswap.rewrite(support.build(source, args=("pointer",))).data
    launch(output, "kernel", grid=count // 32, args=[rows], stepping="a0")
    return rows[: len(first), 0]


def permute(high, low, selectors):
    picks = (int(selectors) >> 8 * place & 0xFF for place in range(4))
    return sum(
        ((low, high)[pick // 4] >> pick % 4 * 8 & 0xFF) << 8 * place for place, pick in enumerate(picks)
    )


ARRAY_OPERATIONS = {
    "v_add_nc_u32": np.add,
    "v_sub_nc_u32": np.subtract,
    "v_min_u32": np.minimum,
    "v_subrev_nc_u32": lambda a, b: b - a,
    "v_and_b32": np.bitwise_and,
    "v_and_or_b32": lambda a, b, c: a & b | c,
    "v_rndne_f32": lambda a: np.rint(a.view(np.float32)).view(np.uint32),
    "v_cvt_u32_f32": lambda a: a.view(np.float32).astype(np.uint32),
    "v_lshrrev_b32": lambda shift, a: a >> (shift & 31),
    "v_ashrrev_i32": lambda shift, a: (a.view(np.int32) >> int(shift)).view(np.uint32),
    "v_lshl_add_u32": lambda a, shift, b: (a << shift) + b,
    "v_bfe_u32": lambda a, offset, width: a >> (offset & 31) & (1 << width) - 1,
    "v_perm_b32": permute,
}


def interpret(conversion, first, second, saturates):
    """As `emulate`, but on whole arrays, which is fast enough for a million values."""
    code = scan(np.array(traces(rewritten(conversion).data)[()][:-1], np.uint32))
    read_mode, *rest = (decode(code.words_of(index)) for index in range(len(code.starts)))
    state = {read_mode["sdst"]: saturates, Vgpr(0): 0, Vgpr(1): first, Vgpr(2): second}
    for instruction in rest:
        result, *sources = instruction.operands
        values = (each.value if isinstance(each, Constant | Literal) else state[each] for each in sources)
        if instruction.modifier("clamp"):  # of a subtraction
            minuend, subtrahend = values
            values = np.maximum(minuend, subtrahend), subtrahend
        state[result] = ARRAY_OPERATIONS[instruction.opcode.base](*map(np.uint32, values))
    return state[Vgpr(0)]


@pytest.mark.parametrize("byte", range(4))
def test_every_byte_decodes(byte):
    others = np.random.default_rng(byte).integers(1 << 32, size=256) & ~(0xFF << 8 * byte)
    words = others | np.arange(256) << 8 * byte
    found = emulate(f"v_cvt_f32_fp8 v0, v1 byte_sel:{byte} clamp", words, words)
    np.testing.assert_array_equal(found, [*f32_bits(VALUES[:-1]), 0x7FA3D000])


@pytest.mark.parametrize("saturates", [False, True])
def test_nearest_at_every_boundary(saturates):
    a, b = boundaries(), boundaries()[::-1].copy()
    found = emulate(NEAREST, a, b, saturates)
    np.testing.assert_array_equal(found, reference(a, saturates) | reference(b, saturates) << 8)


@pytest.mark.parametrize("saturates", [False, True])
def test_stochastic_at_every_boundary(saturates):
    # Seeds on both sides of those that first carry a value, a midpoint or a neighbour of one upwards.
    edges = np.array([0, 1 << 8, 1 << 12, 1 << 31, (1 << 32) - (1 << 12)], np.uint32)
    magnitudes = np.split(boundaries(), 2)[0]
    bits, seeds = (grid.ravel() for grid in np.meshgrid(magnitudes, np.concatenate([edges, edges - 1])))
    found = emulate(STOCHASTIC, bits, seeds, saturates)
    np.testing.assert_array_equal(found & 0xFF, reference(bits, saturates, seeds))


@pytest.mark.parametrize("saturates", [False, True])
@pytest.mark.parametrize("conversion", [NEAREST, STOCHASTIC])
def test_a_million_values(conversion, saturates):
    random = np.random.default_rng(53)
    bits, seeds = random.integers(1 << 32, size=(2, 1_000_000), dtype=np.uint32)
    bits[250_000:] = random.integers(*f32_bits([2.0**-20, 2.0**18]), size=750_000)
    expected = reference(bits, saturates, seeds if conversion == STOCHASTIC else None)
    np.testing.assert_array_equal(interpret(conversion, bits, seeds, saturates) & 0xFF, expected)


@pytest.mark.parametrize("banks", [0, 0x55, 0xC9])
@pytest.mark.parametrize(
    "conversion",
    [
        "v_cvt_f32_fp8 v1, v1 byte_sel:2",
        "v_cvt_f32_fp8 v1, s4 byte_sel:1",
        "v_cvt_f32_fp8 v1, 0x12345678 byte_sel:3",
        "v_cvt_f32_fp8 v1, -1",
        "v_cvt_pk_fp8_f32 v1, v1, v2",
        "v_cvt_pk_fp8_f32 v1, -v2, |v1| op_sel:[0,0,1]",
        "v_cvt_pk_fp8_f32 v1, v1, v1 op_sel:[0,0,1]",
        "v_cvt_pk_fp8_f32 v1, s4, 0x40490fdb",
        "v_cvt_pk_fp8_f32 v1, 0.5, vcc_lo",
        "v_cvt_sr_fp8_f32 v1, v1, v2 byte_sel:3",
        "v_cvt_sr_fp8_f32 v1, v2, v1 byte_sel:2",
        "v_cvt_sr_fp8_f32 v1, s4, 0xdeadbeef byte_sel:1",
        "v_cvt_sr_fp8_f32 v1, 0x40490fdb, s4",
    ],
)
def test_conversion_leaves_what_b0_leaves(conversion, banks):
    random = np.random.default_rng(banks)
    limits = f32_bits([2.0**-19, 2.0**18])
    registers = {
        bank + index: random.integers(*limits, 32) for bank in range(0, 1024, 256) for index in (1, 2)
    }
    setup = [SET_OVFL, "s_mov_b32 s4, 0x42f6e979"]
    assert_same(f"{conversion} clamp", registers, sgprs=["s4"], banks=banks, setup=setup)


def test_decoding_takes_one_scratch_register():
    assert_rewrites(
        "v_cvt_f32_fp8 v0, v0 byte_sel:1 clamp",
        """v_bfe_u32 v1, v0, 8, 8
        v_lshrrev_b32 v0, 3, v1
        v_sub_nc_u32 v0, v0, 1 clamp
        v_mad_i32_i24 v1, v0, -8, v1
        v_cvt_f32_u32 v1, v1
        v_subrev_nc_u32 v0, 17, v0
        v_ldexp_f32 v1, v1, v0
        v_sub_nc_u32 v0, 0x47e00000, v1
        v_ashrrev_i32 v0, 31, v0
        v_bfi_b32 v0, v0, 0x7fa3d000, v1""",
    )


@pytest.mark.parametrize(
    ("conversion", "scratch"), [(NEAREST, 1), (STOCHASTIC, 2), ("v_cvt_pk_fp8_f32 v0, v2, v0 clamp", 2)]
)
def test_encoding_takes_few_scratch_registers(conversion, scratch):
    code = scan(np.array(traces(rewritten(conversion).data)[()][:-1], np.uint32))
    written = {decode(code.words_of(index)).operands[0] for index in range(1, len(code.starts))}
    assert len(written - {Vgpr(0)}) == scratch


@pytest.mark.parametrize("conversion", [NEAREST, STOCHASTIC, "v_cvt_f32_fp8 v0, v1 clamp"])
def test_e4m3_conversion_is_kept(conversion):
    assert_kept(conversion.removesuffix(" clamp"))


@pytest.mark.parametrize("dpp", ["row_shl:1", "dpp8:[7,6,5,4,3,2,1,0]"])
def test_dpp_is_refused(dpp):
    assert_refused(f"{NEAREST} {dpp}", "e5m3", "DPP")


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("0xD7698000, 0x000204FE, 0, 1", "64-bit literal"),
        ("0xD7698800, 0x00020501", "op_sel"),
    ],
)
def test_encoding_that_llvm_does_not_produce_is_refused(words, reason):
    assert_refused(f".long {words}", "e5m3", reason)
