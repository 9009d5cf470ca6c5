"""Branches, calls, address sequences and prefetches in code that is laid out afresh."""

import pytest
from rewriter.helpers import S_CODE_END, SITE, memory, reads_all_but, walk, with_bss_of
from rewriter.inline_helpers import (
    FINISH,
    GROWTH,
    LAST,
    RETURN,
    START,
    add,
    address_of,
    build,
    entry,
    has_moved,
    kernel,
    outgrown,
    padding,
    repeat,
    reported,
    rewritten,
)

from support import words
from support.trace import lines

GLOBAL = (42).to_bytes(4, "little")
READ = ["s_load_b32 s6, s[4:5], 0", "s_wait_kmcnt 0", add("s6")]
FORMS = {
    "wide": "s_add_nc_u64 s[4:5], s[4:5], {DISTANCE}",
    "short": "s_add_nc_u64 s[4:5], s[4:5], lit({DISTANCE})",
    "carry": "s_add_co_u32 s4, s4, {DISTANCE}\ns_add_co_ci_u32 s5, s5, {(DISTANCE) >> 32}",
    "constant-carry": "s_add_co_u32 s4, s4, {DISTANCE}\ns_add_co_ci_u32 s5, s5, 0",
    "tensile": "s_add_co_i32 s6, {DISTANCE - 4}, 4\ns_add_co_u32 s4, s4, s6\ns_add_co_ci_u32 s5, s5, 0",
    "tensile-back": "s_add_co_i32 s6, {DISTANCE - 4}, 4\ns_abs_i32 s6, s6\n"
    "s_sub_co_u32 s4, s4, s6\ns_sub_co_ci_u32 s5, s5, 0",
}
FORWARD, BACKWARD = list(FORMS)[:-1], ["wide", "carry", "tensile-back"]


def sequence(form, target):
    return ["s_get_pc_i64 s[4:5]", "pc:", FORMS[form].replace("DISTANCE", f"{target} - pc")]


def idle(count):
    """Words that are stepped over, which keeps the emulator quick."""
    chunks = [min(5000, count - start) for start in range(0, count, 5000)]
    return [[f"s_branch {size - 1}", padding(size - 1)] for size in chunks]


@pytest.mark.parametrize("form", FORWARD)
@pytest.mark.parametrize("make", [kernel, outgrown], ids=["stays", "moves"])
def test_kernel_still_reads_a_device_global(form, make):
    data = build(make("main", SITE, sequence(form, "data"), READ), LAST, data=GLOBAL)
    assert has_moved(rewritten(data, {"main": 42}), "main") == (make is outgrown)


@pytest.mark.parametrize("form", ["wide", "carry"])
def test_kernel_after_one_that_grows_still_reads_a_device_global(form):
    data = build(outgrown("first", add(1)), kernel("second", sequence(form, "data"), READ), data=GLOBAL)
    rewritten(data, {"first": 1, "second": 42})


@pytest.mark.parametrize("form", FORWARD)
def test_kernel_that_moves_past_its_data_still_reads_it(form):
    main = kernel("main", repeat(1500, SITE), sequence(form, "data"), READ)
    assert has_moved(rewritten(build(main, LAST, data=GLOBAL), {"main": 42}), "main")


def test_carry_out_of_an_address_is_kept_when_code_moves_past_its_data():
    main = kernel("main", repeat(1500, SITE), sequence("carry", "data"), "s_cselect_b32 s6, 1, 2", add("s6"))
    rewritten(build(main, LAST, data=GLOBAL), {"main": 2})


def test_address_that_is_first_sign_extended_is_repaired():
    # Not run, since the emulator's addresses have more than the 48 bits that this form keeps.
    first, label, rest = sequence("carry", "data")
    rewritten(build(outgrown("main", first, label, "s_sext_i32_i16 s5, s5", rest, READ), LAST, data=GLOBAL))


