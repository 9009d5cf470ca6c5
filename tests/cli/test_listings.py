"""The commands that only print: rules, disasm and diff."""

import gzip
import json
from pathlib import Path


def test_rules_says_which_are_inexact_or_opt_in(run):
    headings = [line for line in run("rules").out.splitlines() if not line.startswith(" ")]
    assert "ds-2addr (bit-exact)" in headings
    assert "wmma-k128 (not bit-exact)" in headings
    assert "entry-prologue (bit-exact, opt-in)" in headings


def test_rules_as_json_describes_each_rule(run):
    document = json.loads(run("rules", "--json").out)
    assert document["format"] == 1
    assert all(rule["summary"] and rule["evidence"] for rule in document["rules"])
    opt_in = {rule["name"] for rule in document["rules"] if not rule["default"]}
    assert opt_in == {"scale16", "sethalt", "entry-prologue", "release-fences"}


def test_disasm_lists_each_kernel_in_order(run):
    status, out, err = run("disasm", "in.co")
    assert (status, err) == (0, "")
    first, second = out.split("two")
    assert [part.count("ds_load_2addr_b32 v[2:3], v0 offset1:8") for part in (first, second)] == [1, 2]


def test_diff_shows_each_site_before_and_after(run):
    run("rewrite", "in.co", "-o", "out.co")
    status, out, err = run("diff", "in.co", "out.co")
    assert (status, err) == (0, "")
    assert (out.count("ds_load_2addr_b32"), out.count("ds_load_b32 v3, v0 offset:32")) == (3, 3)


def test_an_archive_without_code_is_called_that(run):
    Path("a.gz").write_bytes(gzip.compress(b"text"))
    for status, _, err in run("disasm", "a.gz"), run("diff", "a.gz", "a.gz"):
        assert (status, "no GPU code was found" in err) == (2, True)
