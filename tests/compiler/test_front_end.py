"""Targets, binding, and the facts that selection relies on."""

import re
from itertools import product

import numpy as np
import pytest
from compiler.helpers import A0, B0, fixture_kernel, run, three_runs

from hotswap import compiler
from hotswap.compiler import Rejection, tile
from hotswap.compiler.ir import layouts
from hotswap.compiler.ir.nodes import Fragment
from hotswap.compiler.isel.select import select
from hotswap.compiler.machine.nodes import Loop
from hotswap.compiler.target import TARGETS
from hotswap.isa import Sgpr, Vgpr

INTEGERS, FLOATS, HALVES = map(tile.pointer, (tile.int32, tile.float32, tile.float16))


def selected(kernel, target=A0):
    return select(kernel.bind(TARGETS[target], {}))


def refusal(kernel, config=None):
    with pytest.raises(Rejection) as caught:
        compiler.compile(kernel, config=config)
    return caught.value


@pytest.mark.parametrize(
    ("name", "instruction"),
    [("gemm_fp8", "v_wmma_f32_16x16x128_fp8_fp8"), ("gemm_int8", "ds_load_2addr_b64")],
)
def test_only_b0_gets_its_instructions(name, instruction):
    assert instruction in str(selected(fixture_kernel(name), B0))
    assert instruction not in str(selected(fixture_kernel(name), A0))


def test_default_target_is_a0():
    assert compiler.compile(fixture_kernel("elementwise")).module.target.name == A0


@pytest.mark.parametrize(("waves", "grid"), [(1, 10), (4, 3)])
def test_configuration_sets_the_launch(waves, grid):
    compiled = compiler.compile(fixture_kernel("elementwise"), config={"WAVES": waves})
    options = compiled.launch_options([None, None, None, 1.0, 300])
    assert (options["grid"], options["block"]) == ((grid, 1, 1), 32 * waves)


@pytest.mark.parametrize(
    ("config", "kind", "key"),
    [({}, "missing-key", "WIDTH"), ({"WIDTH": 1, "DEPTH": 2}, "unknown-key", "DEPTH")],
)
def test_bad_key_is_named(config, kind, key):
    @tile.kernel
    def kernel(*, WIDTH):
        pass

    error = refusal(kernel, config)
    assert error.kind == kind and key in error.message


def test_join_is_commutative_associative_and_idempotent():
    def join(a, b):
        return a and b and a.join(b)

    tiles = [Fragment(*each) for each in product(("a", "accumulator"), (16, 32), [16], (True, False))]
    for a, b, c in product(tiles, repeat=3):
        assert (join(a, a), join(a, b), join(join(a, b), c)) == (a, join(b, a), join(a, join(b, c)))
    assert tiles[0].join(tiles[1]) == tiles[1] and tiles[0].join(tiles[2]) is None


def test_tile_cannot_change_its_role_in_a_loop():
    @tile.kernel
    def kernel(p: HALVES, n: int):
        held = tile.load_a(p, 0, 0, stride=32, shape=(16, 32))
        for _ in range(n):
            tile.store_tile(p, 0, 0, held, stride=32)
            held = tile.load_b(p, 0, 0, stride=32, shape=(16, 32))

    assert "changes its type, its shape" in refusal(kernel).message


def test_mismatched_tiles_are_refused():
    @tile.kernel
    def kernel(p: HALVES):
        a, b = (load(p, 0, 0, stride=32, shape=(16, 32)) for load in (tile.load_a, tile.load_b))
        tile.mma(a, b, tile.zeros((32, 16)))

    assert refusal(kernel).kind == "shape-mismatch"


def test_carried_workgroup_id_stays_in_the_scalar_base():
    @tile.kernel
    def kernel(out: INTEGERS, n: int):
        block = tile.workgroup_id()
        for i in range(n):
            out[block * 32 + tile.lane_id()] = i
            block += 2

    (loop,) = [each for each in selected(kernel).body if isinstance(each, Loop)]
    (store,) = [each for each in loop.body if each.name == "global_store_b32"]
    offset, _, base = store.operands
    made_in_loop = [result for step in loop.body for result in step.results]
    assert (loop.arguments[0].kind, base.kind, offset.kind) == (Sgpr, Sgpr, Vgpr)
    assert base in made_in_loop and offset not in made_in_loop
    result = run(compiler.compile(kernel), [np.full((3, 32), 9, np.int32), 2])[0]
    assert np.array_equal(result, np.repeat([[0], [9], [1]], 32, axis=1))


@pytest.mark.parametrize("n", [0, 5, 32])
def test_mask_has_32_bits_and_a_ballot_no_high_half(n):
    @tile.kernel
    def kernel(ballots: tile.pointer(tile.uint64), out: INTEGERS, n: int):
        ballots[0] = tile.ballot(tile.lane_id() < n)
        if tile.lane_id() < n:
            out[tile.lane_id()] = 1

    ballots, out, _ = run(compiler.compile(kernel), [np.full(1, 7, np.uint64), np.zeros(32, np.int32), n])
    assert (int(ballots[0]), out.sum()) == (2**n - 1, n)


@tile.kernel
def through_lds(identity: HALVES, values: HALVES, direct: FLOATS, staged: HALVES):
    a = tile.load_a(values, 0, 0, stride=32, shape=(16, 32))
    result = tile.mma(a, tile.load_b(identity, 0, 0, stride=32, shape=(16, 32)), tile.zeros())
    tile.store_tile(direct, 0, 0, result, stride=16)
    shared = tile.lds(tile.float16, 256)
    tile.store_tile(shared, 0, 0, result, stride=16)
    tile.barrier()
    tile.store(staged, 8 * tile.lane_id(), tile.load(shared, 8 * tile.lane_id(), count=8))


