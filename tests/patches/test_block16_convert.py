import pytest

from support.trace import assert_kept, assert_refused


@pytest.mark.parametrize(
    ("conversion", "largest"),
    [
        ("v_cvt_scale_pk8_f32_fp8 v[0:7], v[8:9], v10", 7),
        ("v_cvt_scale_pk8_f16_bf8 v[0:3], v[8:9], v10", 7),
        ("v_cvt_scale_pk8_bf16_fp4 v[0:3], v8, v10", 3),
        ("v_cvt_scale_pk16_f16_bf6 v[0:7], v[8:10], v12", 3),
    ],
)
def test_only_selectors_for_blocks_of_16_are_refused(conversion, largest):
    assert_kept(f"{conversion} scale_sel:{largest}")
    assert_refused(f"{conversion} scale_sel:{largest + 1}", "block16-convert", "block-16")
