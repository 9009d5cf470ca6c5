"""Loading, arguments and the registers that a wave starts with."""

import numpy as np
import pytest

import hotswap
import support
from hotswap import BadInput
from hotswap.emulator import launch

LANE = np.arange(32)


@pytest.fixture(params=["b0", "a0"])
def run(request):
    """Runs an object as B0, or its rewrite as A0."""

    def run_fixture(name, kernel, *args):
        data = support.fixture(name)
        data = hotswap.rewrite(data).data if request.param == "a0" else data
        launch(data, kernel, args=args, stepping=request.param)

    return run_fixture


def test_static_lds(run):
    values, output = np.arange(128, dtype=np.float32), np.zeros(128, np.float32)
    run("reverse", "reverse", values, output)
    assert output.tolist() == (values[::-1] + 1).tolist()


def test_device_globals_and_relocations(run):
    output = np.zeros(32, np.int32)
    run("globals", "globals", output)
    primes, bias = np.array([2, 3, 5, 7, 11, 13, 17, 19]), np.array([100, 200, 300, 400])
    assert output.tolist() == (primes[(LANE ^ 1) % 8] + bias[(LANE ^ 1) % 4] + 200).tolist()


def test_nested_calls(run):
    values, output = np.arange(64, dtype=np.int32) ** 2, np.zeros(32, np.int32)
    run("calls", "direct", values, output)
    assert output.tolist() == (2 * (values[:32] + values[32:]) + 1).tolist()


def test_call_through_a_table(run):
    values, output = np.arange(64, dtype=np.int32) ** 2, np.zeros(32, np.int32)
    run("calls_stripped", "indirect", values, output, 1)
    assert output.tolist() == (values[:32] - values[32:]).tolist()


def test_kernel_without_metadata(run):
    output = np.zeros(32, np.float32)
    run("handwritten", "handwritten", output)
    assert output.tolist() == [128.0] * 32


def test_counts_instructions_and_jumps_taken():
    loop = "s_mov_b32 s4, 3\nagain: s_sub_co_u32 s4, s4, 1\ns_cbranch_scc0 again\ns_endpgm"
    assert launch(support.build(loop), "kernel", grid=2) == (2 * 10, 2 * 3)


def test_each_workgroup_of_a_grid_runs_once():
    source = """
        s_load_b64 s[2:3], s[0:1], 0x0
        s_lshr_b32 s4, ttmp7, 16
        s_and_b32 s5, ttmp7, 0xffff
        s_lshl2_add_u32 s4, s4, s5
        s_lshl1_add_u32 s4, s4, ttmp9
        v_mov_b32 v1, s4
        v_mov_b32 v2, 1
        s_wait_kmcnt 0x0
        global_atomic_add_u32 v1, v2, s[2:3] scale_offset
        s_endpgm
    """
    lanes = np.zeros((3, 4, 2), np.uint32)
    launch(support.build(source, args=("pointer",)), "kernel", grid=(2, 4, 3), block=5, args=[lanes])
    assert (lanes == 5).all()


ARRAY = np.zeros(64, np.int32)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"args": [ARRAY]}, "takes 3 arguments .pointer, pointer, 4 bytes., not 1"),
        ({"args": [ARRAY, 5, 0]}, "argument 2 is a pointer"),
        ({"args": [ARRAY, ARRAY, ARRAY]}, "argument 3 is a value of 4 bytes"),
        ({"args": [ARRAY, ARRAY, 1 << 32]}, "does not fit in 4 bytes"),
        ({"args": [ARRAY[::2], ARRAY, 0]}, "C-contiguous"),
        ({"args": [ARRAY.astype(object), ARRAY, 0]}, "array of little-endian numbers"),
        ({"args": [ARRAY, ARRAY, 0], "lds_bytes": 320 << 10}, "bytes of LDS"),
        ({"grid": (1, 0)}, "extent of grid"),
        ({"grid": (1, 1, 1, 1)}, "one, two or three"),
        ({"block": (64, 64)}, "limit of 1,024"),
        ({"stepping": "c0"}, "stepping"),
    ],
)
def test_bad_launch_is_refused(options, cause):
    with pytest.raises(BadInput, match=cause):
        launch(support.fixture("calls"), "indirect", **options)


def test_plain_number_needs_metadata_to_give_its_size():
    with pytest.raises(BadInput, match="needs a type"):
        launch(support.fixture("clean"), "clean", args=[ARRAY, 5])
