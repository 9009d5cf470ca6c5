"""Which waits must lie between a low-precision WMMA and a memory instruction, in hand-written pairs."""

import random

import pytest

import hotswap
from support import build
from support.trace import lines

EXPERT = "s_setreg_imm32_b32 hwreg(26, 0, 2), 2"
WMMA = "v_wmma_f32_16x16x64_fp8_fp8 v[0:7], v[8:15], v[16:23], v[24:31]"  # 8 cycles on A0, so 32 at worst
OTHER = "v_wmma_f32_16x16x32_f16 v[32:39], v[40:47], v[48:55], v[32:39]"  # 8 cycles
SCALED = "v_wmma_scale_f32_16x16x128_f8f6f4 v[0:7], v[8:23], v[40:55], 0, v56, v57"  # 16 cycles
STORE = "global_store_b32 v[60:61], v7, off"
REFILL = "ds_load_b32 v8, v60"
CYCLE = "s_mov_b32 s2, 0"
SLOTS = ["v_nop"] * 5
HERE = "; the wait"


def wait(count):
    return f"s_wait_alu {count << 12 | 0xF9F:#x}"


def reasons(old, new, mode=EXPERT):
    found = hotswap.verify(
        *(build(lines(mode, each, "s_endpgm"), vgprs=512, sgprs=40) for each in (old, new))
    )
    return " ".join(each.reason for each in found.failures + found.unchecked)


def filled(code, text):
    return lines(code).replace(HERE, text)


# The code, the largest count that is enough, and part of the reason.
NEEDED = {
    "result stored": ([WMMA, OTHER, HERE, STORE], 1, "reads v7, the result"),
    "result stored to LDS": ([WMMA, HERE, "ds_store_b32 v60, v0"], 0, "reads v0, the result"),
    "result as an address": ([WMMA, HERE, "global_load_async_to_lds_b32 v1, v[60:61], off"], 0, "reads v1"),
    "result overwritten": ([WMMA, OTHER, OTHER, HERE, "ds_load_b32 v3, v60"], 2, "overwrites v3, the result"),
    "input from LDS": ([WMMA, OTHER, OTHER, OTHER, HERE, REFILL], 3, "overwrites v8, an input"),
    "input from memory": ([WMMA, HERE, "global_load_b32 v23, v[60:61], off"], 0, "overwrites v23, an input"),
    "addend": ([WMMA, HERE, "ds_load_b32 v24, v60"], 0, "overwrites v24, an input"),
    "scale": ([SCALED, [OTHER] * 6, HERE, "ds_load_b32 v57, v60"], 6, "overwrites v57, an input"),
    "later VALU": ([WMMA, "v_mov_b32 v62, 0", HERE, STORE], 0, "reads v7"),
    "wait before the later WMMA": ([WMMA, wait(1), OTHER, HERE, STORE], 1, "reads v7"),
    "another bank": (
        ["s_set_vgpr_msb 0x01", WMMA, "s_set_vgpr_msb 0x0140", HERE, REFILL],
        0,
        "overwrites v264",
    ),
    "shorter path": ([WMMA, OTHER, "s_cbranch_scc1 join", OTHER, "join:", HERE, REFILL], 1, "overwrites v8"),
    "path past a wait": ([WMMA, "s_cbranch_scc1 join", wait(0), "join:", HERE, REFILL], 0, "overwrites v8"),
    "back edge": (["again:", HERE, REFILL, WMMA, OTHER, "s_cbranch_scc1 again"], 1, "overwrites v8"),
    "into a call": (
        [WMMA, OTHER, SLOTS, "s_call_i64 s[30:31], callee", "s_endpgm", "callee:", HERE, STORE],
        1,
        "reads v7",
    ),
    "out of a call": (
        [
            ["s_call_i64 s[30:31], callee", HERE, STORE, "s_endpgm"],
            ["callee:", WMMA, OTHER, SLOTS, "s_set_pc_i64 s[30:31]"],
        ],
        1,
        "reads v7",
    ),
    "unseen callee": ([WMMA, OTHER, SLOTS, HERE, "s_swap_pc_i64 s[30:31], s[0:1]"], 1, "unseen code"),
    "a cycle short": ([WMMA, [CYCLE] * 30, HERE, STORE], 0, "reads v7"),
    "a cycle short of WMMAs": ([WMMA, [OTHER] * 3, [CYCLE] * 6, HERE, STORE], 3, "reads v7"),
    "cycles while the unit is busy": ([WMMA, [[CYCLE] * 7, OTHER] * 3, HERE, STORE], 3, "reads v7"),
    "no sure time": ([WMMA, ["s_nop 9", "s_wait_dscnt 0", "s_branch 0"] * 32, HERE, STORE], 0, "reads v7"),
}


