import subprocess

import numpy as np
import pytest

import support
from hotswap import isa

FP8, BF8, FP6, FP4 = 0, 1, 2, 4
I4, I8, I12, I16 = (f"<{count} x i32>" for count in (4, 8, 12, 16))
F2, F8, F16, H16, H32 = "<2 x float>", "<8 x float>", "<16 x float>", "<16 x half>", "<32 x half>"
REUSE = "i1 0, i1 0"

# Opcode, matrix formats, slots before a dependent VALU, and the intrinsic's result and arguments.
CASES = [
    ("wmma_f32_16x16x4_f32", (), 0, F8, f"i1 0, {F2} %a, i1 0, {F2} %b, i16 0, {F8} %c, {REUSE}"),
    ("wmma_f32_16x16x32_f16", (), 4, F8, f"i1 0, {H16} %a, i1 0, {H16} %b, i16 0, {F8} %c, {REUSE}"),
    ("wmma_f32_16x16x64_fp8_bf8", (), 4, F8, f"{I8} %a, {I8} %b, i16 0, {F8} %c, {REUSE}"),
    ("wmma_i32_16x16x64_iu8", (), 8, I8, f"i1 0, {I8} %a, i1 0, {I8} %b, {I8} %c, {REUSE}, i1 0"),
    ("wmma_f32_32x16x128_f4", (), 4, F16, f"{I16} %a, {I8} %b, i16 0, {F16} %c"),
    ("wmma_f32_16x16x128_f8f6f4", (FP8, FP4), 8, F8, f"i32 0, {I16} %a, i32 4, {I8} %b, i16 0, {F8} %c"),
    ("wmma_f32_16x16x128_f8f6f4", (FP6, BF8), 8, F8, f"i32 2, {I12} %a, i32 1, {I16} %b, i16 0, {F8} %c"),
    ("wmma_f32_16x16x128_f8f6f4", (FP6, FP4), 4, F8, f"i32 2, {I12} %a, i32 4, {I8} %b, i16 0, {F8} %c"),
    ("wmma_f32_16x16x128_f8f6f4", (FP4, FP4), 4, F8, f"i32 4, {I8} %a, i32 4, {I8} %b, i16 0, {F8} %c"),
    ("swmmac_f32_16x16x64_f16", (), 2, F8, f"i1 0, {H16} %a, i1 0, {H32} %b, {F8} %c, i32 %i, {REUSE}"),
    ("swmmac_f32_16x16x128_fp8_fp8", (), 2, F8, f"{I8} %a, {I16} %b, {F8} %c, i64 %i, {REUSE}"),
    ("swmmac_i32_16x16x128_iu8", (), 4, I8, f"i1 0, {I8} %a, i1 0, {I16} %b, {I8} %c, i64 %i, {REUSE}, i1 0"),
]


def record(name, formats=()):
    modifiers = dict(zip(("matrix_a_fmt", "matrix_b_fmt"), formats, strict=False))
    return isa.Instruction(isa.opcode(name), (), modifiers)


@pytest.mark.parametrize(("name", "formats", "slots"), [case[:3] for case in CASES])
def test_slots_after_a_matrix_instruction(name, formats, slots):
    assert isa.slots_after(record("v_" + name, formats)) == ((slots, slots + 1) if slots else (0, 0))


@pytest.mark.llvm
@pytest.mark.parametrize(("name", "formats", "slots", "result", "arguments"), CASES)
def test_llvm_pads_to_the_same_distance(name, formats, slots, result, arguments):
    parameters = ", ".join(argument for argument in arguments.split(", ") if "%" in argument)
    source = f"""
        define amdgpu_ps float @f({parameters}) {{
          %d = call {result} @llvm.amdgcn.{name.replace("_", ".")}({arguments})
          %words = bitcast {result} %d to {result.replace("i32", "float")}
          %first = extractelement {result.replace("i32", "float")} %words, i32 0
          %sum = fadd float %first, 1.0
          ret float %sum
        }}"""
    command = ["llc-22", "-mtriple=amdgcn", "-mcpu=gfx1250"]
    listing = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    assert listing.partition("v_" + name)[2].partition("v_add_f32")[0].count("v_nop") == slots


