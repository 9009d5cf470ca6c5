"""Addresses that are values, tables among the code, and jumps that only look like returns."""

import struct

import numpy as np
import pytest
from rewriter.helpers import SITE
from rewriter.inline_helpers import (
    LAST,
    RETURN,
    add,
    address_of,
    build,
    call,
    kernel,
    outgrown,
    repeat,
    run,
)

import hotswap
from hotswap.emulator import launch
from support import FIXTURES, addresses, words
from support.trace import assert_verifies, lines

BOTH = pytest.mark.parametrize("placement", ["auto", "trampoline"])
RELEASED = FIXTURES / "released" / "observed"
WAIT = "s_wait_kmcnt 0"
CLAUSE_LIKE = 0xBF851EB8  # -1.04
SITE_WORDS = ".long " + ", ".join(map(str, words(SITE)))
ENDINGS = {"nothing": ".long 0x40000000", "end": "s_endpgm", "return": RETURN, "branch": ".long 0xBFA0FFFF"}
SKIP = "s_add_nc_u64 s[4:5], s[4:5], 4"
INDIRECT_CALL = [
    address_of("f", "p", "s[8:9]"),
    "s_mov_b64 s[10:11], s[8:9]",
    "s_swap_pc_i64 s[30:31], s[10:11]",
]


def agrees(data, expected, placement):
    result = hotswap.rewrite(data, placement=placement)
    assert (run(data, "main", "b0"), run(result.data, "main", "a0")) == (expected, expected)
    assert hotswap.rewrite(result.data, placement=placement).data == result.data
    return result


def read(offset=0):
    return [f"s_load_b32 s6, s[4:5], {offset}", WAIT, add("s6")]


@pytest.mark.parametrize("placement", ["inline", "trampoline"])
def test_pointer_that_a_function_computes_to_call_itself_keeps_its_value(placement):
    save = ["v_writelane_b32 v9, s30, 0", "v_writelane_b32 v9, s31, 1", "s_mov_b32 s8, 0"]
    restore = ["v_readlane_b32 s30, v9, 0", "v_readlane_b32 s31, v9, 1"]
    again = [save, address_of("f", "a", "s[36:37]"), "s_swap_pc_i64 s[30:31], s[36:37]", restore]
    f = [".function f", repeat(30, SITE), "s_cmp_eq_u32 s8, 0", "s_cbranch_scc1 out", again, "out:", RETURN]
    check = [address_of("f", "c"), "s_cmp_eq_u64 s[36:37], s[4:5]", "s_cselect_b32 s6, 1, 2", add("s6")]
    agrees(build(kernel("main", "s_mov_b32 s8, 1", call("f", "b"), check), f, LAST), 1, placement)


@BOTH
def test_address_that_is_jumped_to_and_then_used_keeps_its_value(placement):
    jump = [address_of("on", "a"), "s_set_pc_i64 s[4:5]", "on:", address_of("data", "b", "s[8:9]")]
    code = [jump, "s_add_nc_u64 s[4:5], s[4:5], {data - on}", read()]
    agrees(build(outgrown("main", code), LAST, data=struct.pack("<I", 42)), 42, placement)


@BOTH
@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("strip", [False, True])
@pytest.mark.parametrize(
    "way",
    [
        [address_of("table", "a"), read()],
        [address_of("table", "a", "s[8:9]"), "s_mov_b64 s[4:5], s[8:9]", read()],
        [address_of("data", "a"), "s_load_b64 s[4:5], s[4:5], 0", WAIT, read()],
    ],
    ids=["direct", "copied", "relocated"],
)
def test_table_with_no_symbol_keeps_its_words(way, strip, ending, placement):
    table = ["table:", f".long {CLAUSE_LIKE}", SITE_WORDS, ENDINGS[ending], ".pointer table"]
    main = outgrown("main", way, "s_load_b32 s6, s[4:5], 4", WAIT, add("s6"))
    expected = (CLAUSE_LIKE + words(SITE)[0]) % 2**32
    agrees(build(main, table, LAST, strip=strip), expected, placement)


@BOTH
def test_table_that_reads_as_a_function_is_data_where_the_indirect_call_leads_elsewhere(placement):
    main = kernel("main", INDIRECT_CALL, address_of("t", "a"), read())
    agrees(build(main, "t:", SITE, RETURN, ".function f", SITE, RETURN), words(SITE)[0], placement)


