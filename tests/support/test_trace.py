import pytest

import support
from support.trace import assert_rewrites, kernel, traces


def test_far_jumps_and_calls_are_followed_and_left_out():
    source = """
        s_call_i64 s[30:31], helper
        s_get_pc_i64 s[2:3]
        here: s_add_nc_u64 s[2:3], s[2:3], {end - here}
        s_set_pc_i64 s[2:3]
        helper: s_nop 1
        s_set_pc_i64 s[30:31]
        end: s_nop 2
    """
    assert traces(kernel(source)) == {(): tuple(support.words("s_nop 1\ns_nop 2\ns_endpgm"))}


def test_difference_on_one_path_fails_and_names_the_instruction():
    source = "s_cbranch_scc1 other\ns_endpgm\nother: s_nop 1"
    with pytest.raises(pytest.fail.Exception, match=r"(?s)\(True,\).*-s_nop 2"):
        assert_rewrites(source, [source, "s_nop 2"])
