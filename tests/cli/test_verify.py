import json
from pathlib import Path

import pytest
from verifier.cases import UNMODELLED, replaced

import hotswap
import support

SECOND_HALF = "ds_load_b32 v3, v0 offset:32"


@pytest.fixture(autouse=True)
def outputs(directory):
    good = hotswap.rewrite(Path("in.co").read_bytes(), placement="trampoline").data
    Path("good.co").write_bytes(good)
    Path("wrong.co").write_bytes(replaced(good, SECOND_HALF, "ds_load_b32 v3, v0 offset:36"))
    Path("unknown.co").write_bytes(replaced(good, SECOND_HALF, UNMODELLED))


def test_correct_rewrite_exits_with_0(run):
    assert run("verify", "in.co", "good.co") == (
        0,
        "good.co: verified: 3 replacements checked, 0 unchecked\n",
        "",
    )


def test_wrong_rewrite_exits_with_1_and_names_the_difference(run):
    status, out, _ = run("verify", "in.co", "wrong.co")
    assert status == 1
    for part in ("NOT verified", "two at 0x", "ds_load_2addr_b32 v[2:3], v0 offset1:8", "v3 becomes"):
        assert part in out


def test_unchecked_site_is_counted_and_exits_with_1(run):
    status, out, _ = run("verify", "in.co", "unknown.co")
    assert status == 1
    assert "0 failures" in out and "1 unchecked" in out


@pytest.mark.parametrize("arguments", [("in.co", "text"), ("text", "good.co"), ("in.co", "absent")])
def test_bad_input_exits_with_2_and_is_named(run, arguments):
    Path("text").write_text("not an object")
    status, out, err = run("verify", *arguments)
    assert (status, out) == (2, "")
    assert next(name for name in arguments if not name.endswith(".co")) in err


def test_json_lists_each_failure(run):
    status, out, _ = run("verify", "in.co", "wrong.co", "--json")
    document = json.loads(out)
    (failure,) = document.pop("failures")
    assert document.pop("sites_by_kind")["replacements"] == 2
    assert (status, document) == (
        1,
        {"format": 1, "ok": False, "exempt": False, "sites": 2, "total_sites": 2, "unchecked": []},
    )
    assert (list(failure), failure["kernel"]) == (
        ["kernel", "address", "instruction", "reason", "member"],
        "two",
    )


def test_strict_object_is_said_to_be_exempt(run):
    data = Path("in.co").read_bytes()
    Path("strict.co").write_bytes(data[:48] + b"\xeb" + data[49:])
    status, out, _ = run("verify", "strict.co", "strict.co")
    assert status == 0 and "gfx1250-strict" in out


def test_rewrite_writes_a_result_that_verifies(run):
    status, out, _ = run("rewrite", "in.co", "-o", "out.co", "--verify")
    assert status == 0 and "out.co: verified" in out and Path("out.co").exists()


def test_rewrite_writes_nothing_if_verification_fails(run):
    options = "--verify", "--disable", "ds-2addr", "--report", "report.json"
    status, _, err = run("rewrite", "in.co", "-o", "out.co", *options)
    assert status == 1 and "nothing was written" in err
    assert not Path("out.co").exists()
    report = json.loads(Path("report.json").read_text())
    assert (report["status"], report["changed"], len(report["not_verified"])) == ("refused", False, 3)


def test_every_site_of_the_rewrite_is_accounted_for(run):
    Path("wide.co").write_bytes(support.fixture("wide_f4"))
    assert "rewrote 34 sites" in run("rewrite", "wide.co", "-o", "out.co", "--policy", "cautious").out
    _, total, *rows = run("verify", "wide.co", "out.co").out.splitlines()
    kinds = {"replacements": 18, "shared": 8, "padding": 1, "waits": 7}
    assert (total, {row.split()[0]: int(row.split()[1]) for row in rows}) == ("  34 sites in all:", kinds)
    document = json.loads(run("verify", "wide.co", "out.co", "--json").out)
    assert (document["sites"], document["total_sites"]) == (18, 34)
    assert document["sites_by_kind"] == kinds | {"fences": 0, "jumps": 0, "prologues": 0}
