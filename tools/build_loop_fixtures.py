#!/usr/bin/env python3
"""Rebuild fixtures/loops/*.co, the kernels of benchmarks/cycles.py, from the sources beside them.

Each GEMM is built for B0, and from the same LLVM IR for A0, as NAME.a0.co.
Needs llvm-as-22 and the `fixtures` extra (Triton and IREE), but no GPU.
"""

import argparse
import importlib
import importlib.util
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from string import Template
from typing import NamedTuple

LOOPS = Path(__file__).resolve().parent.parent / "fixtures" / "loops"


class Built(NamedTuple):
    code_object: bytes
    ir: str


class Triton(NamedTuple):
    function: str
    pointers: tuple[str, ...]  # their element types
    tile: int
    depth: int

    def build(self) -> Built:
        import triton
        from triton.backends.compiler import GPUTarget
        from triton.compiler import ASTSource

        function = getattr(importlib.import_module("triton_kernels"), self.function)
        constants = {"TILE": self.tile, "DEPTH": self.depth}
        sizes = len(function.arg_names) - len(self.pointers) - len(constants)
        types = [f"*{each}" for each in self.pointers] + ["i32"] * sizes
        hints = {(place,): [["tt.divisibility", 16]] for place in range(len(types))}
        signature = dict(zip(function.arg_names, types + ["constexpr"] * len(constants), strict=True))
        source = ASTSource(function, signature, constants, hints)
        kernel = triton.compile(source, target=GPUTarget("hip", "gfx1250", 32), options={"num_warps": 4})
        return Built(kernel.asm["hsaco"], kernel.asm["llir"])


class Iree(NamedTuple):
    source: str
    input: str
    result: str

    def build(self) -> Built:
        zero = "0" if self.result.startswith("i") else "0.0"
        module = Template((LOOPS / self.source).read_text()).substitute(self._asdict(), zero=zero)
        with tempfile.TemporaryDirectory() as folder:
            dumps = [
                f"--iree-hal-dump-executable-{each}-to={folder}" for each in ("binaries", "intermediates")
            ]
            run_iree(
                "iree-compile", module, "--iree-hal-target-device=hip", "--iree-rocm-target=gfx1250", *dumps
            )
            (binary,), (ir,) = Path(folder).glob("*.hsaco"), Path(folder).glob("*.linked.ll")
            return Built(binary.read_bytes(), ir.read_text())


KERNELS: dict[str, Triton | Iree] = {
    "triton_gemm_fp8": Triton("gemm", ("fp8e4nv", "fp8e4nv", "fp32"), 128, 128),
    "triton_gemm_f16": Triton("gemm", ("fp16", "fp16", "fp32"), 128, 64),
    "triton_gemm_int8": Triton("gemm", ("i8", "i8", "i32"), 128, 128),
    "triton_gemm_mxfp4": Triton("gemm_mxfp4", ("u8", "u8", "fp32", "u8", "u8"), 128, 256),
    "triton_gemm_fp8_descriptors": Triton("gemm_descriptors", ("fp8e4nv", "fp8e4nv", "fp32"), 128, 128),
    "triton_gemm_f16_descriptors": Triton("gemm_descriptors", ("fp16", "fp16", "fp32"), 128, 64),
    "triton_attention_f16": Triton("attention", ("fp16", "fp16", "fp16", "fp32"), 64, 64),
    "triton_attention_fp8": Triton("attention", ("fp8e4nv", "fp8e4nv", "fp8e4nv", "fp32"), 128, 128),
    "iree_gemm_fp8": Iree("gemm.mlir", "f8E4M3FN", "f32"),
    "iree_gemm_f16": Iree("gemm.mlir", "f16", "f32"),
    "iree_gemm_int8": Iree("gemm.mlir", "i8", "i32"),
    "iree_attention_f16": Iree("attention.mlir", "f16", "f16"),
}

