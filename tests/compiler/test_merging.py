import re

import numpy as np
import pytest
from compiler.helpers import A0, fixture_kernel, run, three_runs

from hotswap import compiler
from hotswap.compiler import Rejection, tile
from hotswap.compiler.frontend.source import run_file
from hotswap.compiler.isel.select import select
from hotswap.compiler.transforms import merge_reads
from support import FIXTURES

BYTES = np.random.default_rng(0).integers(1, 256, 4096, np.uint8)
LANE = np.arange(32)[:, None]
(GEMM,) = (each for each in run_file(FIXTURES / "kernels/gemm_mxfp4.py") if hasattr(each, "sample"))


@tile.kernel
def gather(
    source: tile.pointer(tile.uint8),
    out: tile.pointer(tile.uint8),
    K: tile.size,
    *,
    INDEX=lambda lane, j, K: 16 * lane + j,
    ORDER=range(4),
    MASKED=False,
    MULTIPLE=1,
):
    tile.assume_multiple(K, MULTIPLE)
    lane = tile.lane_id()
    indices = [INDEX(lane, j, K) for j in ORDER]
    parts = [tile.load(source, index, mask=index < K if MASKED else None) for index in indices]
    tile.store(out, len(parts) * lane, tile.concat(parts))


def loads(compiled):
    return re.findall(r"global_load_(\w+)", str(select(compiled.module)))


def checked_gather(K=512, **config):
    """A masked source ends at the bound, so that a read beyond it traps."""
    compiled = compiler.compile(gather, A0, config)
    config = compiled.module.config
    index = config["INDEX"](LANE, np.array(config["ORDER"]), K)
    source = BYTES[:K] if config["MASKED"] else BYTES
    out = run(compiled, [source, np.zeros(index.shape, np.uint8), K])[1]
    np.testing.assert_array_equal(out, np.where(index < len(source), BYTES[index], 0))
    return compiled


def remarks(compiled):
    return "\n".join(compiled.module.remarks)


def preshuffled(count):
    """Each row's scales are spread out in packets, and a flat position is taken apart by a dynamic K."""

    def index(lane, j, K):
        row, block = (count * lane + j) // (K // 32), (count * lane + j) % (K // 32)
        return row // 4 * (K // 32 * 4) + block // count * (4 * count) + row % 4 * count + block % count

    return index


@pytest.mark.parametrize(("count", "load"), [(4, "b32"), (16, "b128")])
def test_preshuffled_scales_merge_with_a_dynamic_k(count, load):
    compiled = checked_gather(1536, INDEX=preshuffled(count), ORDER=range(count), MULTIPLE=32 * count)
    assert loads(compiled) == [load]


def test_they_stay_separate_without_the_promise():
    assert loads(checked_gather(160, INDEX=preshuffled(4), MULTIPLE=32)) == ["u8"] * 4


def test_a_launch_that_breaks_the_promise_is_refused():
    with pytest.raises(Rejection, match="K is declared a multiple of 128, and is 160"):
        compiler.compile(gather, A0, {"MULTIPLE": 128}).launch_options([BYTES, BYTES, 160])


def test_a_promise_must_be_a_positive_integer():
    with pytest.raises(Rejection, match="positive integer"):
        compiler.compile(gather, A0, {"MULTIPLE": 0})


@pytest.mark.parametrize("modulus", [16, 256])
def test_neighbours_modulo_a_number_never_merge(modulus):
    compiled = checked_gather(modulus - 8, INDEX=lambda lane, j, K: (lane + K + j) % modulus, ORDER=range(2))
    assert loads(compiled) == ["u8"] * 2


