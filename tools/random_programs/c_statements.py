"""The statements of a C program, other than control flow and calls.

In a template, $x, $y and $z are variables, $slot is a row of LDS, $byte is 0 to 3, $bit is 0 or 1 and $number
is any. `p` points to the lane's column of LDS, and `o` to the array. To cover another rule, add a template.
"""

from random_programs.program import FAR_BYTES

LDS_ROWS = 8

PRELUDE = """\
#define LDS __attribute__((address_space(3)))
#define GLOBAL __attribute__((address_space(1)))
#define NOINLINE __attribute__((noinline))
#define VECTOR(type, count) type __attribute__((ext_vector_type(count)))
#define BITS(x) __builtin_bit_cast(u, x)
#define AMD(name) __builtin_amdgcn_##name
#define UNIFORM(x) ((u)AMD(readfirstlane)(x))
/* Signed powers of two, so that sums of products are exact in any order. */
#define FACTORS(count, x) ((VECTOR(int, count))(int)((x) & 0x88888888 | 0x30303030))
#define SCALES(x) ((x) & 0x01010101 | 0x7e7e7e7e)
/* Where the object is loaded must not show in the result. */
#define OFFSET(f) ((u)((unsigned long)(f) - (unsigned long)constants))
typedef unsigned u;
typedef u (*function)(GLOBAL u *, LDS u *, u, u, int);
static LDS u lds[512] __attribute__((loader_uninitialized, aligned(16)));
NOINLINE static void bump(u *x) { *x = *x * 3 + 1; }
"""

# Right under any EXEC.
ANYWHERE = {
    "arithmetic": [
        "$x = $y * $z + $number;",
        "$x ^= $y >> ($z & 15) | $z << 7;",
        "$x += $y / ($z | 1);",
        "$x += (unsigned long)$y * $z >> 29;",
        "$x += __builtin_popcount($y) + __builtin_clz($z | 1);",
    ],
    "table": ["$x += constants[$y & 7];", "$x ^= constants[UNIFORM($y) & 7];"],
    "lds": [
        "p[32 * $slot] = $x; p[32 * $slot + 32] = $y;",
        "$x += p[32 * $slot] ^ p[32 * $slot + 64];",
        "$x += p[32 * ($y & 3)] - p[32 * ($y & 3) + 128];",
        "$x ^= AMD(ds_bpermute)($y & 124, $z);",
    ],
    "two-address": [
        '__asm__ volatile("ds_store_2addr_b32 %0, %1, %2 offset0:32*$slot offset1:224\\ns_wait_dscnt 0"'
        ' :: "v"(p), "v"($x), "v"($y) : "memory");',
        '{ VECTOR(u, 2) r; __asm__ volatile("ds_storexchg_2addr_rtn_b32 %0, %1, %2, %3 offset1:32+32*$slot'
        '\\ns_wait_dscnt 0" : "=v"(r) : "v"(p), "v"($y), "v"($z) : "memory"); $x += r.x * 3 + r.y; }',
        '{ VECTOR(u, 2) r; __asm__ volatile("ds_load_2addr_stride64_b32 %0, %1 offset0:$byte offset1:$bit'
        '\\ns_wait_dscnt 0" : "=v"(r) : "v"(p) : "memory"); $x += r.x * 3 + r.y; }',
    ],
    "dpp": [
        "$x += AMD(update_dpp)($y, $z, 0x111 + $byte, 15 - $slot, 15 - $byte, $bit);",
        "$x ^= AMD(update_dpp)($y, $z, $number & 255, 15, 15, 1);",
        "$x += UNIFORM($y);",
        "$x ^= AMD(ballot_w32)($y & 4);",
    ],
    "transcendental": [
        "$x ^= BITS(AMD(exp2f)($y & 15));",
        "$x += BITS(AMD(rcpf)($y | 1));",
        "$x += BITS(AMD(sqrtf)($y) + AMD(logf)($z | 1));",
        "p[32 * $slot] = BITS(AMD(rsqf)($y | 1)); p[32 * $slot + 32] = BITS(AMD(sinf)(($z & 63) / 64.f));",
    ],
    "e5m3": [
        "$x ^= BITS(AMD(cvt_f32_fp8_e5m3)($y, $byte));",
        "$x = AMD(cvt_pk_fp8_f32_e5m3)(AMD(exp2f)($y & 15), $z & 1023, $x, $bit);",
        "$x = AMD(cvt_sr_fp8_f32_e5m3)(AMD(sqrtf)($y), $z, $x, $byte);",
    ],
    "flat-scratch-base": ["{ u t = $y; bump(&t); $x ^= t; }"],
    "clause": ["$x += o[$y & 31] ^ o[$z & 63] ^ o[70];"],
    "cluster-load": ["$x += AMD(cluster_load_b32)((GLOBAL int *)o + ($y & 63), 0, 1);"],
    "mode-write": ["AMD(s_setreg)(1 | 23 << 6, $bit);", "AMD(s_setreg)(1 | 23 << 6, UNIFORM($y) & 1);"],
    "ds-addtid": [
        '__asm__ volatile("s_mov_b32 m0, 0\\nds_store_addtid_b32 %0 offset:128*$slot\\ns_wait_dscnt 0"'
        ' :: "v"($x) : "m0", "memory");',
        '{ u r; __asm__ volatile("s_mov_b32 m0, 128\\nds_load_addtid_b32 %0 offset:128*$slot'
        '\\ns_wait_dscnt 0" : "=v"(r) :: "m0", "memory"); $x += r; }',
    ],
    "add-pc": ['__asm__ volatile("s_add_pc_i64 4\\ns_nop 0");'],
    "fence": [
        '__builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "agent");',
        "$x += __atomic_load_n(o + ($y & 31), __ATOMIC_ACQUIRE);",
        "__atomic_fetch_add(o + 96 + ($y & 31), $x, __ATOMIC_RELEASE);",
    ],
    # Between sites, and with the follower that LLVM 22 does not know to give it.
    "perm-hazard": [
        '{ VECTOR(u, 2) r = {$y, $z}; __asm__ volatile("v_nop\\nds_store_2addr_b32 %1, %2, %3 offset1:32\\n'
        f"v_perm_pk16_b4_u4 %0, %2, %3, %0\\n{follower}\\n"
        'ds_store_2addr_b32 %1, %3, %2 offset0:64 offset1:96\\ns_wait_dscnt 0"'
        ' : "+&v"(r) : "v"(p), "v"($y), "v"($z) : "memory"); $x += r.x ^ r.y; }'
        for follower in ("v_nop", "v_mov_b32 %2, %2")
    ],
}


