import pytest

import support
from support.matrix import BOTH_FP4, SPACING, UNKNOWN_BANKS, WAIT, switch
from support.trace import assert_refused, assert_rewrites

BARE = "v_wmma_f32_32x16x128_f4"
WHOLE, LOW, HIGH = "v[0:15], v[16:31], v[32:39]", "v[0:7], v[16:23], v[32:39]", "v[8:15], v[24:31], v[32:39]"
ROW1 = "matrix_a_scale:MATRIX_SCALE_ROW1"


def half(operands, modifiers="", *, prefix="scale", scales="0, 0"):
    return f"v_wmma_{prefix}_f32_16x16x128_f8f6f4 {operands}, {scales} {BOTH_FP4} {modifiers}"


@pytest.mark.parametrize(
    ("c", "low", "high"),
    [("v[40:55]", "v[40:47]", "v[48:55]"), ("v[0:15]", "v[0:7]", "v[8:15]"), ("1.0",) * 3, ("1",) * 3],
)
def test_bare_form_becomes_two_wrapped_halves_with_one_wait(c, low, high):
    assert_rewrites(f"{BARE} {WHOLE}, {c}", [half(f"{LOW}, {low}"), half(f"{HIGH}, {high}"), WAIT])


@pytest.mark.parametrize("modifier", ["neg_lo:[0,0,1]", "neg_hi:[0,0,1]"])
def test_modifiers_of_c_go_to_both_halves(modifier):
    after = [half(f"{LOW}, 1.0", modifier), half(f"{HIGH}, 1.0", modifier), WAIT]
    assert_rewrites(f"{BARE} {WHOLE}, 1.0 {modifier}", after)


def test_second_half_past_v255_switches_banks():
    low, high = half("v[248:255], v[16:23], v[32:39], v[248:255]"), half("v[0:7], v[24:31], v[32:39], v[0:7]")
    after = [low, switch(0, 0x50), high, switch(0x50, 0)]
    assert_rewrites(f"{BARE} v[248:263], v[16:31], v[32:39], v[248:263]", after, disable=SPACING)


def test_unknown_banks_are_accepted_where_no_mode_changes_the_answer():
    after = [UNKNOWN_BANKS, half(f"{LOW}, 0"), half(f"{HIGH}, 0"), WAIT]
    assert_rewrites([UNKNOWN_BANKS, f"{BARE} {WHOLE}, 0"], after)


def test_unknown_banks_are_refused_where_a_switch_is_needed():
    assert_refused([UNKNOWN_BANKS, f"{BARE} v[248:263], v[16:31], v[32:39], 0"], "wmma-m32", "bank mode")


@pytest.mark.parametrize(
    "operands",
    [
        "v[24:39], v[16:31], v[60:67], 0",
        "v[0:15], v[16:31], v[6:13], 0",
        "v[8:23], v[40:55], v[32:39], v[0:15]",
    ],
    ids=["A", "B", "C"],
)
def test_first_result_over_an_input_of_the_second_half_is_refused(operands):
    assert_refused(f"{BARE} {operands}", "wmma-m32", "overwrite an input")


def test_clamp_is_refused():
    first, second = support.words(f"{BARE} {WHOLE}, 0")
    assert_refused(f".long {first | 1 << 15}, {second}", "wmma-m32", "clamp")


def assert_scaled_split(prefix, scales, given="", kept="", before=()):
    low = half(f"{LOW}, 0", kept, prefix=prefix, scales=scales)
    high = half(f"{HIGH}, 0", f"{ROW1} {kept}", prefix=prefix, scales=scales)
    original = f"v_wmma_{prefix}_f32_32x16x128_f4 {WHOLE}, 0, {scales} {given} {kept}"
    assert_rewrites([before, original], [before, low, high, WAIT])


@pytest.mark.parametrize(
    ("prefix", "scales"),
    [("scale", "v60, v61"), ("scale", "s4, 0"), ("scale16", "v[60:61], v[62:63]"), ("scale16", "s[4:5], 0")],
)
def test_scaled_halves_share_the_scales_and_take_a_row_each(prefix, scales):
    assert_scaled_split(prefix, scales)


@pytest.mark.parametrize("given", [ROW1, "matrix_a_reuse matrix_b_reuse"])
def test_row_of_a_and_reuse_hints_are_not_inherited(given):
    assert_scaled_split("scale", "v60, v61", given=given)


def test_scale_formats_and_row_of_b_are_inherited():
    formats = "matrix_a_scale_fmt:MATRIX_SCALE_FMT_E4M3 matrix_b_scale_fmt:MATRIX_SCALE_FMT_E4M3"
    assert_scaled_split("scale", "v60, v61", kept=f"matrix_b_scale:MATRIX_SCALE_ROW1 {formats}")


def test_scales_stay_in_bank_0_so_do_not_overlap_a_result_in_bank_1():
    assert_scaled_split("scale16", "v[0:1], v[2:3]", before="s_set_vgpr_msb 0x45")


@pytest.mark.parametrize("mode", [0, 5])
def test_first_result_over_a_scale_is_refused_whatever_the_source_banks(mode):
    source = [f"s_set_vgpr_msb {mode}", f"v_wmma_scale_f32_32x16x128_f4 {WHOLE}, 0, v60, v7"]
    assert_refused(source, "wmma-scaled-m32", "overwrite an input")


def test_odd_scale16_pair_is_refused():
    words = support.words(f"v_wmma_scale16_f32_32x16x128_f4 {WHOLE}, 0, v[60:61], v[64:65]")
    words[1] |= 1
    assert_refused([f".long {word}" for word in words], "wmma-scaled-m32", "even pair")
