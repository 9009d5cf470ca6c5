"""Scalar instructions on a bare wave. Expected values are worked out by hand from the ISA's definitions."""

import pytest

import support
from hotswap.emulator.semantics.lookup import action_of
from hotswap.emulator.wave import Wave
from hotswap.isa import decode


def execute(text, a=0, b=0, scc=False, wave=None):
    wave = wave or Wave(None, None)
    wave.sgprs[:6] = [0, 0, a & 0xFFFFFFFF, a >> 32, b & 0xFFFFFFFF, b >> 32]
    wave.scc = scc
    action_of(decode(support.words(text)))(wave)
    return wave


@pytest.mark.parametrize(
    ("text", "a", "b", "result", "scc"),
    [
        ("s_add_co_u32 s0, s2, s4", 0xFFFFFFFF, 2, 1, True),
        ("s_add_co_i32 s0, s2, s4", 0xFFFFFFFF, 2, 1, False),
        ("s_add_co_i32 s0, s2, s4", 0x7FFFFFFF, 1, 0x80000000, True),
        ("s_sub_co_u32 s0, s2, s4", 1, 2, 0xFFFFFFFF, True),
        ("s_add_nc_u64 s[0:1], s[2:3], -4", 1 << 32, 0, 0xFFFFFFFC, False),
        ("s_ashr_i64 s[0:1], s[2:3], s4", 1 << 63, 64 + 60, 0xFFFFFFFFFFFFFFF8, True),
        ("s_lshl_b32 s0, s2, s4", 2, 31, 0, False),
        ("s_bfe_i32 s0, s2, s4", 0xA50, 0x40008, 0xFFFFFFFA, True),
        ("s_bfe_u32 s0, s2, s4", 0xA50, 0x40008, 0xA, True),
        ("s_mul_hi_i32 s0, s2, s4", 0xFFFFFFFF, 5, 0xFFFFFFFF, False),
        ("s_min_i32 s0, s2, s4", 0xFFFFFFFF, 5, 0xFFFFFFFF, True),
        ("s_pack_hh_b32_b16 s0, 0, s4", 0, 0x12345678, 0x12340000, False),
        ("s_sext_i32_i8 s0, s2", 0x180, 0, 0xFFFFFF80, False),
        ("s_clz_i32_u64 s0, s[2:3]", 1 << 40, 0, 23, False),
        ("s_ctz_i32_b32 s0, s2", 0, 0, 0xFFFFFFFF, False),
        ("s_bitreplicate_b64_b32 s[0:1], s2", 0x80000005, 0, 0xC000000000000033, False),
        ("s_movk_i32 s0, 0x8000", 0, 0, 0xFFFF8000, False),
        ("s_cmp_lt_u32 s2, s4", 0xFFFFFFFF, 5, 0, False),
        ("s_mul_f32 s0, s2, 0.5", 0x40400000, 0, 0x3FC00000, False),
        ("s_add_f16 s0, s2, 1.0", 0x3C00, 0, 0x4000, False),
        ("s_cvt_i32_f32 s0, s2", 0x7F800000, 0, 0x7FFFFFFF, False),
        ("s_cvt_pk_rtz_f16_f32 s0, s2, s4", 0x3F803FFF, 0x4F000000, 0x7BFF3C01, False),
        ("s_cmp_nlt_f32 s2, s4", 0x7FC00000, 0, 0, True),
    ],
)
def test_result_and_scc(text, a, b, result, scc):
    wave = execute(text, a, b)
    assert (wave.sgprs[0] | wave.sgprs[1] << 32, wave.scc) == (result, scc)


def test_saveexec_returns_the_old_mask():
    wave = execute("s_mov_b32 exec_lo, s2", 0b0110)
    execute("s_and_not1_saveexec_b32 s0, s2", 0b0011, wave=wave)
    assert (wave.sgprs[0], wave.sgprs[126]) == (0b0110, 0b0001)


def test_literal_written_to_mode_overwrites_the_banks_whatever_its_field():
    assert execute("s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 25, 1), 0x9001").bank_mode == 0x42


def test_register_written_to_mode_changes_only_its_field():
    wave = execute("s_set_vgpr_msb 0x42")
    execute("s_setreg_b32 hwreg(HW_REG_WAVE_MODE, 23, 1), s2", 0xFFFFF, wave=wave)
    assert execute("s_getreg_b32 s0, hwreg(HW_REG_WAVE_MODE)", wave=wave).sgprs[0] == 0x809000
