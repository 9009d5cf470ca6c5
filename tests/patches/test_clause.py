import pytest

from support.trace import assert_kept, assert_rewrites

LOADS = ["global_load_b32 v0, v[2:3], off", "global_load_b32 v1, v[4:5], off"]
LOAD = "ds_load_b32 v5, v4"
PAIR = "ds_load_2addr_b32 v[0:1], v4 offset1:1"
SPLIT = ["ds_load_b32 v0, v4", "ds_load_b32 v1, v4 offset:4"]


@pytest.mark.parametrize("clause", ["s_clause 1", "s_clause 0x101"])
def test_clause_becomes_a_nop(clause):
    assert_rewrites([clause, LOADS], ["s_nop 0", LOADS])


def test_untouched_clause_stays_when_the_rule_is_off():
    assert_kept(["s_clause 1", LOADS], disable=["clause"])


def test_clause_with_a_rewritten_member_goes_even_when_the_rule_is_off():
    assert_rewrites(["s_clause 1", LOAD, PAIR], ["s_nop 0", LOAD, SPLIT], disable=["clause"])


def test_clause_that_ends_just_before_a_site_stays_when_the_rule_is_off():
    assert_rewrites(["s_clause 1", LOADS, PAIR], ["s_clause 1", LOADS, SPLIT], disable=["clause"])