@pytest.mark.parametrize(("code", "count", "reason"), NEEDED.values(), ids=NEEDED)
def test_needed_wait_may_be_neither_removed_nor_raised(code, count, reason):
    original = filled(code, "")
    assert reasons(original, filled(code, wait(count))) == ""
    assert reasons(original, filled(code, wait(0))) == ""
    for damaged in (original, filled(code, wait(count + 1))):
        found = reasons(original, damaged)
        assert reason in found and f"va_vdst({count})" in found


@pytest.mark.parametrize(
    "code",
    [
        [WMMA, [CYCLE] * 31, STORE],
        [WMMA, [OTHER] * 4, STORE],
        [WMMA, [OTHER] * 3, [CYCLE] * 7, STORE],
        [WMMA, "s_wait_idle", STORE],
        [WMMA, "ds_store_b32 v8, v16"],
        [WMMA, "ds_load_b32 v32, v60"],
        [OTHER, "ds_load_b32 v40, v60"],
        [WMMA, "s_cbranch_scc1 join", OTHER, wait(1), REFILL, "join:"],
        # The path with fewer WMMAs is the one on which the time has passed.
        [WMMA, "s_cbranch_scc1 4", OTHER, "s_branch join", CYCLE, [CYCLE] * 31, "join:", wait(1), STORE],
    ],
)
def test_no_further_wait_is_needed(code):
    assert reasons(code, code) == ""


def test_hardware_interlocks_outside_expert_mode():
    assert reasons([WMMA, STORE], [WMMA, STORE], mode=CYCLE) == ""
    assert "va_vdst(0)" in reasons([WMMA, STORE], [WMMA, STORE], mode=["s_cbranch_scc1 2", EXPERT])


def test_wait_of_the_original_may_only_be_tightened():
    def code(text):
        return [WMMA, OTHER, text, STORE]

    assert reasons(code("s_wait_alu 0xff83"), code("s_wait_alu 0x1f83")) == ""
    assert reasons(code(wait(3)), code([wait(1), wait(3)])) == ""
    assert "va_vdst(1)" in reasons(code(wait(3)), code(wait(2)))
    assert "in its place" in reasons(code(wait(0)), code(wait(1)))
    assert "in its place" in reasons(code("s_wait_alu 0xff83"), code(wait(1)))


def test_halves_of_a_split_need_no_wait_between_them():
    whole = "v_wmma_f32_16x16x128_fp8_fp8 v[0:7], v[8:23], v[40:55], 0"
    half = "v_wmma_f32_16x16x64_fp8_fp8 v[0:7], "
    halves = [half + "v[8:15], v[40:47], 0", half + "v[16:23], v[48:55], v[0:7]"]
    assert reasons([whole, REFILL], [halves, wait(1), REFILL]) == ""
    assert "va_vdst(1)" in reasons([whole, REFILL], [halves, wait(2), REFILL])
    assert "va_vdst(0)" in reasons([whole, STORE], [halves, wait(1), STORE])


def random_program(seed):
    """Blocks that branch anywhere, and a function that some of them call."""
    chance = random.Random(seed)
    whole = "v_wmma_f32_16x16x128_fp8_fp8 v[64:71], v[8:23], v[40:55], v[64:71]"
    parts = [WMMA, WMMA, OTHER, OTHER, SCALED, whole, STORE, REFILL, [CYCLE] * 9, wait(1), wait(3)]
    parts += ["ds_store_b32 v60, v64", "ds_load_2addr_b32 v[48:49], v60 offset1:1"]

    def block():
        return chance.choices(parts, k=chance.randrange(6))

    def transfer():
        return chance.choice(
            [f"s_cbranch_scc1 block{chance.randrange(5)}"] * 3 + ["s_call_i64 s[30:31], callee"]
        )

    blocks = [[f"block{number}:", block(), transfer()] for number in range(5)]
    return lines(EXPERT, blocks, "s_endpgm", "callee:", block(), "s_set_pc_i64 s[30:31]")


@pytest.mark.parametrize("placement", ["inline", "trampoline"])
def test_rewriter_and_verifier_agree_on_random_programs(placement):
    for seed in range(20):
        original = build(random_program(seed), vgprs=96, sgprs=40)
        found = hotswap.verify(original, hotswap.rewrite(original, placement=placement).data)
        assert (seed, found.failures + found.unchecked) == (seed, ())
