from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from containers.formats import ID, bundle, compressed, entries, wheel
from containers.test_host import build as build_host

import hotswap
import support

GEMM = ("random:fp8:64x128", "random:fp8:64x128", "zeros:f32:64x64", "64", "64", "128", "null", "null")
LAUNCH = ("--block", "128", "--lds-bytes", "33776")


def storing(word, before=""):
    """A kernel that writes one word at the start of its only array."""
    return support.build(
        f""".kernel store
        s_load_b64 s[4:5], s[0:1], 0x0
        v_mov_b32 v1, 0
        v_mov_b32 v2, {word:#x}
        s_wait_kmcnt 0x0
        {before}
        global_store_b32 v1, v2, s[4:5]
        s_endpgm""",
        args=("pointer",),
    )


def holding(word):
    """The same kernel with another literal, which needs no assembler."""
    marker = 0x12345678
    return storing(marker).replace(marker.to_bytes(4, "little"), word.to_bytes(4, "little"))


@pytest.fixture
def compare(run):
    def invoke(old, new, *arguments):
        Path("b0.co").write_bytes(holding(old))
        Path("a0.co").write_bytes(holding(new))
        return run("compare", "b0.co", "--rewritten", "a0.co", *arguments)

    return invoke


@pytest.fixture
def gemm():
    Path("gemm.co").write_bytes(support.fixture("gemm_fp8_64"))


def test_rewritten_gemm_agrees_with_the_original_and_with_numpy(run, gemm):
    status, out, _ = run("compare", "gemm.co", *GEMM, *LAUNCH, "--k128", "fused", "--save", "kept")
    assert status == 0
    assert "argument 1 (random:fp8:64x128): bit-identical; unchanged" in out
    assert "argument 3 (zeros:f32:64x64): bit-identical; the kernel changed 4,096 of 4,096 elements" in out
    a, b = (np.load(f"kept/argument-{n}.a0.npy").view(ml_dtypes.float8_e4m3fn).astype(float) for n in (1, 2))
    assert np.allclose(np.load("kept/argument-3.a0.npy"), a @ b.T, atol=1e-5)


@pytest.mark.parametrize(("form", "differs"), [("split", True), ("fused", False)])
def test_only_a_split_wmma_rounds_differently(run, form, differs):
    Path("gemm.co").write_bytes(support.fixture("gemm_bf8_32"))
    matrix = "random:bf8:32x1024"
    arguments = f"{matrix} {matrix} zeros:f32:32x32 32 32 1024 null null --block 64 --lds-bytes 16880"
    status, out, _ = run("compare", "gemm.co", *arguments.split(), "--k128", form)
    assert status == int(differs)
    assert ("rounding changes" in out) == differs


def test_fault_names_the_side(run, gemm):
    status, _, err = run("compare", "gemm.co", "--rewritten", "gemm.co", *GEMM, *LAUNCH)
    assert status == 1
    assert "the rewrite, as A0, faults" in err
    status, _, err = run("compare", "clean.co", "zeros:i32:31")
    assert status == 1
    assert "the original, as B0, faults" in err


def test_options_reach_the_rewrite(run, gemm):
    status, _, err = run("compare", "gemm.co", *GEMM, *LAUNCH, "--disable", "wmma-k128")
    assert status == 1
    assert "A0 has no fp8 or bf8 WMMA with K=128" in err


def test_refusal_exits_with_1(run):
    status, _, err = run("compare", "refused.co")
    assert status == 1
    assert "refused" in err


ONE, INFINITY, NAN = 0x3F800000, 0x7F800000, 0x7FC00000


