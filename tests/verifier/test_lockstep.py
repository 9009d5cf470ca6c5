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
