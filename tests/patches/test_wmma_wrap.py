import pytest

import support
from support.matrix import BOTH_FP4, UNKNOWN_BANKS
from support.trace import assert_kept, assert_refused, assert_rewrites

PREFIX = ".long 0xCC350000, 0x04010080"
BARE = "v_wmma_f32_16x16x128_f8f6f4 v[0:7]"
WMMA = f"{BARE}, v[8:23], v[24:39], v[0:7]"


@pytest.mark.parametrize(
    "wmma",
    [
        WMMA,
        f"{BARE}, v[8:15], v[24:31], 1.0 {BOTH_FP4} neg_lo:[0,0,1] neg_hi:[0,0,1]",
        f"{BARE}, v[8:19], v[24:39], 1 matrix_a_fmt:MATRIX_FMT_FP6 matrix_b_fmt:MATRIX_FMT_BF8",
        f"{BARE}, v[8:23], v[24:35], 0 matrix_a_fmt:MATRIX_FMT_BF8 matrix_b_fmt:MATRIX_FMT_BF6",
    ],
)
def test_body_gets_the_neutral_prefix_and_keeps_its_bits(wmma):
    assert_rewrites(wmma, [PREFIX, wmma])


@pytest.mark.parametrize(
    "imitation",
    [
        ["s_mov_b32 s0, 0xCC350000", "v_nop"],
        ["s_mov_b32 s0, 0xCC3A0000", "v_nop"],
        ["s_mov_b64 s[0:1], 0x04010080CC350000"],
    ],
)
def test_literal_that_imitates_a_prefix_is_not_one(imitation):
    assert_rewrites([imitation, WMMA], [imitation, PREFIX, WMMA])


def test_literal_that_imitates_a_body_is_not_wrapped():
    assert_kept("s_mov_b64 s[0:1], 0x04023108CC330000")


@pytest.mark.parametrize(("prefix", "scales"), [("scale", "v40, v41"), ("scale16", "v[40:41], v[42:43]")])
def test_body_with_either_prefix_is_kept(prefix, scales):
    assert_kept([f"{WMMA.replace('wmma', f'wmma_{prefix}')}, {scales}"])


def test_banks_need_not_be_known():
    assert_rewrites([UNKNOWN_BANKS, WMMA], [UNKNOWN_BANKS, PREFIX, WMMA])


def test_clamp_is_refused():
    first, second = support.words(WMMA)
    assert_refused(f".long {first | 1 << 15}, {second}", "wmma-wrap", "clamp")
