import pytest

import support
from support.compare import ALL, assert_same
from support.matrix import BOTH_FP4, SPACING, UNKNOWN_BANKS, switch
from support.matrix_values import F32, FACTOR, SCALE, filled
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
    assert_rewrites(f"{BARE} {WHOLE}, {c}", [half(f"{LOW}, {low}"), half(f"{HIGH}, {high}")])


@pytest.mark.parametrize("modifier", ["neg_lo:[0,0,1]", "neg_hi:[0,0,1]"])
def test_modifiers_of_c_go_to_both_halves(modifier):
    after = [half(f"{LOW}, 1.0", modifier), half(f"{HIGH}, 1.0", modifier)]
    assert_rewrites(f"{BARE} {WHOLE}, 1.0 {modifier}", after)


def test_second_half_past_v255_switches_banks():
    low, high = half("v[248:255], v[16:23], v[32:39], v[248:255]"), half("v[0:7], v[24:31], v[32:39], v[0:7]")
    after = [low, switch(0, 0x50), high, switch(0x50, 0)]
    assert_rewrites(f"{BARE} v[248:263], v[16:31], v[32:39], v[248:263]", after, disable=SPACING)


def test_unknown_banks_are_accepted_where_no_mode_changes_the_answer():
    after = [UNKNOWN_BANKS, half(f"{LOW}, 0"), half(f"{HIGH}, 0")]
    assert_rewrites([UNKNOWN_BANKS, f"{BARE} {WHOLE}, 0"], after)


def test_unknown_banks_are_refused_where_a_switch_is_needed():
    assert_refused([UNKNOWN_BANKS, f"{BARE} v[248:263], v[16:31], v[32:39], 0"], "wmma-m32", "bank mode")


def test_clamp_is_refused():
    first, second = support.words(f"{BARE} {WHOLE}, 0")
    assert_refused(f".long {first | 1 << 15}, {second}", "wmma-m32", "clamp")


def assert_scaled_split(prefix, scales, given="", kept="", before=()):
    low = half(f"{LOW}, 0", kept, prefix=prefix, scales=scales)
    high = half(f"{HIGH}, 0", f"{ROW1} {kept}", prefix=prefix, scales=scales)
    original = f"v_wmma_{prefix}_f32_32x16x128_f4 {WHOLE}, 0, {scales} {given} {kept}"
    assert_rewrites([before, original], [before, low, high])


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


def test_odd_scale16_pair_is_refused():
    words = support.words(f"v_wmma_scale16_f32_32x16x128_f4 {WHOLE}, 0, v[60:61], v[64:65]")
    words[1] |= 1
    assert_refused([f".long {word}" for word in words], "wmma-scaled-m32", "even pair")


def test_half_that_overwrites_an_input_of_the_other_goes_last():
    after = [half("v[8:15], v[24:31], v[0:7], 0"), half("v[0:7], v[16:23], v[0:7], 0")]
    assert_rewrites(f"{BARE} v[0:15], v[16:31], v[0:7], 0", after)


@pytest.mark.parametrize("mode", [0, 5])
def test_half_that_overwrites_a_scale_goes_last_whatever_the_source_banks(mode):
    banks, scales = f"s_set_vgpr_msb {mode}", "v60, v7"
    after = [banks, half(f"{HIGH}, 0", ROW1, scales=scales), half(f"{LOW}, 0", scales=scales)]
    assert_rewrites([banks, f"v_wmma_scale_f32_32x16x128_f4 {WHOLE}, 0, {scales}"], after)


def test_halves_that_overwrite_each_others_inputs_go_through_scratch():
    halves = [half("v[32:39], v[16:23], v[4:11], 0"), half("v[8:15], v[24:31], v[4:11], 0")]
    moves = [f"v_mov_b64 v[{at}:{at + 1}], v[{at + 32}:{at + 33}]" for at in (0, 2, 4, 6)]
    assert_rewrites(f"{BARE} v[0:15], v[16:31], v[4:11], 0", [halves, moves], disable=SPACING)


@pytest.mark.parametrize("d", [16, 24, 28, 40, 56], ids=["A", "A and B", "B", "C", "past C"])
def test_overlapping_result_runs_the_same_in_another_bank(d):
    vgprs = filled(272, 32, FACTOR) | filled(304, 24, F32) | filled(0, 2, SCALE)
    body = f"v_wmma_scale_f32_32x16x128_f4 v[{d}:{d + 15}], v[16:31], v[32:39], v[48:63], v0, v1"
    assert_same(body, vgprs, banks=0x55, exec_mask=ALL)


def test_result_over_both_scales_runs_the_same():
    vgprs = filled(0, 16, SCALE) | filled(272, 24, FACTOR)
    assert_same(f"v_wmma_scale16_f32_32x16x128_f4 {WHOLE}, 0, v[0:1], v[8:9]", vgprs, banks=5, exec_mask=ALL)