def test_verifier_sees_the_table_of_a_stored_pointer_that_is_read_behind_a_computed_jump():
    jump = [address_of("on", "j", "s[8:9]"), "s_mov_b64 s[10:11], s[8:9]", "s_set_pc_i64 s[10:11]", "on:"]
    fetch = [address_of("data", "a"), "s_load_b64 s[4:5], s[4:5], 0", WAIT]
    data = build(kernel("main", jump, fetch, read()), LAST, "t:", SITE, RETURN, ".pointer t")
    assert run(data, "main", "a0") == words(SITE)[0]
    assert_verifies(data, data)


@BOTH
@pytest.mark.parametrize("word", [CLAUSE_LIKE, 0xBE804B84], ids=["clause", "jump into an instruction"])
def test_argument_after_a_call_is_kept_and_the_code_after_it_is_rewritten(word, placement):
    main = kernel("main", "s_call_i64 s[4:5], f", f".long {word}", SITE, add(1))
    data = build(main, ".function f", read(), SKIP, "s_set_pc_i64 s[4:5]")
    result = agrees(data, word + 1, placement)
    assert_verifies(data, result.data)


@BOTH
def test_table_keeps_its_words_beside_an_indirect_call(placement):
    main = outgrown("main", INDIRECT_CALL, address_of("table", "a"), read())
    table = ["table:", f".long {CLAUSE_LIKE}, 0x40000000", RETURN]
    agrees(build(main, table, ".function f", SITE, add(1), RETURN), CLAUSE_LIKE + 1, placement)


@pytest.mark.parametrize(
    "source",
    [
        [
            kernel("main", "s_swap_pc_i64 s[30:31], s[2:3]", address_of("t", "a"), read()),
            "t:",
            SITE,
            RETURN,
            ".function f",
            RETURN,
        ],
        [
            kernel("main", "s_call_i64 s[4:5], f", f".long {CLAUSE_LIKE}", add(1)),
            [".function f", read(), "s_cbranch_execz back", SKIP, "back:", "s_set_pc_i64 s[4:5]"],
        ],
        [
            kernel("main", "s_call_i64 s[4:5], f", f".long {CLAUSE_LIKE}", SITE),
            [".function f", read(), "s_load_b32 s6, s[4:5], s2", SKIP, "s_set_pc_i64 s[4:5]"],
        ],
        kernel("main", address_of("site", "a"), read(), "site:", SITE),
        [
            kernel("main", address_of("data", "a"), "s_load_b64 s[4:5], s[4:5], 0", WAIT, read()),
            [".function f", SITE, RETURN, ".pointer f"],
        ],
        kernel("main", "s_call_i64 s[4:5], over", SITE_WORDS, "over:", read()),
    ],
    ids=["may be called", "not always skipped", "past an argument", "runs", "stored", "follows a call"],
)
def test_words_that_are_read_and_may_need_a_rewrite_are_refused(source):
    with pytest.raises(hotswap.Refused, match="a load may read them as data"):
        hotswap.rewrite(build(source))


@pytest.mark.parametrize(
    "after", [[], ["s_nop 0"], [".function g", RETURN]], ids=["end", "padding", "function"]
)
def test_table_that_is_indexed_from_its_end_is_not_rewritten_beside_an_indirect_call(after):
    load = ["v_add_nc_u64 v[4:5], s[4:5], v[4:5]", "global_load_b32 v4, v[4:5], off offset:-12"]
    main = kernel("main", INDIRECT_CALL, address_of("end", "a"), load)
    data = build(main, ".function f", RETURN, SITE, RETURN, "end:", after)
    assert hotswap.rewrite(data).counts == {}


@BOTH
@pytest.mark.parametrize("pair", ["s[8:9]", "s[30:31]"])
def test_jump_through_a_table_by_way_of_a_link_pair_is_no_return(pair, placement):
    jump = [address_of("table", "a"), "s_load_b64 s[6:7], s[4:5], 8", WAIT]
    jump += ["s_add_nc_u64 s[10:11], s[4:5], s[6:7]", f"s_mov_b64 {pair}, s[10:11]", f"s_set_pc_i64 {pair}"]
    table = ["table:", ".long zero - table, 0, one - table, 0"]
    cases = ["zero:", SITE, add(1), add(2), "one:", add(4), SITE, add(8)]
    main = kernel("main", f"s_call_i64 {pair}, f", jump, table, cases)
    agrees(build(main, ".function f", f"s_set_pc_i64 {pair}"), 12, placement)


