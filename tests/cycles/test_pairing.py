"""Which loops are found, and that each is paired with its own rewrite."""

import pytest

import hotswap
from hotswap.cycles import compare, estimate
from hotswap.errors import BadInput
from support import FIXTURES, addresses, build

SPLIT = "ds_load_2addr_b32 v[2:3], v1 offset1:4"
F16 = "v_wmma_f32_16x16x32_f16 v[0:7], v[8:15], v[16:23], v[0:7]"
LOOP = "top:\n{}\ns_cbranch_scc1 top\ns_endpgm"


def names(trip):
    return [line.instruction.name for line in trip.lines()]


def test_an_outer_loop_leaves_out_its_inner_one_which_is_the_main_loop():
    source = f"outer:\n{F16}\n{F16}\ninner:\n{F16}\ns_cbranch_scc1 inner\ns_cbranch_vccz outer\ns_endpgm"
    (kernel,) = estimate(build(source))
    labels = addresses(source)
    found = [(loop.address, loop.original.matrix_cycles) for loop in kernel.loops]
    assert found == [(labels["outer"], 16), (labels["inner"], 8)]
    assert kernel.main.address == labels["inner"]


def test_a_pass_takes_the_heavier_side_of_a_branch():
    body = f"s_cbranch_vccz heavy\nv_nop\ns_branch join\nheavy:\n{F16}\njoin:"
    (kernel,) = estimate(build(LOOP.format(body)))
    assert names(kernel.main.original) == ["s_cbranch_vccz", F16.split()[0], "s_cbranch_scc1"]
    assert kernel.main.original.cycles == (32 + 1 + 32,) * 2


def test_a_branch_that_falls_into_an_inner_loop_is_not_taken():
    (kernel,) = estimate(
        build(LOOP.format("s_cbranch_vccz out\ninner:\ns_cbranch_scc1 inner") + "\nout:\ns_endpgm")
    )
    assert kernel.loops[0].original.cycles == (1 + 32,) * 2


def test_deep_nests_hold_each_instruction_once():
    depth = 2000
    heads = "".join(f"level{level}:\nv_nop\n" for level in range(depth))
    tails = "".join(f"s_cbranch_scc1 level{level}\n" for level in reversed(range(depth)))
    (kernel,) = estimate(build(f"{heads}{tails}s_endpgm"))
    assert len(kernel.loops) == depth
    assert {len(loop.original.instructions()) for loop in kernel.loops} == {2}


@pytest.mark.parametrize(
    ("source", "count"),
    [
        ("top:\ns_branch top", 0),
        ("s_cbranch_vccz second\nfirst:\nv_nop\nsecond:\nv_nop\ns_branch first", 0),
        ("s_cbranch_vccz second\nfirst:\nv_nop\nsecond:\nv_nop\ns_cbranch_scc1 first\ns_endpgm", 1),
    ],
)
def test_loops_with_no_way_out_or_two_ways_in(source, count):
    (kernel,) = estimate(build(source))
    assert len(kernel.loops) == count


@pytest.mark.parametrize(("placement", "jumps"), [("inline", 0), ("trampoline", 2)])
def test_a_split_costs_a_slot_and_a_trampoline_two_jumps(placement, jumps):
    original = build(LOOP.format(SPLIT))
    (kernel,) = compare(original, hotswap.rewrite(original, placement=placement).data)
    assert kernel.main.original.cycles == (33, 33)
    assert kernel.main.rewritten.cycles == (34 + 32 * jumps,) * 2
    assert kernel.main.added() == [True] * (2 + jumps) + [False]


def test_a_jump_whose_offset_changed_is_not_added():
    original = build(f"top:\n{SPLIT}\ns_cbranch_scc1 out\ns_branch top\nout:\ns_endpgm")
    (kernel,) = compare(original, hotswap.rewrite(original, placement="inline").data)
    assert kernel.main.added() == [True, True, False, False]


def test_a_loop_is_followed_through_islands():
    original = build(LOOP.format(f".rept 10000\n{SPLIT}\n.endr"))
    (kernel,) = compare(original, hotswap.rewrite(original, placement="inline").data)
    run = names(kernel.main.rewritten)
    assert run.count("ds_load_b32") == 20000
    assert kernel.main.rewritten.cycles.factor_1 == 20000 + 32 + 32 * run.count("s_branch") > 20032


def test_a_gateway_costs_its_own_instructions():
    sites = f".rept 20\n{SPLIT}\ns_cbranch_vccz out\n.endr"
    original = build(LOOP.format(sites) + "\nout:\n.rept 40000\ns_nop 0\n.endr\ns_endpgm")
    (kernel,) = compare(original, hotswap.rewrite(original, placement="trampoline").data)
    run = names(kernel.main.rewritten)
    assert run.count("ds_load_b32") == 40
    assert {tuple(run[at : at + 3]) for at, name in enumerate(run) if name == "s_call_i64"} == {
        ("s_call_i64", "s_add_nc_u64", "s_set_pc_i64")
    }


def test_only_changed_kernels_are_listed_and_one_without_a_loop_is_priced_whole():
    original = build(f".kernel plain\nv_nop\ns_endpgm\n.kernel split\n{SPLIT}\ns_wait_dscnt 0\ns_endpgm")
    (kernel,) = compare(original, hotswap.rewrite(original).data)
    assert (kernel.name, kernel.loops, kernel.is_partial) == ("split", [], False)
    assert kernel.main.slowdown == (55 / 54, 55 / 54)


def test_a_call_costs_two_jumps_and_marks_the_estimate_as_partial():
    callee = "\n.function callee\nv_nop\ns_set_pc_i64 s[30:31]"
    (kernel,) = estimate(build(LOOP.format("s_call_i64 s[30:31], callee") + callee))
    assert (kernel.main.original.cycles.factor_1, kernel.is_partial) == (3 * 32, True)


@pytest.mark.parametrize("placement", ["inline", "trampoline"])
def test_the_released_version_s_output_is_paired(placement):
    released = FIXTURES / "released"
    original, rewritten = (released / name for name in ("reverse.co", f"reverse.{placement}.co"))
    (kernel,) = compare(original.read_bytes(), rewritten.read_bytes())
    assert names(kernel.main.rewritten)[-1] == "s_endpgm"
    assert kernel.main.slowdown.factor_1 > 1


@pytest.mark.parametrize(
    ("other", "cause"), [(".kernel other\ns_endpgm", "other kernels"), ("s_endpgm", "other branches")]
)
def test_an_unrelated_object_is_bad_input(other, cause):
    with pytest.raises(BadInput, match=cause):
        compare(build(LOOP.format("v_nop")), build(other))


@pytest.mark.parametrize("name", ["triton_gemm_fp8", "triton_gemm_fp8_descriptors", "iree_gemm_f16"])
def test_real_loops_keep_their_matrix_work_and_cost_less_under_the_default_policy(name):
    original = (FIXTURES / "loops" / f"{name}.co").read_bytes()
    default, cautious = (
        compare(original, hotswap.rewrite(original, policy=policy).data)[0].main
        for policy in ("compiler", "cautious")
    )
    assert default.rewritten.matrix_cycles == default.original.matrix_cycles > 0
    assert default.slowdown.factor_1 <= 1.25 < cautious.slowdown.factor_1