def test_kernel_that_moves_gigabytes_away_still_names_its_data():
    main = kernel("main", repeat(1500, SITE), sequence("short", "data"), READ)
    result = rewritten(with_bss_of(build(main, LAST, data=GLOBAL, bss=4), 5 << 30))
    assert reported(result, "main")["address_after"] > 5 << 30


@pytest.mark.parametrize("form", FORWARD)
def test_long_branch_forward_follows_its_target(form):
    skipped = ["s_cbranch_execz over", sequence(form, "on"), "s_set_pc_i64 s[4:5]", "over:", SITE, add(1)]
    rewritten(build(outgrown("main", skipped, "on:", SITE, add(2)), LAST), {"main": 2})


@pytest.mark.parametrize("form", BACKWARD)
def test_long_branch_backward_follows_its_target(form):
    loop = ["loop:", SITE, add(1), "s_sub_co_u32 s8, s8, 1", "s_cbranch_scc1 out"]
    back = [sequence(form, "loop"), "s_set_pc_i64 s[4:5]", "out:"]
    rewritten(build(outgrown("main", "s_mov_b32 s8, 2", loop, back), LAST), {"main": 3})


def test_long_branch_by_an_inline_constant_follows_its_target():
    jump = ["s_get_pc_i64 s[4:5]", "s_add_nc_u64 s[4:5], s[4:5], 20", "s_set_pc_i64 s[4:5]"]
    code = ["s_cbranch_execz over", jump, "over:", SITE, add(1), add(2)]
    rewritten(build(outgrown("main", code), LAST), {"main": 2})


@pytest.mark.parametrize("form", FORWARD)
def test_moved_kernel_still_calls_another_function(form):
    main = outgrown("main", sequence(form, "f"), "s_swap_pc_i64 s[30:31], s[4:5]", add(1))
    rewritten(build(main, ".function f", add(2), RETURN, LAST), {"main": 3})


def test_call_within_a_function_stays_short():
    main = outgrown("main", "s_call_i64 s[30:31], inner", SITE, add(1))
    result = rewritten(build(main, "inner:", SITE, add(2), RETURN, LAST), {"main": 3})
    assert [name for name, _ in walk(result.data, "main").jumps] == ["s_call_i64", "s_set_pc_i64"]


def test_call_between_functions_reaches_however_far_they_part():
    main = outgrown("main", "s_call_i64 s[30:31], f", add(1))
    result = rewritten(build(main, ".function f", add(2), RETURN, LAST, padding(33000)), {"main": 3})
    assert reported(result, "main")["added_instructions"] == 44 + 2


def test_call_that_keeps_no_return_address_stays_short():
    data = build(outgrown("main", "s_call_i64 null, f"), ".function f", add(2), FINISH, LAST)
    rewritten(data, {"main": 2})


def test_branch_to_another_function_is_aimed_again():
    data = build(outgrown("main", "s_cbranch_execnz f"), ".function f", SITE, add(2), FINISH, LAST)
    rewritten(data, {"main": 2})


def test_branch_into_padding_does_not_come_to_lead_into_other_code():
    small = [kernel("small", "s_cbranch_execz never", repeat(19, SITE)), padding(12), "never:", padding(1)]
    output = rewritten(build(small, outgrown("other"), LAST), {"small": 0}).data
    code, branch = memory(output), entry(output, "small") + 4 * len(words(lines(START)))
    assert code[branch + 4 + 4 * (code[branch] & 0xFFFF)] == S_CODE_END


@pytest.mark.parametrize("excess", [0, 1])
def test_forward_branch_is_relaxed_only_past_its_limit(excess):
    span = ["s_cbranch_execnz on", SITE, add(1), idle(32767 - 3 - GROWTH + excess), "on:", add(2)]
    assert reported(rewritten(build(kernel("main", span)), {"main": 2}), "main")["added_jumps"] == excess


@pytest.mark.parametrize("excess", [0, 1])
def test_backward_branch_is_relaxed_only_past_its_limit(excess):
    loop = ["loop:", SITE, add(1), idle(32768 - 5 - GROWTH + excess), "s_sub_co_u32 s8, s8, 1"]
    data = build(kernel("main", "s_mov_b32 s8, 2", loop, "s_cbranch_scc0 loop"))
    assert reported(rewritten(data, {"main": 3}), "main")["added_jumps"] == excess