@BOTH
@pytest.mark.parametrize("between", [[], [SITE]], ids=["next", "further"])
def test_call_that_reads_the_program_counter_still_finds_its_data(between, placement):
    code = ["s_call_i64 s[4:5], on", "pc:", between, "on: s_add_nc_u64 s[4:5], s[4:5], {data - pc}", read()]
    agrees(build(outgrown("main", code), LAST, data=struct.pack("<I", 42)), 42, placement)


@BOTH
@pytest.mark.parametrize(
    "back",
    [
        ["s_add_nc_u64 s[30:31], s[30:31], 8", repeat(20, "v_nop"), RETURN],
        ["s_add_nc_u64 s[8:9], s[30:31], 8", "s_set_pc_i64 s[8:9]"],
        [
            "v_writelane_b32 v9, s30, 0",
            "v_readlane_b32 s8, v9, 0",
            "s_add_co_u32 s30, s8, 8",
            "s_add_co_ci_u32 s31, s31, 0",
            RETURN,
        ],
    ],
    ids=["in place", "in another pair", "through a lane"],
)
def test_callee_may_return_past_the_next_instruction(back, placement):
    main = outgrown("main", call("f", "a"), SITE, add(1), SITE, add(2))
    agrees(build(main, ".function f", "v_nop", back, LAST), 3, placement)


def test_link_that_is_spilled_to_a_lane_and_then_the_stack_still_returns():
    save = ["v_writelane_b32 v9, s30, 0", "v_writelane_b32 v9, s31, 1", "scratch_store_b32 off, v9, s33"]
    restore = ["scratch_load_b32 v8, off, s33", "v_readlane_b32 s30, v8, 0", "v_readlane_b32 s31, v8, 1"]
    f = [".function f", save, "v_mov_b32 v9, 0", call("g", "b"), SITE, restore, RETURN]
    data = build(outgrown("main", call("f", "a")), f, ".function g", RETURN)
    placements = {each["placement"] for each in hotswap.rewrite(data, placement="inline").report["sites"]}
    assert placements == {"inline"}


@BOTH
@pytest.mark.parametrize("is_also_called", [False, True])
def test_function_with_no_symbol_is_reached_through_a_table_of_offsets(is_also_called, placement):
    indirect = [address_of("data", "a"), "s_load_b64 s[6:7], s[4:5], 8", WAIT]
    indirect += ["s_add_nc_u64 s[6:7], s[4:5], s[6:7]", "s_swap_pc_i64 s[30:31], s[6:7]"]
    main = outgrown("main", indirect, [call("g", "b")] * is_also_called)
    source = [main, ".function f", SITE, add(1), RETURN, ".function g", SITE, add(2), RETURN, LAST]
    at = addresses(lines(source), data=bytes(16), strip=True, lds=64, args=("pointer",), sgprs=106)
    table = struct.pack("<2q", at["f"] - at["data"], at["g"] - at["data"])
    result = agrees(build(source, data=table, strip=True), 2 + 2 * is_also_called, placement)
    assert result.counts == {"ds-2addr": 24}


def test_callee_that_is_chosen_among_two_lets_its_caller_be_inline():
    chosen = [address_of("f", "a"), "v_dual_mov_b32 v6, v2 :: v_dual_mov_b32 v7, s5"]
    main = outgrown("main", chosen, "s_swap_pc_i64 s[30:31], s[4:5]")
    agrees(build(main, ".function f", add(3), RETURN, LAST), 3, "inline")


@BOTH
@pytest.mark.parametrize(
    "case",
    sorted(path for path in RELEASED.glob("*.co") if len(path.suffixes) == 1),
    ids=lambda path: path.stem,
)
def test_program_that_sees_its_own_addresses_computes_the_same(case, placement):
    def result(image, stepping):
        values = np.zeros(128, np.uint32)
        launch(image, "k", block=32, args=[values], stepping=stepping)
        return values.tolist()

    original = case.read_bytes()
    rewritten = hotswap.rewrite(original, placement=placement).data
    assert result(rewritten, "a0") == result(original, "b0")
    assert_verifies(original, rewritten)
