import json

import pytest

from hotswap.cli import rules_page
from hotswap.patches import RULES


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_every_rule_is_explained_in_plain_text(run, rule):
    status, out, _ = run("rules", rule.name)
    assert status == 0 and rule.summary in out and rule.evidence in out and "polic" in out
    assert [mark for mark in ("`", "**", "](", "|---") if mark in out] == []
    if "Bit-exact:" in out:
        assert ("Bit-exact: Yes" in out) == rule.exact


def test_a_rule_shows_what_it_emits_and_what_each_policy_does(run):
    out = run("rules", "ds-2addr").out
    assert "    ; after\n    ds_load_b32 v3, v2 offset:36\n" in out
    assert "  --policy compiler: No wait\n  --policy cautious: s_wait_dscnt 0\n" in out
    assert "tensor_load_to_lds" not in out
    assert "the same under both policies" in run("rules", "e5m3").out


def test_json_has_the_one_rule_and_its_explanation(run):
    (entry,) = json.loads(run("rules", "clause", "--json").out)["rules"]
    assert entry["name"] == "clause" and entry["explanation"] in run("rules", "clause").out
    assert "scheduling hint" in entry["explanation"]


def test_a_rule_from_another_package_has_no_section():
    assert rules_page.explanation("my-rule") == ""


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("ds2addr", "did you mean ds-2addr"),
        ("WMMA_K128", "did you mean wmma-k128?"),
        ("fence", "did you mean fences or release-fences?"),
        ("zzz", "the rules are "),
        ("", "the rules are "),
    ],
)
def test_a_near_miss_suggests_names(run, name, hint):
    status, out, err = run("rules", name)
    assert (status, out) == (2, "") and hint in err
