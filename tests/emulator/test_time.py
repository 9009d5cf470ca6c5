"""In expert scheduling mode, what a wait or the passing of time makes safe."""

import numpy as np
import pytest

import support
from hotswap.emulator import Fault, launch

EXPERT = "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_SCHED_MODE, 0, 2), 2"
# As in AMD's tables, each takes 8 cycles on A0. The first takes 4 on B0.
FP8 = "v_wmma_f32_16x16x64_fp8_fp8 v[8:15], v[16:23], v[24:31], 0\n"
F16 = "v_wmma_f32_16x16x32_f16 v[8:15], v[16:23], v[24:31], 0\n"
OTHER = "v_wmma_f32_16x16x32_f16 v[32:39], v[40:47], v[40:47], 0\n"
SCALED = "v_wmma_scale_f32_16x16x128_f8f6f4 v[32:39], v[40:55], v[40:55], 0, 0, 0\n"
STORE_RESULT, LOAD_INPUT = "ds_store_b32 v1, v8", "ds_load_b32 v16, v1"
STORE, MOVE = "ds_store_b32 v1, v2\n", "v_mov_b32 v2, 0\n"


def cycles(count):
    return "s_mov_b32 s4, 0\n" * count


def wait(count):
    return f"s_wait_alu {count << 12 | 0xF9F:#06x}\n"


def run(body, stepping, mode=EXPERT):
    source = f"v_lshlrev_b32 v1, 4, v0\n{mode}\n{body}\ns_endpgm"
    data = support.build(source, args=("pointer",), lds=1024, vgprs=64)
    launch(data, "kernel", args=[np.zeros(1)], stepping=stepping)


# Code with a gap, what faults in the gap, and what does not.
SLOWER_ON_A0 = {
    "no wait": (f"{FP8}%s{LOAD_INPUT}", "", wait(0)),
    "count too high": (f"{FP8}{OTHER * 2}%s{LOAD_INPUT}", wait(3), wait(2)),
    "a scale prefix counts": (f"{FP8}{SCALED}%s{LOAD_INPUT}", wait(3), wait(2)),
    "other VALU instructions overtake": (f"{FP8}%s{wait(1)}{LOAD_INPUT}", MOVE, OTHER),
    "input": (f"{FP8}%s{LOAD_INPUT}", cycles(30), cycles(31)),
    "result": (f"{FP8}%s{STORE_RESULT}", cycles(30), cycles(31)),
    "WMMAs take time": (f"{FP8}%s{LOAD_INPUT}", OTHER * 3, OTHER * 4),
    "padding takes no sure time": (f"{FP8}{cycles(30)}%s{LOAD_INPUT}", "s_nop 7\n", cycles(1)),
    "reading an input": (f"{FP8}%s", LOAD_INPUT, "ds_store_b32 v1, v16"),
    "f16 is as fast": (f"%s{LOAD_INPUT}", FP8, F16),
}
EITHER_STEPPING = {
    "VALU": ("va_vdst", f"{MOVE}%s{STORE}", cycles(1), cycles(2)),
    "change of banks": ("va_vdst", f"{MOVE}%s\n{STORE}", "s_nop 0", "s_set_vgpr_msb 0"),
    "transcendental": ("va_vdst", f"v_exp_f32 v2, v0\n%s{STORE}", cycles(5), cycles(6)),
    "f16": ("va_vdst", f"{F16}%s{STORE_RESULT}", cycles(30), cycles(31)),
    "fp8": ("va_vdst", f"{FP8}%s{STORE_RESULT}", cycles(14), wait(0)),
    "prefetch": ("va_vdst", f"{MOVE}%s", STORE, "global_prefetch_b8 v2, s[0:1]"),
    "source": ("vm_vsrc", f"{STORE}%s{MOVE}", cycles(9), cycles(10)),
    "wide store": ("vm_vsrc", "ds_store_b128 v1, v[2:5]\n%s", "v_mov_b32 v1, 0", MOVE),
    "source of v_exp": ("transcendental", "v_exp_f32 v7, v2\n%s", MOVE, "v_sub_f32 v2, v0, v0"),
}


@pytest.mark.parametrize(("code", "wrong", "right"), SLOWER_ON_A0.values(), ids=SLOWER_ON_A0)
def test_pending_wmma_faults_only_as_a0_in_expert_mode(code, wrong, right):
    run(code % right, "a0")
    run(code % wrong, "b0")
    run(code % wrong, "a0", mode="")
    with pytest.raises(Fault, match="va_vdst"):
        run(code % wrong, "a0")


@pytest.mark.parametrize("stepping", ["a0", "b0"])
@pytest.mark.parametrize(("cause", "code", "wrong", "right"), EITHER_STEPPING.values(), ids=EITHER_STEPPING)
def test_too_little_time_faults(cause, code, wrong, right, stepping):
    run(code % right, stepping)
    with pytest.raises(Fault, match=cause):
        run(code % wrong, stepping)


@pytest.mark.parametrize("stepping", ["a0", "b0"])
def test_transcendental_result_is_read_at_once_only_in_expert_mode(stepping):
    code = "v_exp_f32 v7, v2\nv_mov_b32 v3, v7"
    run(code, stepping)
    with pytest.raises(Fault, match="transcendental"):
        run(code, stepping, mode="")
