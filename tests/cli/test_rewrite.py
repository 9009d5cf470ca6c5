import json
import os
from pathlib import Path

import pytest

import hotswap
import support


def read(path):
    return Path(path).read_bytes()


def test_writes_the_result_and_prints_a_summary(run):
    original = read("in.co")
    status, out, err = run("rewrite", "in.co", "-o", "out.co")
    assert (status, err, read("in.co")) == (0, "", original)
    assert read("out.co") == hotswap.rewrite(original).data
    headline, row = out.splitlines()
    assert headline == f"out.co: rewrote 3 sites, {len(original):,} -> {len(read('out.co')):,} bytes"
    assert row.split() == ["ds-2addr", "3"]


@pytest.mark.parametrize("name", ["clean", "data_only"])
def test_object_with_nothing_to_do_is_copied(run, name):
    Path("in.co").write_bytes(support.fixture(name))
    assert run("rewrite", "in.co", "-o", "out.co") == (0, "out.co: nothing to rewrite\n", "")
    assert read("out.co") == support.fixture(name)


def test_summary_says_when_only_the_mark_changes(run):
    Path("in.co").write_bytes(support.build("s_endpgm"))
    assert run("rewrite", "in.co", "-o", "out.co").out == "out.co: nothing to rewrite; marked A0\n"
    assert read("out.co") == support.build("s_endpgm", revision="A0")


def test_k128_option_chooses_the_form(run):
    original = support.fixture("handwritten")
    Path("in.co").write_bytes(original)
    run("rewrite", "in.co", "-o", "out.co", "--k128", "fused", "--placement", "trampoline")
    assert read("out.co") == hotswap.rewrite(original, k128="fused", placement="trampoline").data
    split = hotswap.rewrite(original, placement="trampoline").data
    assert support.sections(read("out.co")) != support.sections(split)


def test_disabled_rule_that_still_matches_warns(run):
    status, _, err = run("rewrite", "in.co", "-o", "out.co", "--disable", "ds-2addr")
    assert (status, read("out.co")) == (0, read("in.co"))
    assert err.startswith("hotswap: in.co: warning: ")
    assert "ds-2addr" in err


def test_opt_in_rule_can_be_enabled(run):
    assert "entry-prologue" in run("rewrite", "clean.co", "-o", "out.co", "--enable", "entry-prologue").out


def test_unknown_rule_is_named_with_the_choices(run):
    status, _, err = run("rewrite", "in.co", "-o", "out.co", "--disable", "ds2addr")
    assert status == 2
    assert err.startswith("hotswap: no rule is called 'ds2addr'")
    assert "ds-2addr" in err


def test_report_is_the_librarys(run):
    run("rewrite", "in.co", "-o", "out.co", "--report", "report.json")
    report = json.loads(read("report.json"))
    assert report == hotswap.rewrite(read("in.co")).report
    assert report["format"] == 1


def test_in_place_replaces_the_input(run):
    expected = hotswap.rewrite(read("in.co")).data
    assert run("rewrite", "in.co", "--in-place").status == 0
    assert read("in.co") == expected


def test_in_place_leaves_a_finished_file_alone(run):
    before = os.stat("clean.co")
    assert run("rewrite", "clean.co", "--in-place").status == 0
    assert os.path.samestat(before, os.stat("clean.co"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "-o OUTPUT or --in-place"),
        (("-o", "./in.co"), "is the input"),
        (("-o", "symbolic"), "is the input"),
        (("-o", "hard"), "is the input"),
        (("-o", "out.co", "--in-place"), "can only replace the input"),
        (("-o", "out.co", "--report", "symbolic"), "would replace the input"),
        (("--in-place", "--report", "in.co"), "would replace the input"),
        (("-o", "out.co", "--report", "./out.co"), "would replace the output"),
        (("-o", "out.co", "--report", "missing/report.json"), "No such file or directory"),
    ],
)
def test_wrong_destination_writes_nothing(run, arguments, cause):
    os.symlink("in.co", "symbolic")
    os.link("in.co", "hard")
    before = {name: read(name) for name in os.listdir()}
    status, out, err = run("rewrite", "in.co", *arguments)
    assert (status, out) == (2, "")
    assert cause in err
    assert {name: read(name) for name in os.listdir()} == before


def test_refusal_lists_the_first_sites_and_keeps_the_old_output(run):
    Path("out.co").write_bytes(b"old")
    status, out, err = run("rewrite", "refused.co", "-o", "out.co")
    assert (status, out, read("out.co")) == (1, "", b"old")
    headline, *sites, rest, _next_step = err.splitlines()
    assert ("refused: 23 sites" in headline, len(sites), rest) == (True, 20, "  and 3 more")
    assert all("kernel at 0x" in site and "v_cvt_scale_pk8_f16_fp8" in site for site in sites)
