import json
import subprocess
from pathlib import Path

import pytest

from support import FIXTURES

KERNELS = sorted(map(str, (FIXTURES / "kernels").glob("*.py")))
GEMM = str(FIXTURES / "kernels" / "gemm_fp8.py")
SWEPT = """
import numpy as np
from hotswap.compiler import case, tile

@tile.kernel
def fill(out: tile.pointer(tile.int32), *, SHAPE="plain"):
    tile.launch(out[0] if SHAPE == "loaded grid" else 1)
    if SHAPE == "oversized":
        tile.lds(tile.int32, 1 << 20)[0] = 1
    out[tile.lane_id()] = 8 if SHAPE == "wrong" else 7

@case(fill, configs={"SHAPE": %r})
def sevens(random):
    return [np.zeros(32, np.int32)], {"out": 7}
"""


def sweep(run, *shapes):
    Path("swept.py").write_text(SWEPT % list(shapes))
    outcome = run("sweep", "swept.py", "--json")
    return outcome.status, json.loads(outcome.out)["rows"]


@pytest.mark.parametrize("source", KERNELS, ids=lambda path: Path(path).stem)
def test_each_fixture_sweeps_to_correct_rows(run, source):
    outcome = run("sweep", source)
    rows = [line.split() for line in outcome.out.splitlines()[2:]]
    assert outcome.status == 0
    assert {row[4] for row in rows} == {"correct"}
    assert all(int(repaired) >= int(b0) > 0 and int(native) for b0, repaired, native, *_ in rows)


def test_a_sweep_goes_on_past_rejected_rows(run):
    status, rows = sweep(run, "plain", "oversized", "loaded grid", "plain")
    assert status == 0
    assert [row["status"] for row in rows] == ["correct", "rejected", "rejected", "correct"]
    assert all(row["stage"] and row["kind"] and row["reason"] for row in rows[1:3])
    assert rows[1]["kind"] != rows[2]["kind"]


def test_an_empty_case_is_a_planning_row(run):
    status, (row,) = sweep(run)
    assert (status, row["status"], row["stage"]) == (1, "unplannable", "plan")


def test_a_wrong_result_fails_the_sweep(run):
    status, (row,) = sweep(run, "wrong")
    assert (status, row["status"]) == (1, "wrong")
    assert "out[0] is 8, not 7" in row["reason"]


def test_a_kernel_that_does_not_fit_writes_nothing(run):
    outcome = run(
        "compile", GEMM, "-D", "TILES_M=6", "-D", "TILES_N=6", "-o", "big.co", "--report", "big.json"
    )
    assert outcome.status == 1
    assert "256" in outcome.err
    assert not list(Path().glob("big*"))


def test_an_unknown_key_is_named(run):
    outcome = run("compile", GEMM, "-D", "TILES=6", "-o", "out.co")
    assert (outcome.status, "TILES" in outcome.err) == (2, True)


@pytest.mark.llvm
@pytest.mark.parametrize("target", ["gfx1250-a0", "gfx1250-b0"])
@pytest.mark.parametrize("source", KERNELS, ids=lambda path: Path(path).stem)
def test_llvm_reads_the_object_and_reassembles_its_listing(run, source, target):
    def tool(*arguments):
        return subprocess.run(arguments, check=True, capture_output=True, text=True)

    assert run("compile", source, "--target", target, "-o", "ours.co").status == 0
    assert run("compile", source, "--target", target, "--emit", "asm", "-o", "ours.s").status == 0
    assert "<unknown>" not in tool("llvm-objdump-22", "-d", "ours.co").stdout
    assert not tool("llvm-readelf-22", "--all", "ours.co").stderr
    tool("clang-22", "-target", "amdgcn-amd-amdhsa", "-mcpu=gfx1250", "ours.s", "-o", "theirs.co")
    for name in ("ours", "theirs"):
        tool("llvm-objcopy-22", f"--dump-section=.text={name}.bin", f"{name}.co", "copy.co")
    assert Path("ours.bin").read_bytes() == Path("theirs.bin").read_bytes()


@pytest.mark.parametrize(
    ("returned", "cause"),
    [
        ("None", "must return a list of 1 arguments"),
        ('[np.zeros(32)], {"out": 7}', "float64"),
        ('[np.zeros(32, np.int32)], {"y": 7}', "expects 'y'"),
        ('[np.zeros(32, np.int32)], {"out": [7, 7]}', "shape (2,)"),
    ],
)
def test_a_mistake_in_a_case_is_not_blamed_on_the_kernel(run, returned, cause):
    Path("swept.py").write_text((SWEPT % ["plain"]).rsplit("return", 1)[0] + f"return {returned}")
    (row,) = json.loads(run("sweep", "swept.py", "--json").out)["rows"]
    assert row["status"] == "unplannable"
    assert cause in row["reason"]


PLAIN = """\
from hotswap.compiler import tile
@tile.kernel
def fill(out: tile.pointer(tile.int32)):
    tile.launch(1)
    out[0] = 7  # caf\xe9
    out[1] = 8
"""
SPELLINGS = {
    **{
        f"{mark!a} in a comment": PLAIN.replace("caf", f"{mark}caf").encode()
        for mark in "\u2028\u2029\x85\v\f\x1c"
    },
    "page break": PLAIN.replace("@", "\f\n@").encode(),
    "form feed before the kernel": PLAIN.replace("@", "\f@").encode(),
    "form feed in the kernel": PLAIN.replace("    out[1]", "\f\n\f    out[1]").encode(),
    "coding line": f"# coding: latin-1\n{PLAIN}".encode("latin-1"),
    "byte order mark": PLAIN.encode("utf-8-sig"),
    "CRLF": PLAIN.replace("\n", "\r\n").encode(),
    "CR": PLAIN.replace("\n", "\r").encode(),
    "no last newline": PLAIN.rstrip().encode(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_source_is_read_as_python_reads_it(run, spelling):
    for name, source in {"plain": PLAIN.encode(), "other": SPELLINGS[spelling]}.items():
        Path(f"{name}.py").write_bytes(source)
        assert run("compile", f"{name}.py", "-o", f"{name}.co").status == 0
    assert Path("other.co").read_bytes() == Path("plain.co").read_bytes()
