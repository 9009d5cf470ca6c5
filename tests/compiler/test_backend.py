"""The back end's mechanisms, on machine IR written by hand and run in the emulator."""

import random

import numpy as np
import pytest

from hotswap.compiler.emit.expansion import expand
from hotswap.compiler.emit.frame import Frame
from hotswap.compiler.emit.waits import insert_waits
from hotswap.compiler.ir.nodes import ADDRESS, INT32, Argument, Module, Type, Value
from hotswap.compiler.machine.nodes import Function, Loop, Step, Virtual
from hotswap.compiler.machine.occupancy import cliffs, occupancy
from hotswap.compiler.pipeline import lower
from hotswap.compiler.regalloc.allocation import allocate
from hotswap.compiler.regalloc.scheduling import schedule
from hotswap.compiler.rejection import Rejection
from hotswap.compiler.target import A0, B0
from hotswap.elf import CodeObject
from hotswap.emulator import Fault, launch
from hotswap.isa import NULL, Sgpr, Vgpr

WORDS = 256  # that each lane owns in the buffer
K64 = "v_wmma_f32_16x16x64_fp8_fp8"


class Program:
    """A kernel with one buffer. `address` is where the lane's words start."""

    def __init__(self, target=A0, waves=1, lds_bytes=0):
        buffer = Argument("buffer", Value(Type(ADDRESS)), INT32, 16, False)
        self.function = Function(Module("k", target, {}, [buffer], waves=waves), [], [0], 8, lds_bytes)
        self.body = self.function.body
        self.lane = self.value("live_in", 1, Vgpr(0))
        kernarg = self.value("live_in", 2, Sgpr(0, 2), kind=Sgpr)
        self.base = self.value("s_load_b64", 2, kernarg, NULL, kind=Sgpr)
        self.address = self.value("v_mul_lo_u32", 1, 4 * WORDS, self.lane)

    def value(self, name, count, *operands, kind=Vgpr, mask=None, **modifiers):
        self.body.append(Step(name, [Virtual(kind, count)], list(operands), modifiers, mask))
        return self.body[-1].results[0]

    def effect(self, name, *operands, mask=None, **modifiers):
        self.body.append(Step(name, [], list(operands), modifiers, mask))

    def load(self, word, count=1, mask=None):
        name = f"global_load_b{32 * count}"
        return self.value(name, count, self.address, self.base, offset=4 * word, mask=mask)

    def store(self, word, value, mask=None):
        name = f"global_store_b{32 * value.count}"
        self.effect(name, self.address, value, self.base, offset=4 * word, mask=mask)

    def loop(self, trips, initial, body, start=0, step=1):
        arguments, results = ([Virtual(each.kind, each.count) for each in initial] for _ in range(2))
        outer, self.body, counter = self.body, [], Virtual(Sgpr)
        yields = body(*arguments)
        outer.append(Loop(counter, start, trips, step, initial, arguments, self.body, yields, results))
        self.body = outer
        return results

    def filler(self, count):
        """Registers that stay live until `drain`."""
        self.held = [self.value("v_mov_b32", 1, number) for number in range(count)]
        self.effect("fence")

    def drain(self):
        self.effect("fence")
        for each in self.held:
            self.store(WORDS - 1, each)


def counting(dtype=np.int32):
    return np.arange(32 * WORDS).astype(dtype).reshape(32, WORDS)


def run(frame, dtype=np.int32):
    buffer = counting(dtype)
    launch(frame.data, "k", args=[buffer])
    return buffer


def mnemonics(frame):
    return [row["mnemonic"] for row in frame.packets()["packets"] if row["mnemonic"]]


def rejection(program):
    with pytest.raises(Rejection) as caught:
        lower(program.function)
    return caught.value


@pytest.mark.parametrize(
    ("vgprs", "waves"),
    [(64, 16), (80, 12), (96, 10), (112, 9), (128, 8), (144, 7), (160, 6), (192, 5), (256, 4)],
)
def test_occupancy_falls_where_llvm_says(vgprs, waves):
    function = Program().function
    assert occupancy(function, vgprs).waves == waves > occupancy(function, vgprs + 1).waves
    assert vgprs in cliffs(function)


