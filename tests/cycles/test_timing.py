"""Each expected figure is worked out by hand from the table in docs/cycle-model.md."""

import pytest

from hotswap.cycles import estimate
from support import build

F16 = "v_wmma_f32_16x16x32_f16 v[0:7], v[8:15], v[16:23], v[0:7]"
K64 = "v_wmma_f32_16x16x64_fp8_fp8 v[0:7], v[8:15], v[16:23], v[0:7]"
K128 = "v_wmma_f32_16x16x128_fp8_fp8 v[0:7], v[8:23], v[24:39], v[0:7]"
IU8 = "v_wmma_i32_16x16x64_iu8 v[0:7], v[8:15], v[16:23], v[0:7]"
FP4 = (
    "v_wmma_scale_f32_16x16x128_f8f6f4 v[0:7], v[8:15], v[16:23], v[0:7], v40, v41"
    " matrix_a_fmt:MATRIX_FMT_FP4 matrix_b_fmt:MATRIX_FMT_FP4"
)
LOAD, COPY = "ds_load_b32 v1, v0", "tensor_load_to_lds s[0:3], s[4:11]"
MOVE, USE = "v_mov_b32 v1, v0", "v_mov_b32 v2, v1"
FULL, ALL_BUT_ONE = "s_wait_alu depctr_va_vdst(0)", "s_wait_alu depctr_va_vdst(1)"


def main_pass(*lines):
    (kernel,) = estimate(build("\n".join([*lines, "s_endpgm"])))
    return kernel.main.original


@pytest.mark.parametrize(
    ("lines", "last_issue"),
    [
        ([MOVE, "v_mov_b32 v2, v0"], 2),
        ([MOVE, USE], 1 + 5),
        ([MOVE, "v_nop", "v_nop", USE], 1 + 5),
        ([MOVE, "s_set_vgpr_msb 1", USE], 3),  # It reads v257.
        (["v_exp_f32 v1, v0", USE], 1 + 7),
        (["s_mov_b32 s1, s0", "s_mov_b32 s2, s1"], 1 + 2),
        (["v_readfirstlane_b32 s1, v0", "s_mov_b32 s2, s1"], 1 + 5),
        (["s_nop 3"], 4),
        ([LOAD, LOAD, "s_wait_dscnt 0"], 2 + 52),
        ([LOAD, LOAD, "s_wait_loadcnt_dscnt 0x1"], 1 + 52),
        ([LOAD, LOAD, "s_wait_dscnt 2"], 3),
        (["global_load_b32 v1, v0, s[0:1]", "s_wait_xcnt 0", "s_wait_loadcnt 0"], 3),
        ([COPY, "s_wait_xcnt 0"], 1 + 320),
        ([COPY, "s_wait_xcnt 1"], 2),
        ([COPY, "s_wait_tensorcnt 0", "s_wait_xcnt 0"], 3),
        ([F16, F16], 1 + 8),
        ([K64, K64], 1 + 8),
        ([K128, K128], 1 + 16),
        ([FP4, FP4], 1 + 8),
        ([IU8, IU8], 1 + 16),
        ([K64, "s_wait_alu depctr_vm_vsrc(0)"], 2),
        (["s_branch next", "s_nop 0", "next:"], 32),
    ],
)
def test_straight_code(lines, last_issue):
    assert main_pass(*lines).cycles == (last_issue + 1, last_issue + 1)


@pytest.mark.parametrize(
    ("lines", "fast", "slow"),
    [
        ([K64, FULL], 1 + 8, 1 + 32),
        ([K128, FULL], 1 + 16, 1 + 64),
        ([K64, K64, ALL_BUT_ONE], 9 + 1, 1 + 32),
        ([FP4, FP4, ALL_BUT_ONE], 9 + 8, 9 + 32),  # The second alone counts twice.
    ],
)
def test_the_factor_says_when_a_wait_for_a_wmma_ends(lines, fast, slow):
    assert main_pass(*lines).cycles == (fast + 1, slow + 1)


def test_a_loop_waits_for_what_the_pass_before_left_in_flight():
    assert main_pass("top:", "s_wait_dscnt 0", LOAD, "s_cbranch_scc1 top").cycles == (53, 53)


def test_the_matrix_unit_runs_on_under_the_branch():
    assert main_pass("top:", *[K128] * 4, "s_cbranch_scc1 top").cycles == (3 * 16 + 1 + 32,) * 2


def test_each_stall_is_charged_to_the_instruction_that_waits():
    trip = main_pass("top:", K64, FULL, "s_cbranch_scc1 top")
    stalls = [(line.instruction.name, line.stall) for line in trip.lines()]
    assert stalls == [(K64.split()[0], (0, 0)), ("s_wait_alu", (7, 31)), ("s_cbranch_scc1", (31, 31))]
    assert trip.cycles == (3 + 7 + 31, 3 + 31 + 31)


def test_remembered_prices_tell_bank_modes_apart():
    prices = {}
    loop = f"top:\n{MOVE}\n{USE}\ns_cbranch_scc1 top\ns_endpgm"
    found = [estimate(build(f"s_set_vgpr_msb {mode}\n{loop}"), prices)[0].main.original for mode in (0, 1, 0)]
    assert [each.cycles.factor_1 for each in found] == [6 + 32, 2 + 32, 6 + 32]
    assert len(prices) == 2
