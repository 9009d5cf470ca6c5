#!/usr/bin/env python3
"""Rebuild fixtures/objects/*.co and their manifest from the sources beside them.

Needs clang-22, lld-22 and the `fixtures` extra (Triton), but no GPU.
"""

import importlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

OBJECTS = Path(__file__).resolve().parent.parent / "fixtures" / "objects"


class Gemm(NamedTuple):
    """Element types have their NumPy or ml_dtypes names."""

    a: str
    b: str
    c: str
    tile: tuple[int, int, int]
    waves: int
    k_multiple: int = 16


class Gluon(NamedTuple):
    module: str
    function: str
    arguments: dict[str, str]
    constants: dict[str, int]
    waves: int
    cluster: int = 1


class Compiled(NamedTuple):
    source: str
    kernels: dict[str, list[str]]
    flags: tuple[str, ...] = ()
    processor: str = "gfx1250"


FP8, BF8, FP4, F16, F32 = "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn", "float16", "float32"
TRITON_TYPES = {
    FP8: "fp8e4nv",
    BF8: "fp8e5",
    FP4: "u8",
    F16: "fp16",
    F32: "fp32",
    "int8": "i8",
    "int32": "i32",
}

GEMMS = {
    "gemm_fp8_16": Gemm(FP8, FP8, F32, (16, 16, 128), 1),
    "gemm_fp8_16_any_k": Gemm(FP8, FP8, F32, (16, 16, 128), 2, k_multiple=1),
    "gemm_fp8_64": Gemm(FP8, FP8, F32, (64, 64, 128), 4),
    "gemm_fp8_128": Gemm(FP8, FP8, F32, (128, 128, 128), 2),
    "gemm_bf8_32": Gemm(BF8, BF8, F32, (32, 32, 128), 2),
    "gemm_fp8_bf8_32": Gemm(FP8, BF8, F32, (32, 32, 128), 1),
    "gemm_bf8_fp8_64": Gemm(BF8, FP8, F32, (64, 32, 128), 2),
    "gemm_int8_32": Gemm("int8", "int8", "int32", (32, 32, 64), 1),
    "gemm_int8_64": Gemm("int8", "int8", "int32", (64, 64, 128), 4),
    "gemm_mxfp4_32": Gemm(FP4, FP4, F32, (32, 32, 128), 1, k_multiple=32),
    "gemm_mxfp4_128": Gemm(FP4, FP4, F32, (128, 128, 128), 4, k_multiple=32),
    "gemm_f16_32": Gemm(F16, F16, F32, (32, 32, 32), 2),
}

WIDE_F4 = {"a": "*u8", "b": "*u8", "c": "*fp32", "a_scale": "*u8", "b_scale": "*u8"}
COPIES = {"source": "*i32", "total": "*i32", "steps": "i32"}
GLUON = {
    "wide_f4": Gluon("wide_f4", "wide_f4", WIDE_F4, {"M": 64, "N": 32, "K": 256}, 1),
    "copies_tensor": Gluon("copies", "signalled", COPIES, {"BY_TENSOR": True}, 4),
    "copies_async": Gluon("copies", "signalled", COPIES, {"BY_TENSOR": False}, 4),
    "copies_multicast": Gluon("copies", "multicast", COPIES, {}, 4, cluster=2),
}

REVERSE = {"reverse": ["input", "output"]}
CALLS = {"direct": ["input", "output"], "indirect": ["input", "output", "choice"]}
COMPILED = {
    "reverse": Compiled("reverse.cl", REVERSE),
    "reverse_gfx942": Compiled("reverse.cl", REVERSE, processor="gfx942"),
    "globals": Compiled("globals.cl", {"globals": ["output"]}),
    "calls": Compiled("calls.c", CALLS),
    "calls_debug": Compiled("calls.c", CALLS, ("-g", "-fdebug-compilation-dir=.")),
    "calls_stripped": Compiled("calls.c", CALLS, ("-Wl,--strip-all",)),
    "data_only": Compiled("data_only.c", {}),
    "clean": Compiled("clean.s", {"clean": ["output"]}),
    "handwritten": Compiled("handwritten.s", {"handwritten": ["output"]}),
}


def save_object(name: str, kernel: Any) -> None:
    (OBJECTS / f"{name}.co").write_bytes(kernel.asm["hsaco"])


