"""Small kernels that run on B0, and between them have a site of every rule that rewrites.

Each loads its operands, runs a few instructions, and stores its results. v0 holds the lane's number, v1 and
v2 that times 16 and 4, and s[4:5] the address of the input.
"""

import functools
from typing import NamedTuple

import numpy as np

import hotswap
import support
from hotswap.emulator import launch
from hotswap.isa import Sgpr, Vgpr, encode, op
from support.trace import lines

LANES, ROWS = 32, 8  # a row is four registers
ROW_BYTES = 16 * LANES
STEP_LIMIT = 2000
EDGES = [0, 1, 0x7F, 0xFF, 0x36800000, 0x47E00000, 0x7F800000, 0x7FC00000, 0x80000000, 0xFFFFFFFF]
# Sums of products of these are exact in f32, so a split WMMA must give the same bits.
VALUES = {
    "factor": np.array([0x00, 0x38, 0x3C, 0x40, 0xB8, 0xBC, 0xC0], np.uint8),
    "f32": np.arange(-8, 9, dtype=np.float32),
    "f16": np.arange(-8, 9, dtype=np.float16),
    "inexact f16": np.array([*np.linspace(0.3, 900, 20), -1000.5, -7.77, 65504, -65504, np.inf], np.float16),
    "scale": np.array([126, 127, 128], np.uint8),
    "bits": np.arange(256, dtype=np.uint8),
    "real": np.array([*EDGES, *range(0x34000000, 0x49000000, 0x2C0000)], np.uint32),
}
SETTLE = ["s_wait_loadcnt_dscnt 0", "s_wait_xcnt 0", "s_wait_alu 0"]
EXPERT = "s_setreg_imm32_b32 hwreg(26, 0, 2), 2"
PARTIAL = "s_mov_b32 exec_lo, 0xf0f57ffe"
FLUSH = "s_denorm_mode 0"


class Kernel(NamedTuple):
    body: list
    inputs: tuple = ()  # the first VGPR, the count and the kind of values
    results: tuple = (4, 4)  # the first VGPR and the count
    options: tuple = ()  # for `hotswap.rewrite`, as pairs
    vgprs: int = 32
    padding: int = 32  # words after the code


def _wmma(text, *more, addend="f32", size=8, **options):
    inputs = ((8, size, addend), (24, 16, "factor"), (40, 16, "factor"), (4, 4, "scale"))
    return Kernel([text, ["v_nop"] * 4, *more], inputs, (8, size), vgprs=96, **options)


def _timed(*body):
    start = ["ds_store_b32 v2, v47", SETTLE, EXPERT]
    return _wmma([start, *body])


def _on_bits(*body, **options):
    return Kernel(list(body), ((4, 4, "bits"),), **options)


def _e5m3(*body):
    return Kernel(list(body), ((4, 4, "real"), (8, 4, "bits")))


FILL_LDS = ["ds_store_b128 v1, v[4:7]", "s_wait_dscnt 0"]
READ_LDS = ["s_wait_dscnt 0", "ds_load_b64 v[6:7], v1"]
TENSOR = [
    ["s_mov_b64 s[12:13], 1", "s_mov_b64 s[14:15], s[4:5]", "s_mov_b32 s16, 0x2a5a5"],
    ["s_mov_b32 s17, 0x400000", "s_mov_b32 s18, 0x10000", "s_mov_b32 s19, 0x400000"],
    ["s_mov_b32 s20, 0", "s_mov_b32 s21, 64", "s_mov_b64 s[22:23], 0", "s_load_b32 s2, s[4:5], 0"],
    ["tensor_load_to_lds s[12:15], s[16:23]", "s_wait_tensorcnt 0", "s_wait_kmcnt 0", "ds_load_b32 v4, v2"],
]
RELEASE = ["s_wait_storecnt 0", "global_store_b32 v2, v4, s[6:7] offset:1024 scope:SCOPE_DEV"]
TWO_LOADS = "ds_load_2addr_b32 v[4:5], v2 offset0:1 offset1:6"
K64 = "v_wmma_f32_16x16x64_fp8_fp8 v[8:15], v[24:31], v[40:47], v[8:15]"
UNRELATED = "v_wmma_f32_16x16x32_f16 v[56:63], v[32:39], v[48:55], 0"
B0_TIME = ["s_mov_b32 s3, 0"] * 16
READ_BACK = [SETTLE, ["v_nop"] * 4, "ds_load_b128 v[12:15], v1"]

