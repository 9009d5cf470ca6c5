"""LDS barriers, and tensor copies that signal them or iterate."""

import numpy as np
import pytest

import hotswap
import support
from hotswap.emulator import Fault, launch

POISON = 0x7FC1DEAD
MATRIX = np.arange(1, 49, dtype=np.uint32).reshape(6, 8)
SIGNALS, ITERATES, BARRIER = 1 << 18, 1 << 19, 256
LOAD = "tensor_load_to_lds s[8:11], s[12:19], s[20:23], s[24:27]"


def run(body, matrix=MATRIX):
    """The body's v2. s[10:11] points at the matrix, v1 holds 4 times the lane's number, and v3 is zero."""
    result = np.zeros(32, np.uint32)
    code = f"""
        s_load_b64 s[2:3], s[0:1], 0x0
        s_load_b64 s[10:11], s[0:1], 0x8
        v_lshlrev_b32 v1, 2, v0
        v_mov_b32 v3, 0
        s_wait_kmcnt 0x0
        {body}
        s_wait_dscnt 0x0
        global_store_b32 v1, v2, s[2:3]
        s_endpgm
    """
    data = support.build(code, args=("pointer", "pointer"), lds=512)
    launch(data, "kernel", args=[result, matrix], step_limit=1000)
    return result


def descriptor(flags, lds_step=0, global_step=0, passes=1):
    """For the first 4 words of a row of the matrix."""
    group1 = [2 << 16 | flags, 8 << 16 | BARRIER // 8, 6 << 16, 4 << 16, 1, 8, 0, 0]
    words = {8: 1, 9: 0} | dict(
        enumerate([*group1, 0, lds_step, global_step, passes - 1 << 16, 0, 0, 0, 0], 12)
    )
    return "".join(f"s_mov_b32 s{number}, {word:#x}\n" for number, word in words.items())


def new_barrier(arrivals):
    return f"v_mov_b32 v4, {arrivals - 1}\nv_mov_b32 v5, v4\nds_store_b64 v3, v[4:5] offset:{BARRIER}\n"


@pytest.mark.parametrize("name", ["copies_tensor", "copies_async"])
@pytest.mark.parametrize(("stepping", "seed"), [("b0", 0), ("b0", 1), ("a0", 2)])
def test_gluons_barriers_equal_numpy(name, stepping, seed):
    # More steps than there are phases.
    tiles, total = (
        np.random.default_rng(0).integers(1 << 20, size=(9, 16, 32), dtype=np.int32),
        np.zeros((16, 32), np.int32),
    )
    data = support.fixture(name) if stepping == "b0" else hotswap.rewrite(support.fixture(name)).data
    options = {"lds_bytes": support.manifest()[name]["lds_bytes"], "stepping": stepping, "seed": seed}
    launch(data, "signalled", block=128, args=[tiles, total, len(tiles), None, None], **options)
    np.testing.assert_array_equal(total, tiles.sum(0))


def test_each_lane_arrives_in_turn_and_the_phase_counts_down():
    arrive = f"v_mov_b32 v4, 1\nds_atomic_barrier_arrive_rtn_b64 v[2:3], v3, v[4:5] offset:{BARRIER}"
    found = run(new_barrier(3) + arrive)
    assert found.tolist() == [-(lane // 3) % 8 << 29 | 2 - lane % 3 for lane in range(32)]
    with pytest.raises(Fault, match="multiple of 8"):
        run(new_barrier(3) + "v_mov_b32 v3, 4\n" + arrive)


def test_copy_lands_only_for_a_wave_that_polls_its_barrier():
    poll = f"""
        again:
        ds_load_b32 v6, v3 offset:{BARRIER}
        s_wait_dscnt 0x0
        v_cmp_eq_u32 vcc_lo, 0, v6
        s_cbranch_vccnz again
    """
    code = f"{new_barrier(1)}%s{LOAD}\n%s\nds_load_b32 v2, v1"
    assert run(code % (descriptor(SIGNALS), poll))[:4].tolist() == [1, 2, 3, 4]
    assert run(code % (descriptor(SIGNALS), ""))[:4].tolist() == [POISON] * 4
    with pytest.raises(Fault, match="step limit"):
        run(code % (descriptor(0), poll))


def test_load_iterates_within_the_tensors_bounds():
    code = f"{descriptor(ITERATES, 8, 16, 4)}{LOAD}\ns_wait_tensorcnt 0x0\nds_load_b32 v2, v1"
    expected = np.full((4, 8), POISON)
    expected[:3, :4], expected[3, :4] = MATRIX[::2, :4], 0
    np.testing.assert_array_equal(run(code).reshape(4, 8), expected)


def test_store_iterates_and_signals():
    matrix, expected = MATRIX.copy(), MATRIX.copy()
    expected[::3, :4] = np.arange(32).reshape(2, 16)[:, :4]
    code = f"""
        {new_barrier(2)}{descriptor(ITERATES | SIGNALS, 16, 24, 2)}
        ds_store_b32 v1, v0
        s_wait_dscnt 0x0
        {LOAD.replace("load_to", "store_from")}
        s_wait_tensorcnt 0x0
        ds_load_b32 v2, v3 offset:{BARRIER}
    """
    assert not run(code, matrix).any()  # One arrival of the two, however many passes there are.
    np.testing.assert_array_equal(matrix, expected)
