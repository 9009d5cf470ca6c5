import re
import subprocess

import pytest
from rewriter.helpers import (
    BEYOND_REACH,
    BODY,
    LABEL,
    S_CODE_END,
    SITE,
    checked,
    elf,
    memory,
    nops,
    reads_all_but,
    rewrite,
    routes,
    symbols,
    with_bss_of,
)

from hotswap.isa import decode
from support import addresses, build, fixture, manifest, words

PENNED = f"{LABEL}\n{SITE}\n{LABEL}"  # cannot take in a neighbour, so it is too small for a far jump
MANY = f".rept 400\n{PENNED}\n{nops(10)}\n{SITE}\n{nops(4)}\n.endr\ns_endpgm"


def names(path):
    return [name for name, _ in path.jumps]


def padded(code, count):
    return f"{code}\ns_endpgm\n.rept {count}\ns_code_end\n.endr"


def test_near_site_becomes_a_branch_and_fill():
    source = f"{SITE}\ns_endpgm"
    result, _ = checked(build(source))
    expected = words(f"s_branch body\ns_nop 0\nback: s_endpgm\nbody: {BODY}\ns_branch back")
    assert list(memory(result.data).values())[: len(expected)] == expected


@pytest.mark.parametrize(("beyond", "route"), [(0, "near"), (1, "far")])
def test_branch_back_is_used_to_its_limit(beyond, route):
    # A body is longer than its site, so the way back always meets its limit before the way out.
    # The branch back spans two v_nop, s_endpgm, the padding, four words of body and itself.
    result, _ = checked(build(padded(f"{SITE}\n{nops(2)}", 32768 - 8 + beyond)))
    assert routes(result) == [route]


@pytest.mark.parametrize(("beyond", "route"), [(0, "near"), (1, "far")])
def test_shared_trampoline_is_near_up_to_the_limit(beyond, route):
    result, path = checked(build(padded(f"{SITE}\n{SITE}\n{nops(2)}", 32768 - 12 + beyond)))
    assert routes(result) == [route] * 2
    assert (names(path) == ["s_branch"] * 2) == (route == "near")


def test_far_sites_do_not_push_a_near_one_out_of_reach():
    source = padded(f".rept 50\n{SITE}\n{nops(20)}\n.endr\n{SITE}\n{nops(2)}", 32768 - 8)
    assert routes(checked(build(source))[0]) == ["far"] * 50 + ["near"]


def test_site_with_no_free_pair_gets_the_near_end_of_the_pool():
    source = padded(f"{SITE}\n{LABEL}\n{reads_all_but()}\n.rept 50\n{SITE}\n{nops(20)}\n.endr", 31550)
    assert routes(checked(build(source))[0])[0] == "near"


def test_neighbouring_sites_share_a_trampoline():
    assert names(checked(build(f"{SITE}\nv_nop\n{SITE}\ns_endpgm"))[1]) == ["s_branch"] * 2


def test_branch_target_parts_neighbouring_sites():
    source = f"s_cbranch_scc1 second\n{SITE}\nsecond: {SITE}\ns_endpgm"
    assert len(checked(build(source))[1].jumps) == 4
    checked(build(source), addresses(source)["second"])


def test_far_site_jumps_both_ways_through_a_pair():
    _, path = checked(build(f"{SITE}\n{nops(2)}\ns_endpgm\n{BEYOND_REACH}"))
    assert names(path) == ["s_get_pc_i64", "s_add_nc_u64", "s_set_pc_i64"] * 2


def test_small_far_sites_share_a_gateway():
    result, path = checked(build(f"{PENNED}\n{PENNED}\n{nops(8)}\ns_endpgm\n{BEYOND_REACH}"))
    gateways = [path.jumps[row + 1] for row, name in enumerate(names(path)) if name == "s_call_i64"]
    assert routes(result) == ["gateway"] * 2
    assert gateways == [gateways[0]] * 2


def test_gateway_does_not_break_up_an_address_computation():
    source = f"""
        s_get_pc_i64 s[4:5]
        here: {nops(8)}
        s_add_nc_u64 s[4:5], s[4:5], {{there - here}}
        s_set_pc_i64 s[4:5]
        there: {PENNED}
        {nops(8)}
        s_endpgm
        {BEYOND_REACH}
    """
    here = addresses(source)["here"]
    assert set(range(here, here + 32, 4)) <= set(checked(build(source))[1].addresses)


