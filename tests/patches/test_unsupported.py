import pytest

from support.trace import assert_kept, assert_refused

CONVERT = "v_cvt_scale_pk8_f32_fp8 v[0:7], v[8:9], v10 scale_sel"


@pytest.mark.parametrize(
    ("rule", "refused", "kept"),
    [
        ("cluster-load", "cluster_load_b32 v1, v[2:3], off", "global_load_b32 v1, v[2:3], off"),
        ("barrier-isfirst", "s_barrier_signal_isfirst -3", "s_barrier_signal_isfirst -1"),
        ("ds-addtid", "ds_load_addtid_b32 v5", "ds_load_b32 v5, v0"),
        ("e5m3", "v_cvt_pk_fp8_f32 v1, v2, v3 clamp", "v_cvt_pk_fp8_f32 v1, v2, v3"),
        ("add-pc", "s_add_pc_i64 4\ns_nop 0", "s_nop 0"),
        ("flat-scratch-base", "s_mov_b64 s[0:1], src_flat_scratch_base_hi", "s_mov_b64 s[0:1], 231"),
        ("block16-convert", f"{CONVERT}:8", f"{CONVERT}:7"),
    ],
)
def test_instruction_with_no_rewrite_is_refused_by_name_and_its_relative_is_kept(rule, refused, kept):
    assert_refused(refused, rule, "no rewrite")
    assert_kept(kept)
