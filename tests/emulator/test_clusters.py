"""Clusters: where a workgroup is told that it lies, and the barrier between workgroups."""

import numpy as np
import pytest

import hotswap
import support
from hotswap.emulator import Fault, launch

START = "s_load_b64 s[2:3], s[0:1], 0x0\ns_wait_kmcnt 0x0\n"
TILES = np.random.default_rng(0).integers(1, 1 << 20, (5, 16, 32), np.int32)


def run(body, count=64, declared=(), **options):
    words = np.zeros(count, np.uint32)
    data = support.build(f"{START}{body}\ns_endpgm", args=("pointer",), cluster=declared)
    launch(data, "kernel", args=[words], **options)
    return words


def sums(data, clusters=2, **options):
    totals = np.zeros((clusters, 16, 32), np.int32)
    lds_bytes = support.manifest()["copies_multicast"]["lds_bytes"]
    launch(
        data,
        "multicast",
        block=128,
        cluster=2,
        args=[TILES, totals, 5, None, None],
        lds_bytes=lds_bytes,
        **options,
    )
    return totals


def test_gluons_multicast_equals_numpy_as_b0_and_once_rewritten():
    data, expected = support.fixture("copies_multicast"), [TILES.sum(0), TILES[1:].sum(0)]
    np.testing.assert_array_equal(sums(data, grid=4, stepping="b0"), expected)
    np.testing.assert_array_equal(sums(hotswap.rewrite(data).data, grid=4, seed=1), expected)
    with pytest.raises(Fault, match="multicast mask"):
        sums(data, grid=4)


def test_grid_smaller_than_a_cluster_runs_its_first_workgroups():
    [total] = sums(support.fixture("copies_multicast"), 1, grid=1, stepping="b0")
    np.testing.assert_array_equal(total[:8], TILES.sum(0)[:8])
    assert not total[8:].any()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"grid": 3, "declared": (2, 1, 1)}, r"does not divide into clusters of \[2, 1, 1\]"),
        ({"grid": 4, "cluster": 4, "declared": (2, 1, 1)}, r"requires clusters of \[2, 1, 1\]"),
        ({"cluster": (4, 8)}, "limit of 16"),
        ({"declared": (4, 4, 4)}, "not 1 to 16 workgroups"),
        ({"declared": (2, 0, 1)}, "not 1 to 16 workgroups"),
    ],
)
def test_launch_that_does_not_fit_the_clusters_is_refused(options, cause):
    with pytest.raises(hotswap.BadInput, match=cause):
        run("", **options)


@pytest.mark.parametrize("source", ["cluster", "declared"])
def test_ids_lie_where_llvm_reads_them(source):
    # Each workgroup takes the next record of four words, after the counter's.
    body = """
        s_mov_b32 exec_lo, 1
        v_mov_b32 v1, 0
        v_mov_b32 v2, 16
        global_atomic_add_u32 v3, v1, v2, s[2:3] th:TH_ATOMIC_RETURN
        s_getreg_b32 s4, hwreg(HW_REG_IB_STS2, 21, 4)
        v_mov_b32 v4, ttmp9
        v_mov_b32 v5, ttmp7
        v_mov_b32 v6, ttmp6
        v_mov_b32 v7, s4
        s_wait_loadcnt 0x0
        global_store_b128 v3, v[4:7], s[2:3] offset:16
    """
    records = run(body, 4 * 49, grid=(6, 2, 4), **{source: (3, 2, 2)}).reshape(-1, 4)[1:]
    assert sorted(records.tolist()) == sorted(
        [x // 3, z // 2 << 16, int(f"b112{z % 2}{y}{x % 3}", 16), x % 3 + 3 * y + 6 * (z % 2)]
        for x, y, z in np.ndindex(6, 2, 4)
    )


@pytest.mark.parametrize(("cluster", "expected"), [(None, False), (2, True)])
def test_wave_can_tell_that_it_is_in_a_cluster(cluster, expected):
    body = "s_getreg_b32 s4, hwreg(HW_REG_IB_STS2, 6, 4)\nv_mov_b32 v1, 0\nv_mov_b32 v2, s4\n"
    assert bool(run(f"{body}global_store_b32 v1, v2, s[2:3]", grid=2, cluster=cluster)[0]) == expected


def test_barrier_orders_the_workgroups_of_a_cluster():
    # Each of four workgroups adds 32 to the first word, and then copies that to a word of its own.
    body = """
        v_mov_b32 v1, 0
        v_mov_b32 v2, 1
        global_atomic_add_u32 v1, v2, s[2:3]
        s_wait_storecnt 0x0
        s_barrier_signal -3
        %s
        global_load_b32 v2, v1, s[2:3]
        s_and_b32 s4, ttmp6, 15
        v_lshlrev_b32 v1, 2, s4
        s_wait_loadcnt 0x0
        global_store_b32 v1, v2, s[2:3] offset:4
    """
    assert run(body % "s_barrier_wait -3", grid=4, cluster=4)[1:5].tolist() == [128] * 4
    assert run(body % "", grid=4, cluster=4)[1:5].min() == 32


def test_barrier_that_cannot_complete_faults():
    with pytest.raises(Fault, match=r"s_barrier_wait.*every wave waits"):
        run("s_barrier_wait -3", grid=2, cluster=2)


def test_second_signal_from_a_workgroup_faults():
    with pytest.raises(Fault, match="only one wave may"):
        run("s_barrier_signal -3\ns_barrier_signal -3\ns_barrier_wait -3", grid=2, cluster=2)
