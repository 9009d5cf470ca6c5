import pytest

import support
from support.matrix import SPACING, UNKNOWN_BANKS, switch
from support.trace import assert_kept, assert_refused, assert_rewrites, lines, nops, rewritten

K128, K64 = "v_wmma_f32_16x16x128_fp8_fp8", "v_wmma_f32_16x16x64_fp8_fp8"
F16 = "v_wmma_f16_16x16x128_fp8_fp8"
FUSED = "v_wmma_scale_f32_16x16x128_f8f6f4"
OPERANDS = "v[0:7], v[8:23], v[24:39]"
FIRST, SECOND = f"{K64} v[0:7], v[8:15], v[24:31]", f"{K64} v[0:7], v[16:23], v[32:39], v[0:7]"
TYPES = ["fp8_fp8", "fp8_bf8", "bf8_fp8", "bf8_bf8"]


@pytest.mark.parametrize("types", TYPES)
@pytest.mark.parametrize(("result", "d"), [("f32", "v[0:7]"), ("f16", "v[0:3]")])
def test_each_opcode_becomes_two_halves_that_each_finish(result, d, types):
    half = f"v_wmma_{result}_16x16x64_{types} {d}"
    assert_rewrites(
        f"v_wmma_{result}_16x16x128_{types} {d}, v[8:23], v[24:39], {d}",
        [f"{half}, v[8:15], v[24:31], {d}", f"{half}, v[16:23], v[32:39], {d}"],
    )


@pytest.mark.parametrize("c", ["v[40:47]", "0", "1", "-16", "1.0", "-4.0"])
def test_accumulator_goes_to_the_first_half_only(c):
    assert_rewrites(f"{K128} {OPERANDS}, {c}", [f"{FIRST}, {c}", SECOND], disable=SPACING)


@pytest.mark.parametrize("modifiers", ["neg_lo:[0,0,1]", "neg_hi:[0,0,1]", "neg_lo:[0,0,1] neg_hi:[0,0,1]"])
def test_modifiers_of_c_go_to_the_first_half_only(modifiers):
    after = [f"{FIRST}, v[40:47] {modifiers}", SECOND]
    assert_rewrites(f"{K128} {OPERANDS}, v[40:47] {modifiers}", after, disable=SPACING)


@pytest.mark.parametrize("hint", ["matrix_a_reuse", "matrix_b_reuse"])
def test_reuse_hints_are_stripped(hint):
    assert_rewrites(f"{K128} {OPERANDS}, 0 {hint}", [f"{FIRST}, 0", SECOND], disable=SPACING)


@pytest.mark.parametrize(
    ("bit", "name"), [(15, "clamp"), (8, "neg_hi"), (9, "neg_hi"), (61, "neg_lo"), (62, "neg_lo")]
)
def test_any_other_modifier_is_refused(bit, name):
    first, second = support.words(f"{K128} {OPERANDS}, 0")
    high, low = divmod(second << 32 | first | 1 << bit, 1 << 32)
    assert_refused(f".long {low}, {high}", "wmma-k128", name)


def test_accumulator_in_sgprs_is_refused():
    first, second = support.words(f"{K128} {OPERANDS}, 0")
    assert_refused(f".long {first}, {second & ~(0x1FF << 18)}", "wmma-k128", "C must be")


def test_second_half_reads_the_result_from_its_own_bank():
    assert_rewrites(
        ["s_set_vgpr_msb 0x40", f"{K128} {OPERANDS}, 0"],
        ["s_set_vgpr_msb 0x40", f"{FIRST}, 0", switch(0x40, 0x50), SECOND, switch(0x50, 0x40)],
        disable=SPACING,
    )


def test_banks_that_already_fit_are_not_switched():
    mode = "s_set_vgpr_msb 0x59"
    assert_rewrites([mode, f"{K128} {OPERANDS}, 0"], [mode, f"{FIRST}, 0", SECOND], disable=SPACING)


