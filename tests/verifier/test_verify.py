import pytest
from verifier.cases import LOAD, TWO_ADDRESS, UNMODELLED, WAIT, reasons

import hotswap
import support
from support.trace import kernel, lines

FP4 = "matrix_a_fmt:MATRIX_FMT_FP4 matrix_b_fmt:MATRIX_FMT_FP4"
SCALED = "v_wmma_scale_f32_16x16x128_f8f6f4"
CLUSTER = "cluster_load_b32 v1, v2, s[4:5]"
# Sequences that other rewriters generate, and this one may not.
CORRECT = {
    "K split": (
        "v_wmma_f32_16x16x128_fp8_bf8 v[0:7], v[8:23], v[24:39], 1.0 matrix_a_reuse neg_lo:[0,0,1]",
        "v_wmma_f32_16x16x64_fp8_bf8 v[0:7], v[8:15], v[24:31], 1.0 neg_lo:[0,0,1]",
        WAIT,
        "v_wmma_f32_16x16x64_fp8_bf8 v[0:7], v[16:23], v[32:39], v[0:7]",
        WAIT,
    ),
    "fused": (
        "v_wmma_f32_16x16x128_bf8_fp8 v[0:7], v[8:23], v[24:39], v[0:7]",
        f"{SCALED} v[0:7], v[8:23], v[24:39], v[0:7], 0, 0 matrix_a_fmt:MATRIX_FMT_BF8",
        WAIT,
    ),
    "M split": (
        "v_wmma_f32_32x16x128_f4 v[0:15], v[16:31], v[32:39], v[40:55] neg_hi:[0,0,1]",
        f"{SCALED} v[0:7], v[16:23], v[32:39], v[40:47], 0, 0 {FP4} neg_hi:[0,0,1]",
        f"{SCALED} v[8:15], v[24:31], v[32:39], v[48:55], 0, 0 {FP4} neg_hi:[0,0,1]",
        WAIT,
    ),
    "cluster opcode": (CLUSTER, "global_load_b32 v1, v2, s[4:5]"),
    "cluster mask": (
        CLUSTER,
        "s_mov_b32 s20, m0",
        "s_pack_hh_b32_b16 m0, 0, m0",
        CLUSTER,
        "s_wait_xcnt 0",
        "s_mov_b32 m0, s20",
    ),
    "tensor mask": (LOAD, "s_mov_b32 s20, s4", "s_pack_hh_b32_b16 s4, 0, s4", LOAD, "s_mov_b32 s4, s20"),
    "barrier": ("s_barrier_signal_isfirst -3", "s_barrier_signal -3"),
    "clause": ("s_clause 1", "s_nop 0"),
    "DS": (TWO_ADDRESS, "ds_load_b32 v1, v2 offset:4", "ds_load_b32 v0, v2", "s_wait_dscnt 0"),
}
FIXTURES = sorted(path.stem for path in support.FIXTURES.glob("objects/*.co") if "gfx942" not in path.stem)


def in_line(before, after):
    """Two kernels of one size, so that nothing but their code differs."""
    sources = [lines(each, "s_endpgm") for each in (before, after)]
    return [kernel([each, ["s_code_end"] * (40 - len(support.words(each)))]) for each in sources]


@pytest.mark.parametrize("sequence", CORRECT.values(), ids=CORRECT)
def test_correct_rewrite_made_by_hand_is_accepted(sequence):
    use = "s_cmp_eq_u32 s4, 0"
    found = hotswap.verify(*in_line([sequence[0], use], [sequence[1:], use]))
    assert found == hotswap.Verification(sites=1)


@pytest.mark.parametrize("between", [[], ["s_barrier_signal_isfirst -1"]])
def test_barrier_that_loses_a_live_result_is_rejected(between):
    use = [*between, "s_cselect_b32 s0, 1, 2"]
    objects = in_line(["s_barrier_signal_isfirst -3", use], ["s_barrier_signal -3", use])
    assert "scc, which s_cselect_b32" in reasons(*objects)


def test_inserted_write_of_a_live_register_is_rejected():
    use = "s_cmp_eq_u32 s4, 0"
    assert "overwrites s4, which s_cmp_eq_u32" in reasons(*in_line(use, ["s_mov_b32 s4, 0", use]))


def test_inserted_write_of_a_register_that_may_replay_is_rejected():
    load, other = "global_load_b32 v0, v1, s[4:5]", "s_cmp_eq_u32 s0, 0"
    assert "may replay" in reasons(*in_line([load, other], [load, "s_mov_b32 s4, 0", other]))


def test_site_that_the_emulator_cannot_run_is_unchecked():
    found = hotswap.verify(*in_line(TWO_ADDRESS, UNMODELLED))
    assert (found.ok, found.failures, found.sites) == (False, (), 0)
    assert [site.instruction for site in found.unchecked] == [TWO_ADDRESS]


def test_strict_object_is_exempt_unless_it_was_changed():
    strict, changed = (each[:48] + b"\xeb" + each[49:] for each in in_line(TWO_ADDRESS, "s_nop 0"))
    assert hotswap.verify(strict, strict) == hotswap.Verification(exempt=True)
    assert "needs no change" in reasons(strict, changed)


@pytest.mark.parametrize("name", FIXTURES)
def test_rewritten_fixture_verifies(name):
    original = support.fixture(name)
    found = hotswap.verify(original, hotswap.rewrite(original).data)
    assert found.failures + found.unchecked == ()
