import numpy as np
import pytest

from hotswap.emulator.wave import POISON, Fault, NotModelled
from support.lanes import execute, pair, wide

EDGES = [0, 1, 31, 32, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF, 0x800000]
RANDOM = np.random.default_rng(1)
A, B, C = ([*map(int, RANDOM.permutation(EDGES)), *map(int, RANDOM.integers(0, 2**32, 24))] for _ in range(3))
SOURCES = {"v2": A, "v3": B, "v4": C, "v5": A[::-1]}
LANES = range(32)


def signed(value, size=32):
    value %= 1 << size
    return value - (value >> size - 1 << size)


WORDS = {
    "v_sub_nc_u32 v0, v2, v3": lambda a, b, c: a - b,
    "v_sub_nc_u32 v0, v2, v3 clamp": lambda a, b, c: max(a - b, 0),
    "v_add_nc_i32 v0, v2, v3 clamp": lambda a, b, c: sorted([-(2**31), signed(a) + signed(b), 2**31 - 1])[1],
    "v_subrev_nc_u32 v0, -3, v3": lambda a, b, c: b + 3,
    "v_mul_lo_u32 v0, v2, v3": lambda a, b, c: a * b,
    "v_mul_hi_u32 v0, v2, v3": lambda a, b, c: a * b >> 32,
    "v_mul_hi_i32 v0, v2, v3": lambda a, b, c: signed(a) * signed(b) >> 32,
    "v_mad_i32_i24 v0, v2, v3, v4": lambda a, b, c: signed(a, 24) * signed(b, 24) + c,
    "v_mad_u32_u24 v0, v2, v3, v4": lambda a, b, c: a % 2**24 * (b % 2**24) + c,
    "v_med3_i32 v0, v2, v3, v4": lambda *values: sorted(map(signed, values))[1],
    "v_ashrrev_i32 v0, v2, v3": lambda a, b, c: signed(b) >> a % 32,
    "v_add_lshl_u32 v0, v2, v3, v4": lambda a, b, c: a + b << c % 32,
    "v_alignbit_b32 v0, v2, v3, v4": lambda a, b, c: (a * 2**32 + b) >> c % 32,
    "v_bfe_u32 v0, v2, v3, v4": lambda a, b, c: (a >> b % 32) % 2 ** (c % 32),
    "v_bfe_i32 v0, v2, v3, v4": lambda a, b, c: signed(signed(a) >> b % 32, c % 32) if c % 32 else 0,
    "v_bfm_b32 v0, v2, v3": lambda a, b, c: 2 ** (a % 32) - 1 << b % 32,
    "v_bfrev_b32 v0, v2": lambda a, b, c: int(f"{a:032b}"[::-1], 2),
    "v_clz_i32_u32 v0, v2": lambda a, b, c: f"{a:032b}".find("1"),
    "v_ctz_i32_b32 v0, v2": lambda a, b, c: f"{a:032b}"[::-1].find("1"),
    "v_cls_i32 v0, v2": lambda a, b, c: f"{a:032b}".find("0" if a >> 31 else "1"),
    "v_bcnt_u32_b32 v0, v2, v3": lambda a, b, c: a.bit_count() + b,
    "v_bitop3_b32 v0, v2, v3, v4 bitop3:0xca": lambda a, b, c: a & b | ~a & c,
    "v_perm_b32 v0, v2, v3, 0x0d0c0700": lambda a, b, c: 0xFF000000 | a >> 24 << 8 | b & 0xFF,
    "v_perm_b32 v0, v2, v3, 0x0c0c0b08": lambda a, b, c: (a >> 31) * 0xFF00 | (b >> 15 & 1) * 0xFF,
    "v_pk_sub_i16 v0, v2, v3 op_sel:[1,0] op_sel_hi:[0,1]": (
        lambda a, b, c: ((a >> 16) - b) % 2**16 | a - (b >> 16) << 16
    ),
    "v_add_nc_u16 v0, v2, v3 op_sel:[1,0,1]": lambda a, b, c: (a >> 16) + b << 16 | POISON & 0xFFFF,
    "v_ashrrev_i16 v0, v2, v3": lambda a, b, c: (signed(b, 16) >> a % 16) % 2**16 | POISON & 0xFFFF0000,
    "v_dot4_i32_iu8 v0, v2, v3, v4 neg_lo:[1,0,0]": (
        lambda a, b, c: c + sum(signed(a >> n, 8) * (b >> n & 255) for n in (0, 8, 16, 24))
    ),
}

