"""The hazards that both steppings have, where edits and placement can create them."""

import random
import re
import subprocess

import numpy as np
import pytest
from rewriter.inline_helpers import reported

import hotswap
import support
from hotswap.elf import CodeObject
from hotswap.isa import Vgpr, decode, scan
from hotswap.verifier.fitness.neighbours import Origins, new_hazards
from hotswap.verifier.reading.control import Control
from support.trace import PLACEMENTS, assert_kept, assert_verifies, kernel, lines, rewritten, traces

V_NOP = 0x7E000000
EXP = "v_exp_f32 v7, v2"
# Its offsets do not fit, so the replacement starts by computing an address in v2.
LOAD = "ds_load_2addr_stride64_b64 v[2:5], v6 offset0:128 offset1:129"
PERMUTE = "v_perm_pk16_b4_u4 v[20:21], v22, v23, v[24:25]"
E5M3 = "v_cvt_f32_fp8_e64 v2, v0 clamp"
WMMA = "v_wmma_f32_16x16x64_fp8_bf8 v[0:7], v[8:15], v[32:39], 0"
RETURN = "s_set_pc_i64 s[30:31]"
NEEDS_SLOT = {
    "straight": [EXP, LOAD],
    "scalars between": [EXP, "s_nop 3", "s_mov_b32 s0, 0", LOAD],
    "branch": [EXP, "s_cbranch_scc1 join", "v_mov_b32 v9, 0", "join:", LOAD],
    "loop": ["top:", LOAD, "s_wait_dscnt 0", EXP, "s_cbranch_scc1 top"],
    "call": [EXP, "s_call_i64 s[30:31], f", "s_endpgm", ".function f", LOAD],
    "return": ["s_call_i64 s[30:31], f", LOAD, "s_endpgm", ".function f", EXP, RETURN],
    "generated producer": ["v_rcp_f64 v[2:3], src_flat_scratch_base_lo", "v_mov_b32 v9, v2"],
    "load to LDS": [EXP, "cluster_load_async_to_lds_b32 v7, v1, s[4:5]"],
}


def nop_count(image):
    code_object = CodeObject(image)
    return sum(int((code_object.words(each) == V_NOP).sum()) for each in code_object.code_sections)


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize("source", NEEDS_SLOT.values(), ids=NEEDS_SLOT)
def test_edit_next_to_a_transcendental_gets_one_slot(source, placement):
    output = rewritten(source, placement=placement).data
    assert nop_count(output) == 1
    assert_verifies(kernel(source), output)
    assert hotswap.rewrite(output).data == output


@pytest.mark.parametrize("name", list(NEEDS_SLOT)[:6])
def test_missing_slot_is_rejected(name):
    output = rewritten(NEEDS_SLOT[name], disable=["valu-hazard"]).data
    (failure,) = hotswap.verify(kernel(NEEDS_SLOT[name]), output).failures
    assert "transcendental" in failure.reason


@pytest.mark.parametrize(
    "source",
    [
        [EXP, "v_mov_b32 v9, 0", LOAD],
        ["v_exp_f32 v7, v6", LOAD],
        [EXP, "s_cbranch_scc1 next", "next:", "v_mov_b32 v9, v7", LOAD],
        [EXP, "ds_load_2addr_b32 v[10:11], v6 offset1:1", "v_mov_b32 v9, v7", LOAD],
        [PERMUTE, LOAD],
    ],
)
def test_no_slot_where_the_edit_makes_no_hazard(source):
    output = rewritten(source).data
    assert nop_count(output) == 0
    assert_verifies(kernel(source), output)


def test_hazards_of_the_original_are_left():
    assert_kept([EXP, "v_mov_b32 v9, v7", PERMUTE, "s_nop 0"])


def followers(image):
    """The first word after each permute, in the file."""
    code_object, permute = CodeObject(image), support.words(PERMUTE)[0]
    words = np.concatenate([code_object.words(each) for each in code_object.code_sections])
    code = scan(words, np.zeros(0, np.int64))
    found = np.flatnonzero(words[code.starts[:-1]] == permute)
    return [decode(code.words_of(index + 1)).name for index in found.tolist()]


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ([PERMUTE, WMMA], [WMMA.split()[0]]),
        ([PERMUTE, PERMUTE, WMMA], [PERMUTE.split()[0], WMMA.split()[0]]),
        (["s_cbranch_scc1 join", PERMUTE, "join:", WMMA], ["v_nop"]),
        ([PERMUTE, "v_add_nc_u64 v[0:1], src_flat_scratch_base_lo, v[2:3]"], ["v_nop"]),
    ],
)
def test_permute_keeps_a_follower(source, expected, placement):
    output = rewritten(source, placement=placement, policy="cautious").data  # whose wait edits the WMMA
    assert [name.removesuffix("_e32") for name in followers(output)] == expected
    assert_verifies(kernel(source), output)
    assert hotswap.rewrite(output).data == output


