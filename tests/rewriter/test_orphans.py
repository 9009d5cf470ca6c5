import struct

import pytest

import hotswap
from support import addresses, build

SITE = "ds_load_2addr_b32 v[2:3], v0 offset1:8"
ORPHAN = f"orphan:\n{SITE}\ns_set_pc_i64 s[30:31]"
LOAD = "s_load_b64 s[4:5], s[0:1], 0x0\ns_wait_kmcnt 0"


@pytest.mark.parametrize(
    "way_in",
    [
        f"{LOAD}\ns_swap_pc_i64 s[30:31], s[4:5]\ns_endpgm",
        "s_endpgm\n.function thunk\ns_mov_b64 s[30:31], s[4:5]\ns_set_pc_i64 s[30:31]",
    ],
    ids=["call", "jump that looks like a return"],
)
def test_code_that_an_unknown_transfer_may_reach_is_rewritten(way_in):
    result = hotswap.rewrite(build(f"{way_in}\n{ORPHAN}"))
    assert result.counts == {"ds-2addr": 1}
    assert not hotswap.scan(result.data).needs_rewrite


def test_code_that_nothing_can_reach_is_left_alone():
    assert hotswap.scan(build(f"s_endpgm\n{ORPHAN}")).counts == {}


def test_words_that_do_not_read_as_code_are_left_alone_despite_an_unknown_call():
    table = ".long 0xBF851EB8, 0xFFFFFFFF, 0xBFB00000"  # -1.04 looks like s_clause
    assert hotswap.scan(build(f"{LOAD}\ns_swap_pc_i64 s[30:31], s[4:5]\ns_endpgm\n{table}")).counts == {}


def test_exported_label_without_a_type_is_an_entry():
    source = f"s_endpgm\n.function routine global\n{SITE}\ns_endpgm"
    data, place = build(source), struct.pack("<Q", addresses(source)["routine"])
    symbols = [at for at in range(8, len(data), 8) if data[at : at + 8] == place and data[at - 4] == 0x12]
    untyped = bytearray(data)
    for at in symbols:
        untyped[at - 4] = 0x10
    assert symbols
    assert hotswap.scan(bytes(untyped)).counts == {"ds-2addr": 1}


@pytest.mark.parametrize(("vgprs", "is_refused"), [(256, False), (512, True)])
def test_setting_the_rounding_mode_blocks_only_code_with_several_banks(vgprs, is_refused):
    source = (
        "s_setreg_b32 hwreg(HW_REG_WAVE_MODE, 0, 4), s2\nds_store_2addr_b32 v1, v2, v3 offset1:1\ns_endpgm"
    )
    assert bool(hotswap.scan(build(source, vgprs=vgprs)).refused) == is_refused


def test_dead_code_after_a_return_may_move_with_its_function():
    original = build(
        f"s_call_i64 s[30:31], f\ns_endpgm\n.function f\n{SITE}\ns_set_pc_i64 s[30:31]\ns_endpgm"
    )
    assert hotswap.verify(original, hotswap.rewrite(original, placement="inline").data).ok


def test_compiled_function_that_nothing_calls_is_rewritten_and_checked():
    original = build(
        f"s_endpgm\n.function f\ns_set_pc_i64 s[30:31]\ns_wait_loadcnt_dscnt 0\ns_wait_kmcnt 0\n{ORPHAN}"
    )
    result = hotswap.rewrite(original)
    assert result.counts == {"ds-2addr": 1}
    assert hotswap.verify(original, result.data).ok
    assert hotswap.verify(original, original).failures
