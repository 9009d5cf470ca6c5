"""Demangling, and `--kernel PATTERN`. The demangled names are those that c++filt gives."""

import json
import re
from pathlib import Path

import pytest

import support
from hotswap.cli import demangler, kernel_names
from support.trees import bundle

GEMM = "_ZN4blas4gemmIfLi64EEEvPT_"
SITE = "ds_load_2addr_b32 v[2:3], v0 offset1:8\ns_wait_dscnt 0x0\n"
# Each parameter is a pair of the one before, so the text doubles 34 times.
DOUBLING = "_Z1f1AIiiE" + "".join(f"S_IS{n}_S{n}_E" for n in "0123456789ABCDEFGHIJKLMNOPQRSTUVWX")


@pytest.fixture
def objects(run):
    source = f".kernel {GEMM}\n{SITE}s_endpgm\n.kernel other\n{SITE * 2}s_endpgm\n.kernel idle\ns_endpgm"
    Path("in.co").write_bytes(support.build(source))
    Path("tree").mkdir()
    Path("tree/bundle").write_bytes(bundle(support.build(source)))
    Path("tree/unchanged").write_bytes(support.build(".kernel quiet\ns_endpgm"))
    assert run("rewrite", "in.co", "-o", "out.co").status == run("rewrite", "tree", "-o", "out").status == 0


@pytest.mark.parametrize(
    ("name", "short"),
    [
        (GEMM, "blas::gemm<float, 64>"),
        ("_ZN12_GLOBAL__N_14fillEPFviE", "fill"),
        (f"_ZN99{'n' * 99}4sortIiEEvv", "sort<int>"),
        (f"_Z4sortI6configI3boxI99{'n' * 99}EEiEvv", "sort<config<box<>>, int> #"),
        (f"_Z120{'n' * 120}v", "n" * 87 + "... #"),
        ("triton_" * 20, "triton_" * 20),
    ],
)
def test_shortened(name, short):
    assert re.sub("(?<=#)[0-9a-f]{8}$", "", kernel_names.shortened(name)) == short


def test_checksum_chooses_between_names_that_are_cut_alike():
    names = [f"_Z120{'n' * 119}{last}v" for last in "ab"]
    chosen = kernel_names.KernelFilter([kernel_names.shortened(names[1]).split()[-1]])
    assert list(filter(chosen.matches, names)) == names[1:]


@pytest.mark.parametrize(
    "name",
    ["", "i", "_Z", "_Z9x", "_Z1fv\n_Z1gv", "_Z1\0v", "_Z1\udcffv", "_Z1f" + "P" * 70000 + "i", DOUBLING],
    ids=lambda name: ascii(name[:12]),
)
def test_odd_name_stays_as_it_is_and_the_next_is_demangled(name):
    own = demangler.Demangler()
    assert (own.demangle(name), own.demangle(GEMM)) == (name, "void blas::gemm<float, 64>(float*)")
    own.close()


@pytest.mark.parametrize("pattern", [GEMM, "4gemm", "blas::gemm<float", "(float*)", "blas::*64>", "_ZN*"])
def test_pattern_chooses_by_either_name(run, objects, pattern):
    for path, rewritten in ("in.co", "out.co"), ("tree", "out"):
        for command in ("scan", path), ("disasm", path), ("diff", path, rewritten):
            status, out, err = run(*command, "--kernel", pattern)
            assert (status, err, GEMM in out, "other" in out) == (0, "", True, False)
            assert out.count("ds_load_2addr_b32") == (0 if "scan" in command else 1)


@pytest.mark.parametrize("command", ["scan in.co", "scan --check out.co", "disasm tree", "diff in.co out.co"])
def test_pattern_that_chooses_nothing_is_an_error(run, objects, command):
    status, _, err = run(*command.split(), "--kernel", "gemm", "--kernel", "bundle")
    assert (status, err) == (2, "hotswap: no kernel matches --kernel 'bundle'\n")


@pytest.mark.parametrize("pattern", ["idle", "quiet"])
def test_kernel_without_a_change_still_matches(run, objects, pattern):
    assert run("diff", "tree", "out", "--kernel", pattern) == (0, "", "")


def test_check_counts_the_sites_that_the_pattern_hides(run, objects):
    status, out, err = run("scan", "--check", "in.co", "--kernel", "idle")
    assert (status, out) == (1, "in.co: 0 sites to rewrite in the chosen kernels, and 3 elsewhere\n")
    assert "leaves out 3 sites" in err


def test_json_counts_the_chosen_kernels_but_judges_the_file(run, objects):
    _, out, err = run("scan", "--json", "in.co", "--kernel", "idle")
    (entry,) = json.loads(out)["objects"]
    assert (entry["kernels"], entry["counts"], entry["needs_rewrite"]) == ({}, {}, True)
    assert "leaves out 3 sites" in err
