import pickle

import pytest

from hotswap import isa
from hotswap.isa import M0, NULL, VCC_LO, Constant, Literal, decode, encode, op
from hotswap.isa import Sgpr as S
from hotswap.isa import Vgpr as V
from support import encodings

DUAL_ADD = op["v_dual_add_f32 :: v_dual_cndmask_b32"]
BUILT = {
    "s_endpgm": op.s_endpgm(),
    "s_branch -2": op.s_branch(-2),
    "s_barrier_signal -3": op.s_barrier_signal(-3),
    "s_barrier_signal m0": op.s_barrier_signal(M0),
    "s_mov_b32 s1, 64": op.s_mov_b32(S(1), 64),
    "s_mov_b32 s1, 65": op.s_mov_b32(S(1), 65),
    "s_mov_b32 s1, -1": op.s_mov_b32(S(1), 0xFFFFFFFF),
    "s_mov_b32 s1, -17": op.s_mov_b32(S(1), -17),
    "s_mov_b64 s[2:3], 0x7fffffff": op.s_mov_b64(S(2, 2), 0x7FFFFFFF),
    "s_mov_b64 s[2:3], 0x80000000": op.s_mov_b64(S(2, 2), 0x80000000),
    "s_mov_b64 s[2:3], -400": op.s_mov_b64(S(2, 2), -400),
    "s_mov_b64 s[2:3], src_flat_scratch_base_lo": op.s_mov_b64(S(2, 2), Constant(230)),
    "s_setreg_imm32_b32 hwreg(1), 5": op.s_setreg_imm32_b32(0xF801, 5),
    "s_load_b64 s[0:1], s[4:5], 0x10": op.s_load_b64(S(0, 2), S(4, 2), 16),
    "v_mov_b32 v1, 1": op.v_mov_b32(V(1), 1),
    "v_mov_b32 v1, 1.0": op.v_mov_b32(V(1), 1.0),
    "v_add_f32_e32 v1, 1.5, v2": op.v_add_f32(V(1), 1.5, V(2)),
    "v_add_f32_e64 v1, v2, s3": op.v_add_f32(V(1), V(2), S(3)),
    "v_add_f32_e64 v1, -v2, |v3| clamp": op.v_add_f32(V(1), V(2), V(3), neg=1, abs=2, clamp=1),
    "v_add_f16_e32 v1, 1.5, v2": op.v_add_f16(V(1), 1.5, V(2)),
    "v_add_f16_e64 v200, v1, v2": op.v_add_f16(V(200), V(1), V(2)),
    "v_add_f64 v[0:1], 1.5, v[2:3]": op.v_add_f64(V(0, 2), 1.5, V(2, 2)),
    "v_add_f64 v[0:1], 0x3fb999999999999a, v[2:3]": op.v_add_f64(V(0, 2), 0.1, V(2, 2)),
    "v_fmamk_f32 v1, v2, 1.0, v3": op.v_fmamk_f32(V(1), V(2), 1.0, V(3)),
    "v_cmp_eq_u32_e32 vcc_lo, 0, v1": op.v_cmp_eq_u32(VCC_LO, 0, V(1)),
    "v_cmp_eq_u32_e64 s4, 0, v1": op.v_cmp_eq_u32(S(4), 0, V(1)),
    "v_mov_b32_dpp v1, v2 row_shl:1": op.v_mov_b32(V(1), V(2), dpp_ctrl=0x101),
    "v_mov_b32_dpp v1, v2 dpp8:[1,0,0,0,0,0,0,0] fi:1": op.v_mov_b32(V(1), V(2), dpp8=1, fi=1),
    "v_dual_add_f32 v0, v1, v2 :: v_dual_cndmask_b32 v3, v4, v7": DUAL_ADD(*map(V, (0, 1, 2, 3, 4, 7))),
    "ds_load_b32 v1, v2 offset:65535": op.ds_load_b32(V(1), V(2), offset=65535),
    "global_load_b32 v1, v[2:3], off offset:-8": op.global_load_b32(V(1), V(2, 2), NULL, offset=-8),
    "global_load_b32 v1, v2, s[4:5]": op.global_load_b32(V(1), V(2), S(4, 2)),
    "global_atomic_add_u32 v2, v3, s[4:5]": op.global_atomic_add_u32(V(2), V(3), S(4, 2)),
    "flat_atomic_add_u32 v1, v[2:3], v4 th:TH_ATOMIC_RETURN": op.flat_atomic_add_u32(
        V(1), V(2, 2), V(4), th=1
    ),
    "scratch_load_b32 v1, v2, off": op.scratch_load_b32(V(1), V(2), NULL),
    "scratch_load_b32 v1, off, s2": op.scratch_load_b32(V(1), NULL, S(2)),
    "buffer_load_b32 v1, v2, s[4:7], null offen": op.buffer_load_b32(V(1), V(2), S(4, 4), NULL, offen=1),
    "v_wmma_scale_f32_16x16x128_f8f6f4 v[0:7], v[8:19], v[24:39], 0, v60, s1 matrix_a_fmt:MATRIX_FMT_FP6": (
        op.v_wmma_scale_f32_16x16x128_f8f6f4(V(0, 8), V(8, 12), V(24, 16), 0, V(60), S(1), matrix_a_fmt=2)
    ),
}


