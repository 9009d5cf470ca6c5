import numpy as np
import pytest

from support.compare import ALL, assert_same
from support.matrix import BOTH_FP4
from support.matrix_values import F32, FACTOR, SCALE, filled
from support.trace import assert_kept, assert_refused, assert_rewrites, nops, rewritten

WIDE, NARROW = "v_wmma_scale16_f32_16x16x128_f8f6f4", "v_wmma_scale_f32_16x16x128_f8f6f4"
FP4 = f"{WIDE} v[0:7], v[8:15], v[16:23], v[0:7], v[24:25], v[26:27] {BOTH_FP4}"
ON = {"enable": ["scale16"]}
WIDTHS = {"FP8": 16, "BF8": 16, "FP6": 12, "BF6": 12, "FP4": 8}


def test_instruction_is_kept_by_default():
    assert_kept([FP4])


def test_even_blocks_are_summed_and_then_odd():
    after = [
        "v_perm_b32 v28, v25, v24, 0x06040200",
        "v_perm_b32 v29, v25, v24, 0x07050301",
        "v_perm_b32 v30, v27, v26, 0x06040200",
        "v_perm_b32 v31, v27, v26, 0x07050301",
        [f"v_mov_b32 v{at}, {x}" for at, x in enumerate(["v8", "v9", 0, 0, "v12", "v13", 0, 0], 32)],
        f"{NARROW} v[0:7], v[32:39], v[16:23], v[0:7], v28, v30 {BOTH_FP4} neg_lo:[0,0,1]",
        nops(4),
        [f"v_mov_b32 v{at}, {x}" for at, x in enumerate([0, 0, "v10", "v11", 0, 0, "v14", "v15"], 32)],
        f"{NARROW} v[0:7], v[32:39], v[16:23], v[0:7], v29, v31 {BOTH_FP4}",
    ]
    assert_rewrites(f"{FP4} neg_lo:[0,0,1]", after, **ON)


@pytest.mark.parametrize(
    "formats", ["FP8 FP8", "BF8 BF8", "FP4 BF8", "BF8 FP6", "FP8 BF6", "FP6 FP8", "FP6 FP4", "FP4 FP4"]
)
@pytest.mark.parametrize("d", [0, 10], ids=["apart", "over A"])
def test_runs_the_same_across_banks(formats, d):
    a, b = formats.split()
    body = (
        f"{WIDE} v[{d}:{d + 7}], v[8:{7 + WIDTHS[a]}], v[8:{7 + WIDTHS[b]}], v[0:7], v[24:25], v[26:27] "
        f"matrix_a_fmt:MATRIX_FMT_{a} matrix_b_fmt:MATRIX_FMT_{b} "
        "matrix_b_scale:MATRIX_SCALE_ROW1 neg_hi:[0,0,1]"
    )
    vgprs = filled(256, 24, FACTOR) | filled(520, 16, FACTOR) | filled(768, 8, F32) | filled(24, 4, SCALE)
    assert_same(body, vgprs, banks=0x79, exec_mask=ALL, **ON)


@pytest.mark.parametrize("scales", ["v[0:1], v[2:3]", "0, v[2:3]", "0, 0"])
def test_scales_may_be_neutral_or_in_the_result(scales):
    vgprs = filled(0, 8, SCALE) | filled(8, 16, FACTOR)
    assert_same(f"{WIDE} v[0:7], v[8:15], v[16:23], 1.0, {scales} {BOTH_FP4}", vgprs, exec_mask=ALL, **ON)


def test_infinity_meets_no_masked_zero():
    vgprs = dict.fromkeys(range(40), 0x38383838) | {24: 0x7C} | filled(40, 4, SCALE)
    body = f"{WIDE} v[0:7], v[8:23], v[24:39], 0, v[40:41], v[42:43] matrix_b_fmt:MATRIX_FMT_BF8"
    assert np.isposinf(assert_same(body, vgprs, exec_mask=ALL, **ON).vgprs[0].view(np.float32)).all()


@pytest.mark.parametrize("d", ["v[0:15]", "v[24:39]"])
def test_halves_of_a_32_row_wmma_are_decomposed_too(d):
    body = f"v_wmma_scale16_f32_32x16x128_f4 {d}, v[16:31], v[32:39], 2.0, v[40:41], v[42:43]"
    assert_same(body, filled(0, 40, FACTOR) | filled(40, 4, SCALE), exec_mask=ALL, **ON)
    assert any("two passes" in note["change"] for note in rewritten(body, **ON).report["rounding"])


@pytest.mark.parametrize("scale", ["s[4:5]", "1"])
def test_scalar_scale_is_refused(scale):
    assert_refused(FP4.replace("v[24:25]", scale), "scale16", "which bytes", **ON)