@pytest.mark.parametrize(
    ("waves", "lds_bytes", "expected"),
    [(8, 64 << 10, (10, "lds")), (8, 160 << 10, (4, "lds")), (2, 0, (8, "barriers"))],
)
def test_lds_and_barriers_limit_occupancy(waves, lds_bytes, expected):
    assert occupancy(Program(waves=waves, lds_bytes=lds_bytes).function, 16) == expected


@pytest.mark.parametrize(
    ("live", "knows_cliffs", "first", "waves"),
    [(62, True, "v_add3_u32", 16), (62, False, "global_load_b128", 12), (20, True, "global_load_b128", 16)],
)
def test_a_cliff_comes_before_a_stall(live, knows_cliffs, first, waves):
    program = Program()
    program.filler(live - 4)
    terms = [program.load(word) for word in range(3)]
    wide = program.load(4, 4)
    program.store(0, program.value("v_add3_u32", 1, *terms))
    program.store(8, wide)
    program.drain()
    function = program.function
    steps = schedule(function.body, cliffs(function) if knows_cliffs else [])
    assert next(step.name for step in steps if step.name in ("v_add3_u32", "global_load_b128")) == first
    frame = lower(function)
    vgprs = allocate(steps, cliffs(function)).count(Vgpr)
    if knows_cliffs:
        vgprs = CodeObject(frame.data).kernels.allocated_vgprs[0]
    assert occupancy(function, vgprs).waves == waves


def concat_after_a_dead_lds_load(live):
    program = Program(lds_bytes=4096)
    program.filler(live)
    program.value("ds_load_b128", 4, program.held[0])
    program.effect("fence")
    parts = [program.value("v_mov_b32", 1, number) for number in range(4)]
    program.store(0, program.value("concat", 4, *parts))
    program.drain()
    return program.function


def test_a_concat_releases_a_lease_to_keep_its_tier():
    frame = lower(concat_after_a_dead_lds_load(58))
    rows = frame.packets()["packets"]
    load = next(place for place, row in enumerate(rows) if row["step"] == "ds_load_b128")
    concat = next(row for row in rows if row["step"] == "concat")
    assert (concat["mnemonic"], concat["location"]) == (None, rows[load]["location"])
    assert next(row["mnemonic"] for row in rows[load + 1 :] if row["mnemonic"]) == "s_wait_dscnt"
    assert frame.report()["occupancy"]["waves"] == 16
    assert (run(frame)[:, :4] == range(4)).all()


def test_a_released_lease_faults_without_its_wait():
    function = concat_after_a_dead_lds_load(58)
    allocation = allocate(function.body, cliffs(function))
    packets = insert_waits(expand(allocation))
    kept = [each for each in packets if not each.instruction or each.instruction.name != "s_wait_dscnt"]
    with pytest.raises(Fault, match="s_wait_dscnt"):
        launch(Frame(function, allocation, kept).data, "k", args=[counting()], stepping="b0")


def test_a_lease_is_kept_far_from_a_cliff():
    assert "s_wait_dscnt" not in mnemonics(lower(concat_after_a_dead_lds_load(20)))


@pytest.mark.parametrize(("is_read_later", "form"), [(True, "v_fma_f32"), (False, "v_fmac_f32_e32")])
def test_a_slice_is_overwritten_only_if_its_vector_is_dead(is_read_later, form):
    program, before = Program(), counting(np.float32)
    vector, factor = program.load(0, 4), program.load(4)
    program.store(8, program.value("v_fma_f32", 1, 2.0, factor, program.value("slice", 1, vector, offset=1)))
    if is_read_later:
        program.store(12, vector)
    frame = lower(program.function)
    after = run(frame, np.float32)
    assert form in mnemonics(frame)
    assert (after[:, 8] == 2 * before[:, 4] + before[:, 1]).all()
    assert (after[:, 12:16] == (before[:, :4] if is_read_later else before[:, 12:16])).all()


@pytest.mark.parametrize(
    ("name", "is_tied", "kind"),
    [
        ("v_fma_f32", True, "undeclared-tie"),
        ("v_fmac_f32", False, "missing-tie"),
        ("v_fmac_f32", True, "live-tie"),
    ],
)
def test_a_wrong_tie_is_rejected(name, is_tied, kind):
    program = Program()
    result = program.value(name, 1, 2.0, program.lane, program.address)
    program.body[-1].is_tied = is_tied
    program.store(0, result)
    assert rejection(program).kind == kind