def test_built_instructions_encode_as_llvm_assembles_them():
    assert {text: encode(built) for text, built in BUILT.items()} == encodings.encode(list(BUILT))


def test_built_instructions_equal_their_decoded_selves():
    assert [decode(encode(built)) for built in BUILT.values()] == list(BUILT.values())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: op.v_frobnicate(), "no instruction named 'v_frobnicate'"),
        (lambda: op.s_mov_b32(S(0)), r"takes 2 operands \(sdst, src0\), not 1"),
        (lambda: op.ds_load_b64(V(0), V(2)), "vdst must be 2 registers wide, not 1"),
        (lambda: op.ds_load_b64(V(1, 2), V(4)), "multiple of 2"),
        (lambda: op.ds_load_b64(V(1024, 2), V(4)), "outside 0..1023"),
        (lambda: op.ds_load_b32(V(0), S(2)), "addr must be a VGPR"),
        (lambda: op.ds_load_b32(V(0), V(2), offset=65536), "offset=65536 is outside 0..65535"),
        (lambda: op.ds_load_b32(V(0), V(2), offset=-1), "offset=-1 is outside"),
        (lambda: op.ds_load_b32(V(0), V(2), clamp=1), "no modifier 'clamp'"),
        (lambda: op.global_load_b32(V(0), V(2), S(0, 2), offset=1 << 23), "outside -8388608..8388607"),
        (lambda: op.s_branch(1 << 16), "does not fit in 16 bits"),
        (lambda: op.s_mov_b32(S(0), 1 << 32), "does not fit in 32 bits"),
        (lambda: op.s_add_co_u32(S(0), 100, 200), "only one literal"),
        (lambda: op.s_mov_b32(S(0), Constant(255)), "not a constant"),
        (lambda: op.s_barrier_signal(S(0)), "must be M0 or an inline constant"),
        (lambda: op.v_fma_f64(V(0, 2), 0.1, 0, 0), "literal of 64 bits"),
    ],
)
def test_misuse_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_operands_of_different_kinds_are_never_equal():
    assert len({V(1), S(1), Constant(1), Literal(1), 1, (1, 1)}) == 6


def test_registers_overlap_only_their_own_kind():
    assert [V(4, 4).overlaps(other) for other in (V(7), V(8), V(2, 2), S(4), 4)] == [True] + [False] * 4


def test_a_part_must_lie_inside_its_tuple():
    assert V(250, 16).part(8, 8) == V(258, 8)
    with pytest.raises(ValueError, match="no 8 registers at offset 9"):
        V(250, 16).part(9, 8)


def test_replace_carries_operands_and_modifiers_to_another_opcode():
    whole = decode([0xCC812000, 0x9BCA3108])
    half = whole.replace("v_wmma_f32_16x16x64_fp8_bf8", src0=V(8, 8), src1=V(24, 8), matrix_a_reuse=0)
    assert encode(half) == (0xCC6B0000, 0x9BCA3108)


def test_replace_does_not_drop_a_modifier_in_silence():
    pair = op.ds_load_2addr_b32(V(0, 2), V(2), offset1=4)
    with pytest.raises(ValueError, match="no modifier 'offset1'"):
        pair.replace("ds_load_b32", vdst=V(0))
    assert pair.replace("ds_load_b32", vdst=V(0), offset1=0) == op.ds_load_b32(V(0), V(2))


def test_replace_checks_a_width_that_a_modifier_changes():
    wmma = op.v_wmma_f32_16x16x128_f8f6f4(V(0, 8), V(8, 16), V(24, 16), 0)
    with pytest.raises(ValueError, match="src0 must be 8 registers wide"):
        wmma.replace(matrix_a_fmt=4)


def test_instructions_are_values():
    built = op.ds_load_b32(V(1), V(2), offset=8)
    assert {built, pickle.loads(pickle.dumps(built)), built.replace(offset=8)} == {built}
    assert built != built.replace(offset=4)
    with pytest.raises(AttributeError):
        built.operands = ()


def test_a_dual_instruction_splits_into_single_ones():
    first, second = DUAL_ADD(*map(V, (0, 1, 2, 3, 4, 7))).components
    assert first == op.v_add_f32_e64(V(0), V(1), V(2))
    assert second == op.v_cndmask_b32_e64(V(3), V(4), V(7), VCC_LO)


def test_the_components_of_every_dual_instruction_have_its_effects(recorded):
    duals = [decode(words) for words, _, text in recorded if " :: " in text and "dot2acc" not in text]
    assert len(duals) > 500
    for dual in duals:
        first, second = map(isa.effects, dual.components)
        assert isa.effects(dual) == tuple(x | y for x, y in zip(first, second, strict=True)), dual


def test_negative_zero_keeps_its_sign_after_zero_was_built():
    op.v_mul_f32_e64(V(1), V(1), 0.0)
    assert str(op.v_mul_f32_e64(V(1), V(1), -0.0)).endswith("0x80000000")
