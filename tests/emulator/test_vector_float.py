import ml_dtypes
import numpy as np
import pytest

from hotswap.emulator.wave import POISON, NotModelled
from support.lanes import FP16_OVFL, KEEP_DENORMALS, bits, execute, pair, wide

A, B = np.random.default_rng(2).normal(0, 4, (2, 32)).astype(np.float32)
INF, NAN = np.inf, np.nan
SATURATING = KEEP_DENORMALS | FP16_OVFL
FP8, BF8, FP4 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn

RESULTS = {
    "v_sub_f32 v0, -v2, |v3|": -A - abs(B),
    "v_mul_f32 v0, 0.5, v3": B / 2,
    "v_add_f32 v0, v2, v3 clamp div:2": np.clip((A + B) / 2, 0, 1),
    "v_fmac_f32 v0, 2.0, v3": 2 * B + 1,
    "v_fmamk_f32 v0, v2, 0x41000000, v3": 8 * A + B,
    "v_med3_num_f32 v0, v2, v3, 1.0": np.median([A, B, np.ones(32)], axis=0),
    "v_cndmask_b32 v0, -v2, v3, s0": np.append(B[:16], -A[16:]),
    "v_rcp_f32 v0, v2": 1 / A,
    "v_exp_f32 v0, v2": 2 ** A.astype(float),
    "v_ldexp_f32 v0, v2, -3": A / 8,
    "v_rndne_f32 v0, v2": np.rint(A),
    "v_fma_mix_f32_bf16 v0, v2, 2.0, -v3 op_sel:[1,0,0] op_sel_hi:[1,0,0]": (
        2 * (bits(A) & 0xFFFF0000).view(np.float32) - B
    ),
}


@pytest.mark.parametrize("text", RESULTS)
def test_f32_results_equal_numpy(text):
    wave = execute(text, v0=bits(1), v2=bits(A), v3=bits(B), s0=0xFFFF)
    assert wave.vgprs[0].tolist() == bits(RESULTS[text]).tolist()


def one(text, *sources, **state):
    """Lane 0 of v0, given the bits of v2, v3 and so on."""
    return int(execute(text, **{f"v{2 + n}": each for n, each in enumerate(sources)}, **state).vgprs[0, 0])


def test_fma_f32_rounds_once():
    # The product lies exactly between two f32 values, and the addend is too small for a float64 sum.
    factor = bits(1 + 2**-12)
    assert one("v_fma_f32 v0, v2, v2, v3", factor, bits(2.0**-100)) == bits(1 + 2**-11 + 2**-23)


def test_fma_f64_keeps_the_whole_product():
    factor, addend = pair(bits(1 + 2**-30, float)), pair(bits(1 + 2**-29, float))
    assert wide(execute("v_fma_f64 v[0:1], v[2:3], v[2:3], -v[4:5]", v2=factor, v4=addend))[0] == bits(
        2**-60, float
    )


def test_a_short_f64_literal_is_the_upper_word():
    assert wide(execute("v_add_f64 v[0:1], 0x40240000, v[2:3]", v2=pair(bits(1, float))))[0] == bits(
        11, float
    )


@pytest.mark.parametrize(
    ("name", "a", "b", "expected"),
    [
        ("max_num", NAN, 1, 1),
        ("maximum", NAN, 1, NAN),
        ("min_num", 0.0, -0.0, -0.0),
        ("maximum", 0.0, -0.0, 0.0),
    ],
)
def test_extremes_with_nan_and_signed_zero(name, a, b, expected):
    assert one(f"v_{name}_f32 v0, v2, v3", bits(a), bits(b)) == bits(expected)


@pytest.mark.parametrize(("name", "expected"), [("lt", 1), ("nlt", 14), ("lg", 5), ("neq", 13), ("u", 8)])
def test_comparisons_with_nan(name, expected):
    assert (
        execute(f"v_cmp_{name}_f32 s0, v2, 1.0", v2=bits([0, 1, 2, NAN] * 8), exec_mask=15).sgprs[0]
        == expected
    )


