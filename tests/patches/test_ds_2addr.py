import numpy as np
import pytest

import hotswap
import support
from support.compare import FINISH, assert_same
from support.matrix import UNKNOWN_BANKS, switch
from support.trace import assert_refused, assert_rewrites, assert_verifies, kernel, lines, rewritten, traces

DRAIN_ALL = ["s_wait_loadcnt_dscnt 0", "s_wait_xcnt 0"]
PAIR = "ds_load_2addr_b32 v[0:1], v4 offset1:1"
SPLIT = ["ds_load_b32 v0, v4", "ds_load_b32 v1, v4 offset:4"]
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
        [f"{single} {first} offset:{3 * unit}", f"{single} {second} offset:{127 * unit}"],
    )


def test_cautious_split_finishes_both_halves():
    assert_rewrites(PAIR, [SPLIT, "s_wait_dscnt 0"], policy="cautious")


@pytest.mark.parametrize("policy", ["compiler", "cautious"])
def test_store_of_one_value_twice_at_one_address_verifies(policy):
    store = "ds_store_2addr_b32 v1, v2, v2"
    assert_verifies(kernel(store), rewritten(store, policy=policy).data)


@pytest.mark.parametrize(("address", "order"), [(4, -1), (5, 1)])
def test_b32_half_that_overwrites_the_address_goes_last(address, order):
    halves = [f"ds_load_b32 v4, v{address}", f"ds_load_b32 v5, v{address} offset:4"]
    assert_rewrites(f"ds_load_2addr_b32 v[4:5], v{address} offset1:1", [halves[::order]])


@pytest.mark.parametrize(("address", "order"), [(3, 1), (4, -1), (5, -1), (6, 1), (7, 1), (8, 1)])
def test_b64_half_that_overwrites_the_address_goes_last(address, order):
    halves = [f"ds_load_b64 v[4:5], v{address}", f"ds_load_b64 v[6:7], v{address} offset:8"]
    assert_rewrites(f"ds_load_2addr_b64 v[4:7], v{address} offset1:1", [halves[::order]])


def test_address_in_another_bank_is_not_overwritten():
    mode = "s_set_vgpr_msb 1"
    after = [mode, "ds_load_b32 v4, v4", "ds_load_b32 v5, v4 offset:4"]
    assert_rewrites([mode, "ds_load_2addr_b32 v[4:5], v4 offset1:1"], after)


def test_second_data_keeps_its_bank_in_its_new_role():
    mode, second = "s_set_vgpr_msb 0x10", "ds_store_b32 v1, v3 offset:4"
    after = [mode, "ds_store_b32 v1, v2", switch(0x10, 0x14), second, switch(0x14, 0x10)]
    assert_rewrites([mode, "ds_store_2addr_b32 v1, v2, v3 offset1:1"], after)


def test_destination_that_crosses_into_the_next_bank():
    mode, second = "s_set_vgpr_msb 0x41", "ds_load_b64 v[0:1], v4 offset:8"
    after = [mode, "ds_load_b64 v[254:255], v4", switch(0x41, 0x81), second, switch(0x81, 0x41)]
    assert_rewrites([mode, "ds_load_2addr_b64 v[254:257], v4 offset1:1"], after)


def test_replacement_never_starts_with_a_bank_switch():
    halves = ["ds_load_b64 v[0:1], v254 offset:8", switch(0x40, 0), "ds_load_b64 v[254:255], v254"]
    assert_rewrites("ds_load_2addr_b64 v[254:257], v254 offset1:1", ["s_nop 0", switch(0, 0x40), halves])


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


@pytest.mark.parametrize("data", ["v2", "v1"], ids=["one way", "crossed"])
def test_exchange_keeps_its_order_and_holds_its_first_result_in_scratch(data):
    halves = [f"ds_storexchg_rtn_b32 v3, v4, {data}", "ds_storexchg_rtn_b32 v1, v4, v0 offset:4"]
    before = ["v_mov_b32 v2, 0", f"ds_storexchg_2addr_rtn_b32 v[0:1], v4, {data}, v0 offset1:1"]
    assert_rewrites(before, [before[0], DRAIN_ALL, halves, "s_wait_dscnt 1", "v_mov_b32 v0, v3"])