def test_an_instruction_that_the_target_lacks_is_rejected():
    program = Program(A0)
    program.value("ds_load_2addr_b32", 2, program.lane)
    assert rejection(program).kind == "illegal-instruction"


def test_the_register_limit_follows_from_the_workgroup():
    small, large = Program(waves=16), Program(waves=32)
    for program in (small, large):
        program.filler(128)
        program.drain()
    assert lower(small.function).report()["allocated"]["vgpr"] == 129
    refusal = rejection(large)
    assert (refusal.stage, refusal.kind) == ("allocate", "out-of-vgprs")
    assert "needs 129 VGPRs, and the limit is 128" in refusal.message


def test_scalars_stop_short_of_s102():
    program = Program()
    scalars = [program.value("s_mov_b32", 1, number, kind=Sgpr) for number in range(103)]
    program.effect("fence")
    program.value("concat", 103, *scalars)
    assert "needs 103 SGPRs, and the limit is 102" in rejection(program).message


@pytest.mark.parametrize("is_c_live", [False, True])
def test_a_wmma_result_avoids_its_dying_factors_and_scales(is_c_live):
    program = Program()
    a, b, c, *scales = (program.value("copy", count, 0) for count in (8, 8, 8, 1, 1))
    d = program.value(
        "v_wmma_scale_f32_16x16x128_f8f6f4", 8, a, b, c, *scales, matrix_a_fmt=4, matrix_b_fmt=4
    )
    program.value("concat", 8 + 8 * is_c_live, d, *[c] * is_c_live)
    where = allocate(program.body, [48]).locations
    assert not any(where[d].overlaps(where[each]) for each in (a, b, *scales))
    assert not where[d].overlaps(where[c]) if is_c_live else where[d] == where[c]


@pytest.mark.parametrize(("target", "nops", "waits"), [(A0, 4, 1), (B0, 1, 0)])
def test_padding_follows_the_stepping(target, nops, waits):
    program = Program(target)
    d = program.value(K64, 8, *(program.value("copy", 8, 0) for _ in range(3)))
    program.store(0, program.value("v_add_f32", 1, 1.0, program.value("slice", 1, d, offset=0)))
    names = mnemonics(lower(program.function))
    between = names[names.index(K64) : names.index("v_add_f32_e32")]
    assert (between.count("v_nop"), between.count("s_wait_alu")) == (nops, waits)


def test_a_transcendental_result_is_not_read_in_the_next_slot():
    program = Program()
    program.store(0, program.value("v_mul_f32", 1, 2.0, program.value("v_rcp_f32", 1, program.load(0))))
    names = mnemonics(lower(program.function))
    assert names[names.index("v_rcp_f32_e32") + 1] == "v_nop"


def test_neighbours_share_a_mask_and_exec_outlasts_their_replay():
    program = Program()
    mask = program.value("v_cmp_lt_i32_e64", 1, program.lane, 5, kind=Sgpr)
    program.store(8, program.value("concat", 4, program.load(0, 2, mask), program.load(4, 2, mask)))
    frame = lower(program.function)
    names = mnemonics(frame)
    masked = names[names.index("s_and_saveexec_b32") + 1 : names.index("s_mov_b32")]
    assert masked[-3:] == ["global_load_b64", "global_load_b64", "s_wait_xcnt"]
    assert (run(frame)[:, 8:12] == counting()[:, [0, 1, 4, 5]] * (np.arange(32) < 5)[:, None]).all()


def test_a_barrier_waits_for_stores_from_the_previous_trip():
    program = Program(lds_bytes=32 * 4 * WORDS)

    def body():
        program.effect("barrier")
        program.store(0, program.lane)
        program.effect("ds_store_b32", program.address, program.lane)
        return []

    program.loop(2, [], body)
    names = mnemonics(lower(program.function))
    assert {"s_wait_storecnt", "s_wait_dscnt"} <= set(names[: names.index("s_barrier_signal")])


def test_a_counter_that_would_overflow_ends_its_loop():
    program = Program()
    zero, last = program.value("copy", 1, 0), (1 << 31) - 1
    (trips,) = program.loop(last, [zero], lambda n: [program.value("v_add_nc_u32", 1, 1, n)], last - 150, 100)
    program.store(0, trips)
    assert (run(lower(program.function))[:, 0] == 2).all()