def test_half_that_starts_past_v255_is_in_the_next_bank():
    first, second = f"{K64} v[16:23], v[250:257], v[24:31], 0", f"{K64} v[16:23], v[2:9], v[32:39], v[16:23]"
    after = [first, switch(0, 1), second, switch(1, 0)]
    assert_rewrites(f"{K128} v[16:23], v[250:265], v[24:39], 0", after, disable=SPACING)


def test_half_past_the_last_bank_is_refused():
    source = ["s_set_vgpr_msb 3", f"{F16} v[0:3], v[248:263], v[24:39], 0"]
    assert_refused(source, "wmma-k128", "1024")


def test_unknown_banks_fall_back_to_the_fused_form():
    after = [UNKNOWN_BANKS, f"{FUSED} {OPERANDS}, 0, 0, 0"]
    assert_rewrites([UNKNOWN_BANKS, f"{K128} {OPERANDS}, 0"], after)


def test_doubt_about_a_bank_that_does_not_matter_still_splits():
    doubt = "s_cbranch_scc1 join\ns_set_vgpr_msb 1\njoin:"
    assert_rewrites([doubt, f"{K128} {OPERANDS}, 0"], [doubt, f"{FIRST}, 0", SECOND], disable=SPACING)


@pytest.mark.parametrize("d", ["v[16:23]", "v[38:45]"])
def test_result_over_an_input_of_the_second_half_falls_back_to_the_fused_form(d):
    assert_rewrites(f"{K128} {d}, v[8:23], v[24:39], 0", [f"{FUSED} {d}, v[8:23], v[24:39], 0, 0, 0"])


def test_overlap_is_judged_on_physical_registers():
    mode = "s_set_vgpr_msb 0x50"
    after = [mode, f"{K64} v[16:23], v[8:15], v[24:31], 0", f"{K64} v[16:23], v[16:23], v[32:39], v[16:23]"]
    assert_rewrites([mode, f"{K128} v[16:23], v[8:23], v[24:39], 0"], after, disable=SPACING)


def test_f16_result_with_unknown_banks_is_refused_for_the_banks():
    assert_refused([UNKNOWN_BANKS, f"{F16} v[0:3], v[8:23], v[24:39], 0"], "wmma-k128", "bank mode")


@pytest.mark.parametrize("types", TYPES)
def test_fused_form_takes_its_formats_from_the_opcode(types):
    a, b = types.upper().split("_")
    formats = f"matrix_a_fmt:MATRIX_FMT_{a} matrix_b_fmt:MATRIX_FMT_{b}"
    assert_rewrites(
        f"v_wmma_f32_16x16x128_{types} {OPERANDS}, 1.0 matrix_a_reuse neg_lo:[0,0,1] neg_hi:[0,0,1]",
        [f"{FUSED} {OPERANDS}, 1.0, 0, 0 {formats} neg_lo:[0,0,1] neg_hi:[0,0,1]"],
        k128="fused",
    )


def test_fused_form_is_spaced_as_the_slower_instruction_that_it_is():
    use = "v_mov_b32 v50, v0"
    after = [f"{FUSED} {OPERANDS}, 0, 0, 0", nops(8), use]
    assert_rewrites([f"{K128} {OPERANDS}, 0", nops(4), use], after, k128="fused")


def test_report_counts_the_sites_that_round_differently():
    source = lines([f"{K128} {OPERANDS}, 0"] * 2, f"{F16} v[0:3], v[8:23], v[24:39], 0")
    notes = rewritten(source).report["rounding"]
    assert sorted((note["sites"], "overflow" in note["change"]) for note in notes) == [(1, True), (2, False)]


def test_fused_form_reports_no_rounding():
    assert rewritten(f"{K128} {OPERANDS}, 0", k128="fused").report["rounding"] == []


def test_sparse_k128_is_kept():
    assert_kept("v_swmmac_f32_16x16x128_fp8_fp8 v[0:7], v[8:15], v[16:31], v[32:33]")