@pytest.mark.parametrize(
    ("array", "old", "new", "tolerance", "status", "text"),
    [
        (
            "f32:2x2",
            ONE,
            ONE + 1,
            "",
            1,
            "largest difference 1.19e-07, at [0, 0]: 1.0 as B0, 1.0000001 as A0",
        ),
        ("f32:1", ONE, ONE + 1, "--rtol 2e-7", 0, "within the tolerance"),
        ("f32:1", ONE, ONE + 1, "--atol 1e-7", 1, "1 past the tolerance"),
        ("f32:1", 0, 1 << 31, "", 1, "1 only in the sign of a zero"),
        ("f32:1", 0, 1 << 31, "--atol 0", 0, "1 only in the sign of a zero"),
        ("f32:1", NAN, NAN, "", 0, "with 1 not finite"),
        ("f32:1", NAN, NAN + 1, "", 1, "1 only in the bits of a NaN"),
        ("f32:1", NAN, NAN + 1, "--atol 0", 0, "1 only in the bits of a NaN"),
        ("f32:1", ONE, NAN, "--atol 1e300", 1, "1.0 as B0, nan as A0"),
        ("f32:1", INFINITY, ONE, "--rtol 1", 1, "inf as B0, 1.0 as A0"),
        ("f32:1", INFINITY, INFINITY | 1 << 31, "--rtol 9", 1, "inf as B0, -inf as A0"),
        ("i32:1", 0x7FFFFFFF, 0x80000000, "--atol 1", 1, "largest difference 4294967295"),
        ("u32:1", 0x7FFFFFFF, 0x80000000, "--atol 1", 0, "largest difference 1,"),
        ("bf16:2", ONE, 0x40400000, "", 1, "largest difference 2, at [1]: 1.0 as B0, 3.0 as A0"),
        ("fp8:4", 0x38, 0xB8, "", 1, "1.0 as B0, -1.0 as A0"),
        ("bf8:4", 0x3C, 0x7C, "--atol 9", 1, "1.0 as B0, inf as A0"),
        ("fp4:2x4", 0x2000, 0x7000, "", 1, "largest difference 5, at [0, 3]: 1.0 as B0, 6.0 as A0"),
    ],
)
def test_differences_are_measured_by_value(compare, array, old, new, tolerance, status, text):
    outcome = compare(old, new, f"zeros:{array}", *tolerance.split())
    assert (outcome.status, outcome.err) == (status, "")
    assert text in outcome.out


@pytest.mark.parametrize(
    ("array", "prefix", "text"),
    [
        (np.array([1 << 62], np.int64), "", f"largest difference 1, at [0]: {(1 << 62) + ONE} as B0"),
        (np.zeros(2, np.uint16), "bf16:", "at [0]: 0.0 as B0, 9.18"),
        (np.zeros(1, np.complex64), "", "differs in 1 of 2 elements"),
        (np.zeros(1, "u1, 7u1"), "", "differs in 1 of 8 bytes"),
        (np.zeros((), np.float32), "", "differs in 1 of 1 element"),
    ],
)
def test_files_of_any_type_are_compared_and_never_changed(compare, array, prefix, text):
    np.save("x.npy", array)
    before = Path("x.npy").read_bytes()
    status, out, _ = compare(ONE, ONE + 1, f"{prefix}x.npy")
    assert status == 1
    assert text in out
    assert Path("x.npy").read_bytes() == before


def test_saving_never_replaces_an_input(compare):
    np.save("argument-1.a0.npy", np.zeros(1, np.int32))
    status, _, err = compare(1, 1, "argument-1.a0.npy", "--save", ".")
    assert status == 2
    assert "would replace the input" in err


def test_kernel_that_writes_nothing_does_not_pass(run):
    Path("idle.co").write_bytes(storing(1, before="s_endpgm"))
    status, out, _ = run("compare", "idle.co", "zeros:f32:4")
    assert status == 1
    assert "wrote nothing" in out


def test_kernel_that_writes_what_was_there_draws_a_warning(compare):
    status, _, err = compare(0, 0, "zeros:f32:4")
    assert status == 0
    assert "only what the arrays already held" in err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--atol", "nan"], "not a finite number"),
        (["--rtol", "-1"], "not a finite number"),
        (["--rewritten", "clean.co", "--k128", "fused"], "--k128 fused would have no effect"),
        (["--rewritten", "in.co"], "in.co: no kernel named clean"),
        (["--save", "in.co"], "takes a directory"),
    ],
)
def test_bad_input_exits_with_2(run, arguments, cause):
    status, _, err = run("compare", "clean.co", "zeros:i32:32", *arguments)
    assert status == 2
    assert cause in err


