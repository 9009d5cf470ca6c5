"""Work grows in step with the input. It is counted in calls of functions, which no load can change."""

import cProfile

import pytest
from rewriter.helpers import reads_all_but

import hotswap
from support import build, words

SITE = "ds_load_2addr_b32 v[0:1], v2 offset1:1"
WMMA = "v_wmma_f32_16x16x128_fp8_fp8 v[32:39], v[0:15], v[16:31], v[32:39]"
TENSOR_LOAD = "tensor_load_to_lds s[0:3], s[4:11]"
RETURN = "s_set_pc_i64 s[30:31]"
SIZE, FACTOR = 40, 4


def calls_made(data):
    hotswap.rewrite(data)  # Imports, and fills the memos.
    with cProfile.Profile() as profile:
        hotswap.rewrite(data)
    return sum(entry.callcount for entry in profile.getstats())


def repeated(template, count):
    return "\n".join(template.replace("#+1", str(n + 1)).replace("#", str(n)) for n in range(count))


def guarded(code, count):
    return repeated(f"s_cbranch_scc1 past#\n{code}\npast#:", count)


def wmmas_behind_branches(count):
    return f"{guarded(WMMA, count)}\ns_endpgm"


def wmmas_in_expert_mode(count):
    return f"s_setreg_imm32_b32 hwreg(26, 0, 2), 2\n{wmmas_behind_branches(count)}"


def deep_calls(count):
    link = f".function f#\n{SITE}\ns_mov_b64 s[40:41], s[30:31]\ns_call_i64 s[30:31], f#+1\ns_endpgm"
    return f"s_call_i64 s[30:31], f0\ns_endpgm\n{repeated(link, count)}\n.function f{count}\n{RETURN}"


def tail_calls(count):
    link = f".function f#\n{TENSOR_LOAD}\ns_cbranch_scc1 f#+1\n{RETURN}"
    calls = repeated("s_call_i64 s[30:31], f#", count)
    return f"{calls}\ns_endpgm\n{repeated(link, count)}\n.function f{count}\n{RETURN}"


def calls_behind_branches(count):
    return f"{guarded('s_call_i64 s[30:31], f', count)}\ns_endpgm\n.function f\n{SITE}\n{RETURN}"


def callees_whose_address_outlives_them(count):
    call = (
        "s_get_pc_i64 s[0:1]\nat#:\ns_add_nc_u64 s[0:1], s[0:1], {f# - at#}\ns_swap_pc_i64 s[30:31], s[0:1]"
    )
    callees = repeated(f".function f#\n{SITE}\n{RETURN}", count)
    return f"{repeated(call, count)}\ns_endpgm\n{callees}"


def buffer_writes_off_a_ladder(count):
    writes = repeated("write#:\nbuffer_store_b32 v0, off, s[0:3], null\ns_endpgm", count)
    return f"global_inv scope:SCOPE_SE\n{repeated('s_cbranch_scc1 write#', count)}\ns_endpgm\n{writes}"


@pytest.mark.parametrize(
    "shape",
    [
        wmmas_behind_branches,
        wmmas_in_expert_mode,
        deep_calls,
        tail_calls,
        calls_behind_branches,
        callees_whose_address_outlives_them,
        buffer_writes_off_a_ladder,
    ],
)
def test_each_further_site_costs_the_same(shape):
    small, medium, large = (calls_made(build(shape(count))) for count in (SIZE, 2 * SIZE, FACTOR * SIZE))
    assert (large - medium) / (FACTOR - 2) < 1.1 * (medium - small)


def test_callee_that_two_jumps_lead_to_keeps_what_the_first_caller_needs():
    source = f"""
        s_call_i64 s[30:31], first
        {reads_all_but(30, 60)}
        s_call_i64 s[30:31], last
        s_endpgm
        .function first
        s_branch second
        .function second
        s_branch last
        .function last
        {TENSOR_LOAD}
        {RETURN}
    """
    assert words("s_mov_b32 s60, s4")[0].to_bytes(4, "little") in hotswap.rewrite(build(source)).data


def test_thousands_of_callees_are_not_taken_for_data():
    assert hotswap.rewrite(build(callees_whose_address_outlives_them(2100))).counts == {"ds-2addr": 2100}


def test_loop_that_steps_an_address_for_ever_is_soon_given_up():
    source = """
        s_get_pc_i64 s[4:5]
        s_load_b32 s0, s[4:5], 0
        loop:
        s_add_nc_u64 s[4:5], s[4:5], {step}
        s_cbranch_scc1 loop
        s_endpgm
    """
    endless, idle = (calls_made(build(source.format(step=step))) for step in (12, 0))
    assert idle < endless < 30 * idle