def _matrix(name: str, result: str, count: int, arguments: str) -> str:
    """In `arguments`, `c` is the accumulator."""
    vector = f"VECTOR({result}, {count})"
    call = f"AMD(wmma_{name})({arguments})"
    used = f"BITS((float)c[$byte]) + 3 * BITS((float)c[{count - 1} - $slot])"
    return f"{{ {vector} c = ({result})($z & 3); c = {call}; $x ^= {used}; }}"


_A, _B, _HALF_B = "FACTORS(16, $x)", "FACTORS(16, $y)", "FACTORS(8, $y)"
_SCALES = "$bit, 0, SCALES($y), 0, 0, SCALES($z), 0, 0"
_WIDE_SCALES = "$bit, 0, SCALES($y) * 0x100000001, 0, 0, SCALES($z) * 0x100000001, 0, 0"

# Only where every lane is active.
CONVERGED = {
    "wmma-k128": [
        _matrix("f32_16x16x128_fp8_fp8", "float", 8, f"{_A}, {_B}, 0, c, 0, 0"),
        _matrix("f32_16x16x128_bf8_fp8", "float", 8, f"{_A}, {_B}, $byte, c, 0, 0"),
        _matrix("f16_16x16x128_fp8_fp8", "_Float16", 8, f"{_A}, {_B}, 0, c, 0, 0"),
    ],
    "wmma-m32": [
        _matrix("f32_32x16x128_f4", "float", 16, f"{_A}, {_HALF_B}, 0, c"),
        _matrix("scale_f32_32x16x128_f4", "float", 16, f"{_A}, {_HALF_B}, 0, c, {_SCALES}"),
    ],
    "wmma-f8f6f4": [
        _matrix("f32_16x16x128_f8f6f4", "float", 8, f"$bit, {_A}, 4 * $bit, {_B}, 0, c"),
        _matrix("scale_f32_16x16x128_f8f6f4", "float", 8, f"4 * $bit, {_A}, 0, {_B}, 0, c, {_SCALES}"),
        _matrix("scale16_f32_16x16x128_f8f6f4", "float", 8, f"0, {_A}, 4, {_B}, 0, c, {_WIDE_SCALES}"),
    ],
    "wmma-hazard": [
        _matrix("f32_16x16x64_fp8_bf8", "float", 8, f"FACTORS(8, $x), {_HALF_B}, 0, c, 0, 0"),
        _matrix("i32_16x16x64_iu8", "int", 8, f"1, FACTORS(8, $x), $bit, {_HALF_B}, c, 0, 0"),
    ],
    "tensor-mask": [
        '__asm__ volatile("s_wait_dscnt 0" ::: "memory");'
        " AMD(tensor_load_to_lds_d2)("
        "(VECTOR(int, 4)){1, 128 * $byte, (unsigned long)o, (unsigned long)o >> 32},"
        " (VECTOR(int, 8)){2 << 16 | UNIFORM($y) & 0xffff, 64 << 16, 1 << 16, 64 << 16, 0, 64, 0, 0}, 0);"
        ' __asm__ volatile("s_wait_tensorcnt 0" ::: "memory"); $x += p[32 * $byte];'
    ],
    "monitor-sleep": ['__asm__ volatile("s_monitor_sleep 0x8000");'],
    "barrier-isfirst": [
        '__asm__ volatile("s_barrier_signal_isfirst -3\\ns_barrier_wait -3\\ns_cmp_eq_u32 0, 0" ::: "scc");',
        "$x += AMD(s_barrier_signal_isfirst)(-1); AMD(s_barrier_wait)(-1);",
    ],
}

# Never run. Long instructions make it cheap to check, and LLVM takes its size from the unassembled `.space`.
FAR = (
    f'if (d == 99) __asm__ volatile(".if 0\\n.space {FAR_BYTES}\\n.endif\\n.rept {FAR_BYTES // 12}\\n'
    'v_add3_u32 %0, %0, %0, 0x12345\\n.endr" : "+v"($x));'
)
