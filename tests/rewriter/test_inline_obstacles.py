"""Functions that cannot be laid out afresh get trampolines, and the others in the object do not."""

import pytest
from rewriter.helpers import BEYOND_REACH, LABEL, SITE, routes
from rewriter.inline_helpers import (
    FINISH,
    LAST,
    POLICY,
    RETURN,
    START,
    add,
    address_of,
    build,
    call,
    has_moved,
    kernel,
    outgrown,
    repeat,
    reported,
    rewritten,
)

import hotswap

FAR = [".function gap", "s_endpgm", BEYOND_REACH]
OBSTACLES = {
    "computed jump": kernel("stuck", SITE, "s_cbranch_execnz on", "s_set_pc_i64 s[8:9]", "on:"),
    "branches out of the object's code": kernel("stuck", SITE, "s_cbranch_execz 30000"),
    "unknown instruction": kernel("stuck", SITE, "s_cbranch_execnz on", ".long 0xbfff0000", "on:"),
    "may be data": [kernel("stuck", SITE), ".long 0x12345678, 0xffffffff"],
    "runs on into the next": [".kernel stuck", START, SITE, ".function next", FINISH],
    "points into the middle": [".pointer middle", kernel("stuck", SITE, "middle:")],
    "code reads from it": kernel("stuck", SITE, address_of("stuck", "a"), "s_load_b32 s6, s[4:5], 0"),
    "has another use": kernel(
        "stuck", SITE, address_of("stuck", "a"), "s_prefetch_inst s[4:5], 0, null, 1", "v_mov_b32 v4, s4"
    ),
    "reads its own address": kernel("stuck", SITE, "s_get_pc_i64 null"),
    "to another function would be out of range": [outgrown("stuck", "s_cbranch_execz gap"), FAR],
    "prefetch would be out of reach": kernel(
        "stuck",
        "s_prefetch_data_pc_rel -0x7ffff0, null, 1",
        "s_prefetch_data_pc_rel 0x7ffff0, null, 1",
        repeat(22, SITE),
    ),
}


def obstructed(reason):
    return build(outgrown("free", add(1)), OBSTACLES[reason], LAST)


@pytest.mark.parametrize("reason", OBSTACLES)
def test_obstacle_gives_trampolines_to_its_function_alone(reason):
    result = rewritten(obstructed(reason), {"free": 1, "stuck": 0}, placement="auto")
    assert [reported(result, name)["placement"] for name in ("free", "stuck")] == ["inline", "trampoline"]
    assert reason in reported(result, "stuck")["why_not_inline"]
    assert not has_moved(result, "stuck")


@pytest.mark.parametrize("reason", OBSTACLES)
def test_inline_placement_refuses_with_the_obstacle(reason):
    with pytest.raises(hotswap.Refused) as refused:
        hotswap.rewrite(obstructed(reason), placement="inline", policy=POLICY)
    assert {(site.kernel, reason in site.reason) for site in refused.value.sites} == {("stuck", True)}


def test_function_too_small_for_a_far_jump_gets_a_trampoline():
    small = [".function f", SITE, RETURN, ".function g", RETURN]
    near = kernel("main", "s_call_i64 s[30:31], f", add(1))
    stuck = [OBSTACLES["points into the middle"][0], kernel("stuck", "middle:", repeat(30, SITE))]
    result = rewritten(build(near, small, stuck, outgrown("free"), FAR), {"main": 1}, placement="auto")
    assert "no jump fits" in reported(result, "f")["why_not_inline"]
    assert reported(result, "free")["placement"] == "inline"


def test_exported_function_of_a_stripped_object_does_not_move():
    functions = [".function f global", SITE, add(1), RETURN, ".function g global", RETURN]
    data = build(outgrown("main", call("f", "a")), functions, LAST, strip=True)
    result = rewritten(data, {"main": 1}, placement="auto")
    assert "no symbol table" in reported(result, "f")["why_not_inline"]
    assert has_moved(result, "main")


def test_code_before_the_first_symbol_does_not_move():
    data = build(".function f", SITE, add(1), RETURN, outgrown("main", call("f", "a")), strip=True)
    reasons = [each["why_not_inline"] for each in rewritten(data, {"main": 1}, "auto").report["kernels"]]
    assert reasons == ["no symbol says where it starts", None]


def penned(*code):
    """Sites that cannot take in a neighbour, and others whose windows have room for a gateway."""
    return repeat(4, LABEL, SITE, LABEL, repeat(10, "v_nop"), SITE, repeat(4, "v_nop"), *code)


def test_gateways_work_beside_moved_kernels():
    stuck = [".pointer middle", kernel("stuck", "middle:", penned(add(1)))]
    data = build(outgrown("before", add(1)), stuck, outgrown("after", add(2)), FAR)
    result = rewritten(data, {"before": 1, "stuck": 4, "after": 2}, placement="auto")
    assert {"gateway", "inline"} <= set(routes(result))


@pytest.mark.parametrize("gap", ["", FAR], ids=["near", "far"])
def test_object_that_has_trampolines_can_be_rewritten_again(gap):
    data = build(kernel("first", penned(add(1))), kernel("second", add(2)), LAST, gap)
    trampolined = hotswap.rewrite(data, placement="trampoline").data
    result = rewritten(trampolined, {"first": 4, "second": 2}, placement="auto", enable=["entry-prologue"])
    assert [reported(result, name)["placement"] for name in ("first", "second")] == ["trampoline", "inline"]


def test_object_that_is_inline_can_be_rewritten_again():
    functions = [".function f", SITE, add(1), RETURN, ".function g", RETURN]
    once = hotswap.rewrite(
        build(outgrown("main", "s_call_i64 s[30:31], f"), functions, LAST), policy=POLICY
    ).data
    rewritten(once, {"main": 1, "last": 9}, enable=["entry-prologue"])
