import pytest

from support.matrix import UNKNOWN_BANKS, switch
from support.trace import assert_refused, assert_rewrites, rewritten

DRAIN = "s_wait_dscnt 0"
PAIR = "ds_load_2addr_b32 v[0:1], v4 offset1:1"
SPLIT = ["ds_load_b32 v0, v4", "ds_load_b32 v1, v4 offset:4", DRAIN]
# Verb, suffix and element size, then the operands of the original and of each half.
FORMS = [
    ("load", "b32", 4, "v[0:1], v8", "v0, v8", "v1, v8"),
    ("load", "b64", 8, "v[0:3], v8", "v[0:1], v8", "v[2:3], v8"),
    ("store", "b32", 4, "v8, v10, v20", "v8, v10", "v8, v20"),
    ("store", "b64", 8, "v8, v[10:11], v[20:21]", "v8, v[10:11]", "v8, v[20:21]"),
    ("storexchg", "rtn_b32", 4, "v[0:1], v8, v10, v20", "v0, v8, v10", "v1, v8, v20"),
    (
        "storexchg",
        "rtn_b64",
        8,
        "v[0:3], v8, v[10:11], v[20:21]",
        "v[0:1], v8, v[10:11]",
        "v[2:3], v8, v[20:21]",
    ),
]


@pytest.mark.parametrize(("stride", "factor"), [("", 1), ("_stride64", 64)])
@pytest.mark.parametrize(("verb", "suffix", "size", "both", "first", "second"), FORMS)
def test_each_form_becomes_two_with_byte_offsets(verb, suffix, size, both, first, second, stride, factor):
    single, unit = f"ds_{verb}_{suffix}", size * factor
    assert_rewrites(
        f"ds_{verb}_2addr{stride}_{suffix} {both} offset0:3 offset1:127",
        [f"{single} {first} offset:{3 * unit}", f"{single} {second} offset:{127 * unit}", DRAIN],
    )


@pytest.mark.parametrize(("address", "order"), [(4, -1), (5, 1)])
def test_b32_half_that_overwrites_the_address_goes_last(address, order):
    halves = [f"ds_load_b32 v4, v{address}", f"ds_load_b32 v5, v{address} offset:4"]
    assert_rewrites(f"ds_load_2addr_b32 v[4:5], v{address} offset1:1", [halves[::order], DRAIN])


@pytest.mark.parametrize(("address", "order"), [(3, 1), (4, -1), (5, -1), (6, 1), (7, 1), (8, 1)])
def test_b64_half_that_overwrites_the_address_goes_last(address, order):
    halves = [f"ds_load_b64 v[4:5], v{address}", f"ds_load_b64 v[6:7], v{address} offset:8"]
    assert_rewrites(f"ds_load_2addr_b64 v[4:7], v{address} offset1:1", [halves[::order], DRAIN])


def test_exchange_that_overwrites_the_second_data_is_reversed():
    after = ["ds_storexchg_rtn_b32 v1, v4, v0 offset:4", "ds_storexchg_rtn_b32 v0, v4, v2", DRAIN]
    assert_rewrites("ds_storexchg_2addr_rtn_b32 v[0:1], v4, v2, v0 offset1:1", after)


def test_crossed_exchange_is_refused():
    assert_refused("ds_storexchg_2addr_rtn_b32 v[0:1], v4, v1, v0 offset1:1", "ds-2addr", "overwrite")


def test_exchange_at_one_address_is_not_reversed():
    assert_refused("ds_storexchg_2addr_rtn_b32 v[0:1], v4, v2, v0", "ds-2addr", "order matters")


def test_offset_past_16_bits_is_refused():
    assert_refused("ds_load_2addr_stride64_b64 v[0:3], v4 offset1:128", "ds-2addr", "65536")


def test_address_in_another_bank_is_not_overwritten():
    mode = "s_set_vgpr_msb 1"
    after = [mode, "ds_load_b32 v4, v4", "ds_load_b32 v5, v4 offset:4", DRAIN]
    assert_rewrites([mode, "ds_load_2addr_b32 v[4:5], v4 offset1:1"], after)


def test_second_data_keeps_its_bank_in_its_new_role():
    mode, second = "s_set_vgpr_msb 0x10", "ds_store_b32 v1, v3 offset:4"
    after = [mode, "ds_store_b32 v1, v2", switch(0x10, 0x14), second, switch(0x14, 0x10), DRAIN]
    assert_rewrites([mode, "ds_store_2addr_b32 v1, v2, v3 offset1:1"], after)


def test_destination_that_crosses_into_the_next_bank():
    mode, second = "s_set_vgpr_msb 0x41", "ds_load_b64 v[0:1], v4 offset:8"
    after = [mode, "ds_load_b64 v[254:255], v4", switch(0x41, 0x81), second, switch(0x81, 0x41), DRAIN]
    assert_rewrites([mode, "ds_load_2addr_b64 v[254:257], v4 offset1:1"], after)


def test_replacement_never_starts_with_a_bank_switch():
    halves = ["ds_load_b64 v[0:1], v254 offset:8", switch(0x40, 0), "ds_load_b64 v[254:255], v254"]
    assert_rewrites(
        "ds_load_2addr_b64 v[254:257], v254 offset1:1", ["s_nop 0", switch(0, 0x40), halves, DRAIN]
    )


def test_load_is_split_in_unknown_banks():
    assert_rewrites([UNKNOWN_BANKS, PAIR], [UNKNOWN_BANKS, SPLIT])


def test_store_is_refused_in_unknown_banks():
    assert_refused([UNKNOWN_BANKS, "ds_store_2addr_b32 v1, v2, v3 offset1:1"], "ds-2addr", "bank mode")


@pytest.mark.parametrize("count", [0, 1])
def test_later_waits_are_left_alone(count):
    later = ["ds_load_b32 v5, v4", f"s_wait_dscnt {count}"]
    assert_rewrites([PAIR, later], [SPLIT, later])


@pytest.mark.parametrize(("operands", "warnings"), [("v2, v3", 1), ("v2, v2", 0), ("v2, v3 offset1:1", 0)])
def test_storing_two_values_at_one_address_draws_a_warning(operands, warnings):
    report = rewritten(f"ds_store_2addr_b32 v1, {operands}").report
    assert sum("equal offsets" in warning for warning in report["warnings"]) == warnings
