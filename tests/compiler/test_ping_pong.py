import re
from functools import cache

import numpy as np
import pytest
from compiler.helpers import A0, B0, run, three_runs

from hotswap import compiler
from hotswap.compiler import Rejection, tile
from hotswap.compiler.frontend.source import run_file
from hotswap.compiler.isel.select import select
from hotswap.compiler.transforms import ping_pong
from hotswap.emulator import Fault
from support import FIXTURES

(GEMM,) = (each for each in run_file(FIXTURES / "kernels/gemm_mxfp4_ping_pong.py") if hasattr(each, "sample"))


@tile.kernel
def small(
    a: tile.pointer(tile.fp4),
    b: tile.pointer(tile.fp4),
    a_scales: tile.pointer(tile.uint8),
    b_scales: tile.pointer(tile.uint8),
    c: tile.pointer(tile.float32),
    K: tile.multiple_of(256),
    *,
    SCHEDULE="ping-pong",
    WAVES=8,
    FLAW=None,
):
    """16 by 16. Every wave copies a part, and computes a whole product of its own. No load has a mask."""
    tile.launch(1, waves=WAVES)
    thread, total, position = tile.thread_id(), tile.zeros(), 0
    tiles, scales = [tile.lds(tile.fp4, 2048) for _ in "ab"], [tile.lds(tile.uint8, 128) for _ in "ab"]
    held = tile.load(a_scales, 0, count=4)
    for k in tile.range(0, K, 256, schedule=SCHEDULE):
        start = position if FLAW == "carried copy" else k
        for matrix, staged in zip((a, b), tiles, strict=True):
            part = tile.load(matrix, thread // 16 * (K // 2) + start // 2 + thread % 16 * 8, count=8)
            tile.store(staged, thread * 8, part, mask=k < 256 if FLAW == "varying store" else None)
        for matrix, staged in zip((a_scales, b_scales), scales, strict=True):
            part = matrix[thread // 16 * (K // 32) + k // 32 + thread % 8]
            tile.store(staged, thread // 16 * 8 + thread % 8, part, mask=thread % 16 < 8)
        if FLAW == "global store":
            c[0] = 0.0
        tile.barrier()
        for half in range(1 if FLAW == "one half" else 2):
            left = tile.load_a(tiles[0], 0, 128 * half, stride=256, shape=(16, 128))
            right = tile.load_b(tiles[1], 0, 128 * half, stride=256, shape=(16, 128))
            a_scale = tile.load_scales(scales[0], 0, 4 * (half ^ (FLAW == "swapped scales")), stride=8)
            b_scale = tile.load_scales(scales[1], 0, 4 * half, stride=8)
            total = tile.mma(left, right, total, held if FLAW == "carried scale" else a_scale, b_scale)
            held = a_scale
        if FLAW != "one barrier":
            tile.barrier()
        position += 256
    if FLAW == "late read":
        c[0] = scales[0][0]
    tile.store_tile(c, 16 * tile.wave_id(), 0, total, stride=16)


@cache
def built(**config):
    return compiler.compile(small, B0, config)


def is_right(compiled, trips, seed=0):
    args, expected = GEMM.sample(np.random.default_rng(trips), 16, 16, 256 * trips)
    result = run(compiled, [*args[:4], np.full((8, 16, 16), np.nan, np.float32), 256 * trips], seed=seed)
    return (result[4] == expected["c"]).all()


@pytest.mark.parametrize("trips", [0, 1, 2, 3, 5])
def test_it_agrees_with_the_plain_loop_under_several_interleavings(trips):
    assert is_right(built(SCHEDULE=None), trips)
    assert all(is_right(built(), trips, seed) for seed in range(3))


def test_each_half_is_loaded_and_then_multiplied_at_raised_priority():
    listing = str(select(built().module)).partition("loop")[2].partition("yield")[0]
    phases = [
        re.findall(r"ds_load_\w+|ds_store|v_wmma|s_setprio \d", each) for each in listing.split("barrier")
    ]
    loads = ["ds_load_b128"] * 4 + ["ds_load_b32"] * 2
    multiply = ["s_setprio 1", "v_wmma", "s_setprio 0"]
    assert phases == [loads, multiply, loads + ["ds_store"] * 4, multiply, []]


def without_barrier(monkeypatch, doomed):
    original = ping_pong.pipeline_loops

    def sabotaged(module):
        original(module)
        barrier = [each for each in module.body.walk() if each.name == "barrier"][doomed]
        barrier.name, barrier.operands = "fence", []

    monkeypatch.setattr("hotswap.compiler.pipeline.pipeline_loops", sabotaged)
    return compiler.compile(small, B0)


@pytest.mark.parametrize("doomed", [0, 4], ids=["after the first copy", "after the copy in the loop"])
def test_a_missing_barrier_shows(monkeypatch, doomed):
    compiled = without_barrier(monkeypatch, doomed)
    with pytest.raises((Fault, AssertionError)):
        assert all(is_right(compiled, 3, seed) for seed in range(20))


def test_each_wave_passes_one_of_the_two_conditional_barriers():
    def value_of(value, wave):
        if value.source.name in ("wave_id", "constant"):
            return wave if value.constant is None else value.constant
        left, right = (value_of(each, wave) for each in value.source.operands)
        return left - right if value.source.name == "sub" else left // right

    barriers = [each for each in built().module.body.walk() if each.name == "barrier" and each.operands]
    passed = [[value_of(each.operands[0], wave) for each in barriers] for wave in range(8)]
    assert passed == [[0, 1]] * 4 + [[1, 0]] * 4


def test_swapped_scales_would_give_another_product():
    assert not is_right(built(SCHEDULE=None, FLAW="swapped scales"), 1)


@pytest.mark.parametrize(
    ("config", "kind", "reason"),
    [
        ({"SCHEDULE": "pong"}, "unknown-schedule", "no schedule 'pong'"),
        ({"WAVES": 4}, "loop-shape", "needs 8 waves in a workgroup, not 4"),
        ({"FLAW": "one barrier"}, "loop-shape", "must be: stores to LDS, a barrier"),
        ({"FLAW": "one half"}, "loop-shape", "two mmas on each accumulator"),
        ({"FLAW": "global store"}, "loop-shape", "only to LDS"),
        ({"FLAW": "varying store"}, "loop-shape", "the same places in every iteration"),
        ({"FLAW": "carried copy"}, "loop-shape", "cannot use a carried value"),
        ({"FLAW": "late read"}, "loop-shape", "LDS to itself"),
        ({"FLAW": "swapped scales"}, "tag-mismatch", "B is from half 0, the scale of A is from half 1"),
        ({"FLAW": "carried scale"}, "tag-mismatch", "the scale of A is from an earlier iteration"),
    ],
)
def test_another_loop_is_rejected_with_its_reason_and_line(config, kind, reason):
    with pytest.raises(Rejection, match=reason) as caught:
        compiler.compile(small, A0, config)
    assert (caught.value.stage, caught.value.kind, caught.value.line.file) == ("pipeline", kind, __file__)


def test_the_gemm_uses_what_only_b0_has_and_twice_the_lds():
    scheduled, plain = (select(compiler.compile(GEMM.kernel, B0, {"PING_PONG": on}).module) for on in (1, 0))
    assert scheduled.lds_bytes == 2 * plain.lds_bytes
    assert "s_setprio" not in str(plain)
    for name in ("v_wmma_scale_f32_32x16x128_f4", "ds_load_2addr_b64", "ds_store_2addr_b64", "s_setprio"):
        assert name in str(scheduled)


@pytest.mark.parametrize(
    ("size", "config"),
    [((130, 20, 32), {}), ((100, 90, 544), {}), ((70, 128, 384), {"PING_PONG": 0, "K_MULTIPLE": 128})],
)
def test_the_gemm_equals_numpy_three_ways(size, config):
    args, expected = GEMM.sample(np.random.default_rng(0), *size)
    for result in three_runs(GEMM.kernel, args, config):
        np.testing.assert_array_equal(result[4], expected["c"])
