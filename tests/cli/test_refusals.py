"""A refusal says where, and what to do next, and leaves a report."""

import json
from pathlib import Path

import pytest
from elf.helpers import clang
from rewriter.test_scratch import NEEDS_AN_SGPR, kernel, reads, reads_all_but, refusals

import hotswap
from hotswap.cli import advice
from hotswap.errors import RefusedSite
from support import build
from support.trees import NEEDS_REWRITE, REFUSED, bundle

BLOCKS_OF_32 = "change the source to use scales for blocks of 32, which A0 has"
WITH_A_LINE = """
.file 1 "/src" "{name}"
.globl f
.type f,@function
f:
.loc 1 7 3
s_nop 0
.loc 1 41 9
v_cvt_scale_pk8_f16_fp8 v[4:7], v[0:1], v2 scale_sel:8
.loc 1 42 1
s_set_pc_i64 s[30:31]
.size f, .-f
"""
SPLIT = "ds_load_2addr_b32 v[2:3], v0 offset1:8\ns_wait_dscnt 0x0\n"
UNKNOWN_BANKS = "s_setreg_b32 hwreg(HW_REG_WAVE_MODE), s0\nds_store_addtid_b32 v0 offset:64\n"


def report():
    return json.loads(Path("report.json").read_text())


@pytest.mark.llvm
@pytest.mark.parametrize(("name", "shown"), [("gemm.hip", "gemm.hip"), (r"a\033[2J\n", r"a\x1b[2J\n")])
def test_the_source_line_leads_the_site(run, directory, name, shown):
    data = clang(directory, [WITH_A_LINE.format(name=name)])
    Path("lines.co").write_bytes(data)
    Path("lines.bundle").write_bytes(bundle(data))
    for path in ("lines.co", "lines.bundle"):
        assert f"\n  /src/{shown}:41:9: " in run("rewrite", path, "-o", "out", "--report", "report.json").err
        assert report()["refused"][0]["source"].endswith(":41:9")
        assert f"\n  /src/{shown}:41:9: " in run("scan", path).out


@pytest.mark.parametrize(
    ("source", "options", "step"),
    [
        ("s_barrier_signal_isfirst -3\ns_cselect_b32 s0, 1, 0\n", {}, "choose a wave by its id"),
        (UNKNOWN_BANKS, {}, "put an s_set_vgpr_msb"),
        (f"{SPLIT}s_set_pc_i64 s[4:5]\n", {"placement": "inline"}, "--placement auto"),
        ("s_add_pc_i64 s[0:1]\n", {}, "`hotswap rules add-pc`"),
    ],
    ids=["barrier", "banks", "inline", "other"],
)
def test_the_step_fits_the_reason(source, options, step):
    with pytest.raises(hotswap.Refused) as refusal:
        hotswap.rewrite(build(f"{source}s_endpgm"), **options)
    (found,) = advice.next_steps(refusal.value.sites)
    assert step in found


def test_a_shortage_of_registers_asks_for_fewer():
    sites = refusals(kernel(NEEDS_AN_SGPR, reads(128), reads_all_but(), vgprs=128, max_workgroup=1024))
    (found,) = advice.next_steps(sites)
    assert "fewer SGPRs" in found


def test_scan_gives_the_step_too(run):
    assert f"  next step: {BLOCKS_OF_32}\n" in run("scan", "refused.co").out


def test_a_reason_that_has_its_step_gets_no_other():
    assert (
        advice.next_steps([RefusedSite("", 0, "", "its digests would go stale: unpack it", "container")])
        == []
    )


def test_the_report_of_a_refused_file_has_every_site_and_replaces_an_older_one(run):
    assert run("rewrite", "in.co", "-o", "good.co", "--report", "report.json").status == 0
    keys = set(report())
    status, _, err = run("rewrite", "refused.co", "-o", "out.co", "--report", "report.json")
    assert (status, Path("out.co").exists()) == (1, False)
    assert err.endswith(f"  and 3 more\n  next step: {BLOCKS_OF_32}\n")
    found = report()
    assert (found["status"], found["changed"], found["next_steps"]) == ("refused", False, [BLOCKS_OF_32])
    assert [site["rule"] for site in found["refused"]] == ["block16-convert"] * 23
    assert keys < set(found)


def test_the_report_of_a_container_names_the_member(run):
    Path("both").write_bytes(bundle(NEEDS_REWRITE, REFUSED))
    status, out, _ = run("rewrite", "both", "--in-place", "--report", "-")
    (site,) = json.loads(out)["refused"]
    assert status == 1 and "xnack+" in site["member"]


def test_the_report_of_a_tree_has_the_sites_and_steps_of_each_file(run):
    Path("tree").mkdir()
    Path("tree/a.co").write_bytes(NEEDS_REWRITE)
    Path("tree/b.co").write_bytes(REFUSED)
    status, _, err = run("rewrite", "tree", "-o", "out", "--report", "report.json")
    good, bad = report()["files"]
    assert status == 1 and f"next step: {BLOCKS_OF_32}" in err
    assert (good["refused"], good["next_steps"], bad["next_steps"]) == ([], [], [BLOCKS_OF_32])
    assert [site["rule"] for site in bad["refused"]] == ["block16-convert"]


def test_a_report_that_cannot_be_written_does_not_hide_the_refusal(run):
    status, _, err = run("rewrite", "refused.co", "-o", "out.co", "--report", "absent/report.json")
    assert status == 2 and "refused: 23 sites" in err and "absent/report.json" in err
