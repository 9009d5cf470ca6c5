import numpy as np
import pytest

from support.compare import ALL, assert_same
from support.matrix import SPACING, UNKNOWN_BANKS
from support.matrix_values import F16, FACTOR, filled
from support.trace import assert_refused, assert_rewrites, rewritten

WMMA = "v_wmma_f16_16x16x128_fp8_fp8"
IN_PLACE = f"{WMMA} v[0:3], v[4:19], v[20:35], v[0:3]"
FUSED = {"exec_mask": ALL, "k128": "fused"}
SATURATE = ["s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 23, 1), 1", "s_nop 0"]
MODES = {"default": [], "flush": ["s_denorm_mode 0"], "saturate": SATURATE}


def widened(value):
    return [
        f"v_bfe_u32 v45, {value}, 16, 15",
        "v_cvt_f32_f16_e64 v44, v45",
        "v_min_u32 v45, 0x400, v45",
        "v_cvt_f32_u32 v45, v45",
        "v_mul_f32 v45, 0x33800000, v45",
        "v_max_u32 v44, v44, v45",
        f"v_bfi_b32 {value}, 0x7fffffff, v44, {value}",
    ]


def magnitude(result, value):
    return [
        f"v_bfe_u32 v46, {value}, 23, 8",
        "v_sub_nc_u32_e64 v46, v46, 113 clamp",
        f"v_sub_nc_u32 {result}, 24, v46",
        f"v_ldexp_f32 {result}, |{value}|, {result}",
        f"v_rndne_f32 {result}, {result}",
        f"v_cvt_u32_f32 {result}, {result}",
        f"v_lshl_add_u32 {result}, v46, 10, {result}",
        f"v_min_u32 {result}, {result}, v47",
        f"v_cmp_u_f32_e64 s0, {value}, {value}",
        f"v_cndmask_b32_e64 {result}, {result}, 0x7e00, s0",
    ]


def test_accumulator_is_widened_summed_once_and_narrowed():
    after = [
        [[f"v_lshlrev_b32 v{36 + 2 * p}, 16, v{p}", f"v_mov_b32 v{37 + 2 * p}, v{p}"] for p in range(4)],
        [widened(f"v{index}") for index in range(36, 44)],
        "v_wmma_scale_f32_16x16x128_f8f6f4 v[36:43], v[4:19], v[20:35], v[36:43], 0, 0 neg_lo:[0,0,1]",
        "s_getreg_b32 s0, hwreg(HW_REG_WAVE_MODE, 23, 1)",
        "v_sub_nc_u32_e64 v47, 0x7c00, s0",
        [
            [
                magnitude("v44", f"v{36 + 2 * p}"),
                magnitude("v45", f"v{37 + 2 * p}"),
                "v_lshl_or_b32 v44, v45, 16, v44",
                f"v_perm_b32 v45, v{37 + 2 * p}, v{36 + 2 * p}, 0x07060302",
                f"v_bfi_b32 v{36 + p}, 0x7fff7fff, v44, v45",
            ]
            for p in range(4)
        ],
        "v_mov_b64 v[0:1], v[36:37]",
        "v_mov_b64 v[2:3], v[38:39]",
    ]
    assert_rewrites(f"{IN_PLACE} neg_lo:[0,0,1]", after, k128="fused", disable=SPACING)


@pytest.mark.parametrize("types", ["fp8_fp8", "fp8_bf8", "bf8_fp8", "bf8_bf8"])
def test_each_opcode_runs_the_same_across_banks(types):
    vgprs = filled(260, 16, FACTOR) | filled(532, 16, FACTOR) | filled(768, 4, F16) | filled(40, 4, F16)
    body = f"v_wmma_f16_16x16x128_{types} v[0:3], v[4:19], v[20:35], v[40:43] neg_lo:[0,0,1] neg_hi:[0,0,1]"
    assert_same(body, vgprs, banks=0xC9, **FUSED)


@pytest.mark.parametrize("c", ["0", "-4.0", "0.5 neg_lo:[0,0,1]"])
def test_constant_is_added(c):
    assert_same(f"{WMMA} v[0:3], v[4:19], v[20:35], {c}", filled(0, 36, FACTOR), **FUSED)


@pytest.mark.parametrize("c", ["1", "64 neg_lo:[0,0,1]", "-1", "0.15915494"])
def test_constant_that_differs_in_f32_keeps_its_meaning_as_f16(c):
    assert_same(f"{WMMA} v[0:3], v[4:19], v[20:35], {c}", dict.fromkeys(range(36), 0), **FUSED)


@pytest.mark.parametrize("mode", MODES)
def test_denormals_infinities_and_nans_pass_through(mode):
    codes = np.array([0, 1, 0x3FF, 0x400, 0x401, 0x3C01, 0x7BFF, 0x7C00, 0x7C01, 0x7E00], np.uint16)
    vgprs = dict.fromkeys(range(36), 0) | filled(0, 4, np.concatenate([codes, codes | 0x8000]))
    assert_same(IN_PLACE, vgprs, setup=MODES[mode], **FUSED)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("exponents", [(1, 4), (13, 17), (21, 24)], ids=["denormal", "normal", "overflow"])
def test_result_is_rounded_to_nearest_even(mode, exponents):
    codes = np.arange(4 * exponents[0], 4 * exponents[1], dtype=np.uint8)
    codes = np.concatenate([codes, codes | 0x80])
    vgprs = filled(0, 4, F16 * 0) | filled(4, 16, codes) | filled(20, 16, codes)
    assert_same(IN_PLACE.replace("fp8", "bf8"), vgprs, setup=MODES[mode], **FUSED)


def test_result_over_an_input_of_the_second_half_falls_back_to_it():
    assert_same(f"{WMMA} v[16:19], v[4:19], v[20:35], 1.0", filled(4, 32, FACTOR), exec_mask=ALL)


def test_unknown_banks_are_refused():
    assert_refused([UNKNOWN_BANKS, IN_PLACE], "wmma-k128", "bank mode", k128="fused")


def test_report_notes_the_two_roundings():
    (note,) = rewritten(IN_PLACE, k128="fused").report["rounding"]
    assert "to f32 and then to f16" in note["change"]