def build_gemm(name: str, gemm: Gemm, save: Callable[[str, Any], None] = save_object) -> dict[str, Any]:
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    scaled = gemm.a == FP4
    function = getattr(importlib.import_module("gemm"), "gemm_mxfp4" if scaled else "gemm")
    pointers = {argument: f"*{TRITON_TYPES[getattr(gemm, argument)]}" for argument in "abc"}
    if scaled:
        pointers |= {"a_scale": "*u8", "b_scale": "*u8"}
    arguments = pointers | dict.fromkeys("MNK", "i32")
    constants = dict(zip(("BLOCK_M", "BLOCK_N", "BLOCK_K"), gemm.tile, strict=True))
    aligned = [*pointers, "K"] if gemm.k_multiple > 1 else list(pointers)
    hints = {(list(arguments).index(argument),): [["tt.divisibility", 16]] for argument in aligned}
    source = ASTSource(function, arguments | dict.fromkeys(constants, "constexpr"), constants, hints)
    kernel = triton.compile(source, target=GPUTarget("hip", "gfx1250", 32), options={"num_warps": gemm.waves})
    save(name, kernel)
    return {
        "source": "gemm.py",
        "processor": "gfx1250",
        # Triton appends two pointers, which these kernels do not read.
        "kernels": {kernel.metadata.name: [*arguments, "global_scratch", "profile_scratch"]},
        "lds_bytes": kernel.metadata.shared,
        **gemm._asdict(),
    }


def build_gluon(name: str, gluon: Gluon, save: Callable[[str, Any], None] = save_object) -> dict[str, Any]:
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.experimental.gluon._runtime import GluonASTSource

    function = getattr(importlib.import_module(gluon.module), gluon.function)
    pointers = [place for place, kind in enumerate(gluon.arguments.values()) if kind.startswith("*")]
    hints = {(place,): [["tt.divisibility", 16]] for place in pointers}
    signature = gluon.arguments | dict.fromkeys(gluon.constants, "constexpr")
    source = GluonASTSource(function, signature, gluon.constants, hints)
    options = {"num_warps": gluon.waves, "num_ctas": gluon.cluster}
    kernel = triton.compile(source, target=GPUTarget("hip", "gfx1250", 32), options=options)
    save(name, kernel)
    return {
        "source": f"{gluon.module}.py",
        "processor": "gfx1250",
        "kernels": {kernel.metadata.name: [*gluon.arguments, "global_scratch", "profile_scratch"]},
        "lds_bytes": kernel.metadata.shared,
        "waves": gluon.waves,
    }


def build_with_clang(name: str, compiled: Compiled) -> dict[str, Any]:
    command = ["clang-22", "-target", "amdgcn-amd-amdhsa", f"-mcpu={compiled.processor}", "-nostdlib"]
    if not compiled.source.endswith(".s"):
        command += ["-O2", "-nogpulib"]
    if compiled.source.endswith(".cl"):
        # clang gives each OpenCL kernel a callable twin, and warns that the twin cannot use local memory.
        command += ["-cl-std=CL2.0", "-w"]
    subprocess.run([*command, *compiled.flags, compiled.source, "-o", f"{name}.co"], cwd=OBJECTS, check=True)
    (OBJECTS / f"{name}.co").chmod(0o644)
    return {
        "source": compiled.source,
        "processor": compiled.processor,
        "kernels": compiled.kernels,
        "lds_bytes": 0,
        "waves": 1,
    }


@contextmanager
def triton_sources() -> Iterator[None]:
    sys.path.insert(0, str(OBJECTS))
    with tempfile.TemporaryDirectory() as cache:
        # Line tables would hold the absolute path of the source.
        os.environ.update(TRITON_CACHE_DIR=cache, TRITON_DISABLE_LINE_INFO="1", TRITON_DEFAULT_FP_FUSION="0")
        yield


def write_manifest(folder: Path, entries: dict[str, Any]) -> None:
    rows = ",\n".join(f"  {json.dumps(name)}: {json.dumps(entry)}" for name, entry in sorted(entries.items()))
    (folder / "manifest.json").write_text(f'{{"format": 1, "objects": {{\n{rows}\n}}}}\n')


def main() -> None:
    entries = {name: build_with_clang(name, compiled) for name, compiled in COMPILED.items()}
    with triton_sources():
        entries |= {name: build_gemm(name, gemm) for name, gemm in GEMMS.items()}
        entries |= {name: build_gluon(name, gluon) for name, gluon in GLUON.items()}
    write_manifest(OBJECTS, entries)


if __name__ == "__main__":
    main()