def test_a_scaled_wmma_counts_as_its_body():
    assert isa.slots_after(record("v_wmma_scale16_f32_16x16x128_f8f6f4", (FP4, FP8))) == (8, 9)


def test_bulk_slots_are_those_of_the_records(noise):
    bodies = [(0xCC330000 | a << 11 | b >> 2 << 14, (b & 3) << 27) for a in range(5) for b in range(5)]
    mixed = [word for body in bodies for word in (*body, 0xCC350000, 0, *body)]
    code = isa.scan(np.concatenate([np.array(mixed, np.uint32), noise]))
    indices = np.flatnonzero(isa.FORMATS[code.opcodes] >= isa.Format.VOP3P)
    found = np.stack(isa.matrix_slots(code, indices), axis=1).tolist()
    assert found == [list(isa.slots_after(isa.decode(code.words_of(index)))) for index in indices]


# AMD's rewriter waits after each dense WMMA whose inputs are fp8, bf8, f8f6f4 or f4. LLVM's names for them:
LATE = """
    v_wmma_f16_16x16x64_fp8_fp8 v_wmma_f16_16x16x64_fp8_bf8 v_wmma_f16_16x16x64_bf8_fp8
    v_wmma_f16_16x16x64_bf8_bf8 v_wmma_f32_16x16x64_fp8_fp8 v_wmma_f32_16x16x64_fp8_bf8
    v_wmma_f32_16x16x64_bf8_fp8 v_wmma_f32_16x16x64_bf8_bf8 v_wmma_f16_16x16x128_fp8_fp8
    v_wmma_f16_16x16x128_fp8_bf8 v_wmma_f16_16x16x128_bf8_fp8 v_wmma_f16_16x16x128_bf8_bf8
    v_wmma_f32_16x16x128_fp8_fp8 v_wmma_f32_16x16x128_fp8_bf8 v_wmma_f32_16x16x128_bf8_fp8
    v_wmma_f32_16x16x128_bf8_bf8 v_wmma_f32_16x16x128_f8f6f4 v_wmma_f32_32x16x128_f4
    v_wmma_scale_f32_16x16x128_f8f6f4 v_wmma_scale16_f32_16x16x128_f8f6f4
    v_wmma_scale_f32_32x16x128_f4 v_wmma_scale16_f32_32x16x128_f4
"""
# RDNA 4's forms, which LLVM's disassembler also reads for gfx1250.
LATE_RDNA4 = """
    v_wmma_f32_16x16x16_fp8_fp8 v_wmma_f32_16x16x16_fp8_bf8
    v_wmma_f32_16x16x16_bf8_fp8 v_wmma_f32_16x16x16_bf8_bf8
"""


def test_only_dense_wmmas_on_small_floats_finish_late():
    late = {isa.OPCODE_NAMES[id] for id in np.flatnonzero(isa.FINISHES_LATE)}
    assert late == {*LATE.split(), *LATE_RDNA4.split()}


def test_llvms_encoding_of_each_kind_of_matrix_instruction_finishes_late_or_not():
    expected = {
        "v_wmma_f32_16x16x64_fp8_bf8 v[16:23], v[0:7], v[8:15], 0": True,
        "v_wmma_f32_16x16x128_f8f6f4 v[32:39], v[0:15], v[16:31], 0": True,
        "v_wmma_f32_32x16x128_f4 v[32:47], v[0:15], v[16:23], 0": True,
        "v_wmma_scale_f32_16x16x128_f8f6f4 v[32:39], v[0:15], v[16:31], 0, v40, v41": True,
        "v_wmma_f32_16x16x32_bf16 v[16:23], v[0:7], v[8:15], 0": False,
        "v_wmma_f32_16x16x4_f32 v[16:23], v[0:1], v[8:9], 0": False,
        "v_wmma_i32_16x16x64_iu8 v[16:23], v[0:7], v[8:15], 0": False,
        "v_swmmac_f32_16x16x128_fp8_fp8 v[24:31], v[0:7], v[8:23], v[32:33]": False,
        "v_cvt_f32_fp8 v0, v1": False,
    }
    opcodes = {text: isa.decode(support.words(text)).opcode for text in expected}
    assert {text: isa.FINISHES_LATE[opcode.id] for text, opcode in opcodes.items()} == expected
