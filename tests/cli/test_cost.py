"""`hotswap cost`: its figures, their causes, and what it does with each kind of input."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import hotswap
from support import FIXTURES, build
from support.trees import NEEDS_REWRITE, REFUSED, bundle

GEMM = str(FIXTURES / "loops/triton_gemm_fp8.co")
RELEASED_GEMM = str(FIXTURES / "released/triton_gemm_fp8.auto.co")
SPLIT = "ds_store_2addr_b32 v1, v2, v3 offset1:4\n"
K128 = "v_wmma_{}_16x16x128_fp8_fp8 {}, v[8:23], v[24:39], {}\n"


def loop(name, body):
    return f".kernel {name}\n{name}_top:\n{body}s_cbranch_scc1 {name}_top\ns_endpgm\n"


@pytest.fixture
def kernels(run):
    def estimate(*arguments):
        status, out, _ = run("cost", *arguments, "--json")
        document = json.loads(out)
        assert (status, document["format"], "estimates" in document["note"]) == (0, 1, True)
        return document["kernels"]

    return estimate


@pytest.fixture
def mixed():
    straight = f".kernel straight\n{SPLIT * 4}s_endpgm\n.kernel clean\ns_endpgm\n"
    Path("mixed.co").write_bytes(build(straight + loop("light", SPLIT) + loop("heavy", SPLIT * 3)))
    return "mixed.co"


def test_loops_rank_first_with_the_cycles_counted_by_hand(kernels, mixed):
    """An instruction takes one cycle and a taken branch 32. Each store becomes two."""
    found = [(each["name"], each["slowdown"], each["rules"]) for each in kernels(mixed)]
    assert found == [
        ("heavy", [38 / 35] * 2, {"ds-2addr": 3}),
        ("light", [34 / 33] * 2, {"ds-2addr": 1}),
        ("straight", [9 / 5] * 2, {"ds-2addr": 4}),
        ("clean", [1, 1], {}),
    ]


def test_text_says_that_it_estimates_and_names_causes(run, mixed):
    status, out, err = run("cost", mixed)
    assert (status, err, "estimates" in out.splitlines()[0]) == (0, "", True)
    (row,) = (line for line in out.splitlines() if line.endswith("heavy"))
    assert row.split()[:6] == ["1.09x", "35", "38", "sites:", "ds-2addr", "3;"]
    assert "clean" not in out and "clean" in run("cost", mixed, "--all").out
    assert "estimates" in run("cost", "clean.co").out


def test_kernels_with_one_graph_keep_their_own_figures(kernels):
    waits = f"{SPLIT}s_wait_dscnt 0x0\n"
    Path("twins.co").write_bytes(build(loop("first", f"{SPLIT}v_nop\n") + loop("second", waits)))
    found = {each["name"]: each["main"]["cycles_before"] for each in kernels("twins.co")}
    assert found == {"first": [1 + 1 + 32] * 2, "second": [1 + 52 + 32] * 2}


def test_a_site_outside_the_main_loop_is_no_cause_of_it(run, kernels):
    main, plain = "v_nop\n" * 9, "v_nop\n"
    loops = (f"l{n}:\n{body}s_cbranch_scc1 l{n}\n" for n, body in enumerate([main, SPLIT, plain]))
    Path("three.co").write_bytes(build("".join(loops) + "s_endpgm"))
    (kernel,) = kernels("three.co")
    assert (kernel["slowdown"], kernel["rules"], kernel["sites"]) == ([1, 1], {}, {"ds-2addr": 1})
    assert [each["slowdown"][0] for each in kernel["loops"]] == [1, 34 / 33]
    assert "1.03x in the loop at" in run("cost", "three.co").out


def test_trampolines_show_as_branches_and_inline_placement_is_offered(kernels, mixed):
    (kernel,) = kernels(mixed, "--placement", "trampoline", "--kernel", "light")
    assert kernel["extra"] == [{"instruction": "s_branch", "cycles": [64, 64]}]
    assert kernel["cheaper"] == [{"options": "--placement auto", "slowdown": [34 / 33] * 2}]


def test_the_gap_between_the_policies_on_a_triton_gemm(kernels):
    (compiler,), (cautious,) = kernels(GEMM), kernels(GEMM, "--policy", "cautious")
    assert 1 < compiler["slowdown"][1] < 1.15 and cautious["slowdown"][0] > 4
    assert "wmma-wait" in cautious["rules"] and "wmma-wait" not in compiler["rules"]
    assert cautious["cheaper"][0] == {"options": "--policy compiler", "slowdown": compiler["slowdown"]}
    assert [each["options"] for each in compiler["cheaper"]] == ["--k128 fused"]


def test_the_released_versions_output_has_its_own_cost(kernels):
    (kernel,) = kernels(GEMM, RELEASED_GEMM)
    assert kernel["slowdown"][0] > 4
    assert kernel["rules"].keys() == {"ds-2addr", "wmma-k128", "wmma-wait"}
    assert "partial sum is rounded" in kernel["rounding"][0]
    assert "--policy compiler" in [each["options"] for each in kernel["cheaper"]]


@pytest.mark.parametrize("k128", ["split", "fused"])
@pytest.mark.parametrize("has_note", [True, False])
def test_a_given_rewrite_is_explained_with_or_without_its_note(kernels, k128, has_note):
    data = hotswap.rewrite(Path(GEMM).read_bytes(), k128=k128).data
    Path("out.co").write_bytes(data if has_note else data.replace(b"hotswap 0", b"unknown 0"))
    (given,), (made,) = kernels(GEMM, "out.co"), kernels(GEMM, "--k128", k128)
    assert bool(given["rounding"]) == (k128 == "split")
    assert [given[key] for key in ("slowdown", "rules")] == [made[key] for key in ("slowdown", "rules")]


def test_rounding_and_lost_occupancy_belong_to_their_kernel(run, kernels):
    Path("wide.co").write_bytes(
        build(
            ".kernel other\ns_endpgm\n.kernel wide\n"
            + K128.format("f16", "v[0:3]", "v[0:3]")
            + "".join(f"global_store_b128 v[0:1], v[{n}:{n + 3}], off\n" for n in range(0, 64, 4))
            + "s_endpgm",
            vgprs=64,
        )
    )
    hotswap_options = "--k128", "fused"
    run("rewrite", "wide.co", "-o", "out.co", *hotswap_options)
    for found in kernels("wide.co", *hotswap_options), kernels("wide.co", "out.co"):
        effects = {k["name"]: (k["waves_before"], k["waves_after"], len(k["rounding"])) for k in found}
        assert effects == {"wide": (1024 // 64, 1024 // 80, 1), "other": (16, 16, 0)}
    assert "occupancy falls from 16 to 12 waves" in run("cost", "wide.co", "out.co").out


def test_a_tree_and_its_containers(run, kernels):
    os.mkdir("tree")
    for name, data in {"bare": NEEDS_REWRITE, "bundle": bundle(NEEDS_REWRITE), "text": b"text"}.items():
        Path("tree", name).write_bytes(data)
    run("rewrite", "tree", "-o", "out")
    made = kernels("tree", "--jobs", "1")
    assert [(each["path"], each["member"][-7:]) for each in made] == [
        ("tree/bare", ""),
        ("tree/bundle", "gfx1250"),
    ]
    assert made == kernels("tree", "out") and made[0]["slowdown"][0] > 1
    os.remove("out/bare")
    status, _, err = run("cost", "tree", "out")
    assert (status, "out/bare" in err) == (2, True)


def test_standard_input():
    command = [sys.executable, "-m", "hotswap", "cost", "-", "--json"]
    done = subprocess.run(command, input=NEEDS_REWRITE, capture_output=True, check=True)
    assert json.loads(done.stdout)["kernels"][0]["rules"] == {"ds-2addr": 1}


@pytest.mark.parametrize(
    ("data", "expected", "key"),
    [
        (REFUSED, 1, "refused"),
        (b"prefix" * 9 + NEEDS_REWRITE, 1, "unsupported"),
        (REFUSED[:200], 2, "errors"),
    ],
    ids=["refused", "unsupported", "damaged"],
)
def test_what_is_left_out_is_named_and_fails_the_command(run, data, expected, key):
    os.mkdir("tree")
    Path("tree/good").write_bytes(NEEDS_REWRITE)
    Path("tree/a\x1bb").write_bytes(data)
    status, out, err = run("cost", "tree")
    assert (status, "Incomplete" in out, "tree/a\\x1bb" in err) == (expected, True, True)
    document = json.loads(run("cost", "tree", "--json").out)
    assert ([each["path"] for each in document[key]], len(document["kernels"])) == (["tree/a\x1bb"], 1)
    assert run("cost", "tree", "--exclude", "a?b").status == 0


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (("in.co", "clean.co"), "other kernels"),
        (("in.co", "--kernel", "three"), "no kernel matches"),
        (("in.co", "."), "a directory"),
        (("missing.co",), "missing.co"),
    ],
)
def test_bad_input(run, arguments, reason):
    status, out, err = run("cost", *arguments)
    assert (status, out, reason in err) == (2, "", True)


def test_a_second_file_that_still_needs_a_rewrite_is_not_called_free(run):
    status, out, err = run("cost", "in.co", "in.co")
    assert (status, "Incomplete" in out, "still needs ds-2addr" in err) == (1, True, True)