DISTINCT = np.arange(512, dtype=np.float16).reshape(16, 32)
ROUND_TRIP = [np.eye(16, 32, dtype=np.float16), DISTINCT, np.zeros((16, 16), "f4"), np.zeros((16, 16), "f2")]


def test_fragment_survives_lds():
    for *_, direct, staged in three_runs(through_lds, ROUND_TRIP):
        assert np.array_equal(direct, DISTINCT[:, :16]) and np.array_equal(staged, DISTINCT[:, :16])


def test_swapped_row_blocks_show(monkeypatch):
    runs = layouts.runs
    monkeypatch.setattr(
        layouts,
        "runs",
        lambda held, element, lane: runs(held, element, lane ^ 16 * (held.role == "accumulator")),
    )
    staged = run(compiler.compile(through_lds), ROUND_TRIP)[3]
    assert np.array_equal(staged, np.roll(DISTINCT[:, :16], 8, axis=0))


def test_converted_factor_keeps_its_layout():
    @tile.kernel
    def kernel(source: HALVES, out: FLOATS):
        tile.store_tile(out, 0, 0, 2 * tile.load_a(source, 0, 0, stride=32, shape=(16, 32)), stride=32)

    assert np.array_equal(
        run(compiler.compile(kernel), [DISTINCT, np.zeros((16, 32), "f4")])[1], 2 * DISTINCT
    )


@pytest.mark.parametrize("target", [A0, B0])
def test_rolled_loop_accumulates_in_place(target):
    rows = compiler.compile(fixture_kernel("gemm_fp8"), target).frame.assembly().splitlines()
    labels = {row[:-1]: at for at, row in enumerate(rows) if row.endswith(":")}
    jumps = [(labels[row.split()[1]], at) for at, row in enumerate(rows) if "s_cbranch" in row]
    ((head, back_edge),) = [(to, at) for to, at in jumps if to < at]
    loop = [row.split(";")[0].replace(",", "").split() for row in rows[head:back_edge]]
    products = [row for row in loop if row[0].startswith("v_wmma")]
    assert len(products) == {B0: 4, A0: 8}[target]
    assert all(row[1] == row[4] for row in products)
    sums = {number for row in products for number in registers(row[1])}
    others = [row for row in loop if row not in products]
    assert len(sums) == 32 and not any(sums & registers(word) for row in others for word in row[1:])


def registers(word):
    found = re.fullmatch(r"v\[?(\d+):?(\d*)\]?", word)
    return set(range(int(found[1]), int(found[2] or found[1]) + 1)) if found else set()


@pytest.mark.parametrize("element", [tile.int8, tile.float16, tile.int32, tile.uint64], ids=str)
@pytest.mark.parametrize(("first", "second"), [(1, 2), (3, 7), (6, 5)])
def test_vectors_are_cut_joined_and_chosen(element, first, second):
    @tile.kernel
    def kernel(p: tile.pointer(element), out: tile.pointer(element)):
        lane, shared = tile.lane_id(), tile.lds(element, 32 * 11)
        tile.store(shared, 11 * lane, tile.load(p, 11 * lane, count=11))
        tile.barrier()
        row = tile.load(shared, 11 * lane, count=11)
        joined = tile.concat([row[first:], row[1 : 1 + second], row[0]])
        if lane % 3 == 0:
            joined = tile.concat(list(joined)[::-1])
        tile.store(out, len(joined) * lane, joined)

    rows = np.random.default_rng(0).integers(0, 100, (32, 11)).astype(element.name)
    expected = np.hstack([rows[:, first:], rows[:, 1 : 1 + second], rows[:, :1]])
    expected[::3] = expected[::3, ::-1].copy()
    for result in three_runs(kernel, [rows, np.zeros_like(expected)]):
        assert np.array_equal(result[1], expected)


@pytest.mark.parametrize("n", [0, 3])
def test_mma_and_barrier_under_a_uniform_condition(n):
    @tile.kernel
    def kernel(p: HALVES, out: FLOATS, n: int):
        tile.launch(waves=2)
        total = tile.zeros() + 1
        for i in range(n):
            if i != 1:
                a, b = (load(p, 0, 0, stride=32, shape=(16, 32)) for load in (tile.load_a, tile.load_b))
                total = tile.mma(a, b, total)
                tile.barrier()
        tile.store_tile(out, 16 * tile.wave_id(), 0, total, stride=16)

    for result in three_runs(kernel, [np.ones((16, 32), "f2"), np.zeros((32, 16), "f4"), n]):
        assert np.all(result[1] == (65 if n else 1))


@pytest.mark.parametrize("constant", [0.0, -0.0, 1.0, 0.1, -4.0, 3, 1e-40, float("inf"), 10**12])
def test_float_constants_keep_their_bits(constant):
    @tile.kernel
    def kernel(x: FLOATS, out: FLOATS, s: float):
        lane = tile.lane_id()
        value = x[lane]
        results = [value * constant, constant - value, tile.fma(s, constant, 0.0), -abs(s) * constant]
        results += [tile.where(value < constant, 2.5, float(constant)), float(constant), max(s, constant)]
        tile.store(out, 7 * lane, tile.concat(results))

    x, c, s = np.linspace(-3, 3, 32, dtype="f4"), np.float32(constant), np.float32(2)
    expected = [x * c, c - x, s * c + 0, -s * c, np.where(x < c, np.float32(2.5), c), c, max(s, c)]
    result = run(compiler.compile(kernel), [x, np.zeros((32, 7), "f4"), 2.0])[1]
    assert result.tobytes() == np.stack(np.broadcast_arrays(*expected), axis=1).tobytes()
