import pytest

import hotswap
from support.compare import assert_same
from support.trace import assert_kept, assert_rewrites, kernel

LOAD = "cluster_load_b32 v1, v2, s[4:5]"


@pytest.mark.parametrize(
    "load",
    [
        "b32 v1, v[2:3], off offset:-16",
        "b32 v1, v2, s[4:5] offset:8 scale_offset th:TH_LOAD_NT scope:SCOPE_DEV",
        "b64 v[2:3], v[2:3], off",
        "b128 v[4:7], v2, s[4:5]",
        *(f"async_to_lds_b{bits} v1, v2, s[4:5] offset:16" for bits in (8, 32, 64, 128)),
    ],
)
def test_only_the_opcode_changes(load):
    assert_rewrites(f"cluster_load_{load}", f"global_load_{load}")


@pytest.mark.parametrize("clearing", ["s_mov_b32 m0, 0", "s_pack_hh_b32_b16 m0, 0, m0"])
def test_load_directly_after_its_mask_is_cleared_is_kept(clearing):
    assert_kept([clearing, LOAD])


@pytest.mark.parametrize(
    "before", ["s_mov_b32 m0, 1", "s_mov_b32 s0, 0", "s_cbranch_scc1 load\ns_mov_b32 m0, 0\nload:"]
)
def test_load_whose_mask_may_be_set_is_swapped(before):
    assert_rewrites([before, LOAD], [before, LOAD.replace("cluster", "global")])


def test_load_over_its_own_address_gives_the_same():
    body = "cluster_load_b64 v[2:3], v2, s[2:3] offset:16"
    registers = {258: range(0, 256, 8), 259: None, 2: None}
    assert_same(body, registers, sgprs=["m0"], banks=0x41, setup="s_mov_b32 m0, 3")


CLEAR, SET, WAIT = "s_mov_b32 m0, 0", "s_mov_b32 m0, 3", "s_wait_xcnt 0"


@pytest.mark.parametrize(
    "after",
    [
        [SET],
        ["s_wait_xcnt 1", SET],
        ["s_add_co_u32 m0, m0, s0"],
        ["s_cbranch_scc1 join", WAIT, "join:", SET],
        ["s_cbranch_scc1 top"],
    ],
)
def test_load_whose_mask_changes_while_it_can_replay_is_swapped(after):
    source = ["top:", SET, CLEAR, LOAD, after]
    assert_rewrites(source, ["top:", SET, CLEAR, LOAD.replace("cluster", "global"), after])
    (failure,) = hotswap.verify(kernel(source), kernel(source)).failures
    assert "s_wait_xcnt" in failure.reason


@pytest.mark.parametrize("after", [[WAIT, SET], [CLEAR, LOAD], ["s_pack_hh_b32_b16 m0, 0, m0", LOAD]])
def test_load_whose_mask_stays_clear_is_kept(after):
    assert_kept([CLEAR, LOAD, after])