@pytest.fixture
def package():
    """Two different kernels of one name, and one of another."""
    objects = {"a.so": holding(5), "b.so": holding(6), "c.so": support.fixture("clean")}
    data = wheel({name: compressed(bundle(entries(each))) for name, each in objects.items()})
    Path("tree").mkdir()
    Path("tree/demo.whl").write_bytes(data)
    Path("a0.whl").write_bytes(hotswap.rewrite(data).data)


@pytest.mark.parametrize("path", ["tree", "tree/demo.whl"])
def test_kernel_is_found_in_a_container(run, package, path):
    assert "  0 1 2 3 4 5 6 7 ...\n" in run("run", path, "--kernel", "clean", "zeros:i32:32").out
    assert run("run", path, "--kernel", "cl*n", "zeros:i32:32").err.endswith("to mean clean\n")
    chosen = (path, "--kernel", "store", "--member", "2", "zeros:i32:1")
    assert run("run", *chosen).out.endswith("\n  6\n")
    assert run("compare", *chosen).status == 0
    assert run("compare", *chosen, "--rewritten", "a0.whl").status == 0


@pytest.mark.llvm
def test_kernel_is_found_in_a_host_library(run, directory):
    library = str(build_host(directory, "shared"))
    arguments = (library, "--kernel", "reverse", "random:i32:4096", "zeros:i32:4096")
    assert run("compare", *arguments).out.endswith("the results are bit-identical\n")
    assert run("run", *arguments, "--stepping", "b0").status == 0


@pytest.mark.parametrize("command", ["run", "compare"])
@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ([], "has 2 kernels, so --kernel must name one\n  store\n  clean\n"),
        (["--kernel", "stroe"], "are\n  store\n"),
        (["--kernel", "store"], f"  --member 2: b.so: {ID}"),
        (["--kernel", "e"], "2 kernels match e"),
        (["--member", "4"], "has 3 code objects"),
    ],
)
def test_missing_or_ambiguous_name_lists_the_choices(run, package, command, arguments, text):
    status, _, err = run(command, "tree/demo.whl", *arguments)
    assert status == 2
    assert text in err


def test_says_how_many_sites_lie_outside_the_kernel(run):
    Path("calls.co").write_bytes(support.fixture("calls"))
    kernels = hotswap.scan(support.fixture("calls")).kernels
    others = sum(sum(counts.values()) for name, counts in kernels.items() if name != "indirect")
    out = run("compare", "calls.co", "--kernel", "indirect", "random:i32:64", "zeros:i32:32", "1").out
    assert others and f", {others} of them in other kernels or functions\n" in out


def test_agreement_under_changed_rounding_is_not_promised_for_other_arguments(run, gemm):
    assert "may differ for others" in run("compare", "gemm.co", *GEMM, *LAUNCH).out


@pytest.mark.parametrize("given", [(), ("--rewritten", "a0.co")])
@pytest.mark.parametrize("depth", ["0", "128"])
def test_it_says_when_the_rewritten_code_did_not_run(run, given, depth):
    kernel = str(support.FIXTURES / "kernels/gemm_fp8.py")
    run("compile", kernel, "--target", "gfx1250-b0", "-o", "b0.co")
    run("rewrite", "b0.co", "-o", "a0.co")
    arrays = ("random:fp8:32x128", "random:fp8:32x128", "ones:f32:32x32")
    status, out, _ = run("compare", "b0.co", *arrays, "32", "32", depth, *given)
    assert (status, "was not tried" in out) == (0, depth == "0")


@pytest.mark.parametrize("command", ["run", "compare"])
def test_a_number_taken_for_an_option_gets_a_hint(run, command):
    status, _, err = run(command, "clean.co", "zeros:i32:32", "-1e3")
    assert (status, "then --, then" in err) == (2, True)
    assert "then --" not in run(command, "clean.co", "--misspelt").err