# IREE's LLVM is the newest that can be installed. Its flags do not take A0's name, but an executable may
# name any target, and link bitcode. The linker keeps the kernel because the export stores its address.
EXECUTABLE = Template("""
hal.executable @kernel {
  hal.executable.variant @a0 target(<"rocm", "rocm-hsaco-fb", {
      abi = "hip",
      iree_codegen.target_info = #iree_gpu.target<arch = "gfx1250-strict", features = "", wgp = <
        compute = fp32, storage = b32, subgroup = none, subgroup_size_choices = [32],
        max_workgroup_sizes = [128, 1, 1], max_thread_count_per_workgroup = 128,
        max_workgroup_memory_bytes = 327680, max_workgroup_counts = [65535, 65535, 65535]>>}>)
      objects([#hal.executable.object<{path = "$bitcode"}>]) {
    hal.executable.export @anchor ordinal(0) layout(#hal.pipeline.layout<bindings = []>)
      <workgroup_size = [1 : index, 1 : index, 1 : index], subgroup_size = 32>
    builtin.module {
      llvm.func amdgpu_kernelcc @$name()
      llvm.func @anchor(%slot: !llvm.ptr<1>) attributes {rocdl.kernel} {
        %address = llvm.mlir.addressof @$name : !llvm.ptr
        llvm.store %address, %slot : !llvm.ptr, !llvm.ptr<1>
        llvm.return
      }
    }
  }
}
""")

# A0 has no fp8 WMMA with K=128. The f8f6f4 one does the same work, and is what AMD's libraries use there.
K128 = re.compile(
    r"@llvm\.amdgcn\.wmma\.f32\.16x16x128\.fp8\.fp8[\w.]*\((.+?), (.+?), (i16 .+), i1 .+, i1 \w+\)"
)
F8F6F4 = r"@llvm.amdgcn.wmma.f32.16x16x128.f8f6f4.v8f32.v16i32.v16i32(i32 0, \1, i32 0, \2, \3)"


def run_iree(tool: str, module: str, *flags: str) -> None:
    program = Path(importlib.util.find_spec("iree.compiler").origin).parent / "_mlir_libs" / tool
    subprocess.run([program, "-", "-o", os.devnull, *flags], input=module, text=True, check=True)


def build_for_a0(ir: str) -> bytes:
    ir = re.sub(r'(?m)^target .*|^declare .*16x16x128\.fp8.*|"target-(cpu|features)"="[^"]*"', "", ir)
    name = re.search(r"amdgpu_kernel void @(\w+)", ir)[1]
    with tempfile.TemporaryDirectory() as folder:
        bitcode = Path(folder, "kernel.bc")
        # LLVM 22 only changes the notation. It cannot check intrinsics that are newer than itself.
        command = ["llvm-as-22", "--disable-verify", "-o", bitcode]
        subprocess.run(command, input=K128.sub(F8F6F4, ir), text=True, check=True)
        stage = f"iree-hal-serialize-all-executables{{dump-binaries-path={folder}}}"
        module = EXECUTABLE.substitute(bitcode=bitcode, name=name)
        run_iree("iree-opt", module, f"--pass-pipeline=builtin.module(hal.executable({stage}))")
        (binary,) = Path(folder).glob("*.hsaco")
        return binary.read_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the default is all")
    names = parser.parse_args().names or KERNELS
    sys.path.insert(0, str(LOOPS))
    with tempfile.TemporaryDirectory() as cache:
        # Line tables would hold the absolute path of the source.
        os.environ.update(TRITON_CACHE_DIR=cache, TRITON_DISABLE_LINE_INFO="1", TRITON_DEFAULT_FP_FUSION="1")
        for name in names:
            built = KERNELS[name].build()
            (LOOPS / f"{name}.co").write_bytes(built.code_object)
            if "gemm" in name:
                (LOOPS / f"{name}.a0.co").write_bytes(build_for_a0(built.ir))


if __name__ == "__main__":
    main()
