"""What a callee may borrow by the calling convention, and what the verifier makes of it."""

import subprocess

import numpy as np
import pytest
from rewriter.helpers import refusals, verified, walk
from rewriter.test_scratch import CALL, NEEDS_A_VGPR, RETURN, allocated, kernel, reads, scratch
from verifier.cases import code, reasons, replaced

import hotswap
from hotswap.emulator import launch
from hotswap.isa import decode
from support import words

EXPORT = ".function f global"
CONVERT = "__builtin_amdgcn_cvt_f32_fp8_e5m3"
LANE = "__builtin_amdgcn_workitem_id_x()"
PROGRAMS = {
    "twin.cl": f"kernel void k(global float *o) {{ o[{LANE}] = {CONVERT}({LANE} * 8, 0); }}",
    "export.c": f"""
        __attribute__((visibility("default"), noinline)) float f(int x) {{ return {CONVERT}(x, 0); }}
        __attribute__((amdgpu_kernel, visibility("protected")))
        void k(__attribute__((address_space(1))) float *o) {{
            __builtin_amdgcn_s_setreg(1 | 3 << 11, __builtin_amdgcn_readfirstlane(o[0]));
            o[{LANE}] = {LANE} & 1 ? f({LANE} * 8) : {CONVERT}({LANE} * 8, 0);
        }}""",
}


def borrowed(data, name="f"):
    executed = walk(verified(data).data, name).executed
    store = executed.index(words("ds_store_b32 v0, v0")[0])
    return decode(tuple(executed[store : store + 2])).operands[0].index


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_compiled_export_is_rewritten(tmp_path, name, level):
    (tmp_path / name).write_text(PROGRAMS[name])
    target = ["-target", "amdgcn-amd-amdhsa", "-mcpu=gfx1250", "-nostdlib", "-nogpulib"]
    subprocess.run(["clang-22", *target, level, name, "-o", "k.co"], cwd=tmp_path, check=True)
    data, output = (tmp_path / "k.co").read_bytes(), np.zeros(32, np.float32)
    rewritten = hotswap.rewrite(data).data
    assert reasons(data, rewritten) == ""
    launch(rewritten, "k", block=32, args=[output], stepping="a0")
    assert output.tolist() == [0, *(2.0 ** (exponent - 15) for exponent in range(1, 32))]


@pytest.mark.parametrize(("written", "expected"), [(1, 31), (20, 31), (30, 31), (32, 31)])
def test_export_keeps_whatever_may_be_a_result(written, expected):
    assert borrowed(kernel(EXPORT, f"v_mov_b32 v{written}, 0", NEEDS_A_VGPR, RETURN)) == expected


def test_result_that_a_callee_writes_is_kept():
    callee = [".function g", "v_mov_b32 v31, 0", "v_mov_b32 v32, 0", "s_set_pc_i64 s[34:35]"]
    data = kernel(EXPORT, "s_call_i64 s[34:35], g", NEEDS_A_VGPR, RETURN, callee)
    assert code("ds_store_b32 v32, v0") in verified(data).data


def test_export_has_a_whole_block_but_not_its_saved_registers():
    assert borrowed(kernel(EXPORT, NEEDS_A_VGPR, reads(49), RETURN)) == 49
    (site,) = refusals(kernel(EXPORT, NEEDS_A_VGPR, reads(40), RETURN))
    assert "at most 48" in site.reason


def test_export_keeps_what_a_known_caller_leaves_in_place_and_enlarges_it():
    data = kernel(CALL, reads(34), "s_endpgm", EXPORT, NEEDS_A_VGPR, "v_mov_b32 v39, 0", RETURN, vgprs=48)
    assert scratch(data) == 34
    small = kernel(CALL, "s_endpgm", EXPORT, NEEDS_A_VGPR, RETURN)
    assert allocated(verified(small).data) == 32