PAIRS = {
    "v_add_nc_u64 v[0:1], v[2:3], v[4:5]": lambda x, y: x + y,
    "v_add_nc_u64 v[0:1], -2, v[4:5]": lambda x, y: y - 2,
    "v_add_nc_u64 v[0:1], 0x123456789a, v[4:5]": lambda x, y: y + 0x123456789A,
    "v_mul_u64 v[0:1], v[2:3], v[4:5]": lambda x, y: x * y,
    "v_min_i64 v[0:1], v[2:3], v[4:5]": lambda x, y: min(signed(x, 64), signed(y, 64)),
    "v_max_u64 v[0:1], v[2:3], v[4:5]": max,
    "v_lshl_add_u64 v[0:1], v[2:3], 3, v[4:5]": lambda x, y: 8 * x + y,
    "v_lshrrev_b64 v[0:1], v2, v[4:5]": lambda x, y: y >> x % 64,
    "v_ashrrev_i64 v[0:1], v2, v[4:5]": lambda x, y: signed(y, 64) >> x % 64,
    "v_mad_nc_u64_u32 v[0:1], v2, v3, v[4:5]": lambda x, y: x % 2**32 * (x >> 32) + y,
    "v_mad_co_i64_i32 v[0:1], null, v2, v3, v[4:5]": lambda x, y: signed(x) * signed(x >> 32) + y,
}


@pytest.mark.parametrize("text", WORDS)
def test_word_results_equal_python_integers(text):
    expected = [WORDS[text](*lane) % 2**32 for lane in zip(A, B, C, strict=True)]
    assert execute(text, **SOURCES).vgprs[0].tolist() == expected


@pytest.mark.parametrize("text", PAIRS)
def test_64_bit_results_equal_python_integers(text):
    expected = [PAIRS[text](A[n] | B[n] << 32, C[n] | A[31 - n] << 32) % 2**64 for n in LANES]
    assert wide(execute(text, **SOURCES)).tolist() == expected


def test_a_borrow_is_read_and_written_for_active_lanes():
    wave = execute("v_sub_co_ci_u32 v0, s0, v2, v3, s0", s0=0x55555555, exec_mask=0xFFFF, v2=A, v3=B)
    differences = [A[n] - B[n] - (n % 2 == 0) for n in range(16)]
    assert wave.vgprs[0].tolist() == [each % 2**32 for each in differences] + [POISON] * 16
    assert wave.sgprs[0] == sum((each < 0) << n for n, each in enumerate(differences))


def test_cmpx_narrows_exec():
    assert execute("v_cmpx_gt_i32 6, v2", exec_mask=0xFFFFFFFE, v2=LANES).sgprs[126] == 0b111110


def test_64_bit_comparison_is_exact():
    assert (
        execute("v_cmp_lt_u64 vcc_lo, v[2:3], v[4:5]", v2=pair(2**63), v4=pair(2**63 + 1)).sgprs[106]
        == 2**32 - 1
    )


def test_mbcnt_counts_the_mask_below_each_lane():
    assert execute("v_mbcnt_lo_u32_b32 v0, -1, 0").vgprs[0].tolist() == list(LANES)


def test_both_halves_of_a_dual_issue_read_before_either_writes():
    wave = execute("v_dual_mov_b32 v2, v3 :: v_dual_mov_b32 v3, v2", **SOURCES)
    assert wave.vgprs[2:4].tolist() == [B, A]


def test_dual_issue_selects_by_its_own_mask():
    text = "v_dual_cndmask_b32 v0, v2, v3, s4 :: v_dual_bitop2_b32 v1, v4, v2 bitop3:0x14"
    wave = execute(text, s4=0xFFFF, **SOURCES)
    assert wave.vgprs[:2].tolist() == [B[:16] + A[16:], [a ^ c for a, c in zip(A, C, strict=True)]]


