import pytest
from rewriter.helpers import verified

from support.compare import assert_same
from support.trace import assert_kept, assert_refused, assert_rewrites, kernel

SIGNAL = "s_barrier_signal_isfirst -3"
READ_SCC = "s_cselect_b32 s4, 1, 0"


def test_cluster_barrier_is_only_signalled_if_scc_is_dead():
    after = ["s_cmp_eq_u32 s0, 0", READ_SCC]
    assert_rewrites([SIGNAL, after], ["s_barrier_signal -3", after])


@pytest.mark.parametrize("after", [READ_SCC, ["s_cbranch_vccz on", "s_cmp_eq_u32 s0, 0", "on:", READ_SCC]])
def test_cluster_barrier_is_refused_if_any_path_reads_scc(after):
    assert_refused([SIGNAL, after], "barrier-isfirst", "SCC")


@pytest.mark.parametrize("barrier", ["-1", "m0"])
def test_other_barriers_keep_their_election(barrier):
    assert_kept([f"s_barrier_signal_isfirst {barrier}", READ_SCC])


def test_signal_runs_on_a0():
    assert_same([SIGNAL, "s_barrier_wait -3", "s_cmp_eq_u32 0, 1"], [1, 257], banks=0x41)


@pytest.mark.parametrize(
    "run",
    [
        [SIGNAL] * 3,
        [SIGNAL, "s_barrier_wait -3"] * 3,
        ["again:", SIGNAL, "s_barrier_wait -3", "s_cbranch_vccz again"],
        [SIGNAL, "s_barrier_signal_isfirst -1"],
        [SIGNAL, SIGNAL, "s_cmp_eq_u32 s0, 0", READ_SCC],
    ],
)
def test_a_later_election_is_no_read_of_scc(run):
    assert verified(kernel(run)).counts == {"barrier-isfirst": run.count(SIGNAL)}


def test_scc_may_be_read_through_a_later_election():
    assert_refused([SIGNAL, "s_barrier_signal_isfirst -1", READ_SCC], "barrier-isfirst", "SCC")
