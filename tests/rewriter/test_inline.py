"""Where functions go, and that they can still be entered."""

import pytest
from rewriter.helpers import BEYOND_REACH, BODY, S_CODE_END, SITE, memory, reads_all_but, symbols, walk
from rewriter.inline_helpers import (
    FINISH,
    LAST,
    RETURN,
    START,
    add,
    address_of,
    build,
    call,
    entry,
    has_moved,
    kernel,
    outgrown,
    repeat,
    reported,
    rewritten,
)

import hotswap
from support import fixture, manifest, words
from support.trace import lines

CALLEE = [SITE, add(1), add(2), add(4), add(8), add(16), RETURN]
PROLOGUE = "s_mov_b64 s[64:65], 0\nv_nop\nglobal_prefetch_b8 v0, s[64:65] scope:SCOPE_SE"


def test_function_that_fits_stays():
    data = build(kernel("first", SITE, add(1)), LAST)
    result = rewritten(data, {"first": 1, "last": 9})
    assert entry(result.data, "first") == entry(data, "first")
    assert walk(result.data, "first").executed == words(lines(START, BODY, "s_wait_dscnt 0", add(1), FINISH))
    assert memory(result.data).keys() == memory(data).keys()


@pytest.mark.parametrize("excess", [0, 1])
def test_function_stays_until_its_last_word_of_padding_is_used(excess):
    spare = 64 - len(words(lines(START, BODY, "s_wait_dscnt 0", FINISH)))
    result = rewritten(build(kernel("first", SITE, repeat(spare + excess, "v_nop")), LAST), {"last": 9})
    assert has_moved(result, "first") == bool(excess)


def test_kernel_that_outgrows_its_place_moves_to_an_aligned_one():
    data = build(outgrown("first", add(1)), LAST)
    result = rewritten(data, {"first": 1, "last": 9})
    moved = entry(result.data, "first")
    assert moved > entry(data, "last") and moved % 256 == 0
    assert symbols(result.data)["first"]["st_value"] == moved == reported(result, "first")["address_after"]
    assert not walk(result.data, moved).jumps


def test_vacated_space_is_filled_with_code_end():
    data = build(outgrown("first"), LAST)
    code = memory(rewritten(data).data)
    assert {code[at] for at in range(entry(data, "first"), entry(data, "last"), 4)} == {S_CODE_END}


def test_vacated_space_takes_a_smaller_kernel():
    data = build(kernel("large", repeat(100, SITE), add(1)), kernel("wall"), outgrown("small", add(2)), LAST)
    result = rewritten(data, {"large": 1, "wall": 0, "small": 2, "last": 9})
    assert entry(result.data, "small") == entry(data, "large")


def test_last_function_grows_in_place():
    data = build(LAST, outgrown("end", add(1)))
    result = rewritten(data, {"end": 1})
    assert entry(result.data, "end") == entry(data, "end")
    assert list(memory(result.data).values())[-96:] == [S_CODE_END] * 96


@pytest.mark.parametrize("scope", ["", "global"])
@pytest.mark.parametrize(("gap", "jump", "length"), [("", "s_branch", 1), (BEYOND_REACH, "s_get_pc_i64", 3)])
def test_callable_function_leaves_a_jump(scope, gap, jump, length):
    data = build(
        kernel("main", call("f", "a")), f".function f {scope}", CALLEE, ".function g", RETURN, LAST, gap
    )
    result = rewritten(data, {"main": 31})
    found = reported(result, "f")
    path = walk(result.data, found["address_before"])
    waits = 2 * bool(scope and gap)  # an unknown caller may have left any register in use
    assert path.jumps[0] == (jump, found["address_before"] + 4 * waits)
    assert path.addresses[waits] == found["address_after"]
    assert (found["added_jumps"], found["added_instructions"]) == (1, 2 + length + waits)


def test_far_jump_of_an_exported_function_spares_arguments_and_saved_registers():
    arguments = [f"s_cmp_eq_u64 s[{first}:{first + 1}], 0" for first in range(0, 30, 2)]
    data = build(".function f global", arguments, CALLEE, ".function g", RETURN, LAST, BEYOND_REACH)
    (pair,) = walk(rewritten(data).data, "f").pairs
    assert (pair >= 40 and (pair - 40) % 16 < 8) or pair == 106


@pytest.mark.parametrize(
    "body", [SITE, [SITE, add(0), add(0), add(0), reads_all_but()]], ids=["small", "full"]
)
def test_function_without_room_or_registers_for_a_far_jump_is_not_inline(body):
    data = build(".function f global", body, RETURN, ".function g", RETURN, LAST, BEYOND_REACH)
    with pytest.raises(hotswap.Refused, match="no jump fits at its old entry"):
        hotswap.rewrite(data, placement="inline")