MOVES = {
    "v_mov_b32 v0, v2 quad_perm:[3,2,1,0]": lambda n: A[n ^ 3],
    "v_mov_b32 v0, v2 row_shr:2": lambda n: A[n - 2] if n % 16 >= 2 else POISON,
    "v_mov_b32 v0, v2 row_shl:1 bound_ctrl:1": lambda n: A[n + 1] if n % 16 < 15 else 0,
    "v_mov_b32 v0, v2 row_xmask:5 row_mask:2 bank_mask:1": lambda n: A[n ^ 5] if 16 <= n < 20 else POISON,
    "v_mov_b32 v0, v2 dpp8:[1,2,3,4,5,6,7,0]": lambda n: A[n // 8 * 8 + (n + 1) % 8],
    "v_permlanex16_b32 v0, v2, s0, s1": lambda n: A[n ^ 17],
    "v_permlane_xor_b32 v0, v2, 20, 32": lambda n: A[n ^ 20],
    "v_writelane_b32 v0, 7, 9": lambda n: 7 if n == 9 else POISON,
    "v_movrels_b32 v0, v2": lambda n: C[n],
}


@pytest.mark.parametrize("text", MOVES)
def test_moves_between_lanes_and_registers(text):
    wave = execute(text, s0=0x67452301, s1=0xEFCDAB89, s125=2, **SOURCES)
    assert wave.vgprs[0].tolist() == [MOVES[text](n) for n in LANES]


@pytest.mark.parametrize(("modifier", "expected"), [("", POISON), ("bound_ctrl:1", 0), ("fi:1", 5)])
def test_dpp_from_an_inactive_lane(modifier, expected):
    assert execute(f"v_mov_b32 v0, v2 row_shr:1 {modifier}", exec_mask=2, v2=5).vgprs[0, 1] == expected


def test_permlane16_swap_exchanges_two_rows():
    wave = execute("v_permlane16_swap_b32 v2, v3", **SOURCES)
    assert wave.vgprs[2:4].tolist() == [A[:16] + B[:16], A[16:] + B[16:]]


def test_swap_exchanges_active_lanes():
    wave = execute("v_swap_b32 v2, v3", exec_mask=0xFF, **SOURCES)
    assert wave.vgprs[2:4].tolist() == [B[:8] + A[8:], A[:8] + B[8:]]


@pytest.mark.parametrize(("exec_mask", "lane"), [(0x0F00, 8), (0, 0)])
def test_readfirstlane_takes_the_lowest_active_lane(exec_mask, lane):
    assert execute("v_readfirstlane_b32 s0, v2", exec_mask=exec_mask, v2=A).sgprs[0] == A[lane]


def test_a_relative_move_past_the_registers_faults():
    with pytest.raises(Fault, match="v1030"):
        execute("v_movreld_b32 v6, v2", s125=1024)


def test_a_modifier_that_is_not_modelled_is_refused():
    with pytest.raises(NotModelled, match="clamp"):
        execute("v_add_nc_u64 v[0:1], v[2:3], v[4:5] clamp")


@pytest.mark.parametrize(
    ("bits", "operands", "table"),
    [
        (4, "v[8:9], v2, v4", lambda a, b, c, d: a << 32 | c),
        (6, "v[8:10], v2, v[4:5]", lambda a, b, c, d: a << 64 | d << 32 | c),
        (8, "v[8:11], v[2:3], v[4:5]", lambda a, b, c, d: b << 96 | a << 64 | d << 32 | c),
    ],
)
def test_nibbles_pick_elements_of_a_table(bits, operands, table):
    wave = execute(f"v_perm_pk16_b{bits}_u4 {operands}, v[6:7]", **SOURCES, v6=B[::-1], v7=C[::-1])
    for lane in LANES:
        elements = table(*(values[lane] for values in SOURCES.values()))
        nibbles = f"{C[31 - lane]:08x}{B[31 - lane]:08x}"[::-1]
        expected = [(elements >> bits * int(nibble, 16)) % 2**bits for nibble in nibbles]
        result = int.from_bytes(wave.vgprs[8:12, lane].tobytes(), "little")
        assert [(result >> bits * place) % 2**bits for place in range(16)] == expected