def test_export_beside_a_local_function_does_not_limit_it():
    local = [".function f", "s_call_i64 s[34:35], g", NEEDS_A_VGPR, reads(64), RETURN]
    data = kernel(CALL, "s_endpgm", local, ".function g global", "s_set_pc_i64 s[34:35]", vgprs=64)
    assert scratch(data) == 64


def test_tail_call_through_a_pointer_reads_only_arguments_and_saved_registers():
    data = kernel(EXPORT, "v_mov_b32 v32, 0", NEEDS_A_VGPR, "s_set_pc_i64 s[0:1]")
    assert code("ds_store_b32 v32, v0") in verified(data).data


def test_temporary_under_another_exec_is_dead():
    narrowed = ["s_and_saveexec_b32 s5, s4", "v_mov_b32 v9, 0", reads(16), "s_or_b32 exec_lo, exec_lo, s5"]
    assert scratch(kernel(NEEDS_A_VGPR, narrowed, reads(16, 9))) == 9


@pytest.mark.parametrize("reader", ["v_readlane_b32 s0, v9, 3", "v_mov_b32 v1, v9 row_shr:1 fi:1"])
def test_lane_that_is_switched_off_may_be_read_by_another(reader):
    after = ["s_and_saveexec_b32 s5, s4", "v_mov_b32 v9, 0", reader, reads(16, 9)]
    data = kernel(NEEDS_A_VGPR, reads(16, 9), after)
    assert scratch(data) == 16
    roomy = replaced(data, reader, "v_mov_b32 v1, 0x12345")
    assert "overwrites v9" in reasons(data, replaced(verified(roomy).data, "v_mov_b32 v1, 0x12345", reader))


def test_verifier_rejects_scratch_in_a_result():
    short, long = (kernel(EXPORT, f"v_mov_b32 v{last}, 0", NEEDS_A_VGPR, RETURN) for last in (1, 31))
    output = replaced(verified(short).data, "v_mov_b32 v1, 0", "v_mov_b32 v31, 0")
    assert "overwrites v31, which s_set_pc_i64" in reasons(long, output)


def test_local_function_that_nothing_leads_to_has_no_callers_to_fit():
    data = kernel(".function f", "v_mov_b32 v31, 0", NEEDS_A_VGPR, RETURN, ".kernel last")
    assert code("ds_store_b32 v32, v0") in verified(data).data


def test_jump_of_a_local_function_reads_no_more_than_a_kernel_has():
    skip = ["s_add_nc_u64 s[30:31], s[30:31], s[4:5]", RETURN]
    data = kernel(CALL, "s_endpgm", ".function f", NEEDS_A_VGPR, skip, ".kernel last")
    assert code("ds_store_b32 v16, v0") in verified(data).data


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("words", [20, 31])
def test_long_vector_passes_through_an_export(tmp_path, words, level):
    (tmp_path / "k.c").write_text(f"""
        typedef int V __attribute__((ext_vector_type({words})));
        __attribute__((visibility("default"), noinline)) V f(V v) {{
            v[0] = __builtin_amdgcn_cvt_sr_fp8_f32_e5m3(__builtin_bit_cast(float, (int)v[1]), v[2], v[0], 0);
            return v;
        }}""")
    target = ["-target", "amdgcn-amd-amdhsa", "-mcpu=gfx1250", "-nostdlib", "-nogpulib"]
    subprocess.run(["clang-22", *target, level, "k.c", "-o", "k.co"], cwd=tmp_path, check=True)
    data = (tmp_path / "k.co").read_bytes()
    assert reasons(data, hotswap.rewrite(data).data) == ""


def test_conversion_parks_a_vgpr_where_none_is_dead():
    conversion = "v_cvt_f32_fp8_e64 v0, v0 clamp"
    data = kernel(EXPORT, "v_mov_b32 v31, 0", conversion, RETURN)
    output = verified(data).data
    restore = "v_writelane_b32 v1, s5, 5"
    assert code("v_readlane_b32 s5, v1, 5") in output
    assert "overwrites v1" in reasons(data, replaced(output, restore, "v_writelane_b32 v1, s5, 6"))
