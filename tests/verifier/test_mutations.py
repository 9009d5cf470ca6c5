"""Each kind of damage to a correct rewrite is rejected, for a reason that fits it."""

import re
import struct

import pytest
from verifier.cases import LOAD, SOURCES, STORE, WAIT, code, flipped, pair, reasons, replaced

import hotswap
import support
from hotswap.elf import CodeObject
from support.trace import lines

HALF = "v_wmma_f32_16x16x64_fp8_bf8 v[0:7], "
FIRST, SECOND = HALF + "v[8:15], v[24:31], 1.0", HALF + "v[16:23], v[32:39], v[0:7]"
FP4 = "matrix_a_fmt:MATRIX_FMT_FP4 matrix_b_fmt:MATRIX_FMT_FP4"
LOWER = f"v_wmma_scale_f32_16x16x128_f8f6f4 v[0:7], v[16:23], v[32:39], 0, v60, v61 {FP4}"
UPPER = f"v_wmma_scale_f32_16x16x128_f8f6f4 v[8:15], v[24:31], v[32:39], 0, v60, v61 {FP4}"
LOW, HIGH = "ds_load_b32 v0, v2", "ds_load_b32 v1, v2 offset:4"
CLEAR, REPLAYED = "s_pack_hh_b32_b16 s4, 0, s4", "s_wait_xcnt 0"


def saving(scratch):
    return [f"s_mov_b32 {scratch}, s4", CLEAR, LOAD, f"s_mov_b32 s4, {scratch}"]


# The case, what is overwritten, with what, and a pattern for the reason.
DAMAGE = {
    "register slice": ("k128", SECOND, SECOND.replace("16:23", "8:15"), r"v0 becomes \w+ in lane \d+, not"),
    "opcode": ("k128", SECOND, SECOND.replace("fp8_bf8", "fp8_fp8"), "v0 becomes"),
    "modifier": ("k128", FIRST, FIRST + " neg_lo:[0,0,1]", "v0 becomes"),
    "reuse hint": ("k128", SECOND, SECOND + " matrix_a_reuse", "matrix_a_reuse set"),
    "accumulator added twice": ("k128", SECOND, HALF + "v[16:23], v[32:39], 1.0", "v0 becomes"),
    "swapped halves": ("k128", [FIRST, WAIT, SECOND], [SECOND, WAIT, FIRST], "v0 becomes"),
    "dropped nop": ("k128", "v_nop", "", "only 3 of 4 slots lie before the dependent v_add_f32"),
    "moved instruction": ("k128", "v_add_f32 v40, v0, v1", "v_add_f32 v40, v0, v2", "has v_add_f32.* v2 at"),
    "scale row": ("m32", UPPER + " matrix_a_scale:MATRIX_SCALE_ROW1", UPPER, "v8 becomes"),
    "scale register": ("m32", LOWER, LOWER.replace("v61", "v62"), "v0 becomes"),
    "denormal addend": (
        "m32",
        LOWER,
        LOWER.replace(" 0,", " 1,"),
        "adds a constant that the original does not",
    ),
    "negative zero": ("m32", LOWER, LOWER + " neg_lo:[0,0,1]", "adds a constant"),
    "clause for a wait": ("expert", "s_wait_alu 0xff83", "s_clause 0", "vm_vsrc|steers the wave"),
    "bank switch": ("banks", "s_set_vgpr_msb 0x0004", "s_set_vgpr_msb 0x0001", "previous mode|v0 becomes"),
    "bank restore": ("banks", "s_set_vgpr_msb 0x0400", "", "leaves the VGPR bank mode 0x4, not 0x0"),
    "previous-mode byte": ("banks", "s_set_vgpr_msb 0x0400", "s_set_vgpr_msb 0", "previous mode, 0x4"),
    "dropped xcnt wait": ("banks", [WAIT, REPLAYED, "s_set_vgpr_msb 4"], [WAIT, "s_set_vgpr_msb 4"], "xcnt"),
    "offset": ("ds", HIGH, "ds_load_b32 v1, v2 offset:8", "v1 becomes"),
    "dropped half": ("ds", HIGH, "", "v1 becomes"),
    "reserved field": ("ds", LOW, ".long 0xD8D80000, 0x00000102", "reserved bits 0x00000100"),
    "return address": ("ds", "s_branch -12", "s_branch -11", "s_cmp_eq_u32 s2, 7: .* has s_cbranch_scc1"),
    "branch target": ("ds", "s_cbranch_scc1 -5", "s_cbranch_scc1 -4", "s_sub_co_u32 s2, s2, 1: "),
    "branch condition": ("ds", "s_cbranch_scc1 -5", "s_cbranch_scc0 -5", "has s_cbranch_scc0"),
    "branch below address 0": ("ds", "s_branch -12", "s_branch -30000", "no longer leads to the same code"),
    "untouched store": ("ds", STORE, STORE + " offset:8", "has global_store_b64.*offset:8 at"),
    "untouched comparison": ("ds", "s_cmp_eq_u32 s2, 7", "s_cmp_eq_u32 s2, 6", "has s_cmp_eq_u32 s2, 6"),
    "untouched wait": ("ds", "s_wait_kmcnt 0", "", "s_wait_kmcnt 0x0: .* has s_nop 0"),
    "dropped expert wait": ("expert", "s_wait_alu 0xff83", "", "writes v4 with no wait for vm_vsrc"),
    "live scratch": ("tensor", saving("s13"), saving("s14"), "overwrites s14, which s_cmp_eq_u32"),
    "scratch with a load in flight": ("tensor", saving("s13"), saving("s12"), "s12, which is the target of"),
    "scratch that may replay": ("tensor", saving("s13"), saving("s16"), "s16, which is a source of a"),
    "undeclared scratch": ("tensor", saving("s13"), saving("s50"), "needs 51 SGPRs, and kernel declares"),
    "mask not cleared": ("tensor", CLEAR, "", "multicast mask may not be zero"),
    "mask not restored": ("tensor", "s_mov_b32 s4, s13", "", "overwrites s4, which s_cmp_eq_u32"),
    "gateway constant": ("gateway", b"\x00\x04\x02\x00", b"\x04\x04\x02\x00", "s_cmp_eq_u64 s.20:21., 0: "),
}


