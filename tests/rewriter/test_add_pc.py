import subprocess

import numpy as np
import pytest
from rewriter.helpers import (
    BEYOND_REACH,
    LABEL,
    SITE,
    memory,
    nops,
    reads_all_but,
    refusals,
    routes,
    verified,
    walk,
)

import hotswap
from hotswap.emulator import launch
from support import addresses, build, words

STORE = """
    s_load_b64 s[2:3], s[0:1], 0
    s_wait_kmcnt 0
    v_mov_b32 v1, s8
    global_store_b32 v0, v1, s[2:3] scale_offset
    s_endpgm
"""
LOOP = r"""
    #define TEN(text) text text text text text text text text text text
    kernel void loop(global volatile int *counter, int rounds) {
        for (int round = 0; round < rounds; round++) {
            *counter += round;
            __asm__ volatile(TEN(TEN("s_nop 0\n")));
        }
    }
"""
GAPS = {"short": "s_code_end", "long": BEYOND_REACH}


def jump(target, literal="lit64"):
    return f"s_add_pc_i64 {literal}({{{target} - from_{target}}})\nfrom_{target}:"


def stored(data, stepping):
    output = np.zeros(32, np.uint32)
    launch(data, "kernel", block=32, args=[output], stepping=stepping)
    return set(output.tolist())


@pytest.mark.parametrize("gap", GAPS.values(), ids=GAPS)
@pytest.mark.parametrize("literal", ["lit", "lit64"])
@pytest.mark.parametrize("room", ["", LABEL], ids=["roomy", "penned"])
def test_jumps_forwards_and_backwards_compute_the_same(gap, literal, room):
    source = f"""
        s_mov_b32 s8, 1
        {nops(12)}
        {room}
        {jump("far", literal)}
        back: s_mul_i32 s8, s8, 5
        {STORE}
        {gap}
        far: s_add_co_i32 s8, s8, 2
        {nops(12)}
        {room}
        {jump("back")}
    """
    data = build(source, args=("pointer",))
    result = verified(data)
    assert result.counts == {"add-pc": 2}
    assert stored(data, "b0") == stored(result.data, "a0") == {15}


def test_jump_within_reach_becomes_a_branch_in_place():
    result = verified(build(f"{jump('end')}\ns_code_end\nend: s_endpgm"))
    expected = words("s_branch end\ns_nop 0\ns_nop 0\ns_code_end\nend: s_endpgm")
    assert (list(memory(result.data).values()), routes(result)) == (expected, ["in-place"])


@pytest.mark.parametrize(
    "source",
    ["s_add_pc_i64 4\ns_code_end\nend: s_endpgm", "s_branch 1\nend: s_endpgm\ns_add_pc_i64 -8"],
    ids=["forwards", "backwards"],
)
def test_inline_constant_is_a_signed_distance(source):
    assert walk(verified(build(source)).data).addresses == [addresses(source)["end"]]


def test_long_jump_shares_a_trampoline_with_the_site_before_it():
    source = f"{SITE}\n{jump('end')}\n{BEYOND_REACH}\nend: s_endpgm"
    assert walk(verified(build(source)).data).addresses[-1] == addresses(source)["end"]


def test_long_jump_keeps_the_registers_that_its_target_reads():
    source = f"v_nop\nv_nop\n{jump('end')}\n{BEYOND_REACH}\nend: {reads_all_but(40)}\ns_endpgm"
    assert walk(verified(build(source, sgprs=108)).data).pairs == {40}


def test_long_jump_with_no_free_pair_hops_to_its_target():
    source = f"{jump('end')}\n{BEYOND_REACH}\nend: {reads_all_but()}\ns_endpgm"
    path = walk(verified(build(source)).data)
    assert (path.addresses[0], path.pairs) == (addresses(source)["end"], set())


@pytest.mark.parametrize("operand", ["s[4:5]", "0x100000"], ids=["register", "out of the code"])
def test_jump_to_an_unknown_place_is_refused(operand):
    (site,) = refusals(build(f"s_add_pc_i64 {operand}\ns_endpgm"))
    assert (site.rule, site.instruction) == ("add-pc", f"s_add_pc_i64 {operand}")


@pytest.mark.llvm
def test_long_branches_of_llvm_are_replaced(tmp_path):
    source, output = tmp_path / "loop.cl", tmp_path / "loop.co"
    source.write_text(LOOP)
    options = ["-target", "amdgcn-amd-amdhsa", "-mcpu=gfx1250", "-nogpulib", "-O1"]
    subprocess.run(
        ["clang-22", *options, "-mllvm", "-amdgpu-s-branch-bits=5", source, "-o", output], check=True
    )
    data = output.read_bytes()
    assert hotswap.scan(data).counts["add-pc"] >= 2
    counter = np.zeros(1, np.int32)
    launch(verified(data).data, "loop", block=1, args=[counter, 5], stepping="a0")
    assert counter[0] == sum(range(5))
