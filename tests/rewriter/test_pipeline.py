import contextlib
import json
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rewriter.helpers import BEYOND_REACH, LABEL, SITE, elf, metadata, nops, reads_all_but, rewrite, routes

import hotswap
from support import addresses, build, fixture, manifest, sections, words

KERNEL = f"v_nop\nsite: {SITE}\ns_endpgm"
K128 = "v_wmma_f32_16x16x128_fp8_fp8 v[32:39], v[0:15], v[16:31], v[32:39]"
CLAUSE = "s_clause 0x1\ns_load_b32 s4, s[0:1], 0x0\ns_load_b32 s5, s[0:1], 0x4\ns_endpgm"


@pytest.mark.parametrize("name", [n for n, facts in manifest().items() if facts["processor"] == "gfx1250"])
def test_fixture_is_finished_by_one_rewrite(name):
    first = rewrite(fixture(name))
    assert first.report["counts"] == hotswap.scan(fixture(name)).counts
    assert not hotswap.scan(first.data).needs_rewrite
    second = rewrite(first.data)
    assert (second.changed, second.data) == (False, first.data)


def test_output_does_not_depend_on_what_was_rewritten_before():
    first = rewrite(fixture("gemm_fp8_64")).data
    rewrite(fixture("gemm_fp8_128"), k128="fused")
    rewrite(fixture("gemm_fp8_128"))
    assert rewrite(fixture("gemm_fp8_64")).data == first


def test_rewritten_object_is_marked_a0():
    assert metadata(rewrite(build(KERNEL)).data, ".gfx1250_revision") == {"kernel": "A0"}


def test_mark_is_not_trusted():
    assert rewrite(build(KERNEL, revision="A0")).counts == {"ds-2addr": 1}


def test_object_with_nothing_to_fix_changes_only_in_its_mark():
    result = rewrite(build("s_endpgm"))
    assert (result.data, result.changed) == (build("s_endpgm", revision="A0"), True)
    assert (result.report["sites"], result.report["kernels"]) == ([], [])


@pytest.mark.parametrize("make", [lambda: build("s_endpgm", revision=None), lambda: fixture("data_only")])
def test_object_with_nothing_to_fix_or_mark_comes_back_as_it_was(make):
    result = rewrite(make())
    assert (result.data, result.changed, result.report["counts"]) == (make(), False, {})


def test_disabled_rule_that_matches_warns_and_withholds_the_mark():
    result = rewrite(build(KERNEL), disable=["ds-2addr"])
    assert result.data == build(KERNEL)
    assert [warning.startswith("ds-2addr is disabled") for warning in result.warnings] == [True]


def test_disabled_rule_that_does_not_match_changes_nothing():
    result = rewrite(build(KERNEL), disable=["tensor-mask"])
    assert (sections(result.data), result.warnings) == (sections(rewrite(build(KERNEL)).data), ())


def test_strict_object_is_exempt():
    data = bytearray(build(KERNEL))
    data[48] = 0xEB
    result, found = rewrite(bytes(data)), hotswap.scan(bytes(data))
    assert (result.data, result.report["exempt"]) == (data, True)
    assert (found.exempt, found.needs_rewrite) == (True, False)


@pytest.mark.parametrize("option", ["placement", "k128"])
def test_unknown_choice_is_bad_input(option):
    with pytest.raises(hotswap.BadInput, match=f"{option} must be one of"):
        hotswap.rewrite(build(KERNEL), **{option: "sideways"})


def test_report_lists_each_site():
    site = {"kernel": "kernel", "address": addresses(KERNEL)["site"], "rule": "ds-2addr", "placement": "near"}
    assert json.loads(json.dumps(rewrite(build(KERNEL)).report))["sites"] == [site]


def test_report_says_when_a_site_stays_in_place():
    assert routes(rewrite(build(CLAUSE), policy="cautious")) == ["in-place"]


def test_report_counts_what_each_kernel_gains():
    (kernel,) = rewrite(build(f"{KERNEL}\n.kernel untouched\ns_endpgm"), policy="cautious").report["kernels"]
    assert [kernel[f"added_{what}"] for what in ("instructions", "jumps", "waits")] == [4, 2, 1]


def test_report_gives_registers_before_and_after():
    source = f"{SITE}\n{nops(2)}\n{LABEL}\n{reads_all_but(*range(32, 108))}\ns_endpgm\n{BEYOND_REACH}"
    (kernel,) = rewrite(build(source, sgprs=32, vgprs=16)).report["kernels"]
    assert kernel["registers_before"] == {"sgprs": 32, "vgprs": 16, "waves_on_a_simd": 16}
    assert kernel["registers_after"] == {"sgprs": 34, "vgprs": 16, "waves_on_a_simd": 16}


def test_report_tells_of_changed_rounding_only_where_there_is_some():
    assert [entry["sites"] for entry in rewrite(build(f"{K128}\n{K128}\ns_endpgm")).report["rounding"]] == [2]
    assert rewrite(build(KERNEL)).report["rounding"] == []


PIECES = [
    *(SITE, K128, "v_nop", "s_endpgm", "s_code_end", "s_clause 0x2", "s_trap 2", "s_set_vgpr_msb 0x41"),
    *("s_branch 1", "s_branch -3", "s_cbranch_scc1 2", "s_cbranch_scc1 -5", "s_call_i64 s[4:5], 3"),
    *("s_get_pc_i64 s[4:5]", "s_add_nc_u64 s[4:5], s[4:5], 12", "s_add_pc_i64 8", "s_set_pc_i64 s[4:5]"),
    *("s_swap_pc_i64 s[30:31], s[4:5]", "s_set_pc_i64 s[30:31]", "tensor_load_to_lds s[0:3], s[4:11]"),
    "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE), 0x1000",
]
ROOM = 128  # words


@pytest.fixture(scope="module")
def blanks():
    source = f"{nops(8)}\n.function f\n{nops(ROOM - 8)}"
    return [build(source), build(f"{source}\n{BEYOND_REACH}")], [words(piece) for piece in PIECES]


@settings(max_examples=100)
@given(random=st.randoms(use_true_random=True))
def test_any_code_gives_a_result_or_a_clear_error(blanks, random):
    images, pieces = blanks
    code = []
    for _ in range(random.randrange(1, ROOM // 4)):
        piece = list(random.choice(pieces)) if random.random() < 0.9 else [random.getrandbits(32)]
        if random.random() < 0.1:
            piece[random.randrange(len(piece))] ^= 1 << random.randrange(32)
        code += piece
    data = bytearray(random.choice(images))
    start = elf(bytes(data)).get_section_by_name(".text")["sh_offset"]
    struct.pack_into(f"<{len(code)}I", data, start, *code)
    found = hotswap.scan(bytes(data))
    with contextlib.suppress(hotswap.Refused, hotswap.BadInput):
        assert rewrite(bytes(data)).report["counts"] == found.counts
