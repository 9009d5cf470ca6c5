import struct

import pytest
from rewriter.helpers import SITE, checked, elf, memory, nops, refusals, rewrite, routes, same_but_split, walk

import hotswap
from support import addresses, build, words

RETURN = "s_set_pc_i64 s[30:31]"
LLVM_JUMP = "s_get_pc_i64 s[4:5]\nhere: s_add_nc_u64 s[4:5], s[4:5], {there - here}\ns_set_pc_i64 s[4:5]"
TENSILE_JUMP = """
    s_get_pc_i64 s[4:5]
here:
    s_add_co_i32 s6, {there - here - 4}, 4
    s_add_co_u32 s4, s4, s6
    s_add_co_ci_u32 s5, s5, 0
    s_set_pc_i64 s[4:5]
"""
TENSILE_JUMP_BACK = """
    s_get_pc_i64 s[4:5]
here:
    s_add_co_i32 s6, {there - here - 4}, 4
    s_abs_i32 s6, s6
    s_sub_co_u32 s4, s4, s6
    s_sub_co_ci_u32 s5, s5, 0
    s_set_pc_i64 s[4:5]
"""
CALL = (
    "s_get_pc_i64 s[4:5]\nhere: s_add_nc_u64 s[4:5], s[4:5], {there - here}\ns_swap_pc_i64 s[30:31], s[4:5]"
)
LONG_LITERAL_PREFIX = 0xBE8000FF  # s_mov_b32 s0, with the next word as its literal


def changed_sites(source, *labels, **options):
    data, at = build(source, **options), addresses(source, **options)
    before, after = memory(data), memory(rewrite(data).data)
    return [label for label in labels if before[at[label]] != after[at[label]]]


@pytest.mark.parametrize("jump", [LLVM_JUMP, TENSILE_JUMP], ids=["llvm", "tensile"])
def test_long_branch_reaches_its_target_and_skips_the_rest(jump):
    source = f"{jump}\nskipped: {SITE}\nthere: {SITE}\ns_endpgm"
    assert changed_sites(source, "skipped", "there") == ["there"]


@pytest.mark.parametrize("jump", [LLVM_JUMP, TENSILE_JUMP_BACK], ids=["llvm", "tensile"])
def test_long_branch_reaches_backwards(jump):
    source = f"s_branch start\nskipped: {SITE}\nthere: {SITE}\ns_endpgm\nstart:\n{jump}"
    assert changed_sites(source, "skipped", "there") == ["there"]


def test_data_after_the_end_of_a_kernel_is_left_alone():
    assert changed_sites(f"site: {SITE}\ns_endpgm\ntable: {SITE}", "site", "table") == ["site"]


def test_data_that_code_loads_from_is_left_alone():
    source = f"""
        s_get_pc_i64 s[4:5]
        here: s_add_nc_u64 s[4:5], s[4:5], {{table - here}}
        s_load_b64 s[6:7], s[4:5], 0x0
        s_endpgm
        table: {SITE}
    """
    assert changed_sites(source, "table") == []


def test_branch_over_data_puts_decoding_back_in_step():
    checked(build(f"s_branch over\n.long {LONG_LITERAL_PREFIX}\nover: {SITE}\ns_endpgm"))


def test_overlapping_instruction_streams_are_refused():
    source = f"s_cbranch_scc1 inside\nouter: .long {LONG_LITERAL_PREFIX}\ninside: {SITE}\ns_endpgm"
    (site,) = refusals(build(source))
    assert (site.kernel, site.address) == ("kernel", addresses(source)["outer"])
    assert "middle of this instruction" in site.reason


@pytest.mark.parametrize("options", [{"strip": True}, {"sized": False}, {"metadata": False}], ids=str)
def test_callee_is_found_with_little_description(options):
    source = f"{CALL}\nsite: {SITE}\ns_endpgm\n.function there\n{SITE}\n{RETURN}"
    assert changed_sites(source, "site", "there", **options) == ["site", "there"]


def test_site_belongs_to_the_nearest_symbol_before_it():
    source = f".kernel a\n{SITE}\ns_endpgm\n.kernel b\n{SITE}\n{SITE}\ns_endpgm"
    assert hotswap.scan(build(source, sized=False)).kernels == {"a": {"ds-2addr": 1}, "b": {"ds-2addr": 2}}