KERNELS = {
    "k128": _wmma(
        "v_wmma_f32_16x16x128_fp8_bf8 v[8:15], v[24:39], v[40:55], v[8:15]", "v_add_f32 v8, v8, v9"
    ),
    "k128 fused": _wmma(
        "v_wmma_f32_16x16x128_bf8_fp8 v[8:15], v[24:39], v[40:55], 1.0", options=(("k128", "fused"),)
    ),
    "k128 f16": _wmma(
        "v_wmma_f16_16x16x128_fp8_fp8 v[8:11], v[24:39], v[40:55], v[8:11]", addend="f16", size=4
    ),
    "k128 f16 fused": _wmma(
        "v_wmma_f16_16x16x128_bf8_fp8 v[8:11], v[24:39], v[40:55], v[8:11]",
        addend="inexact f16",
        size=4,
        options=(("k128", "fused"),),
    ),
    "m32": _wmma("v_wmma_f32_32x16x128_f4 v[8:23], v[24:39], v[40:47], v[8:23]", size=16),
    "scaled m32": _wmma("v_wmma_scale_f32_32x16x128_f4 v[8:23], v[24:39], v[40:47], 0, v4, v5", size=16),
    "wrap": _wmma("v_wmma_f32_16x16x128_f8f6f4 v[8:15], v[24:39], v[40:55], v[8:15]", "v_mov_b32 v9, v8"),
    # A v_wmma_scale_f32_16x16x128_f8f6f4 with s0 as its unused source, which LLVM does not encode.
    "scale": _wmma(".long 0xcc350000, 0x00020b04, 0xcc330008, 0x04225118"),
    "scale16": _wmma(
        "v_wmma_scale16_f32_16x16x128_f8f6f4 v[8:15], v[24:39], v[40:55], v[8:15], v[4:5], v[6:7]",
        options=(("enable", ("scale16",)),),
    ),
    "hazard": Kernel(
        ["v_wmma_f32_16x16x64_fp8_fp8 v[8:15], v[16:23], v[24:31], 0", "v_nop", "v_mov_b32 v9, v8"],
        ((16, 16, "factor"),),
        (8, 4),
    ),
    # Each of these leaves time enough for B0 alone.
    "pending result": _timed(K64, B0_TIME, "ds_store_b128 v1, v[8:11]", READ_BACK),
    "pending input": _timed(K64, [UNRELATED] * 3, "global_load_b128 v[24:27], v1, s[4:5]"),
    "pending in a loop": _timed(
        ["s_mov_b32 s2, 2", "again: s_sub_co_u32 s2, s2, 1", "ds_load_b32 v47, v2", "s_wait_dscnt 0"],
        [K64, [UNRELATED] * 3, "s_cmp_lg_u32 s2, 0", "s_cbranch_scc1 again"],
    ),
    "banks": Kernel(
        [
            ["s_set_vgpr_msb 0x40", "v_mov_b32 v0, v4", "v_mov_b32 v1, v5", "s_set_vgpr_msb 0x4010"],
            ["ds_store_2addr_b32 v2, v6, v1 offset1:3", "s_wait_dscnt 0", "s_set_vgpr_msb 0x1000", READ_LDS],
        ],
        ((4, 4, "bits"),),
        vgprs=272,
    ),
    "loop": _on_bits(
        [FILL_LDS, "s_mov_b32 s2, 2", "again: s_sub_co_u32 s2, s2, 1", "s_cmp_lg_u32 s2, 0", TWO_LOADS],
        ["s_wait_dscnt 0", "v_add_nc_u32 v6, v6, v5", "s_cbranch_scc1 again"],
    ),
    "stores": _on_bits(FILL_LDS, PARTIAL, "ds_store_2addr_b32 v2, v4, v5 offset1:1", READ_LDS),
    "cautious": _on_bits(FILL_LDS, TWO_LOADS, options=(("policy", "cautious"),)),
    "counted": _on_bits(
        FILL_LDS, TWO_LOADS, "ds_load_b32 v6, v2", "s_wait_dscnt 1", "v_add_nc_u32 v7, v4, v5"
    ),
    "exchange": _on_bits(
        [EXPERT, FILL_LDS, "v_and_b32 v4, 0x3c, v4", "s_wait_alu 0"],
        ["ds_storexchg_2addr_rtn_b32 v[4:5], v4, v6, v7 offset0:2 offset1:1", READ_LDS],
    ),
    "wide offset": _on_bits(
        [
            FLUSH,
            "global_load_b32 v8, v1, s[4:5]",
            "ds_store_2addr_stride64_b64 v1, v[4:5], v[6:7] offset1:200",
        ],
        ["ds_load_2addr_stride64_b64 v[4:7], v1 offset0:200", SETTLE, "v_xor_b32 v4, v4, v8"],
    ),
    "addtid": _on_bits(
        [EXPERT, FLUSH, "s_mov_b32 m0, 0x4ab00", "ds_store_addtid_b32 v4 offset:8"],
        ["s_wait_alu 0", PARTIAL, "ds_load_addtid_b32 v5 offset:12"],
    ),
    "call": _on_bits(
        [FILL_LDS, "s_call_i64 s[30:31], callee", "s_branch after"],
        ["callee:", TWO_LOADS, "s_set_pc_i64 s[30:31]", "after:"],
    ),
    "far": _on_bits(
        FILL_LDS, "s_cmp_eq_u32 0, 0", TWO_LOADS, "s_cselect_b32 s2, 1, 2", "v_mov_b32 v6, s2", padding=33000
    ),
    "tensor": Kernel([TENSOR, "v_mov_b32 v5, s16", "v_mov_b32 v6, s2"]),
    "cluster": Kernel(
        ["s_mov_b32 m0, 1", "cluster_load_b64 v[4:5], v1, s[4:5] offset:16", "v_mov_b32 v6, m0"]
    ),
    "barrier": _on_bits("s_barrier_signal_isfirst -3", "s_barrier_wait -3", "s_cmp_eq_u32 0, 0"),
    "clause": Kernel(
        ["s_clause 1", "global_load_b32 v4, v1, s[4:5]", "global_load_b32 v5, v1, s[4:5] offset:4"],
        options=(("policy", "cautious"),),
    ),
    "mode": _e5m3("s_setreg_imm32_b32 hwreg(1, 0, 8), 5", "s_nop 0", "v_cvt_f32_u32 v4, v8"),
    "e5m3 pair": _e5m3(PARTIAL, "v_cvt_pk_fp8_f32 v4, v5, v6 clamp"),
    "e5m3 stochastic": _e5m3(EXPERT, "v_cvt_sr_fp8_f32 v4, v5, v8 byte_sel:2 clamp", "s_wait_alu 0"),
    "e5m3 widening": _e5m3(FLUSH, "v_cvt_f32_fp8 v4, v8 byte_sel:1 clamp"),
    "scratch base": _on_bits("v_add_nc_u64 v[4:5], src_flat_scratch_base_lo, v[6:7]"),
    "add pc": _on_bits("s_add_pc_i64 4", "v_mov_b32 v4, 0", "v_not_b32 v5, v5"),
    "transcendental": _on_bits(
        FILL_LDS, "v_exp_f32 v8, v4", "ds_load_2addr_stride64_b64 v[4:7], v1 offset0:128 offset1:129"
    ),
    "permute": _on_bits(
        "v_perm_pk16_b4_u4 v[8:9], v4, v5, v[6:7]",
        "v_add_nc_u64 v[4:5], src_flat_scratch_base_lo, v[6:7]",
        "v_mov_b64 v[6:7], v[8:9]",
    ),
    "sleep": _on_bits("s_monitor_sleep 0x8000"),
    "fences": _on_bits("global_inv scope:SCOPE_SE", "s_wait_loadcnt 0", RELEASE),
    "release": _on_bits(RELEASE, options=(("enable", ("release-fences",)),)),
    "opt-in": _on_bits("s_sethalt 0", options=(("enable", ("sethalt", "entry-prologue")),)),
}
# The emulator has no halt, so the original runs with a stand-in.
STAND_INS = {"s_sethalt 0": "s_nop 0"}


