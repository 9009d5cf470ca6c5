"""`hotswap cost` on inputs whose figures could mislead."""

import json
from pathlib import Path

import pytest

import hotswap
from support import FIXTURES

GEMM = str(FIXTURES / "loops/triton_gemm_fp8.co")
RELEASED_GEMM = str(FIXTURES / "released/triton_gemm_fp8.auto.co")


@pytest.fixture
def rewritten(directory):
    Path("a0.co").write_bytes(hotswap.rewrite(Path(GEMM).read_bytes()).data)
    return "a0.co"


def test_a_rewrite_alone_asks_for_its_original(run, rewritten):
    assert "a0.co: warning: is a rewrite already" in run("cost", rewritten).err
    assert "name its original first" in run("cost", RELEASED_GEMM).out
    _, out, err = run("cost", GEMM)
    assert "original" not in out and "already" not in err


def test_files_in_the_wrong_order_fail(run, rewritten):
    status, out, err = run("cost", rewritten, GEMM)
    assert (status, out, "the original comes first" in err) == (2, "", True)
    status, out, _ = run("cost", RELEASED_GEMM, GEMM)
    assert (status, "Incomplete" in out) == (1, True)


def test_a_copy_with_the_same_code_is_no_rewrite(run):
    Path("copy.co").write_bytes(Path(GEMM).read_bytes() + bytes(8))
    status, _, err = run("cost", GEMM, "copy.co")
    assert (status, "still needs wmma-k128" in err) == (1, True)


def test_a_refusal_gives_the_next_step(run):
    assert "next step: change the source" in run("cost", str(FIXTURES / "released/refused.co")).err


def test_no_instruction_is_blamed_for_more_than_the_loop_gains(run):
    (kernel,) = json.loads(run("cost", GEMM, "--json").out)["kernels"]
    gain = kernel["main"]["cycles_after"][1] - kernel["main"]["cycles_before"][0]
    extra = {each["instruction"]: each["cycles"] for each in kernel["extra"]}
    assert all(high <= gain for _, high in extra.values())
    assert extra["ds_load_*"] == [32, 32]  # Each of the loop's 32 two-address loads becomes two.


def test_a_strict_build_needs_no_rule(run):
    strict = bytearray(Path("in.co").read_bytes())
    strict[48] = 0xEB  # EF_AMDGPU_MACH of gfx1250-strict
    Path("strict.co").write_bytes(strict)
    status, out, err = run("cost", "in.co", "strict.co")
    assert (status, "still needs" in out + err) == (0, False)
