import pytest

import hotswap
from support import words
from support.trace import assert_kept, assert_rewrites, kernel, lines, nops

LOADS = ["global_load_b32 v0, v[2:3], off", "global_load_b32 v1, v[4:5], off"]
LOAD = "ds_load_b32 v5, v4"
PAIR = "ds_load_2addr_b32 v[0:1], v4 offset1:1"
SPLIT = ["ds_load_b32 v0, v4", "ds_load_b32 v1, v4 offset:4"]
OFF = {"disable": ["clause"], "policy": "cautious"}
WRITE = "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 25, 1), 1"


@pytest.mark.parametrize("clause", ["s_clause 1", "s_clause 0x101"])
def test_untouched_clause_goes_only_under_the_cautious_policy(clause):
    assert_rewrites([clause, LOADS], ["s_nop 0", LOADS], policy="cautious")
    assert_kept([clause, LOADS])
    assert not hotswap.scan(kernel([clause, LOADS])).needs_rewrite


def test_untouched_clause_stays_when_the_rule_is_off():
    assert_kept(["s_clause 1", LOADS], **OFF)


def test_clause_with_a_rewritten_member_goes_even_when_the_rule_is_off():
    assert_rewrites(["s_clause 1", LOAD, PAIR], ["s_nop 0", LOAD, SPLIT, "s_wait_dscnt 0"], **OFF)


def test_clause_that_ends_just_before_a_site_stays_when_the_rule_is_off():
    assert_rewrites(["s_clause 1", LOADS, PAIR], ["s_clause 1", LOADS, SPLIT, "s_wait_dscnt 0"], **OFF)


def test_only_the_clause_with_a_rewritten_member_goes():
    before = ["s_clause 1", LOADS, "s_clause 1", LOAD, PAIR, "s_clause 1", LOADS]
    assert hotswap.scan(kernel(before)).counts == {"clause": 1, "ds-2addr": 1}


def test_clauses_between_sites_stay_whole():
    clause = ["s_clause 1", LOADS]
    assert_rewrites([clause, WRITE, clause, WRITE, clause], [clause, [nops(2), WRITE, clause] * 2])


def test_clause_with_padding_inside_goes():
    members = ["v_wmma_i32_16x16x64_iu8 v[0:7], v[8:15], v[16:23], v[0:7]", "v_mov_b32 v30, v0"]
    original = kernel(["s_clause 1", members])
    result = hotswap.rewrite(original)
    assert result.counts == {"wmma-hazard": 1, "clause": 1}
    assert hotswap.verify(original, result.data).ok


@pytest.mark.parametrize("member", ["s_wait_loadcnt 0", "s_cbranch_scc1 0"])
def test_clause_that_holds_a_wait_or_a_jump_goes(member):
    assert_rewrites(["s_clause 1", LOADS[0], member], ["s_nop 0", LOADS[0], member])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([LOADS], [LOADS[0], "s_nop 0", LOADS[1]]),
        ([LOADS], ["v_nop", LOADS]),
        ([LOAD, PAIR], [LOAD, SPLIT]),
    ],
    ids=["parted", "parted from its members", "changed"],
)
def test_verifier_rejects_a_kept_clause_with_other_members(before, after):
    def failures(first):
        sources = [lines("s_clause 1", before, "s_endpgm"), lines(first, after, "s_endpgm")]
        objects = [kernel([each, ["s_code_end"] * (20 - len(words(each)))]) for each in sources]
        return [failure.reason for failure in hotswap.verify(*objects).failures]

    assert failures("s_clause 1") == ["the clause is kept, but its members were changed or parted"]
    assert failures("s_nop 0") == []
