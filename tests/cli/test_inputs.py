"""The commands on directories, containers and standard streams."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import hotswap
from hotswap.cli import progress
from support.trees import NEEDS_REWRITE, REFUSED, bundle, contents


@pytest.fixture(autouse=True)
def tree(directory):
    os.mkdir("tree")
    for name, data in {"bare": NEEDS_REWRITE, "bundle": bundle(NEEDS_REWRITE), "text": b"text"}.items():
        Path("tree", name).write_bytes(data)


def piped(data, *arguments):
    return subprocess.run([sys.executable, "-m", "hotswap", *arguments], input=data, capture_output=True)


def test_rewritten_tree_passes_scan_and_verify(run):
    assert run("scan", "--check", "tree").status == 1
    status, out, _ = run("rewrite", "tree", "-o", "out", "--verify")
    assert status == 0
    assert out.startswith("out: 2 rewritten, 0 unchanged, 0 refused, 0 unreadable; 1 other file\n")
    assert run("scan", "--check", "out").status == 0
    assert run("verify", "tree", "out") == (0, "out: verified: 2 replacements checked, 0 unchecked\n", "")


@pytest.mark.parametrize(
    ("data", "expected", "kind", "reason"),
    [(REFUSED, 1, "refused", "v_cvt_scale"), (REFUSED[:200], 2, "unreadable", "truncated")],
    ids=["refused", "unreadable"],
)
def test_failure_sets_the_status_and_gives_its_reason(run, data, expected, kind, reason):
    Path("tree/a\nb").write_bytes(data)
    status, out, err = run("rewrite", "tree", "--in-place")
    assert status == expected
    assert "2 rewritten" in out and f"1 {kind}" in out
    assert err.startswith(f"hotswap: tree/a\\nb: {kind}:") and reason in err


def test_file_that_fails_verification_is_left_as_it_was(run):
    before = contents("tree")
    options = "--verify", "--disable", "ds-2addr", "--enable", "entry-prologue"
    status, _, err = run("rewrite", "tree", "--in-place", *options)
    assert (status, "not verified" in err, contents("tree")) == (1, True, before)


def test_report_of_a_tree_holds_each_files_own(run):
    document = json.loads(run("rewrite", "tree", "-o", "out", "--report", "-").out)
    assert {file["path"]: file["report"] for file in document["files"]} == {
        name: hotswap.rewrite(Path("tree", name).read_bytes()).report for name in ("bare", "bundle")
    }


def test_container_is_verified_and_reported(run):
    status, out, _ = run("rewrite", "tree/bundle", "-o", "out", "--verify", "--report", "report")
    (site,) = json.loads(Path("report").read_text())["sites"]
    assert (status, "out: verified: 1 replacement" in out) == (0, True)
    assert site["member"].endswith("gfx1250")


def test_strict_target_changes_the_machine_and_the_bundle_id(run):
    run("rewrite", "tree", "-o", "out", "--target", "gfx1250-strict")
    run("rewrite", "tree/bare", "-o", "one", "--target", "gfx1250-strict")
    assert Path("out/bare").read_bytes()[48] == Path("one").read_bytes()[48] == 0xEB
    assert b"hipv4-amdgcn-amd-amdhsa--gfx1250-strict" in Path("out/bundle").read_bytes()


def test_listings_name_each_file(run):
    run("rewrite", "tree", "-o", "out")
    Path("out/text").write_text("changed")
    listing, changes = run("disasm", "tree").out, run("diff", "tree", "out").out
    assert "; tree/bundle\n" in listing and "; bundle\n" in changes and "; text: " in changes
    assert listing.count("ds_load_2addr_b32") == changes.count("-\tds_load_2addr_b32") == 2


@pytest.mark.parametrize("command", ["scan", "disasm"])
def test_unreadable_file_does_not_stop_a_listing(run, command):
    Path("tree/a").write_bytes(REFUSED[:200])
    status, out, err = run(command, "tree")
    assert (status, "tree/bundle" in out, err.startswith("hotswap: tree/a: ")) == (2, True, True)


def test_terminal_gets_a_progress_bar(run, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert "━" in run("rewrite", "tree", "--in-place").err


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("rewrite tree -o tree/out", "lies inside it"),
        ("rewrite tree -o tree/", "use --in-place"),
        ("rewrite tree -o in.co", "File exists"),
        ("rewrite tree -o -", "standard output"),
        ("rewrite tree --in-place --report tree/text", "inside the input"),
        ("rewrite tree --in-place --jobs 0", "from 1 to"),
        ("rewrite - --in-place", "standard input"),
        ("rewrite in.co -o - --report -", "would replace the output"),
        ("verify - -", "only one input"),
        ("scan - -", "only one input"),
        ("diff in.co tree", "in.co is not one"),
    ],
)
def test_wrong_usage_writes_nothing(run, command, cause):
    before = contents(".")
    status, out, err = run(*command.split())
    assert (status, out, contents(".")) == (2, "", before)
    assert cause in err


def test_rewrite_is_a_filter():
    done = piped(bundle(NEEDS_REWRITE), "rewrite", "-", "-o", "-")
    assert done.stdout == hotswap.rewrite(bundle(NEEDS_REWRITE)).data
    assert b"rewrote 1 site" in done.stderr


@pytest.mark.parametrize("command", ["scan {}", "disasm {}", "diff {} out", "verify {} out"])
def test_dash_reads_standard_input(run, command):
    run("rewrite", "tree/bare", "-o", "out")
    expected = run(*command.format("tree/bare").split()).out.replace("tree/bare", "-")
    assert piped(NEEDS_REWRITE, *command.format("-").split()).stdout.decode() == expected != ""