def test_load_past_16_bits_computes_its_address_in_its_destination():
    far = ["v_add_nc_u32 v2, 0x10000, v4", "ds_load_b64 v[2:3], v2 offset:512"]
    after = [DRAIN_ALL, "ds_load_b64 v[0:1], v4", far]
    assert_rewrites("ds_load_2addr_stride64_b64 v[0:3], v4 offset1:129", after)


def test_store_past_16_bits_computes_its_address_in_scratch():
    after = ["ds_store_b64 v4, v[0:1]", "v_add_nc_u32 v5, 0x10000, v4", "ds_store_b64 v5, v[2:3]"]
    assert_rewrites("ds_store_2addr_stride64_b64 v4, v[0:1], v[2:3] offset1:128", after)


def crowded(code):
    """A kernel in which every VGPR is live, and that can have no more."""
    reads = [f"v_cmp_eq_u64 vcc_lo, v[{at}:{at + 1}], v[{at + 2}:{at + 3}]" for at in range(0, 128, 4)]
    return support.build(lines(code, reads, "s_endpgm"), vgprs=128, max_workgroup=1024)


def test_store_past_16_bits_with_no_scratch_raises_its_address_and_lowers_it_again():
    original = crowded("ds_store_2addr_stride64_b64 v4, v[0:1], v[2:3] offset1:128")
    far = ["v_add_nc_u32 v4, 0x10000, v4", "ds_store_b64 v4, v[2:3]", "v_subrev_nc_u32 v4, 0x10000, v4"]
    output = hotswap.rewrite(original).data
    assert traces(output) == traces(crowded(["ds_store_b64 v4, v[0:1]", "s_wait_xcnt 0", far]))
    assert_verifies(original, output)


@pytest.mark.parametrize("policy", ["compiler", "cautious"])
@pytest.mark.parametrize("mode", [[], "s_setreg_imm32_b32 hwreg(26, 0, 2), 2"], ids=["plain", "expert"])
def test_address_that_is_restored_though_nothing_reads_it_verifies(mode, policy):
    original = crowded(
        [mode, "ds_store_2addr_stride64_b64 v4, v[0:1], v[2:3] offset1:128", "v_mov_b32 v4, 0"]
    )
    assert_verifies(original, hotswap.rewrite(original, policy=policy).data)


def test_store_of_its_own_address_past_16_bits_with_no_scratch_is_refused():
    with pytest.raises(hotswap.Refused, match="scratch VGPR"):
        hotswap.rewrite(crowded("ds_store_2addr_stride64_b64 v2, v[0:1], v[2:3] offset1:128"))


@pytest.mark.parametrize(
    ("access", "offsets"),
    [
        ("storexchg_2addr_rtn_b64 v[0:3], v8, v[2:3], v[0:1]", (0, 1)),
        ("storexchg_2addr_rtn_b64 v[0:3], v8, v[4:5], v[0:1]", (1, 0)),
        ("storexchg_2addr_rtn_b64 v[8:11], v8, v[4:5], v[6:7]", (3, 3)),
        ("storexchg_2addr_stride64_rtn_b64 v[0:3], v8, v[0:1], v[2:3]", (128, 255)),
        ("storexchg_2addr_stride64_rtn_b64 v[8:11], v8, v[10:11], v[8:9]", (200, 130)),
        ("load_2addr_stride64_b64 v[8:11], v8", (255, 128)),
        ("load_2addr_stride64_b64 v[6:9], v8", (128, 1)),
        ("store_2addr_stride64_b64 v8, v[8:9], v[0:1]", (255, 128)),
    ],
)
@pytest.mark.parametrize("bank", [0, 1])
def test_hard_cases_run_the_same(access, offsets, bank):
    def at_both(instruction):
        unit = 512 if "stride64" in access else 8
        return [
            [
                FINISH,
                f"v_add_nc_u32 v13, {offset * unit}, v12",
                FINISH,
                instruction.format(f"v[{at}:{at + 1}]"),
            ]
            for at, offset in zip((14, 16), offsets, strict=True)
        ]

    site = f"ds_{access} offset0:{offsets[0]} offset1:{offsets[1]}"
    body = [at_both("ds_store_b64 v13, {}"), site, at_both("ds_load_b64 {}, v13")]
    vgprs = {256 * bank + at: 8 * np.arange(32) if at in (8, 12) else None for at in range(18)}
    assert_same(body, vgprs, banks=0x55 * bank, lds=132 << 10)
