"""The replacements that need scratch are accepted wherever it comes from, and rejected once damaged."""

import numpy as np
import pytest
from rewriter.helpers import elf, reads_all_but, rewrite, symbols, verified
from verifier.cases import LOAD, code, reasons, replaced

import hotswap
from hotswap.isa import decode, scan
from support import build
from support.trace import lines

FUSED, DECOMPOSED = {"k128": "fused"}, {"enable": ["scale16"]}
SCALE16 = "v_wmma_scale16_f32_16x16x128_f8f6f4 v[0:7], v[8:23], v[24:39], v[0:7], v[40:41], v[42:43]"
SITES = {
    "tensor": (LOAD, {}),
    "addtid store": ("ds_store_addtid_b32 v0 offset:8", {}),
    "addtid load": ("ds_load_addtid_b32 v0 offset:8", {}),
    "crossed exchange": ("ds_storexchg_2addr_rtn_b32 v[0:1], v4, v1, v0 offset1:1", {}),
    "large offset": ("ds_store_2addr_stride64_b64 v4, v[0:1], v[2:3] offset0:1 offset1:200", {}),
    "e5m3 decode": ("v_cvt_f32_fp8_e64 v0, v0 byte_sel:1 clamp", {}),
    "e5m3 nearest": ("v_cvt_pk_fp8_f32 v0, v0, v2 clamp", {}),
    "e5m3 stochastic": ("v_cvt_sr_fp8_f32 v0, v1, v2 byte_sel:2 clamp", {}),
    "scalar flat base": ("s_mov_b64 s[4:5], src_flat_scratch_base_hi", {}),
    "vector flat base": ("v_add_nc_u64 v[0:1], src_flat_scratch_base_lo, v[2:3]", {}),
    "cluster load": ("cluster_load_b32 v0, v[2:3], off", {}),
    "m32 overlap": ("v_wmma_f32_32x16x128_f4 v[24:39], v[16:31], v[24:31], 0", {}),
    "f16 fused": ("v_wmma_f16_16x16x128_fp8_bf8 v[0:3], v[8:23], v[24:39], v[0:3]", FUSED),
    "scale16": (SCALE16, DECOMPOSED),
}
MODES = {
    "plain": "",
    "expert": "s_setreg_imm32_b32 hwreg(26, 0, 2), 2",
    "banks": "s_setreg_imm32_b32 hwreg(26, 0, 2), 2\ns_set_vgpr_msb 0x55",
}
SCC_READ = "s_cselect_b32 s0, s0, s1"


def reads(count):
    return [f"v_cmp_eq_u64 null, 0, v[{index}:{index + 1}]" for index in range(0, count, 2)]


# What follows the site decides where scratch comes from.
SURROUNDINGS = {
    "dead": reads(48),
    "grown": reads(64),
    "parked": [SCC_READ, reads(64), reads_all_but()],
}


def kernel(site, mode="plain", surroundings="dead"):
    after = ["s_set_vgpr_msb 0x5500"] * (mode == "banks") + SURROUNDINGS[surroundings]
    source = lines("global_load_b32 v63, v62, s[20:21]", MODES[mode], site, after, "s_endpgm")
    return build(source, vgprs=320 if mode == "banks" else 64, sgprs=108)


@pytest.mark.parametrize(
    ("mode", "surroundings"), [("plain", "dead"), ("expert", "grown"), ("banks", "parked")]
)
@pytest.mark.parametrize(("site", "options"), SITES.values(), ids=SITES)
def test_replacement_is_accepted(site, options, mode, surroundings):
    assert verified(kernel(site, mode, surroundings), **options).counts


def body(data):
    """The file offset and the words of each instruction in the only trampoline, but for the jump back."""
    (label,) = [each for name, each in symbols(data, ".symtab").items() if name.startswith("hotswap.")]
    (offset,) = elf(data).address_offsets(label["st_value"])
    found = scan(np.frombuffer(data, np.uint32, label["st_size"] // 4 - 1, offset))
    return [(offset + 4 * int(found.starts[index]), found.words_of(index)) for index in range(len(found))]


def without(data, offset, words):
    return data[:offset] + code("s_nop 0") * len(words) + data[offset + 4 * len(words) :]


@pytest.mark.parametrize("name", [name for name in SITES if name not in ("cluster load", "scalar flat base")])
def test_replacement_that_lacks_an_instruction_is_rejected(name):
    site, options = SITES[name]
    original = kernel(site, "plain", "parked")
    output = rewrite(original, **options).data
    work = [each for each in body(output) if not decode(each[1]).name.startswith(("s_wait", "v_nop"))]
    for offset, words in work[:: 1 + len(work) // 6]:
        assert hotswap.verify(original, without(output, offset, words)).failures, str(decode(words))


def test_parking_in_a_live_vgpr_is_rejected():
    original = kernel(LOAD, "plain", "parked")
    output = replaced(rewrite(original).data, "v_writelane_b32 v64, s12, 0", "v_writelane_b32 v60, s12, 0")
    output = replaced(output, "v_readlane_b32 s12, v64, 0", "v_readlane_b32 s12, v60, 0")
    assert "overwrites v60, which v_cmp_eq_u64" in reasons(original, output)


def test_scratch_with_no_wait_for_a_load_in_flight_is_rejected():
    original = build(
        lines("global_load_b32 v1, v0, s[0:1]", "ds_store_addtid_b32 v0", reads(16)[1:], "s_endpgm"), vgprs=16
    )
    output = replaced(rewrite(original).data, "s_wait_loadcnt_dscnt 0", "")
    assert "v1, which is the target of a load in flight" in reasons(original, output)


def test_scratch_beyond_the_descriptors_allocation_is_rejected():
    original = kernel("ds_store_addtid_b32 v0", "plain", "grown")
    output = bytearray(rewrite(original).data)
    (descriptor,) = elf(output).address_offsets(symbols(output)["kernel.kd"]["st_value"])
    output[descriptor + 48] -= 1
    assert "needs 65 VGPRs, and kernel declares 64" in reasons(original, bytes(output))


def function(*parts):
    return build(lines("s_endpgm", ".function f global", *parts, "s_set_pc_i64 s[30:31]"))


def test_scratch_that_unknown_callers_may_lack_is_rejected():
    roomy, tight = (function(f"v_mov_b32 v31, v{last}", "ds_store_addtid_b32 v0") for last in (35, 31))
    output = replaced(rewrite(roomy).data, "v_mov_b32 v31, v35", "v_mov_b32 v31, v31")
    assert "needs 33 VGPRs, and the function's unknown callers may have only 32" in reasons(tight, output)


def test_parking_in_the_inactive_lanes_of_unknown_callers_is_rejected():
    saving = ["s_mov_b32 s12, s4", "s_pack_hh_b32_b16 s4, 0, s4", LOAD, "s_wait_xcnt 0", "s_mov_b32 s4, s12"]
    parking = ["v_writelane_b32 v32, s12, 0", saving, "v_readlane_b32 s12, v32, 0"]
    rest = ["v_mov_b32 v32, 0", reads_all_but()]
    original = function(LOAD, ["s_nop 0"] * 8, rest)
    assert "overwrites v32, which s_set_pc_i64" in reasons(original, function(parking, rest))


@pytest.mark.parametrize("after", ["v_add_f32 v2, v1, v1", "v_cvt_f32_fp8 v2, v1 clamp"])
def test_replacement_does_not_end_where_it_first_happens_to_be_right(after):
    verified(build(lines("v_cvt_f32_fp8 v1, 0 clamp", after, "s_endpgm")))