def test_class_has_a_bit_for_each_kind_of_value():
    kinds = [0x7F800001, *bits([NAN, -INF, -1, -1e-40, -0.0, 0.0, 1e-40, 1, INF])] + [0] * 22
    found = [
        execute("v_cmp_class_f32 s0, v2, v3", v2=kinds, v3=1 << n, exec_mask=1023).sgprs[0] for n in range(10)
    ]
    assert found == [1 << n for n in range(10)]


@pytest.mark.parametrize(("mode", "expected"), [(KEEP_DENORMALS, 2), (0, 0)])
def test_mode_decides_whether_denormals_survive(mode, expected):
    assert one("v_add_f32 v0, v2, v2", 1, mode=mode) == expected


@pytest.mark.parametrize(
    ("text", "a", "b", "expected"),  # up, down and towards zero, by IEEE 754
    [
        ("v_add_f32 v0, v2, v3", 0x3F800000, 0x0D800000, (0x3F800001, 0x3F800000, 0x3F800000)),
        ("v_add_f32 v0, v2, v3", 0xBF800000, 0x0D800000, (0xBF7FFFFF, 0xBF800000, 0xBF7FFFFF)),
        ("v_add_f32 v0, v2, v3", 0x3F800000, 0xBF800000, (0, 0x80000000, 0)),
        ("v_add_f32 v0, v2, v3", 0x7F7FFFFF, 0x7F7FFFFF, (0x7F800000, 0x7F7FFFFF, 0x7F7FFFFF)),
        ("v_mul_f32 v0, v2, v3", 0x80000001, 0x3F000000, (0x80000000, 0x80000001, 0x80000000)),
        ("v_cvt_f32_u32 v0, v2", 0x01000001, 0, (0x4B800001, 0x4B800000, 0x4B800000)),
    ],
)
def test_mode_directs_the_rounding(text, a, b, expected):
    assert tuple(one(text, a, b, mode=KEEP_DENORMALS | rounding) for rounding in (1, 2, 3)) == expected


def test_directed_rounding_of_an_approximation_is_refused():
    with pytest.raises(NotModelled, match="rounding"):
        execute("v_rcp_f32 v3, v2", mode=1)


DIVISION = """v_div_scale_f32 v2, null, v1, v1, v0
v_rcp_f32 v3, v2
v_fma_f32 v4, -v2, v3, 1.0
v_fmac_f32 v3, v4, v3
v_div_scale_f32 v4, vcc_lo, v0, v1, v0
v_mul_f32 v5, v4, v3
v_fma_f32 v6, -v2, v5, v4
v_fmac_f32 v5, v6, v3
v_fma_f32 v2, -v2, v5, v4
v_div_fmas_f32 v2, v2, v3, v5
v_div_fixup_f32 v0, v2, v1, v0"""


@pytest.mark.parametrize("seed", range(8))
def test_llvms_division_sequence_equals_ieee_division(seed):
    registers = np.random.default_rng(seed).integers(0, 0x7F800000, (8, 32), np.uint32)
    registers[:2, :6] = bits([[0, -1, INF, 1e-40, 3e38, 1e-3], [2, 0, 2, 3e-41, 2e38, -3e38]])
    with np.errstate(all="ignore"):
        expected = registers[0].view(np.float32) / registers[1].view(np.float32)
    vcc = 0
    for line in DIVISION.splitlines():
        wave = execute(line, v0=registers, s106=vcc)
        registers, vcc = wave.vgprs[:8], wave.sgprs[106]
    assert registers[0].tolist() == bits(expected).tolist()


def test_packed_f32_selects_and_negates_each_half():
    text = "v_pk_mul_f32 v[2:3], v[2:3], s[0:1] op_sel:[1,0] op_sel_hi:[0,0] neg_hi:[1,0]"
    wave = execute(text, v2=bits([A, B]), s0=int(bits(3)))
    assert wave.vgprs[2:4].tolist() == bits([3 * B, -3 * A]).tolist()


