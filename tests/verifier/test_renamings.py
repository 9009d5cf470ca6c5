"""Replacements of matrix instructions share a proof only where a renaming of VGPRs turns one into another."""

import pytest

import hotswap
from support import build
from support.trace import lines

WHOLE, HALF = "v_wmma_f32_16x16x128_fp8_bf8", "v_wmma_f32_16x16x64_fp8_bf8"


def group(first, count=8):
    return f"v[{first}:{first + count - 1}]"


def verified(result, a, b, *, second_a=None, suffix=""):
    d = group(result)
    old = f"{WHOLE} {d}, {group(a, 16)}, {group(b, 16)}, 1.0"
    new = [
        f"{HALF} {d}, {group(a)}, {group(b)}, 1.0",
        "s_wait_alu 0x0f9f",
        f"{HALF} {d}, {group(second_a or a + 8)}, {group(b + 8)}, {d}{suffix}",
    ]
    objects = (build(lines(each, ["v_nop"] * 9, "s_endpgm"), vgprs=128) for each in (old, new))
    return hotswap.verify(*objects).ok


@pytest.mark.parametrize(
    ("registers", "changes", "is_right"),
    [
        ((64, 32, 8), {}, True),
        ((64, 32, 32), {}, True),
        ((40, 32, 8), {}, False),  # the first half overwrites a factor of the second
        ((64, 32, 8), {"second_a": 32}, False),
        ((64, 32, 8), {"second_a": 80}, False),
        ((64, 32, 8), {"suffix": " neg_lo:[0,0,1]"}, False),
        ((64, 32, 8), {"suffix": " matrix_a_reuse"}, False),
    ],
)
def test_a_proof_serves_only_a_renaming(registers, changes, is_right):
    assert verified(0, 8, 24)
    assert verified(*registers, **changes) == is_right
