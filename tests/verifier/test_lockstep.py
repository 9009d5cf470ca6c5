"""Kernels that are paired in bulk, and splits that share a proof, are held to what the walk demands."""

import pytest

import hotswap
from support import build
from support.trace import lines

LOAD = "ds_load_2addr_b32 v[4:5], v1 offset1:1"
HALVES = ["ds_load_b32 v4, v1", "ds_load_b32 v5, v1 offset:4"]
STORE = "global_store_b64 v[8:9], v[4:5], off"


def verified(old, new):
    objects = (build(lines(each, "s_wait_dscnt 0", STORE, "s_endpgm"), vgprs=16) for each in (old, new))
    return hotswap.verify(*objects).ok


@pytest.mark.parametrize(
    ("original", "halves", "is_right"),
    [
        (
            "ds_load_2addr_b32 v[4:5], v2 offset1:1",
            ["ds_load_b32 v4, v2", "ds_load_b32 v5, v2 offset:4"],
            True,
        ),
        (
            "ds_load_2addr_b32 v[4:5], v5 offset1:1",
            ["ds_load_b32 v4, v5", "ds_load_b32 v5, v5 offset:4"],
            True,
        ),
        (
            "ds_load_2addr_b32 v[4:5], v4 offset1:1",
            ["ds_load_b32 v4, v4", "ds_load_b32 v5, v4 offset:4"],
            False,
        ),
        ("ds_load_2addr_b32 v[4:5], v1 offset1:2", HALVES, False),
        (LOAD, ["ds_load_b32 v5, v1", "ds_load_b32 v4, v1 offset:4"], False),
        (LOAD, ["ds_load_b32 v4, v1", "ds_load_b32 v5, v2 offset:4"], False),
    ],
)
def test_a_proof_serves_only_a_renaming(original, halves, is_right):
    assert verified(LOAD, HALVES)
    assert verified(original, halves) == is_right


@pytest.mark.parametrize("branch", ["s_cbranch_scc1", "s_branch"])
@pytest.mark.parametrize("distance", range(7))
def test_a_branch_must_lead_to_the_counterpart(branch, distance):
    old = ["s_cbranch_vccz 1", f"{branch} 2", LOAD, "v_mov_b32 v8, 0"]
    new = ["s_cbranch_vccz 1", f"{branch} {distance}", HALVES, "v_mov_b32 v8, 0"]
    assert verified(old, new) == (distance == 4)


def test_the_last_word_of_an_instruction_counts():
    old = [LOAD, "v_add3_u32 v8, v1, v2, 0x1234"]
    assert verified(old, [HALVES, "v_add3_u32 v8, v1, v2, 0x1234"])
    assert not verified(old, [HALVES, "v_add3_u32 v8, v1, v2, 0x1235"])


@pytest.mark.parametrize("distance", range(4))
def test_an_added_jump_must_lead_to_the_counterpart(distance):
    old = ["s_cbranch_scc1 3", LOAD, "s_endpgm", "v_mov_b32 v8, 0", "v_mov_b32 v9, 0"]
    new = ["s_cbranch_scc1 5", HALVES, "s_endpgm", f"s_branch {distance}", old[-2:]]
    assert verified(old, new) == (distance == 0)


@pytest.mark.parametrize(("reader", "is_right"), [("v_mov_b32 v8, s2", True), ("v_mov_b32 v8, s4", False)])
def test_a_long_jump_whose_target_moved_must_leave_a_dead_pair(reader, is_right):
    def kernel(access, distance):
        jump = ["s_get_pc_i64 s[4:5]", f"s_add_nc_u64 s[4:5], s[4:5], {distance}", "s_set_pc_i64 s[4:5]"]
        return ["s_cbranch_scc1 3", jump, access, reader]

    assert verified(kernel(LOAD, 16), kernel(HALVES, 24)) == is_right
    assert not verified(kernel(LOAD, 16), kernel(HALVES, 16))


def test_every_path_to_a_replacement_is_asked_what_it_has_in_flight():
    halves = ["ds_load_b32 v4, v1", "v_mov_b32 v7, v1", "ds_load_b32 v5, v7 offset:4", "s_wait_dscnt 0"]
    for before, is_right in (
        ("global_load_b32 v6, v[8:9], off", True),
        ("global_load_b32 v7, v[8:9], off", False),
    ):
        for paths in (["s_cbranch_scc1 3", before], ["s_cbranch_scc1 1", "s_branch 3", before]):
            assert verified([paths, LOAD], [paths, halves]) == is_right
