from pathlib import Path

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
    ],
)
def test_bad_input_exits_with_2(run, arguments, cause):
    np.save("pickled.npy", np.array([{}]))
    status, _, err = run("run", *arguments)
    assert status == 2
    assert cause in err