def test_vtable_still_leads_to_each_function():
    calls = [
        [f"s_load_b64 s[6:7], s[4:5], {slot}", "s_wait_kmcnt 0", "s_swap_pc_i64 s[30:31], s[6:7]"]
        for slot in (0, 8, 0)
    ]
    functions = [".function f", CALLEE, ".function g", SITE, add(64), RETURN, ".function h", RETURN]
    data = build(
        ".pointer f", ".pointer g", outgrown("main", address_of("data", "a"), calls), functions, LAST
    )
    result = rewritten(data, {"main": 126})
    assert all(has_moved(result, name) for name in ("main", "f", "g"))


def test_pointer_to_a_function_keeps_its_value():
    code = [address_of("f", "a", "s[8:9]"), "s_mov_b64 s[6:7], s[8:9]", "s_swap_pc_i64 s[30:31], s[6:7]"]
    same = [address_of("data", "b"), "s_load_b64 s[6:7], s[4:5], 0", "s_wait_kmcnt 0"]
    same += ["s_cmp_eq_u64 s[6:7], s[8:9]", "s_cselect_b32 s6, 32, 0", add("s6")]
    data = build(
        ".pointer f", outgrown("main", code, same), ".function f", CALLEE, ".function g", RETURN, LAST
    )
    assert has_moved(rewritten(data, {"main": 63}), "f")


@pytest.mark.parametrize("again", ["s_call_i64 s[30:31], f", call("f", "b")], ids=["short", "long"])
def test_recursive_function_calls_its_new_self(again):
    # The two levels of return address are kept in lanes of v9.
    def move(source, target):
        return [f"v_readlane_b32 s10, v9, {source}", f"v_writelane_b32 v9, s10, {target}"]

    push = [move(0, 2), move(1, 3), "v_writelane_b32 v9, s30, 0", "v_writelane_b32 v9, s31, 1"]
    pop = ["v_readlane_b32 s30, v9, 0", "v_readlane_b32 s31, v9, 1", move(2, 0), move(3, 1)]
    body = [SITE, add(1), "s_sub_co_u32 s8, s8, 1", "s_cbranch_scc1 out", push, again, pop, add(8), "out:"]
    main = kernel("main", "s_mov_b32 s8, 2", "v_mov_b32 v9, 0", call("f", "a"))
    data = build(main, ".function f", body, RETURN, ".function g", RETURN, LAST)
    assert has_moved(rewritten(data, {"main": 19}), "f")


def test_kernel_of_a_stripped_object_moves_with_the_function_that_only_it_calls():
    data = build(outgrown("main", call("f", "a")), ".function f", CALLEE, LAST, strip=True)
    assert has_moved(rewritten(data, {"main": 31}), "main")


def test_kernels_whose_symbols_have_no_size_move():
    data = build(outgrown("first", add(1)), outgrown("second", add(2)), LAST, sized=False)
    assert has_moved(rewritten(data, {"first": 1, "second": 2, "last": 9}), "second")


@pytest.mark.parametrize("name", ["calls", "calls_stripped", "calls_debug", "globals", "handwritten"])
def test_compiled_object_is_laid_out_afresh(name):
    assert rewritten(fixture(name), placement="auto", enable=["entry-prologue"]).changed


@pytest.mark.parametrize(
    "first",
    [
        "s_cbranch_execz on\non:",
        "s_call_i64 s[30:31], f",
        "s_branch on\ns_code_end\non:",
        "s_add_pc_i64 4\ns_code_end",
        "s_prefetch_inst_pc_rel 0, null, 1",
        address_of("data", "a"),
        call("f", "a"),
    ],
    ids=["branch", "call", "jump", "add-pc", "prefetch", "address", "long-call"],
)
def test_prologue_comes_before_any_first_instruction(first):
    data = build(".kernel main", first, START, add(1), FINISH, ".function f", RETURN, LAST, data=bytes(4))
    output = rewritten(data, {"main": 1}, enable=["entry-prologue"]).data
    code, start = memory(output), entry(output, "main")
    assert [code[start + 4 * word] for word in range(5)] == words(PROLOGUE)


def test_report_counts_what_inline_sites_add():
    found = reported(rewritten(build(outgrown("first"), LAST)), "first")
    assert (found["placement"], found["why_not_inline"]) == ("inline", None)
    assert (found["added_instructions"], found["added_waits"], found["added_jumps"]) == (44, 22, 0)


def branches(data):
    return sum(0xBFA0 <= word >> 16 <= 0xBFA6 or word >> 8 == 0xBE8048 for word in memory(data).values())


@pytest.mark.parametrize("name", [name for name in manifest() if name.startswith("gemm_")])
def test_no_jump_is_added_to_a_triton_kernel(name):
    result = hotswap.rewrite(fixture(name))
    assert branches(result.data) == branches(fixture(name))
    assert not any(each["added_jumps"] for each in result.report["kernels"])
