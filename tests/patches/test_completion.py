"""The waits that the cautious policy puts after low-precision WMMAs."""

from functools import partial

import pytest

from support import trace
from support.matrix import WAIT, switch
from support.trace import nops

assert_kept = partial(trace.assert_kept, policy="cautious")
assert_rewrites = partial(trace.assert_rewrites, policy="cautious")


def wmma(d, c="0"):
    return f"v_wmma_f32_16x16x64_fp8_fp8 v[{d}:{d + 7}], v[100:107], v[108:115], {c}"


@pytest.mark.parametrize(
    "late",
    [
        wmma(0),
        "v_wmma_f16_16x16x64_bf8_bf8 v[0:3], v[8:15], v[16:23], 0",
        "v_wmma_scale_f32_16x16x128_f8f6f4 v[0:7], v[8:23], v[24:39], 0, 0, 0",
    ],
)
def test_dense_narrow_float_wmma_gets_a_wait(late):
    assert_rewrites(late, [late, WAIT])


@pytest.mark.parametrize(
    "other",
    [
        "v_wmma_f32_16x16x32_bf16 v[0:7], v[8:15], v[16:23], 0",
        "v_wmma_i32_16x16x64_iu8 v[0:7], v[8:15], v[16:23], 0",
        "v_swmmac_f32_16x16x128_bf8_bf8 v[0:7], v[8:15], v[16:31], v[32:33]",
    ],
)
def test_other_matrix_instructions_get_none(other):
    assert_kept(other)


@pytest.mark.parametrize("wait", [WAIT, "s_wait_alu 0"])
def test_existing_wait_serves(wait):
    assert_kept([wmma(0), wait])


@pytest.mark.parametrize("wait", ["s_wait_alu 0x1f9f", "s_wait_alu 0xff83"])
def test_weaker_wait_does_not_serve(wait):
    assert_rewrites([wmma(0), wait], [wmma(0), WAIT, wait])


def test_independent_chain_shares_one_wait():
    chain = [wmma(0), wmma(8), switch(0, 0x40), wmma(16)]
    assert_rewrites(chain, [chain, WAIT])


def test_reading_any_pending_result_even_as_c_ends_a_chain():
    chain = [wmma(0), wmma(8)]
    assert_rewrites([chain, wmma(16, "v[0:7]")], [chain, WAIT, wmma(16, "v[0:7]"), WAIT])


def test_result_in_another_bank_does_not_end_a_chain():
    chain = [wmma(0), switch(0, 0x10), wmma(16, "v[0:7]")]
    assert_rewrites(chain, [chain, WAIT])


@pytest.mark.parametrize("other", ["s_nop 0", "v_nop", "ds_store_b32 v50, v0", "s_cbranch_scc1 next\nnext:"])
def test_any_other_instruction_ends_a_chain(other):
    assert_rewrites([wmma(0), other, wmma(8)], [wmma(0), WAIT, other, wmma(8), WAIT])


def test_chain_continues_over_a_jump():
    assert_kept([wmma(0), "s_branch next", "s_endpgm", "next:", wmma(8), WAIT])


def test_chains_that_join_are_each_checked():
    head = ["s_cbranch_scc1 other", wmma(0), "s_branch join", "other:", wmma(8)]
    tail = ["join:", wmma(16, "v[8:15]"), WAIT]
    assert_rewrites([head, tail], [head, WAIT, tail])


def test_wait_comes_before_hazard_padding():
    use = "v_mov_b32 v50, v0"
    assert_rewrites([wmma(0), use], [wmma(0), WAIT, nops(4), use])


def test_each_half_of_a_k_split_gets_a_wait():
    half = "v_wmma_f32_16x16x64_fp8_fp8 v[0:7]"
    assert_rewrites(
        "v_wmma_f32_16x16x128_fp8_fp8 v[0:7], v[8:23], v[24:39], 0",
        [f"{half}, v[8:15], v[24:31], 0", WAIT, f"{half}, v[16:23], v[32:39], v[0:7]", WAIT],
    )
