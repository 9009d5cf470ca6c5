import json
from pathlib import Path

import pytest

import support


def test_counts_by_rule_and_kernel(run):
    status, out, err = run("scan", "in.co", "clean.co")
    assert (status, err) == (0, "")
    assert [" ".join(line.split()) for line in out.splitlines()] == [
        "total: 3 sites to rewrite in 1 of 2 files",
        "ds-2addr 3",
        "",
        "in.co: 3 sites to rewrite in 8 instructions",
        "ds-2addr 3",
        "clean.co: nothing to rewrite in 5 instructions",
        "",
        "kernels, by number of sites:",
        "in in.co: two: ds-2addr 2",
        "in in.co: one: ds-2addr 1",
    ]


def test_list_of_kernels_is_cut_unless_all_are_asked_for(run):
    site = "ds_load_2addr_b32 v[2:3], v0 offset1:8\ns_wait_dscnt 0x0\n"
    Path("in.co").write_bytes(
        support.build("".join(f".kernel k{n}\n{site * n}s_endpgm\n" for n in range(13)))
    )
    lines = [f"  in k{n}: ds-2addr {n}" for n in range(12, 0, -1)]
    assert run("scan", "in.co").out.splitlines()[4:] == [*lines[:10], "  and 2 more, which --all lists"]
    assert run("scan", "in.co", "--all").out.splitlines()[4:] == lines
    assert len(json.loads(run("scan", "--json", "in.co").out)["objects"][0]["kernels"]) == 12


def test_json_has_the_same_counts(run):
    entry = {
        "path": "in.co",
        "needs_rewrite": True,
        "exempt": False,
        "instructions": 8,
        "counts": {"ds-2addr": 3},
        "kernels": {"one": {"ds-2addr": 1}, "two": {"ds-2addr": 2}},
        "refused": [],
        "warnings": [],
        "rewritten_by": [],
    }
    assert json.loads(run("scan", "--json", "in.co").out) == {"format": 1, "objects": [entry], "errors": []}


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("clean.co", 0),
        ("in.co clean.co", 1),
        ("refused.co", 1),
        ("in.co --disable ds-2addr", 0),
        ("clean.co --enable entry-prologue", 1),
        ("missing.co in.co", 2),
    ],
)
def test_check_fails_while_anything_needs_rewriting(run, arguments, status):
    assert run("scan", "--check", *arguments.split()).status == status


def test_check_passes_after_a_rewrite(run):
    run("rewrite", "in.co", "--in-place")
    assert run("scan", "--check", "in.co").status == 0


def test_bad_input_does_not_hide_the_others(run):
    status, out, _ = run("scan", "--json", "missing.co", "in.co")
    paths = {key: [entry["path"] for entry in json.loads(out)[key]] for key in ("objects", "errors")}
    assert (status, paths) == (2, {"objects": ["in.co"], "errors": ["missing.co"]})


def test_refused_sites_are_capped_in_text_but_not_in_json(run):
    assert "]\n  and 3 more\n  next step: " in run("scan", "refused.co").out
    refused = json.loads(run("scan", "--json", "refused.co").out)["objects"][0]["refused"]
    assert [(site["kernel"], site["rule"]) for site in refused] == [("kernel", "block16-convert")] * 23


def test_strict_object_is_exempt(run):
    data = bytearray(Path("in.co").read_bytes())
    data[48] = 0xEB  # The machine number in e_flags.
    Path("strict.co").write_bytes(data)
    status, out, _ = run("scan", "--check", "strict.co")
    assert status == 0
    assert "gfx1250-strict" in out


def test_kernel_name_cannot_steer_the_terminal(run):
    data = support.build(".kernel aXb\nds_load_2addr_b32 v[2:3], v0 offset1:8\ns_endpgm")
    Path("in.co").write_bytes(data.replace(b"aXb", b"a\x1bb"))
    assert "  in a\\x1bb: ds-2addr 1\n" in run("scan", "in.co").out