def test_gateway_with_no_host_goes_before_the_code():
    data = build(f"{PENNED}\n.rept 12000\n{nops(2)}\n{LABEL}\n.endr\ns_endpgm")
    result, path = checked(data)
    assert routes(result) == ["gateway"]
    assert path.jumps[1][1] < min(memory(data))


@pytest.mark.parametrize(("site", "route"), [(SITE, "far"), (PENNED, "gateway")], ids=["plain", "penned"])
def test_500_kb_kernel_with_no_padding(site, route):
    result, _ = checked(build(f".rept 400\n{site}\n{nops(318)}\n.endr\ns_endpgm"))
    assert len(routes(result)) == 400
    assert set(routes(result)) == {route, "near"}


@pytest.mark.parametrize("size", [1 << 20, (1 << 31) - 100_000, 1 << 31, 5 << 30])
def test_pool_beyond_a_large_bss(size):
    result, path = checked(with_bss_of(build(MANY, bss=8), size))
    assert max(path.addresses) > size
    assert set(routes(result)) == {"far", "gateway"}


def test_pool_that_straddles_2_gib():
    data = build(f"{nops(200)}\n.rept 3000\n{SITE}\n{LABEL}\n.endr\ns_endpgm", bss=8)
    size = (1 << 31) - symbols(data)["bss"]["st_value"] - 136_000
    assert max(checked(with_bss_of(data, size))[1].addresses) > 1 << 31


@pytest.mark.parametrize("source", [f"{SITE}\ns_endpgm", MANY], ids=["grown", "new segment"])
def test_no_data_moves(source):
    data = build(source, data=b"abc", bss=64)
    output = rewrite(data).data
    for name in (".rodata", ".data", ".bss"):
        before, after = (elf(image).get_section_by_name(name) for image in (data, output))
        assert (after["sh_addr"], after.data()) == (before["sh_addr"], before.data())
    before, after = ({n: s["st_value"] for n, s in symbols(image).items()} for image in (data, output))
    assert after == before


def test_pool_ends_in_padding_that_covers_prefetch():
    assert list(memory(rewrite(build(f"{SITE}\ns_endpgm")).data).values())[-96:] == [S_CODE_END] * 96


def test_body_is_named_by_a_local_label_with_no_type():
    data = build(f"{SITE}\ns_endpgm")
    result, path = checked(data)
    (label,) = [s for name, s in symbols(result.data, ".symtab").items() if name.startswith("hotswap")]
    assert (label["st_info"]["bind"], label["st_info"]["type"]) == ("STB_LOCAL", "STT_NOTYPE")
    assert (label["st_value"], label["st_size"]) == (path.addresses[0], 4 * len(words(BODY)) + 4)


@pytest.mark.llvm
def test_llvm_reads_all_generated_code_as_hotswap_does(tmp_path):
    inputs = [fixture(name) for name, facts in manifest().items() if facts["processor"] == "gfx1250"]
    inputs += [with_bss_of(build(MANY, bss=8), size) for size in (1 << 20, 5 << 30)]
    pairs, path = set(), tmp_path / "rewritten.co"
    for data in inputs:
        path.write_bytes(output := rewrite(data).data)
        original = memory(data)
        generated = {address for address, word in memory(output).items() if original.get(address) != word}
        listing = subprocess.check_output(["llvm-objdump-22", "-d", path], text=True) if generated else ""
        labels = {name: int(at, 16) for at, name in re.findall(r"^(\w+) <(.*)>:$", listing, re.MULTILINE)}
        for text, address, encoding in re.findall(r"\t(.*?) *// (\w+):((?: [0-9A-F]{8})+)", listing):
            values = tuple(int(word, 16) for word in encoding.split())
            covered = set(range(int(address, 16), int(address, 16) + 4 * len(values), 4))
            if covered & generated:
                if (target := text.split()[-1]) in labels:
                    text = text.replace(target, str((labels[target] - int(address, 16) - 4) // 4 & 0xFFFF))
                pairs.add((" ".join(re.sub(r"/\*.*?\*/", "", text).split()).replace(" ,", ","), values))
                generated -= covered
        assert not generated
    assert {"s_call_i64", "s_add_nc_u64", "ds_load_b32"} <= {text.split()[0] for text, _ in pairs}
    assert [(text, str(decode(values))) for text, values in pairs if text != str(decode(values))][:5] == []
