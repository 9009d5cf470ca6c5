"""The policy reaches the rules by every way in."""

import json

import pytest

import hotswap
from hotswap import cli
from hotswap.runtime.answers import answer
from support.trace import kernel, traces

ORIGINAL = kernel("ds_load_2addr_b32 v[0:1], v2 offset1:1")
HALVES = ["ds_load_b32 v0, v2", "ds_load_b32 v1, v2 offset:4"]
EXPECTED = {"compiler": traces(kernel(HALVES)), "cautious": traces(kernel([HALVES, "s_wait_dscnt 0"]))}
each_policy = pytest.mark.parametrize("policy", EXPECTED)


@each_policy
@pytest.mark.parametrize("is_tree", [False, True], ids=["file", "tree"])
def test_command_follows_the_policy_and_reports_it(tmp_path, policy, is_tree):
    source, output, report = tmp_path / "in", tmp_path / "out", tmp_path / "report.json"
    inner = "a.co" if is_tree else ""
    (source / inner).parent.mkdir(exist_ok=True)
    (source / inner).write_bytes(ORIGINAL)
    flags = ["--policy", policy, "--verify", "--report", str(report)]
    assert cli.run(["rewrite", str(source), "-o", str(output), *flags]) == 0
    assert traces((output / inner).read_bytes()) == EXPECTED[policy]
    found = json.loads(report.read_text())
    assert (found["files"][0]["report"] if is_tree else found)["policy"] == policy
    assert cli.run(["scan", "--check", str(output)]) == 0
    assert cli.run(["scan", "--check", "--policy", policy, str(output)]) == 0


@each_policy
def test_load_time_options_choose_the_policy(policy):
    assert traces(answer(ORIGINAL, f"--policy {policy}").output) == EXPECTED[policy]


def test_default_is_the_compilers():
    assert traces(hotswap.rewrite(ORIGINAL).data) == EXPECTED["compiler"]


@each_policy
def test_rule_is_disabled_by_the_same_name(policy):
    assert hotswap.scan(ORIGINAL, policy=policy).counts == {"ds-2addr": 1}
    assert hotswap.scan(ORIGINAL, policy=policy, disable=["ds-2addr"]).counts == {}


@pytest.mark.parametrize("call", [hotswap.scan, hotswap.rewrite])
def test_unknown_policy_is_named(call):
    with pytest.raises(hotswap.BadInput, match="policy must be one of compiler, cautious, not bold"):
        call(ORIGINAL, policy="bold")