@pytest.mark.parametrize("name", SOURCES)
def test_undamaged_rewrite_is_accepted(name):
    assert hotswap.verify(*pair(name)) == hotswap.Verification(sites=1)


@pytest.mark.parametrize(("name", "old", "new", "reason"), DAMAGE.values(), ids=DAMAGE)
def test_damaged_code_is_rejected(name, old, new, reason):
    original, rewritten = pair(name)
    found = reasons(original, replaced(rewritten, old, new))
    assert re.search(f"^kernel at 0x.*({reason})", found, re.MULTILINE), found


def test_failure_names_the_site_in_the_original():
    original, rewritten = pair("k128")
    failure = hotswap.verify(original, replaced(rewritten, FIRST, FIRST + " neg_lo:[0,0,1]")).failures[0]
    address = support.addresses(lines(SOURCES["k128"]), vgprs=512, data=b"precious")["kernel"]
    assert failure[:3] == ("kernel", address, SOURCES["k128"][0])


def test_far_jump_through_a_live_pair_is_rejected():
    original, rewritten = pair("far")
    for text in ("s_get_pc_i64 {0}", "s_add_nc_u64 {0}, {0}, 0x12345", "s_set_pc_i64 {0}"):
        old, new = (code(text.format(each))[:4] for each in ("s[0:1]", "s[20:21]"))
        rewritten = rewritten.replace(old, new, 1)
    assert "overwrites s20, which s_cmp_eq_u64" in reasons(original, rewritten)


def test_changed_data_is_rejected():
    original, rewritten = pair("ds")
    assert "data in .data has changed" in reasons(original, replaced(rewritten, b"precious", b"previous"))


def descriptor_offset(data):
    return int(CodeObject(data).kernels.descriptors[0])  # the first segment is loaded from offset 0


def test_lowered_register_count_is_rejected():
    original, rewritten = pair("ds")
    damaged = flipped(rewritten, descriptor_offset(rewritten) + 48, 4)
    assert "declares fewer registers" in reasons(original, damaged)


def test_changed_descriptor_is_rejected():
    original, rewritten = pair("ds")
    damaged = flipped(rewritten, descriptor_offset(rewritten), 8)
    assert "data in .rodata has changed" in reasons(original, damaged)


def test_moved_entry_is_rejected():
    original = support.build(".kernel one\ns_mov_b32 s0, 1\ns_endpgm\n.kernel two\ns_endpgm")
    damaged, field = bytearray(original), descriptor_offset(original) + 16
    struct.pack_into("<q", damaged, field, struct.unpack_from("<q", original, field)[0] + 256)
    assert re.match("one at .* has s_endpgm", reasons(original, bytes(damaged)))


def test_moved_function_symbol_is_rejected():
    source = "s_endpgm\n{}\n.function callee global\n{}\ns_set_pc_i64 s[30:31]"
    original, moved = (support.build(source.format(*parts)) for parts in (("", "s_nop 0"), ("s_nop 0", "")))
    assert "function callee has moved" in reasons(original, moved)


@pytest.mark.parametrize("name", ["k128", "m32", "ds", "tensor"])
@pytest.mark.parametrize("mark", [b"B0", b"A0"])
def test_unrewritten_object_is_rejected_whatever_its_mark(name, mark):
    original, _ = pair(name)
    assert "A0" in reasons(original, replaced(original, b"revision\xa2B0", b"revision\xa2" + mark))


def test_forged_strict_machine_is_no_excuse():
    original, _ = pair("ds")
    assert "A0 gets it wrong" in reasons(original, original[:48] + b"\xeb" + original[49:])


def test_truncated_object_is_rejected():
    original, rewritten = pair("ds")
    assert "malformed" in reasons(original, rewritten[:-100])
