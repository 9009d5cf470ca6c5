"""Each fault, beside the nearest code that is right."""

import numpy as np
import pytest

import hotswap
import support
from hotswap.emulator import Fault, launch

# s[2:3] points at 64 words, and v1 holds 4 times the work-item's number.
START = "s_load_b64 s[2:3], s[0:1], 0x0\nv_lshlrev_b32 v1, 2, v0\ns_wait_kmcnt 0x0\n"
EXPERT = "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_SCHED_MODE, 0, 2), 2\n"
OPTIONS = {"args": ("pointer",), "lds": 70000, "max_workgroup": 64, "vgprs": 64}
FP8 = "v_wmma_f32_16x16x64_fp8_fp8 v[8:15], v[16:23], v[24:31], 0"
F16 = "v_wmma_f32_16x16x32_f16 v[8:15], v[16:23], v[24:31], 0"
FINISH = "s_wait_alu 0x0f9f"
BARRIER = "s_barrier_signal -1\ns_barrier_wait -1"
NULL_TENSOR = "s_mov_b32 s8, 0\ntensor_load_to_lds s[8:11], s[12:19]"
SET_MODE = "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 25, 1), 1"


def nops(count):
    return "v_nop\n" * count


def run(body, stepping="b0", **options):
    words = np.arange(64, dtype=np.uint32)
    data = support.build(f"{START}{body}\ns_endpgm", **OPTIONS)
    launch(data, "kernel", args=[words], stepping=stepping, **options)
    return words


# The cause, code with a gap, what faults in the gap, and what does not.
EITHER_STEPPING = {
    "transcendental result": ("transcendental", "v_exp_f32 v7, v2\n%s\nv_mov_b32 v3, v7", "s_nop 0", "v_nop"),
    "transcendental source": ("transcendental", "v_exp_f32 v7, v2\nv_mov_b32 %s, 0", "v2", "v3"),
    "global load": (
        "v2 .* s_wait_loadcnt",
        "global_load_b32 v3, v1, s[2:3]\nglobal_load_b32 v2, v1, s[2:3]\n%s\nv_mov_b32 v4, v2",
        "s_wait_loadcnt 0x1",
        "s_wait_loadcnt 0x0",
    ),
    "LDS loads return in order": (
        "v3 .* s_wait_dscnt",
        "ds_load_b32 v2, v1\nds_load_b32 v3, v1\ns_wait_dscnt 0x1\n%s",
        "v_mov_b32 v3, 0",
        "v_mov_b32 v2, 0",
    ),
    "scalar loads return in any order": (
        "s4 .* s_wait_kmcnt",
        "s_load_b32 s4, s[2:3], 0x0\ns_load_b32 s5, s[2:3], 0x0\n%s\ns_mov_b32 s6, s4",
        "s_wait_kmcnt 0x1",
        "s_wait_kmcnt 0x0",
    ),
    "a flat load needs both counters": (
        "s_wait_dscnt",
        "flat_load_b32 v2, v1, s[2:3]\n%s\nv_mov_b32 v4, v2",
        "s_wait_loadcnt 0x0",
        "s_wait_loadcnt_dscnt 0x0",
    ),
    "half a register": (
        "v2 .* s_wait_dscnt",
        "ds_load_u16_d16_hi v2, v1\n%s",
        "ds_store_b16_d16_hi v1, v2",
        "ds_store_b16 v1, v2",
    ),
    "va_vdst": (
        "write v2.*va_vdst",
        f"{EXPERT}v_mov_b32 v2, 0\nv_mov_b32 v3, 0\n%s\nds_store_b32 v1, v2",
        "s_wait_alu 0x2f9f",
        "s_wait_alu 0x1f9f",
    ),
    "vm_vsrc": (
        "read v2.*vm_vsrc",
        f"{EXPERT}ds_store_b32 v1, v2\n%s\nv_mov_b32 v2, 0",
        "s_wait_loadcnt 0x0",
        "s_wait_alu 0xff83",
    ),
    "past an array": ("offset 256 of argument 1", "global_store_b32 v1, v0, s[2:3] offset:%s", 132, 128),
    "before an array": ("offset -4 of argument 1", "global_load_b32 v2, v1, s[2:3] offset:%s", -4, 0),
    "poisoned address": ("outside every array", "global_load_b32 v2, v1, %s", "s[4:5]", "s[2:3]"),
    "past LDS": ("offset 70000 of LDS", "v_mov_b32 v2, %s\nds_store_b32 v2, v0", 70000, 69996),
    "no scratch": ("scratch memory", "%s", "scratch_store_b32 off, v0, off", ""),
    "read-only": ("read-only", "global_store_b32 v1, v0, %s", "s[0:1]", "s[2:3]"),
    "VGPRs": ("only 64 VGPRs", "v_mov_b32 %s, 0", "v64", "v63"),
    "lost bank change": ("loses", f"{SET_MODE}\n%s\ns_set_vgpr_msb 1", "", "s_nop 0"),
    "barrier": ("not signalled", "%s\ns_barrier_wait -1", "", "s_barrier_signal -1"),
    "wild jump": ("no code", "s_get_pc_i64 s[4:5]\n%s", "s_set_pc_i64 s[2:3]", ""),
    "trap": ("trapped", "%s", "s_trap 2", ""),
    "padding": ("padding", "%s", "s_code_end", ""),
    "unknown word": ("not a known instruction", "%s", ".long 0xffffffff", ""),
    "not modelled": ("does not model ds_append", "%s", "ds_append v2", ""),
}
A0_ONLY = {
    "K=128": ("K=128", f"%s\n{FINISH}", "v_wmma_f32_16x16x128_fp8_bf8 v[8:15], v[16:31], v[32:47], 0", FP8),
    "32x16": ("32x16", "%s", "v_wmma_f32_32x16x128_f4 v[8:23], v[24:39], v[40:47], 0", ""),
    "bare f8f6f4": (
        "scale prefix",
        f"%s\n{FINISH}",
        "v_wmma_f32_16x16x128_f8f6f4 v[8:15], v[16:31], v[32:47], 0",
        "v_wmma_scale_f32_16x16x128_f8f6f4 v[8:15], v[16:31], v[32:47], 0, 0, 0",
    ),
    "two addresses": ("misaligned", "v_mov_b32 v2, %s\nds_load_2addr_b64 v[4:7], v2 offset1:1", 4, 8),
    "tensor mask": ("multicast", f"s_mov_b32 s12, %s\n{NULL_TENSOR}", 1, 0x10000),
    "cluster mask": ("multicast", "s_mov_b32 m0, %s\ncluster_load_b32 v2, v1, s[2:3]", 1, 0x10000),
    "cluster replay": (
        "replayed",
        "s_mov_b32 m0, 0\ncluster_load_b32 v2, v1, s[2:3]\n%s\ns_mov_b32 m0, 3",
        "s_nop 0",
        "s_wait_xcnt 0",
    ),
    "isfirst": ("first", "s_barrier_signal_isfirst %s", -3, -1),
    "addtid": ("16 bits", "s_mov_b32 m0, %s\nds_store_addtid_b32 v0", 0x10000, 0xFF00),
    "E5M3": ("E5M3", "v_cvt_f32_fp8_e64 v2, v0 %s", "clamp", ""),
    "endless sleep": ("time limit", "s_monitor_sleep %s", "0x8000", "0x7fff"),
    "add to PC": ("unreliable", "%s", "s_add_pc_i64 0", ""),
    "scalar scratch base": ("scratch base", "s_mov_b64 s[4:5], src_flat_scratch_base_%s", "hi", "lo"),
    "vector scratch base": ("scratch base", "v_mov_b64 v[2:3], %s", "src_flat_scratch_base_lo", "s[2:3]"),
    "MODE": ("two v_nop", f"%s\ns_branch next\nnext:\n{SET_MODE}", nops(1), nops(2)),
    "bit 0 of MODE": ("two v_nop", "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, %s, 1), 0", 0, 23),
    "result read": ("1 more v_nop", f"{F16}\n%s\ns_branch next\nnext:\nv_mov_b32 v2, v9", nops(3), nops(4)),
    "input overwritten": ("4 more v_nop", f"{F16}\ns_nop 7\nv_mov_b32 %s, 0", "v16", "v32"),
    "result multiplied": (
        "1 more v_nop",
        f"{F16}\n{nops(4)}v_wmma_f32_16x16x32_f16 v[32:39], v[16:23], %s",
        "v[8:15], 0",
        "v[24:31], v[8:15]",
    ),
}


