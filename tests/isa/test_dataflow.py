import pytest

from hotswap.isa import EXEC_LO, M0, NULL, SCC_BIT, VCC_LO, Constant, decode, effects, op
from hotswap.isa import Sgpr as S
from hotswap.isa import Vgpr as V

SCC = 1 << SCC_BIT


@pytest.mark.parametrize(
    ("instruction", "reads", "writes"),
    [
        (op.s_add_co_ci_u32(S(0), S(1), 5), S(1).mask | SCC, S(0).mask | SCC),
        (op.s_mov_b64(NULL, NULL), 0, 0),
        (op.s_mov_b32(S(0), Constant(253)), SCC, S(0).mask),
        (op.s_and_saveexec_b32(S(0), VCC_LO), VCC_LO.mask | EXEC_LO.mask, S(0).mask | EXEC_LO.mask | SCC),
        (op.s_cbranch_vccz(0), VCC_LO.mask, 0),
        (op.s_call_i64(S(30, 2), 0), 0, S(30, 2).mask),
        (op.s_load_b256(S(8, 8), S(0, 2), S(3)), S(0, 2).mask | S(3).mask, S(8, 8).mask),
        (op.v_cmp_eq_u32(VCC_LO, 0, V(0)), EXEC_LO.mask, VCC_LO.mask),
        (op.v_cmpx_eq_u32(S(2), V(0)), S(2).mask | EXEC_LO.mask, EXEC_LO.mask),
        (op.v_div_fmas_f32(V(0), V(1), V(2), V(3)), VCC_LO.mask | EXEC_LO.mask, 0),
        (op.v_readlane_b32(S(1), V(0), S(2)), S(2).mask, S(1).mask),
        (op.ds_load_addtid_b32(V(0)), M0.mask | EXEC_LO.mask, 0),
        (op.tensor_load_to_lds(S(0, 4), S(4, 8)), S(0, 12).mask, 0),
    ],
    ids=str,
)
def test_scalar_effects(instruction, reads, writes):
    assert effects(instruction)[:2] == (reads, writes)


@pytest.mark.parametrize(
    "instruction",
    [
        op.s_cmov_b32(S(9), 0),
        op.s_cmovk_i32(S(9), 0),
        op.s_bitset0_b32(S(9), 0),
        op.s_bitset1_b32(S(9), 0),
        op.s_addk_co_i32(S(9), 1),
        op.s_mulk_i32(S(9), 2),
        op.s_fmac_f32(S(9), 0, 0),
        op.s_movreld_b32(S(9), 0),
    ],
    ids=str,
)
def test_a_partial_scalar_write_is_also_a_read(instruction):
    found = effects(instruction)
    assert found.scalar_reads & found.scalar_writes & S(9).mask


@pytest.mark.parametrize(
    "instruction",
    [
        op.v_add_f16(V(9), 0, V(0)),
        op.v_fmac_f32(V(9), 0, V(0)),
        op.v_pk_fmac_f16(V(9), 0, V(0)),
        op.v_writelane_b32(V(9), 0, 0),
        op.v_mov_b32(V(9), V(0), dpp_ctrl=0x101),
        op.v_cvt_sr_fp8_f32(V(9), V(0), V(1), byte_sel=1),
        op.v_fma_mixlo_f16(V(9), V(0), V(1), V(2)),
        op.v_movreld_b32(V(9), V(0)),
        op.ds_load_u16_d16(V(9), V(0)),
        op.global_load_d16_hi_b16(V(9), V(0, 2), NULL),
    ],
    ids=str,
)
def test_a_partial_vector_write_is_a_read_and_no_kill(instruction):
    found = effects(instruction)
    assert (found.vector_reads & V(9).mask, found.vector_writes, found.vector_kills) == (
        V(9).mask,
        V(9).mask,
        0,
    )


def test_a_whole_write_kills_physical_registers():
    found = effects(op.ds_load_b128(V(510, 4), V(3)))
    assert found[2:] == (V(3).mask, V(510, 4).mask, V(510, 4).mask)


def test_an_atomic_writes_only_when_it_returns():
    assert effects(op.global_atomic_add_u32(V(2), V(3), S(4, 2))).vector_writes == 0
    assert effects(op.global_atomic_add_u32(V(1), V(2), V(3), S(4, 2), th=1)).vector_writes == V(1).mask


def test_an_unknown_instruction_reads_everything():
    assert effects(decode([0xFFFFFFFF])) == ((1 << 128) - 1, 0, (1 << 1024) - 1, 0, 0)
