import pytest
from rewriter.helpers import BEYOND_REACH, BODY, SITE, nops, verified, walk

from support import build, fixture, words
from support.trace import assert_kept, assert_rewrites

ON = {"enable": ["entry-prologue"]}
THROUGH_KERNARGS = "global_prefetch_b8 v0, s[0:1] scope:SCOPE_SE\nv_nop"
PROLOGUE = "s_mov_b64 s[64:65], 0\nv_nop\nglobal_prefetch_b8 v0, s[64:65] scope:SCOPE_SE"
WORK = "v_add_f32 v1, v0, v0"
LOADS = "s_load_b32 s4, s[0:1], 0\ns_load_b32 s5, s[0:1], 4"


def test_prologue_waits_to_be_enabled():
    assert_kept(WORK)


@pytest.mark.parametrize("known", [PROLOGUE, "global_wb\nv_nop", THROUGH_KERNARGS])
def test_known_prologue_is_left_alone(known):
    assert_kept([known, WORK], **ON)


@pytest.mark.parametrize(
    "start",
    [
        WORK,
        "",
        "v_nop",
        "s_mov_b32 s4, 0",
        "global_wb",
        "global_prefetch_b8 v0, s[0:1] scope:SCOPE_SE",
        f"s_branch on\ns_code_end\non: {WORK}",
    ],
)
def test_prologue_comes_before_whatever_starts_the_kernel(start):
    assert_rewrites(start, [PROLOGUE, start], **ON)


@pytest.mark.parametrize(
    ("site", "replacement"),
    [
        (SITE, BODY),
        (f"s_clause 1\n{LOADS}", f"s_nop 0\n{LOADS}"),
        ("s_add_pc_i64 4\ns_code_end", ""),
        ("s_setreg_b32 hwreg(1, 0, 4), s2", "v_nop\nv_nop\ns_setreg_b32 hwreg(1, 0, 4), s2"),
    ],
)
def test_prologue_comes_before_the_replacement_of_a_site(site, replacement):
    assert_rewrites(site, [PROLOGUE, replacement], **ON)


def test_prologue_is_recognised_after_a_write_of_mode():
    start = ["s_setreg_imm32_b32 hwreg(1, 25, 1), 1", PROLOGUE, WORK]
    assert_rewrites(start, ["v_nop", "v_nop", *start], **ON)


def test_kernel_that_zeroes_the_pair_itself_gets_the_form_that_writes_nothing():
    start = ["s_mov_b64 s[64:65], 0", "v_mov_b32 v1, s64"]
    assert_rewrites(start, [THROUGH_KERNARGS, *start], **ON)


def test_opening_clause_goes_even_when_its_rule_is_off():
    assert_rewrites(["s_clause 1", LOADS], [PROLOGUE, "s_nop 0", LOADS], disable=["clause"], **ON)


def test_loop_at_the_entry_takes_in_the_prologue():
    assert_rewrites(
        ["loop:", WORK, "s_cbranch_scc1 loop"], ["loop:", THROUGH_KERNARGS, WORK, "s_cbranch_scc1 loop"], **ON
    )


def test_prologue_beyond_the_reach_of_a_branch_keeps_the_kernarg_pointer():
    source = f"{LOADS}\n{nops(8)}\ns_endpgm"
    path = walk(verified(build(f"{source}\n{BEYOND_REACH}"), **ON).data)
    assert path.executed == words(f"{PROLOGUE}\n{source}")
    assert path.pairs and 0 not in path.pairs


def test_each_kernel_gets_a_prologue_and_no_function_does():
    source = ".kernel one\ns_endpgm\n.kernel two\ns_endpgm\n.function f global\ns_set_pc_i64 s[30:31]"
    assert verified(build(source), **ON).counts == {"entry-prologue": 2}


@pytest.mark.parametrize("name", ["calls", "globals", "handwritten"])
def test_compiled_kernel_starts_with_the_prologue_once(name):
    assert verified(fixture(name), **ON).counts["entry-prologue"] >= 1


def test_kernel_from_a_newer_compiler_has_its_prologue_already():
    assert "entry-prologue" not in verified(fixture("gemm_fp8_16"), **ON).counts
