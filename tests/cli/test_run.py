from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import support


@pytest.fixture(autouse=True)
def arrays(directory):
    Path("calls.co").write_bytes(support.fixture("calls"))
    np.save("values.npy", np.arange(64, dtype=np.int32))
    np.save("output.npy", np.zeros(32, np.int32))


INDIRECT = ("--kernel", "indirect", "--stepping", "b0")


@pytest.mark.parametrize("choice", ["1", "u32:0x1"])
def test_saves_only_the_arrays_that_change(run, choice):
    status, out, _ = run("run", "calls.co", "values.npy", "output.npy", choice, *INDIRECT)
    assert (status, out.splitlines()[1:]) == (0, ["wrote output.npy"])
    assert np.load("output.npy").tolist() == [-32] * 32


def test_arguments_may_follow_options(run):
    assert run("run", "calls.co", *INDIRECT, "values.npy", "output.npy", "0").status == 0
    assert np.load("output.npy").tolist() == list(range(32, 96, 2))


def test_only_kernel_needs_no_name(run):
    assert run("run", "clean.co", "output.npy").status == 0
    assert np.load("output.npy").tolist() == list(range(32))


def test_fault_exits_with_1_and_saves_nothing(run):
    status, _, err = run("run", "clean.co", "output.npy", "--block", "64")
    assert status == 1
    assert "clean at 0x" in err
    assert not np.load("output.npy").any()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["calls.co"], "--kernel must name one"),
        (["clean.co", "missing.npy"], "missing.npy: No such file"),
        (["clean.co", "pickled.npy"], "pickled.npy: not an array of numbers"),
        (["clean.co", "u8:256"], "fits its type"),
        (["clean.co", "--grid", "2x2"], "X,Y,Z"),
        (["clean.co", "random:f17:4"], "the types are f64"),
        (["clean.co", "zeros:f32"], "zeros:TYPE:SHAPE"),
        (["clean.co", "zeros:f32:4x0"], "positive integers"),
        (["clean.co", "zeros:f32:99999999999x99999999999"], "limit of 1 GiB"),
        (["clean.co", "random:fp4:4x3"], "must be even"),
        (["clean.co", "random:fp8:4:0..449"], "holds only -448.0 to 448.0"),
        (["clean.co", "random:i8:4:0..1.5"], "two integers"),
        (["clean.co", "bf16:values.npy"], "not the size of bf16"),
        (["clean.co", "random:i32:32", "--seed", "-1"], "negative"),
    ],
)
def test_bad_input_exits_with_2(run, arguments, cause):
    np.save("pickled.npy", np.array([{}]))
    status, _, err = run("run", *arguments)
    assert status == 2
    assert cause in err


def generated(run, text, *options):
    """What the second pointer of a kernel holds, which the kernel leaves alone."""
    Path("idle.co").write_bytes(support.build("s_endpgm", args=("pointer", "pointer")))
    assert run("run", "idle.co", "null", text, "--save", "kept", *options).status == 0
    return np.load("kept/argument-2.npy")


@pytest.mark.parametrize(
    ("text", "dtype", "low", "high"),
    [
        ("random:f16:64x64", np.float16, -1, 1),
        ("random:bf16:64x64", ml_dtypes.bfloat16, -1, 1),
        ("random:fp8:64x64", ml_dtypes.float8_e4m3fn, -1, 1),
        ("random:bf8:64x64:-8..4", ml_dtypes.float8_e5m2, -8, 4),
        ("random:e8m0:64x64", ml_dtypes.float8_e8m0fnu, 0.5, 2),
        ("random:f64:64x64:-1e308..1e308", np.float64, -1e308, 1e308),
        ("random:i8:64x64", np.int8, -128, 127),
        ("random:u32:64x64:3..9", np.uint32, 3, 9),
        ("ones:fp8:64x64", ml_dtypes.float8_e4m3fn, 1, 1),
        ("ones:i64:64x64", np.int64, 1, 1),
    ],
)
def test_generated_values_span_their_range(run, text, dtype, low, high):
    values = generated(run, text).view(dtype).astype(float)
    assert values.shape == (64, 64)
    assert [values.min(), values.max()] == pytest.approx([low, high], rel=0.01)


def test_fp4_is_packed_in_pairs(run):
    assert generated(run, "ones:fp4:2x4").tolist() == [[0x22, 0x22]] * 2
    packed = generated(run, "random:fp4:4096")
    assert set(packed & 15) == set(packed >> 4) == set(range(16))


def test_seed_decides_the_values(run):
    first, again, other = (generated(run, "random:f32:8", "--seed", seed).tolist() for seed in "112")
    assert first == again != other


def test_shows_what_the_kernel_wrote_in_a_generated_array(run):
    assert run("run", "clean.co", "zeros:i32:32").out.splitlines()[1:] == [
        "argument 1 (zeros:i32:32): the kernel changed 31 of 32 elements",
        "  0 1 2 3 4 5 6 7 ...",
    ]
