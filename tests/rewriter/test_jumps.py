import pytest

from hotswap.rewriter.placement import jumps
from support import words


@pytest.mark.parametrize("distance", [-32768, -1, 0, 32767])
def test_short_jumps_reach_to_both_limits(distance):
    assert jumps.reaches(50000, 50001 + distance)
    assert jumps.branch(50000, 50001 + distance) == words(f"s_branch {distance}")
    assert jumps.call(20, 50000, 50001 + distance) == words(f"s_call_i64 s[20:21], {distance}")


@pytest.mark.parametrize("distance", [-32769, 32768])
def test_short_jumps_do_not_wrap_one_past_a_limit(distance):
    assert not jumps.reaches(50000, 50001 + distance)
    with pytest.raises(AssertionError, match="cannot cover"):
        jumps.branch(50000, 50001 + distance)


@pytest.mark.parametrize(("distance", "is_wide"), [(0x7FFFFFFC, False), (1 << 32, True), (-0x40000, True)])
def test_far_jump_counts_from_the_end_of_its_first_instruction(distance, is_wide):
    add = f"s_add_nc_u64 s[20:21], s[20:21], {distance % (1 << 64):#x}"
    expected = words(f"s_get_pc_i64 s[20:21]\n{add}\ns_set_pc_i64 s[20:21]")
    assert jumps.far_jump(20, 7, 8 + distance // 4, is_wide=is_wide) == expected


@pytest.mark.parametrize("distance", [1 << 31, -4])
def test_short_literal_never_has_its_top_bit_set(distance):
    with pytest.raises(AssertionError, match="64-bit literal"):
        jumps.add_and_jump(20, distance // 4, is_wide=False)