def test_a_loop_beyond_the_reach_of_a_branch_is_refused(monkeypatch):
    monkeypatch.setattr("hotswap.compiler.emit.frame.BRANCH_REACH", 64)
    program = Program()
    program.loop(2, [], lambda: [program.store(word, program.lane) for word in range(8)][:0])
    assert rejection(program).kind == "loop-too-long"


def test_an_lds_reservation_has_no_location():
    program = Program(lds_bytes=64)
    program.effect("reserve_lds", offset=0, bytes=64)
    (row,) = (row for row in lower(program.function).packets()["packets"] if row["step"] == "reserve_lds")
    assert (row["location"], row["mnemonic"], row["modifiers"]["bytes"]) == (None, None, 64)


def grow(program, rng, pool, depth):
    """Add random steps. Returns what does the same to NumPy arrays, given the values and the buffer."""
    actions, lanes = [], np.arange(32)[:, None]

    def pick(count=None):
        return rng.choice([each for each in pool if count in (None, each.count)])

    def define(result, compute):
        pool.append(result)
        actions.append(lambda values, memory: values.update({result: compute(values, memory)}))

    def add(kind):
        word, whole, x, y, bound = rng.randrange(12), pick(), pick(1), pick(1), rng.choice([0, 7, 32, 32])
        if kind in ("load", "store"):
            mask, words = program.masks.get(bound), slice(word, word + whole.count)
        if kind == "load":
            define(
                program.load(word, whole.count, mask), lambda _, memory: memory[:, words] * (lanes < bound)
            )
        elif kind == "store":
            program.store(word, whole, mask)
            actions.append(
                lambda values, memory: np.copyto(memory[:, words], values[whole], where=lanes < bound)
            )
        elif kind == "fma":  # small integers stay exact
            define(program.value("v_fma_f32", 1, -1.0, x, y), lambda values, _: values[y] - values[x])
        elif kind == "slice":
            count = rng.randint(1, whole.count)
            start = rng.randint(0, whole.count - count)
            result = program.value("slice", count, whole, offset=start)
            define(result, lambda values, _: values[whole][:, start : start + count])
        elif kind == "concat" and whole.count < 4:
            parts = rng.sample([whole, x], 2)
            result = program.value("concat", whole.count + 1, *parts)
            define(result, lambda values, _: np.hstack([values[each] for each in parts]))
        elif kind == "loop" and depth < 2:
            add_loop([pick() for _ in range(rng.randint(1, 4))], rng.randrange(4))

    def add_loop(initial, trips):
        inside = []

        def body(*arguments):
            inner = [*pool, *arguments]
            trip = grow(program, rng, inner, depth + 1)
            choices = inner[len(pool) - 1 :]
            yields = [rng.choice([each for each in choices if each.count == old.count]) for old in arguments]
            inside.extend([arguments, trip, yields])
            return yields

        def repeat(values, memory):
            (arguments, trip, yields), carried = inside, [values[each] for each in initial]
            for _ in range(trips):
                values.update(zip(arguments, carried, strict=True))
                trip(values, memory)
                carried = [values[each] for each in yields]
            values.update(zip(results, carried, strict=True))

        results = program.loop(trips, initial, body)
        pool.extend(results)
        actions.append(repeat)

    for _ in range(rng.randint(0, 8) if depth else 20):
        add(rng.choice(["load", "store", "fma", "slice", "concat", "loop"]))
    return lambda values, memory: [action(values, memory) for action in actions]


@pytest.mark.parametrize("seed", range(40))
def test_random_moves_masks_and_loops_match_numpy(seed):
    program, rng, memory = Program(), random.Random(seed), counting(np.float32)
    program.masks = {n: program.value("v_cmp_lt_i32_e64", 1, program.lane, n, kind=Sgpr) for n in (0, 7)}
    pool = [program.load(0), program.load(4, 4)]
    values = {pool[0]: memory[:, :1].copy(), pool[1]: memory[:, 4:8].copy()}
    grow(program, rng, pool, 0)(values, memory)
    for place, each in enumerate(rng.sample(pool, len(pool) // 2), 4):
        program.store(4 * place, each)
        memory[:, 4 * place : 4 * place + each.count] = values[each]
    np.testing.assert_array_equal(run(lower(program.function), np.float32), memory)
