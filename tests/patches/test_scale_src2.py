import pytest

import support
from support.trace import assert_rewrites, rewritten

MODIFIERS = "matrix_b_scale:MATRIX_SCALE_ROW1 matrix_a_reuse neg_lo:[0,0,1]"
SCALE = f"v_wmma_scale_f32_16x16x128_f8f6f4 v[0:7], v[8:23], v[24:39], 0, v40, v41 {MODIFIERS}"
SCALE16 = "v_wmma_scale16_f32_16x16x128_f8f6f4 v[0:7], v[8:23], v[24:39], 0, v[40:41], v[42:43]"


def with_src2(wmma, selector):
    words = support.words(wmma)
    words[1] = words[1] & ~0x07FC0000 | selector << 18
    return [f".long {word}" for word in words]


@pytest.mark.parametrize("selector", [0, 0x80, 0xFF, 0x1FF])
@pytest.mark.parametrize("wmma", [SCALE, SCALE16], ids=["scale", "scale16"])
def test_only_the_unused_field_changes(wmma, selector):
    assert_rewrites([with_src2(wmma, selector)], [wmma])


def test_fix_is_made_in_place():
    sites = rewritten([with_src2(SCALE, 0)]).report["sites"]
    assert [(site["rule"], site["placement"]) for site in sites] == [("scale-src2", "in-place")]