def _raw(instruction):
    return ".long " + ", ".join(map(str, encode(instruction)))


def _source(kernel):
    loads, rows = [], dict.fromkeys(VALUES, 0)
    for first, count, kind in kernel.inputs:
        for index in range(first, first + count, 4):
            offset = (list(VALUES).index(kind) * ROWS + rows[kind]) * ROW_BYTES
            loads.append(_raw(op.global_load_b128(Vgpr(index, 4), Vgpr(1), Sgpr(4, 2), offset=offset)))
            rows[kind] += 1
    first, count = kernel.results
    stores = [
        _raw(op.global_store_b128(Vgpr(1), Vgpr(first + 4 * row, 4), Sgpr(6, 2), offset=row * ROW_BYTES))
        for row in range(count // 4)
    ]
    return lines(
        ["s_load_b128 s[4:7], s[0:1], 0", "v_lshlrev_b32 v1, 4, v0", "v_lshlrev_b32 v2, 2, v0"],
        ["s_wait_kmcnt 0", loads, SETTLE, kernel.body, SETTLE, "s_mov_b32 exec_lo, -1", stores, "s_endpgm"],
        [f".rept {kernel.padding}", "s_code_end", ".endr"],
    )


def _build(source, kernel):
    return support.build(source, vgprs=kernel.vgprs, lds=320 << 10, args=("pointer", "pointer"))


@functools.cache
def _input():
    random = np.random.default_rng(0)
    parts = [random.choice(values, ROWS * ROW_BYTES // values.itemsize) for values in VALUES.values()]
    return np.concatenate([part.view(np.uint32) for part in parts])


def run(data, stepping):
    """All the memory that the kernel can reach, afterwards."""
    arrays = [_input().copy(), np.zeros(ROWS * ROW_BYTES // 4, np.uint32)]
    launch(data, "kernel", args=arrays, stepping=stepping, step_limit=STEP_LIMIT)
    return b"".join(array.tobytes() for array in arrays)


class Subject(NamedTuple):
    original: bytes
    rewritten: bytes
    expected: bytes
    rules: set


@functools.cache
def subject(name, placement):
    kernel = KERNELS[name]
    source = _source(kernel)
    original, runnable = (
        _build(source, kernel),
        lines([STAND_INS.get(each, each) for each in source.split("\n")]),
    )
    result = hotswap.rewrite(original, placement=placement, **dict(kernel.options))
    rules = {site["rule"] for site in result.report["sites"]}
    return Subject(original, result.data, run(_build(runnable, kernel), "b0"), rules)