def test_island_in_straight_code_is_stepped_over():
    span = ["s_cbranch_execz on", SITE, repeat(32765, "v_nop"), "on:"]
    result = rewritten(build(kernel("main", span)))
    assert [name for name, _ in walk(result.data, "main").jumps] == ["s_branch"]
    assert reported(result, "main")["added_jumps"] == 2


def test_chains_of_islands_need_no_register():
    # The sites never run. They only push the two ends of the loop 80,000 words apart.
    loop = ["loop:", add(1), "s_cbranch_execnz on", repeat(16000, SITE), "on:", "s_sub_co_u32 s8, s8, 1"]
    data = build(kernel("main", "s_mov_b32 s8, 2", loop, "s_cbranch_scc0 loop", reads_all_but()))
    assert reported(rewritten(data, {"main": 3}), "main")["added_jumps"] >= 4


def test_add_pc_becomes_a_branch_over_the_grown_code():
    code = ["s_cbranch_execz over", "s_add_pc_i64 lit({on - over})", "over:", SITE, add(1), "on:", add(2)]
    rewritten(build(outgrown("main", code), LAST), {"main": 2})


def test_add_pc_beyond_the_reach_of_a_branch_hops_through_an_island():
    code = ["s_cbranch_execz over", "s_add_pc_i64 lit({on - over})", "over:", idle(40000), "on:", add(2)]
    assert reported(rewritten(build(kernel("main", code)), {"main": 2}), "main")["added_jumps"] == 1


@pytest.mark.parametrize("make", [kernel, outgrown], ids=["stays", "moves"])
def test_relative_prefetch_follows_the_code_that_it_fetched(make):
    data = build(make("main", "s_prefetch_inst_pc_rel 8, null, 1", SITE, add(1)), LAST)
    path = walk(rewritten(data, {"main": 1}).data, "main").executed
    prefetch = words(f"s_prefetch_inst_pc_rel {8 + 4 * GROWTH}, null, 1")
    assert path[path.index(prefetch[0]) + 1] == prefetch[1]


def test_prefetches_from_the_program_counter_follow_their_code_and_force_no_trampoline():
    fetch = "s_prefetch_inst s[4:5], {}, null, 31".format
    code = ["s_get_pc_i64 s[4:5]", fetch(16), fetch(24), SITE, add(1)]
    result = rewritten(build(outgrown("main", code), LAST), {"main": 1}, placement="auto")
    path, expected = walk(result.data, "main").executed, words(lines(fetch(16), fetch(24 + 4 * GROWTH)))
    assert path[path.index(expected[0]) :][:4] == expected
    assert reported(result, "main")["placement"] == "inline"


def test_prefetch_past_the_end_of_the_code_forces_no_trampoline():
    code = ["s_get_pc_i64 s[4:5]", "s_prefetch_inst s[4:5], 4096, null, 31", SITE]
    rewritten(build(outgrown("main", code)), {"main": 0})


@pytest.mark.parametrize(
    "prefetch", [[], ["s_prefetch_inst s[4:5], 16, null, 31"]], ids=["bare", "prefetched"]
)
def test_program_counter_that_is_saved_keeps_its_value_and_forces_no_trampoline(prefetch):
    saved = ["v_writelane_b32 v9, s4, 11", "v_writelane_b32 v9, s5, 12"]
    data = build(outgrown("main", ["s_get_pc_i64 s[4:5]", *prefetch, *saved, SITE, add(1)]), LAST)
    assert has_moved(rewritten(data, {"main": 1}), "main")


def test_call_whose_address_is_computed_many_sites_earlier_verifies():
    code = [address_of("callee", "a"), repeat(30, SITE), "s_swap_pc_i64 s[30:31], s[4:5]"]
    rewritten(build(outgrown("main", code), ".function callee", add(3), RETURN), {"main": 3})