@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_packed_16_bit_arithmetic(name, dtype):
    values = np.stack([A, B], axis=1).astype(dtype)
    wave = execute(f"v_pk_mul_{name} v0, v2, v2", v2=values.view(np.uint32).T)
    assert wave.vgprs[0].tobytes() == (values * values).tobytes()


@pytest.mark.parametrize(
    ("name", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16), ("fp8", FP8), ("bf8", BF8)]
)
def test_packed_narrowing_equals_ml_dtypes(name, dtype):
    a, b = np.random.default_rng(3).normal(0, 2.0 ** np.arange(-20, 12), (2, 32)).astype(np.float32)
    result = execute(f"v_cvt_pk_{name}_f32 v0, v2, v3", v2=bits(a), v3=bits(b)).vgprs[0]
    assert result.view(dtype).reshape(32, -1)[:, :2].tobytes() == np.stack([a, b], 1).astype(dtype).tobytes()


@pytest.mark.parametrize(("value", "expected"), [(1e6, 65504), (INF, INF)])
def test_fp16_ovfl_saturates_only_finite_conversions(value, expected):
    assert one("v_cvt_f16_f32 v0, v2", bits(value), mode=SATURATING) & 0xFFFF == bits(expected, np.float16)


@pytest.mark.parametrize(("value", "expected"), [(-2.9, 2**32 - 2), (1e20, 2**31 - 1), (NAN, 0)])
def test_conversion_to_an_integer_truncates_and_saturates(value, expected):
    assert one("v_cvt_i32_f32 v0, v2", bits(value)) == expected


@pytest.mark.parametrize(("seed", "expected"), [(0xBFFFFFFF, 1), (0xC0000000, 1.125)])
def test_stochastic_rounding_adds_the_seed_to_one_byte(seed, expected):
    result = one("v_cvt_sr_fp8_f32 v0, v2, v3 byte_sel:2", bits(1 + 1 / 32), seed)
    assert result == POISON & 0xFF00FFFF | int(bits(expected, FP8)) << 16


@pytest.mark.parametrize(
    ("value", "mode", "code"),
    [
        (-1.0, 0, 0x78),
        (1.0625, 0, 0x78),
        (1.1875, 0, 0x7A),
        (2.5 * 2**-17, 0, 2),
        (114688, 0, 0xFE),
        (2e5, 0, 0xFF),
        (INF, FP16_OVFL, 0xFE),
        (NAN, FP16_OVFL, 0xFF),
    ],
)
def test_clamp_selects_e5m3_when_narrowing(value, mode, code):
    assert one("v_cvt_pk_fp8_f32 v0, v2, 0 clamp", bits(value), mode=mode) & 0xFFFF == code


@pytest.mark.parametrize(
    ("code", "expected"), [(3, bits(3 * 2**-17)), (0xFE, bits(114688)), (0xFF, 0x7FA3D000)]
)
def test_clamp_selects_e5m3_when_widening(code, expected):
    assert one("v_cvt_f32_fp8 v0, v2 byte_sel:1 clamp", code << 8) == expected


def test_scaled_widening_takes_its_scale_from_the_chosen_half_wave():
    codes = np.random.default_rng(4).integers(0, 0x7F, (32, 8), np.uint8)
    text = "v_cvt_scale_pk8_f32_fp8 v[0:7], v[8:9], v10 scale_sel:1"
    wave = execute(text, v8=codes.view(np.uint32).T, v10=111 + np.arange(32))
    assert (
        wave.vgprs[:8].tolist()
        == bits(codes.view(FP8).astype(float).T * 2.0 ** (np.arange(32) % 16)).tolist()
    )


def test_scaled_narrowing_divides_by_the_scale():
    values = np.random.default_rng(5).normal(0, 12, (8, 32)).astype(np.float32)
    wave = execute("v_cvt_scalef32_pk8_fp4_f32 v0, v[8:15], 4.0", v8=bits(values))
    assert [(wave.vgprs[0] >> 4 * n & 15).tolist() for n in range(8)] == bits(values / 4, FP4).tolist()