def test_jump_after_a_permute_is_rejected():
    parted = kernel([PERMUTE, "s_branch next", "next:", "v_mov_b32 v9, 0"])
    (failure,) = hotswap.verify(kernel([PERMUTE, "v_mov_b32 v9, 0"]), parted).failures
    assert "must follow" in failure.reason


def test_island_never_follows_a_permute():
    # Three words a pair, so one of the three shifts would put the island between the two.
    pairs = [".rept 10921", PERMUTE, "v_nop", ".endr"]
    for shift in range(3):
        source = ["s_cbranch_execz on", ["s_nop 0"] * shift, "ds_load_2addr_b32 v[2:3], v1 offset1:4"]
        source = [*source, pairs, ["s_nop 0"] * (2 - shift), "on:"]
        result = rewritten(source, placement="inline")
        assert reported(result, "kernel")["added_jumps"] == 2
        assert {name.removesuffix("_e32") for name in followers(result.data)} == {"v_nop"}


@pytest.mark.parametrize(("between", "is_slot"), [("v_nop", False), ("v_mov_b32 v9, v9", True)])
def test_permlane_after_a_compare_needs_a_real_instruction(between, is_slot):
    source = kernel(["v_cmpx_eq_u32 0, v0", between, "v_permlane16_b32 v1, v2, s0, s1"])
    control = Control.of(CodeObject(source))
    unrelated = Origins(len(control.image), [], [])
    assert len(list(new_hazards(control, control, unrelated))) == (not is_slot)
    assert_verifies(source, source)


def as_mir(instruction):
    """An instruction of the same kind, on the same VGPRs, as LLVM's hazard pass reads it."""
    name = instruction.opcode.base
    if not name.startswith("v_"):
        return "S_NOP 0"
    if name == "v_nop":
        return "V_NOP_e32 implicit $exec"
    operands = zip(instruction.opcode.operands, instruction.operands, strict=True)
    vgprs = [(spec.written, f"$vgpr{each.index}") for spec, each in operands if isinstance(each, Vgpr)]
    result = next((register for is_written, register in vgprs if is_written), "$vgpr200")
    sources = [register for is_written, register in vgprs if not is_written] + ["$vgpr201"] * 3
    if name in ("v_exp_f32", "v_rcp_f32", "v_sqrt_f32"):
        return f"{result} = {name.upper()}_e32 {sources[0]}, implicit $mode, implicit $exec"
    return f"{result} = V_OR3_B32_e64 {', '.join(sources[:3])}, implicit $exec"


def llvm_padding(sequences):
    """How many V_NOP LLVM adds to each sequence of instructions."""
    functions = [
        f"---\nname: f{number}\nbody: |\n  bb.0:\n" + "".join(f"    {as_mir(each)}\n" for each in sequence)
        for number, sequence in enumerate(sequences)
    ]
    command = [
        "llc-22",
        "-mtriple=amdgcn",
        "-mcpu=gfx1250",
        "-run-pass",
        "post-RA-hazard-rec",
        "-x",
        "mir",
        "-o",
        "-",
        "-",
    ]
    output = subprocess.run(
        command, input="...\n".join(functions), capture_output=True, text=True, check=True
    )
    padded = re.split(r"^name: .*", output.stdout, flags=re.MULTILINE)[1:]
    return [new.count("V_NOP") - old.count("V_NOP") for old, new in zip(functions, padded, strict=True)]


def straight(image):
    (words,) = traces(image).values()
    code = scan(np.array(words, np.uint32), np.zeros(0, np.int64))
    return [decode(code.words_of(index)) for index in range(len(code))]


def test_padding_in_random_surroundings_is_what_llvm_adds():
    draw = random.Random(12)
    before = [
        f"v_{name}_f32 v{to}, v{source}" for name in ("exp", "rcp") for to, source in ((7, 2), (6, 3), (2, 4))
    ]
    others = ["s_nop 0", "s_mov_b32 s0, 0", "v_mov_b32 v9, 0", "v_mov_b32 v2, v7", "v_sqrt_f32 v3, v2"]
    sites = [LOAD, LOAD, "ds_load_addtid_b32 v2", "ds_store_addtid_b32 v7", E5M3]
    sources = [
        [
            draw.choice(before),
            *draw.sample(others, draw.randrange(2)),
            draw.choice(sites),
            draw.choice(others),
        ]
        for _ in range(40)
    ]
    dirty = llvm_padding([straight(kernel(source)) for source in sources])
    sources = [source for source, count in zip(sources, dirty, strict=True) if not count]
    bare = [straight(rewritten(source, disable=["valu-hazard"]).data) for source in sources]
    padded = [straight(rewritten(source).data) for source in sources]
    added = [len(new) - len(old) for old, new in zip(bare, padded, strict=True)]
    assert added == llvm_padding(bare), lines(sources)
    assert any(added) and not all(added)
    assert not any(llvm_padding(padded))
