"""Far sites that have no free pair or no gateway, stubs, and entries that are not aligned."""

import struct

import numpy as np
import pytest
from rewriter.helpers import (
    BEYOND_REACH,
    LABEL,
    SITE,
    checked,
    elf,
    memory,
    nops,
    reads_all_but,
    refusals,
    routes,
    symbols,
    verified,
    with_bss_of,
)

import hotswap
from hotswap.emulator import launch
from support import addresses, build
from support.trace import PLACEMENTS, assert_verifies

END = f"{reads_all_but()}\ns_endpgm"  # keeps every pair live up to here
COMPUTED_JUMP = "s_set_pc_i64 s[4:5]"
PROLOGUE = {"enable": ["entry-prologue"]}
STORE = """
    s_load_b64 s[2:3], s[0:1], 0
    s_wait_kmcnt 0
    v_mov_b32 v0, 0
    v_mov_b32 v1, s6
    global_store_b32 v0, v1, s[2:3]
    s_endpgm
"""


def sites(count):
    return f".rept {count}\n{SITE}\n{LABEL}\n.endr"


def stored(data, stepping):
    output = np.zeros(1, np.uint32)
    launch(data, "kernel", grid=(1, 1, 1), block=32, args=[output], stepping=stepping)
    return int(output[0])


@pytest.mark.parametrize("bss", [8, 1 << 20])
def test_body_with_no_free_pair_goes_before_the_code(bss):
    data = with_bss_of(build(f"{SITE}\n{nops(33000)}\n{END}", data=b"abc", bss=8), bss)
    result, path = checked(data)
    assert routes(result) == ["near"]
    assert min(memory(data)) - 256 == min(memory(result.data)) < path.addresses[0] < min(memory(data))
    file = elf(result.data)
    loads = [segment for segment in file.iter_segments() if segment["p_type"] == "PT_LOAD"]
    assert all((load["p_vaddr"] - load["p_offset"]) % load["p_align"] == 0 for load in loads)
    text = file.get_section_by_name(".text")
    assert text["sh_addr"] % text["sh_addralign"] == 0
    assert list(file.address_offsets(text["sh_addr"])) == [text["sh_offset"]]
    assert file.get_section_by_name(".data").data() == b"abc"


def test_chain_crosses_several_hops_of_code_with_no_padding():
    result, path = checked(build(f"{nops(33000)}\n{sites(50)}\n{nops(70000)}\n{END}"))
    assert routes(result)[0] == "chain"
    assert {name for name, _ in path.jumps} == {"s_branch"}


def test_chains_go_on_within_a_pool_that_is_longer_than_a_hop():
    result, path = checked(build(f"{sites(4500)}\n{nops(25000)}\n{END}"))
    assert "chain" in routes(result)
    assert not path.pairs


def test_run_of_sites_longer_than_a_hop_is_split():
    assert not checked(build(f".rept 7000\n{SITE}\n.endr\n{END}"))[1].pairs


def test_code_with_a_free_pair_makes_room_for_a_body_when_the_pool_is_beyond_any_chain():
    source = f"{nops(34000)}\n{LABEL}\n{SITE}\n{LABEL}\n{reads_all_but()}\n{nops(34000)}\ns_endpgm"
    result, path = checked(with_bss_of(build(source, bss=8), 1 << 20))
    assert routes(result) == ["near"]
    assert path.pairs


def test_prefetch_of_a_site_whose_body_lies_in_its_own_function_verifies():
    source = f"s_prefetch_inst_pc_rel 0, null, 0\n{SITE}\n{END}\n{BEYOND_REACH}"
    data = build(f"{nops(33000)}\n{source}", sized=False)
    result, path = checked(data)
    assert routes(result) == ["near"]
    assert max(path.addresses) < max(memory(data))


def test_many_far_sites_in_an_opaque_function_share_a_gateway():
    data = build(f"s_cbranch_scc0 1\ns_branch 1\n{COMPUTED_JUMP}\n{sites(400)}\n{nops(33000)}\ns_endpgm")
    assert routes(checked(data)[0]) == ["gateway"] * 400


def test_site_amid_a_long_opaque_function_is_refused():
    (site,) = refusals(build(f"{nops(33000)}\n{SITE}\n{nops(33000)}\n{COMPUTED_JUMP}"))
    assert (site.kernel, site.instruction) == ("kernel", SITE)
    assert "a chain of branches" in site.reason


@pytest.mark.parametrize("padding", ["", BEYOND_REACH], ids=["near", "far"])
@pytest.mark.parametrize(
    "start",
    [
        "s_get_pc_i64 s[6:7]",
        "s_call_i64 s[6:7], f",
        "s_cbranch_execnz 1\ns_endpgm\ns_get_pc_i64 s[6:7]",
    ],
    ids=["get_pc", "call", "branch"],
)
def test_prologue_leaves_the_addresses_that_a_first_instruction_gives(start, padding):
    data = build(f"{start}\n{STORE}\n.function f\ns_set_pc_i64 s[6:7]\n{padding}", args=("pointer",))
    result = verified(data, **PROLOGUE)
    assert routes(result) == ["stub"]
    assert hotswap.scan(data, **PROLOGUE).needs_rewrite
    assert not hotswap.scan(result.data, **PROLOGUE).needs_rewrite
    assert stored(result.data, "a0") == stored(data, "b0") != 0


def test_stub_is_refused_where_a_loop_may_need_the_prologue_as_padding():
    source = "loop: s_cbranch_scc1 end\nv_exp_f32 v1, v0\ns_branch loop\nend: s_endpgm"
    (site,) = refusals(build(source), **PROLOGUE)
    assert "depends on its own address" in site.reason
    assert routes(verified(build(source.replace("v_exp_f32", "v_mov_b32")), **PROLOGUE)) == ["stub"]


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize("after", ["", ".kernel other\ns_endpgm"], ids=["last", "followed"])
def test_entry_that_is_not_aligned(placement, after):
    work = f"s_mov_b32 s6, 7\nv_mov_b32 v2, 0\n{sites(30)}\ns_wait_dscnt 0"
    source = f"s_endpgm\n.function entry\n{work}\n{STORE}\n{after}"
    options = {"args": ("pointer",), "lds": 64}
    image = bytearray(data := build(source, **options))
    descriptor = symbols(data)["kernel.kd"]["st_value"]
    (offset,) = elf(data).address_offsets(descriptor)
    struct.pack_into("<q", image, offset + 16, addresses(source, **options)["entry"] - descriptor)
    assert addresses(source, **options)["entry"] % 256
    output = hotswap.rewrite(bytes(image), placement=placement).data
    assert_verifies(bytes(image), output)
    assert stored(output, "a0") == 7


@pytest.mark.parametrize(("plain", "are_kept"), [(8, True), (0, False)])
def test_chain_avoids_clauses_and_removes_them_only_for_lack_of_room(plain, are_kept):
    def clauses(count):
        return f".rept {count}\ns_clause 61\n{nops(62)}\n{nops(plain)}\n.endr"

    data = build(f"{clauses(540)}\n{SITE}\n{clauses(1100)}\n{END}")
    result = hotswap.rewrite(data, placement="trampoline")
    assert "chain" in routes(result)
    assert result.counts.get("clause", 0) == (0 if are_kept else 1640)
    assert_verifies(data, result.data)
    assert not hotswap.scan(result.data).needs_rewrite