@pytest.mark.parametrize(("cause", "code", "wrong", "right"), EITHER_STEPPING.values(), ids=EITHER_STEPPING)
def test_faults_even_as_b0(cause, code, wrong, right):
    run(code % right)
    with pytest.raises(Fault, match=cause):
        run(code % wrong, block=1 if cause == "read-only" else 32)


@pytest.mark.parametrize(("cause", "code", "wrong", "right"), A0_ONLY.values(), ids=A0_ONLY)
def test_faults_only_as_a0(cause, code, wrong, right):
    run(code % right, "a0")
    run(code % wrong, "b0")
    with pytest.raises(Fault, match=cause):
        run(code % wrong, "a0")


def test_block_16_conversion_faults_as_a0():
    with pytest.raises(Fault, match="block-16"):
        run("v_cvt_scale_pk8_f16_fp8 v[4:7], v[2:3], v8 scale_sel:8", "a0")


def test_fault_names_kernel_address_instruction_and_cause():
    source = ".kernel boom\ns_nop 0\nhere: s_trap 2"
    with pytest.raises(hotswap.Error) as caught:
        launch(support.build(source), "boom")
    assert (
        str(caught.value) == f"boom at {support.addresses(source)['here']:#x}: s_trap 2: the kernel trapped"
    )


def test_step_limit_ends_an_endless_loop():
    with pytest.raises(Fault, match="step limit of 500"):
        run("again: s_branch again", step_limit=500)


def test_copy_to_lds_lands_only_at_its_wait():
    code = (
        "global_load_async_to_lds_b32 v1, v1, s[2:3]\n%s\nds_load_b32 v2, v1\ns_wait_dscnt 0x0\n"
        "global_store_b32 v1, v2, s[2:3] offset:128"
    )
    assert run(code % "s_wait_asynccnt 0x0")[32:].tolist() == list(range(32))
    assert np.isnan(run(code % "s_wait_asynccnt 0x1")[32:].view(np.float32)).all()


def test_barrier_orders_only_a_store_that_was_waited_for():
    code = (
        f"v_xor_b32 v3, 0x80, v1\nds_store_b32 v1, v0\n%s\n{BARRIER}\nds_load_b32 v2, v3\ns_wait_dscnt 0x0\n"
        "global_store_b32 v1, v2, s[2:3]"
    )
    assert run(code % "s_wait_dscnt 0x0", block=64).tolist() == [item ^ 32 for item in range(64)]
    with pytest.raises(Fault, match="without waiting for its store"):
        run(code % "", block=64)


def test_order_of_waves_follows_the_seed():
    def last_writer(seed):
        return int(run("v_mov_b32 v2, 0\nglobal_store_b32 v2, v0, s[2:3]", block=64, seed=seed)[0]) // 32

    winners = [last_writer(seed) for seed in range(8)]
    assert set(winners) == {0, 1}
    assert winners == [last_writer(seed) for seed in range(8)]