@pytest.mark.parametrize(
    ("config", "remark", "left"),
    [
        (
            {"INDEX": lambda lane, j, K: (lane + K + j) % 4096, "K": 4090, "ORDER": (0, 1)},
            "address: they are neighbours at the probes",
            ["u8", "u8"],
        ),
        ({"ORDER": (0, 1, 3)}, "address: there is a gap", ["u16", "u8"]),
        ({"MASKED": True, "K": 258}, "mask: a bound may fall", ["u8"] * 4),
        ({"ORDER": range(3)}, "lowering: no load is 3 bytes wide", ["u16", "u8"]),
        ({"ORDER": range(1, 5)}, "lowering: their start is not known", ["u8", "u16", "u8"]),
    ],
)
def test_a_failed_obligation_is_named(config, remark, left):
    compiled = checked_gather(**config)
    assert remark in remarks(compiled)
    assert loads(compiled) == left


def test_a_bound_that_falls_between_windows_lets_them_merge():
    assert loads(checked_gather(260, MASKED=True, MULTIPLE=4, ORDER=range(8))) == ["b32"] * 2


@pytest.mark.parametrize("order", [range(16), range(15, -1, -1), [5, *range(16)], range(32)])
def test_the_order_of_reads_does_not_matter(order):
    assert loads(checked_gather(ORDER=order)) == ["b128"] * (len(order) // 16)


def test_a_concat_of_neighbouring_slices_is_one_slice():
    names = [each.name for each in checked_gather(ORDER=range(16)).module.body.walk()]
    assert (names.count("slice"), names.count("concat")) == (1, 0)


@pytest.mark.parametrize(("element", "dtype"), [(tile.uint8, np.uint8), (tile.float16, np.float16)])
def test_a_slice_counts_elements(element, dtype):
    count = 128 // element.bits

    @tile.kernel
    def sixth(source: tile.pointer(element), out: tile.pointer(element)):
        parts = [source[count * tile.lane_id() + j] for j in range(count)]
        for place, part in enumerate([parts[5], *parts]):
            out[32 * place + tile.lane_id()] = part

    compiled, source = compiler.compile(sixth), BYTES[: 32 * count].astype(dtype).reshape(32, count)
    assert loads(compiled) == ["b128"]
    out = run(compiled, [source, np.zeros((count + 1, 32), dtype)])[1]
    np.testing.assert_array_equal(out, [source[:, 5], *source.T])


@pytest.mark.parametrize("between", ["store", "barrier"])
def test_reads_do_not_merge_across_an_effect(between):
    @tile.kernel
    def parted(data: tile.pointer(tile.uint8), out: tile.pointer(tile.int32)):
        lane = tile.lane_id()
        first = data[2 * lane]
        if between == "store":
            data[2 * lane + 1] = 7
        else:
            tile.barrier()
        out[lane] = first + data[2 * lane + 1]

    compiled = compiler.compile(parted)
    assert loads(compiled) == ["u8"] * 2
    data, out = run(compiled, [BYTES[:64], np.zeros(32, np.int32)])
    np.testing.assert_array_equal(out, data.reshape(32, 2).sum(axis=1))


@pytest.mark.parametrize(("multiple", "widths"), [(32, {"u8"}), (64, {"u16"}), (128, {"b32"})])
def test_the_scales_of_the_gemm_merge_as_far_as_k_allows(multiple, widths):
    compiled = compiler.compile(fixture_kernel("gemm_mxfp4"), A0, {"K_MULTIPLE": multiple})
    assert set(loads(compiled)) == {"b128", *widths}


def test_the_gemm_gives_the_same_unmerged(monkeypatch):
    args, expected = GEMM.sample(np.random.default_rng(0), 35, 19, 256)
    monkeypatch.setattr(merge_reads, "WIDTHS", (1,))
    compiled = compiler.compile(GEMM.kernel, A0, {"K_MULTIPLE": 128})
    assert "u8" in loads(compiled)
    np.testing.assert_array_equal(run(compiled, args)[4], expected["c"])


@pytest.mark.parametrize(("size", "multiple"), [((1, 1, 32), 32), ((45, 37, 416), 32), ((35, 19, 256), 128)])
def test_the_gemm_equals_numpy_three_ways(size, multiple):
    args, expected = GEMM.sample(np.random.default_rng(0), *size)
    for result in three_runs(GEMM.kernel, args, {"K_MULTIPLE": multiple}):
        np.testing.assert_array_equal(result[4], expected["c"])
