import pytest

from support.trace import assert_kept, assert_refused, assert_rewrites

LOAD = "tensor_load_to_lds s[0:3], s[4:11]"
CLEAR = "s_pack_hh_b32_b16 s4, 0, s4"
USE = "s_cmp_eq_u32 s4, 0"
ENCODINGS = [LOAD, ".long 0xD0310000, 0, 0x7C7C0400", ".long 0xD0310000, 0x00100000, 0x7C7C0400"]


def saving(load, scratch="s12"):
    return [f"s_mov_b32 {scratch}, s4", CLEAR, load, f"s_mov_b32 s4, {scratch}"]


@pytest.mark.parametrize("load", ENCODINGS)
def test_dead_mask_is_just_cleared(load):
    assert_rewrites(load, [CLEAR, load])


@pytest.mark.parametrize("policy", ["compiler", "cautious"])
@pytest.mark.parametrize("load", ENCODINGS)
def test_live_mask_is_restored_with_no_wait(load, policy):
    assert_rewrites([load, USE], [saving(load), USE], policy=policy)


@pytest.mark.parametrize("load", ENCODINGS)
def test_load_directly_after_the_clearing_is_done(load):
    assert_kept([CLEAR, load, USE])


@pytest.mark.parametrize(
    "store", ["tensor_store_from_lds s[0:3], s[4:11]", ".long 0xD0314000, 0, 0x7C7C0400"]
)
def test_store_is_kept(store):
    assert_kept(store)


def test_mask_that_is_overwritten_before_its_next_use_is_dead():
    assert_rewrites([LOAD, "s_mov_b32 s4, 1", USE], [CLEAR, LOAD, "s_mov_b32 s4, 1", USE])


def test_mask_is_live_round_a_loop():
    assert_rewrites(["loop:", LOAD, "s_cbranch_scc1 loop"], ["loop:", saving(LOAD), "s_cbranch_scc1 loop"])


def test_scratch_avoids_the_other_groups():
    load = f"{LOAD}, s[12:15], s[16:19]"
    assert_rewrites([load, USE], [saving(load, "s20"), USE])


def test_scratch_avoids_the_target_of_a_load_in_flight():
    fetch = "s_load_b32 s12, s[0:1], 0"
    assert_rewrites([fetch, LOAD, USE], [fetch, saving(LOAD, "s13"), USE])


def test_clearing_waits_for_an_earlier_load_that_may_replay_with_the_register():
    fetch = "global_load_b32 v0, v1, s[4:5]"
    assert_rewrites([fetch, LOAD], [fetch, "s_wait_xcnt 0", CLEAR, LOAD])


@pytest.mark.parametrize("wait", ["s_wait_kmcnt 0", "s_wait_xcnt 0"])
def test_clearing_does_not_wait_for_a_load_that_cannot_replay(wait):
    fetch = ["s_load_b32 s20, s[4:5], 0", wait]
    assert_rewrites([fetch, LOAD], [fetch, CLEAR, LOAD])


def test_descriptor_of_an_earlier_copy_is_scratch_with_no_wait():
    store = "tensor_store_from_lds s[12:15], s[16:23]"
    uses = [f"s_cmp_eq_u64 s[{first}:{first + 1}], 0" for first in range(0, 106, 2) if first != 12]
    uses.append("s_cmp_eq_u64 vcc, 0")
    assert_rewrites([store, LOAD, uses], [store, saving(LOAD), uses])


def test_clearing_of_another_register_does_not_count():
    other = "s_pack_hh_b32_b16 s5, 0, s5"
    assert_rewrites([other, LOAD], [other, CLEAR, LOAD])


def test_clearing_that_a_branch_can_skip_does_not_count():
    skip = ["s_cbranch_scc1 load", CLEAR, "load:"]
    assert_rewrites([skip, LOAD], [skip, CLEAR, LOAD])


def test_live_mask_with_no_free_register_parks_one_in_a_vgpr():
    uses = [f"s_cmp_eq_u64 s[{first}:{first + 1}], 0" for first in range(0, 106, 2)]
    park = ["s_wait_kmcnt 0", "s_wait_xcnt 0", "v_writelane_b32 v0, s12, 0"]
    assert_rewrites([LOAD, uses], [park, saving(LOAD), "v_readlane_b32 s12, v0, 0", uses])


def test_absent_group_is_refused():
    assert_refused(".long 0xD0710001, 0x7C000000, 0x7C7C7C00", "tensor-mask", "group 1")


def test_mask_shared_with_another_group_is_refused():
    assert_refused("tensor_load_to_lds s[4:7], s[4:11]", "tensor-mask", "another descriptor group")