def test_function_pointer_reaches_a_function_with_no_symbol():
    source = f"s_endpgm\n.function target\n{SITE}\n{RETURN}\n.pointer target"
    checked(build(source, strip=True), addresses(source, strip=True)["target"])


@pytest.mark.parametrize("way_in", [CALL, "s_call_i64 s[30:31], there", ".pointer there"])
def test_call_target_between_two_sites_stays_an_entry_point(way_in):
    source = f"{way_in}\ns_endpgm\n.function pair\n{SITE}\nthere: {SITE}\n{RETURN}"
    for entry in ("pair", "there"):
        checked(build(source), addresses(source)[entry])


@pytest.mark.parametrize("transfer", ["s_set_pc_i64 s[4:5]", "s_swap_pc_i64 s[30:31], s[4:5]"])
def test_indirect_transfer_does_not_hinder_another_function(transfer):
    source = f".kernel wild\n{transfer}\ns_endpgm\n.kernel kernel\n{SITE}\n{SITE}\ns_endpgm\ntable: {SITE}"
    result, path = checked(build(source))
    assert (result.counts, len(path.jumps)) == ({"ds-2addr": 2}, 2)


@pytest.mark.parametrize(("pair", "jumps"), [("s[48:49]", 2), ("s[40:41]", 4)])
def test_call_hinders_its_own_function_only_if_the_link_is_in_a_pair_that_is_not_saved(pair, jumps):
    call = f"s_mov_b64 {pair}, s[30:31]\ns_swap_pc_i64 s[30:31], s[4:5]\ns_mov_b64 s[30:31], {pair}"
    source = f"s_endpgm\n.function f\n{call}\n{SITE}\n{SITE}\n{RETURN}"
    assert len(checked(build(source), addresses(source)["f"])[1].jumps) == jumps


def test_computed_jump_makes_each_instruction_of_its_function_an_entry_point():
    source = f"s_set_pc_i64 s[4:5]\nfirst: {SITE}\nsecond: {SITE}\ns_endpgm"
    for entry in ("first", "second"):
        checked(build(source), addresses(source)[entry])


def test_call_whose_address_is_worked_out_in_another_block_still_finds_its_callee():
    source = CALL.replace("here:", "here: s_cbranch_scc1 0\n") + f"\ns_endpgm\nthere: {SITE}\n{RETURN}"
    assert changed_sites(source, "there") == ["there"]


@pytest.mark.parametrize("branch", ["s_cbranch_scc1 30000", "s_cbranch_scc1 -30000"])
def test_branch_out_of_the_code_is_kept(branch):
    checked(build(f"{branch}\n{SITE}\ns_endpgm"))


def test_site_may_be_the_last_instruction():
    result = rewrite(build(SITE))
    assert routes(result) == ["near"]
    assert not hotswap.scan(result.data).needs_rewrite


def test_object_with_functions_and_no_kernels_is_rewritten():
    checked(build(f".function f global\n{SITE}\n{RETURN}"), "f")


def test_sites_in_a_second_code_section_are_rewritten():
    source = f"{SITE}\ns_endpgm\nsecond: {SITE}\ns_endpgm\n.pointer second"
    data, at = bytearray(build(source, sized=False)), addresses(source, sized=False)
    file, cut = elf(bytes(data)), at["second"] - at["kernel"]
    first, second = (file["e_shoff"] + 64 * file.get_section_index(n) for n in (".text", ".relro_padding"))
    text = file.get_section_by_name(".text")
    struct.pack_into("<Q", data, first + 32, cut)
    struct.pack_into("<IQQQQ", data, second + 4, 1, 6, at["second"], text["sh_offset"] + cut, cut)
    for entry in ("kernel", "second"):
        checked(bytes(data), at[entry])


def test_two_thousand_small_functions_each_keep_their_meaning():
    calls = "\n".join(f"s_call_i64 s[30:31], f{n}" for n in range(2000))
    functions = "\n".join(f".function f{n}\n{nops(5)}\n{SITE}\n{RETURN}" for n in range(2000))
    data = build(f"{calls}\ns_endpgm\n{functions}")
    result = rewrite(data)
    assert result.counts == {"ds-2addr": 2000}
    assert 30 in same_but_split(data, result.data).pairs
    assert walk(result.data).executed[-1:] == words("s_endpgm")
