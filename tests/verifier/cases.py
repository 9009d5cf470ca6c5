"""Small objects with one kind of site each, and ways to damage their rewrites."""

import functools
import struct

import hotswap
import support
from support.trace import lines

WAIT = "s_wait_alu 0x0f9f"
LOAD = "tensor_load_to_lds s[0:3], s[4:11]"
TWO_ADDRESS = "ds_load_2addr_b32 v[0:1], v2 offset1:1"
STORE = "global_store_b64 v[8:9], v[0:1], off"
UNMODELLED = "ds_condxchg32_rtn_b64 v[0:1], v2, v[4:5]"
FAR = [".rept 33000", "s_code_end", ".endr"]

SOURCES = {
    "k128": [
        "v_wmma_f32_16x16x128_fp8_bf8 v[0:7], v[8:23], v[24:39], 1.0",
        "v_add_f32 v40, v0, v1",
        "s_endpgm",
    ],
    "banks": ["v_wmma_f32_16x16x128_fp8_fp8 v[0:7], v[8:23], v[250:265], 0", STORE, "s_endpgm"],
    "m32": ["v_wmma_scale_f32_32x16x128_f4 v[0:15], v[16:31], v[32:39], 0, v60, v61", STORE, "s_endpgm"],
    "ds": [
        "s_load_b32 s2, s[0:1], 0",
        "s_wait_kmcnt 0",
        "loop: s_sub_co_u32 s2, s2, 1",
        TWO_ADDRESS,
        "s_cmp_eq_u32 s2, 7",
        "s_cbranch_scc1 loop",
        STORE,
        "s_endpgm",
    ],
    "expert": ["s_setreg_imm32_b32 hwreg(26, 0, 2), 2", "ds_load_2addr_b32 v[4:5], v4 offset1:1", "s_endpgm"],
    "tensor": ["s_load_b32 s12, s[16:17], 0", LOAD, "s_cmp_eq_u32 s4, s14", "s_endpgm"],
    "far": [TWO_ADDRESS, "s_cmp_eq_u64 s[20:21], 0", STORE, "s_endpgm", FAR],
    "gateway": [
        ["s_cbranch_scc1 0", TWO_ADDRESS, "s_cbranch_scc1 0", "s_cmp_eq_u64 s[20:21], 0"],
        [["v_nop"] * 12, "s_endpgm", FAR],
    ],
}


@functools.cache
def pair(name):
    original = support.build(lines(SOURCES[name]), vgprs=512, data=b"precious")
    return original, hotswap.rewrite(original, placement="trampoline", policy="cautious").data


def code(text):
    values = support.words(lines(text))
    return struct.pack(f"<{len(values)}I", *values)


def replaced(data, old, new):
    """Overwrite the last `old`, which is bytes or assembly text. `s_nop` fills what is left of its room."""
    old, new = (each if isinstance(each, bytes) else code(each) for each in (old, new))
    assert old in data and len(new) <= len(old)
    before, _, after = data.rpartition(old)
    return before + new + code("s_nop 0") * ((len(old) - len(new)) // 4) + after


def flipped(data, offset, bit):
    damaged = bytearray(data)
    damaged[offset + bit // 8] ^= 1 << bit % 8
    return bytes(damaged)


def reasons(original, rewritten):
    return "\n".join(map(str, hotswap.verify(original, rewritten).failures))
