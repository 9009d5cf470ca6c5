"""The verifier's work, counted in calls, grows in step with its input, and no size leaves code unchecked."""

import cProfile
from functools import partial

import pytest

import hotswap
import support
from hotswap.elf import CodeObject
from hotswap.verifier.reading import loads
from hotswap.verifier.reading.control import Control
from hotswap.verifier.reading.modes import Settings
from hotswap.verifier.reading.registers import VECTORS, Registers
from support.trace import assert_verifies

SITE = "ds_store_2addr_b32 v1, v0, v0 offset1:32"
TENSOR_LOAD = "tensor_load_to_lds s[0:3], s[4:11]"
CLEAR_MASK = "s_pack_hh_b32_b16 s4, 0, s4"
RETURN = "s_set_pc_i64 s[30:31]"
END = "s_endpgm"


def guarded(count, code):
    """`#` in the code is the number of its copy."""
    return [f"s_cbranch_scc1 past{n}\n{code.replace('#', str(n))}\npast{n}:" for n in range(count)]


def address_of(target):
    return f"s_get_pc_i64 s[48:49]\nhere#: s_add_nc_u64 s[48:49], s[48:49], {{{target} - here#}}"


def calls(count):
    call = f"{address_of('f')}\ns_swap_pc_i64 s[30:31], s[48:49]"
    return [*guarded(count, call), END, ".function f", SITE, RETURN]


def chosen_callees(count):
    return [
        *guarded(count, address_of("f")),
        "s_swap_pc_i64 s[30:31], s[48:49]",
        END,
        ".function f",
        SITE,
        RETURN,
    ]


def tables(count):
    load = f"{address_of('words')}\ns_load_b32 s6, s[48:49], 0\ns_wait_kmcnt 0"
    return [*guarded(count, load), SITE, END, "words: .long 1, 2"]


def tail_calls(count):
    chain = [f".function f{n}\ns_cbranch_scc1 f{n + 1}\n{RETURN}" for n in range(count)]
    callers = [f"s_call_i64 s[30:31], f{n}" for n in range(count)]
    return [*callers, END, *chain, f".function f{count}", SITE, RETURN]


def rewritten(shape):
    def pair(count):
        original = support.build("\n".join(shape(count)))
        return original, hotswap.rewrite(original).data

    return pair


def unchanged(shape):
    return lambda count: [support.build("\n".join(shape(count)))] * 2


SHAPES = {
    "calls": rewritten(calls),
    "chosen callees": rewritten(chosen_callees),
    "tables": rewritten(tables),
    "tail calls": rewritten(tail_calls),
    "scratch": rewritten(lambda count: [*guarded(count, TENSOR_LOAD), "s_cmp_eq_u32 s4, s14", END]),
    "one cleared mask": unchanged(lambda count: [CLEAR_MASK, *guarded(count, TENSOR_LOAD), END]),
}
V7 = 1 << VECTORS + 7
# The code before and after the blocks, and a question to which one of the two is the answer.
QUESTIONS = {
    "live scalar": ("", "s_cmp_eq_u32 s2, 7", lambda registers, index: registers.reader(index, 1 << 2)),
    "live vector": ("", "v_add_f32 v1, v7, v3", lambda registers, index: registers.reader(index, V7)),
    "load in flight": (
        "global_load_b32 v7, v[8:9], off",
        "",
        lambda registers, index: registers.user([index], V7, 1),
    ),
}


def assert_linear(job_of_size):
    """Each further site costs the same. A job is run once beforehand, to fill the caches."""
    counts = []
    for job in map(job_of_size, (10, 20, 40)):
        job()
        with cProfile.Profile() as profile:
            job()
        counts.append(sum(entry.callcount for entry in profile.getstats()))
    small, middle, large = counts
    assert large - middle < 2.1 * (middle - small)


@pytest.mark.parametrize("shape", SHAPES)
def test_verifying_is_linear(shape):
    assert_linear(lambda count: partial(assert_verifies, *SHAPES[shape](count)))


@pytest.mark.parametrize("question", QUESTIONS)
def test_reasons_that_lie_beyond_every_site_are_found_in_linear_work(question):
    before, after, ask = QUESTIONS[question]

    def ask_everywhere(count):
        source = "\n".join([before, *guarded(count, "s_nop 0"), after, END])
        control = Control.of(CodeObject(support.build(source)))
        registers = Registers(control, Settings(control))
        answers = [str(control.image.instruction(ask(registers, at))) for at in control.reachable("s_nop")]
        assert [each.split()[0].removesuffix("_e32") for each in answers] == [
            (before or after).split()[0]
        ] * count

    assert_linear(lambda count: partial(ask_everywhere, count))


@pytest.mark.parametrize("shape", ["calls", "chosen callees"])
def test_paths_without_a_load_use_up_no_steps(shape, monkeypatch):
    """There are enough for one search through the kernel, and far too few for one from each site."""
    monkeypatch.setattr(loads, "OWN_STEPS", 10)
    monkeypatch.setattr(loads, "SHARED_STEPS", 200)
    assert_verifies(*SHAPES[shape](40))


def test_mask_may_be_cleared_any_distance_before_its_load():
    source = f".rept 1500\ns_mov_b32 s20, 0\n.endr\n{TENSOR_LOAD}\n{END}"
    cleared, uncleared = support.build(f"{CLEAR_MASK}\n{source}"), support.build(source)
    assert_verifies(cleared, cleared)
    assert "multicast" in str(hotswap.verify(uncleared, uncleared).failures[0])


def test_link_that_survives_a_tail_call_is_seen_to_be_read():
    """The inner link comes back in s[4:5] from g, which is also called, to a caller that stores it."""
    source = f"""
        s_call_i64 s[30:31], g
        {SITE}
        s_call_i64 s[4:5], f
        v_mov_b64 v[4:5], s[4:5]
        global_store_b64 v[8:9], v[4:5], off
        {END}
        .function f
        s_mov_b64 s[30:31], s[4:5]
        s_branch g
        .function g
        {RETURN}
    """
    original, moved = support.build(source), support.build(source.replace(SITE, f"{SITE}\ns_nop 0"))
    assert any("its link was" in each.reason for each in hotswap.verify(original, moved).failures)
