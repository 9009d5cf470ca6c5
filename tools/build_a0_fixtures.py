#!/usr/bin/env python3
"""Rebuild fixtures/a0/*.co and their manifest with a compiler that knows A0 as gfx1250-strict.

Needs llvm-as-22 and the `fixtures` extra: Triton makes the IR, and the LLVM inside IREE compiles it.
"""

import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import build_fixtures as fixtures
from build_fixtures import F32, FP8, GEMMS, GLUON, Gemm

FOLDER = fixtures.OBJECTS.parent / "a0"
FP8_K64 = Gemm(FP8, FP8, F32, (32, 32, 64), 1)  # With a deeper tile Triton asks for a WMMA that A0 lacks.

# IREE's options reject the target's name, but an executable may give it. IREE drops what no export refers to.
EXECUTABLE = """
hal.executable public @fixture {
  hal.executable.variant public @a0 target(<"rocm", "rocm-hsaco-fb", {
      abi = "hip", ukernels = "none",
      iree_codegen.target_info = #iree_gpu.target<arch = "gfx1250-strict", features = "", wgp = <
        compute = fp32, storage = b32, subgroup = none, subgroup_size_choices = [32],
        max_workgroup_sizes = [1024, 1024, 1024], max_thread_count_per_workgroup = 1024,
        max_workgroup_memory_bytes = 327680, max_workgroup_counts = [65535, 65535, 65535]>>}>)
      objects([#hal.executable.object<{path = "kernels.bc"}>]) {
    hal.executable.export public @keep ordinal(0) layout(#hal.pipeline.layout<bindings = []>)
      <workgroup_size = [32 : index, 1 : index, 1 : index], subgroup_size = 32>
    builtin.module {
      %s
      llvm.func @keep(%%sink: !llvm.ptr<1>) attributes {rocdl.kernel} {
        %s
        llvm.return
      }
    }
  }
}"""
REFERENCE = """%{0} = llvm.mlir.addressof @{0} : !llvm.ptr
llvm.store volatile %{0}, %sink : !llvm.ptr, !llvm.ptr<1>
"""
PIPELINE = "builtin.module(hal.executable(iree-hal-serialize-all-executables{dump-binaries-path=out}))"


def compile_for_a0(name: str, ir: str) -> None:
    from iree.compiler.tools.binaries import find_tool

    ir = re.sub(r'(?m)^target .*|"target-(cpu|features)"="[^"]*"', "", ir)
    kernels = re.findall(r"define .*amdgpu_kernel void @(\w+)", ir)
    declarations = "\n".join(f"llvm.func amdgpu_kernelcc @{kernel}()" for kernel in kernels)
    executable = EXECUTABLE % (declarations, "".join(map(REFERENCE.format, kernels)))
    with tempfile.TemporaryDirectory() as folder:
        for command, source in (
            (["llvm-as-22", "--disable-verify", "-o", "kernels.bc"], ir),
            ([find_tool("iree-opt"), f"--pass-pipeline={PIPELINE}", "-o", "serialized.mlir"], executable),
        ):
            subprocess.run(command, input=source, text=True, cwd=folder, check=True)
        [binary] = Path(folder).glob("out/*.hsaco")
        (FOLDER / f"{name}.co").write_bytes(binary.read_bytes())


def save(name: str, kernel: Any) -> None:
    expert = '"amdgpu-expert-scheduling-mode"="true"'
    ir = kernel.asm["llir"]
    compile_for_a0(name, ir.replace(expert, "") if name.endswith("_interlocked") else ir)


def main() -> None:
    compile_for_a0("errata", (FOLDER / "errata.ll").read_text())
    gemms = {
        "gemm_fp8": FP8_K64,
        "gemm_fp8_interlocked": FP8_K64,
        "gemm_f16": GEMMS["gemm_f16_32"],
        "gemm_mxfp4": GEMMS["gemm_mxfp4_32"],
    }
    with fixtures.triton_sources():
        entries = {name: fixtures.build_gemm(name, gemm, save) for name, gemm in gemms.items()}
        entries["copies_tensor"] = fixtures.build_gluon("copies_tensor", GLUON["copies_tensor"], save)
    fixtures.write_manifest(
        FOLDER, {name: entry | {"processor": "gfx1250-strict"} for name, entry in entries.items()}
    )


if __name__ == "__main__":
    main()
