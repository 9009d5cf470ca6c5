"""A generated program: how it is built, run and cached.

Each has one kernel, `k`, which runs as one wave on one array. What it leaves there depends on nothing that a
rewrite may change: no register is read before it is set, and every floating-point sum is exact.
"""

import hashlib
import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hotswap import emulator

CLANG = ("clang-22", "-target", "amdgcn-amd-amdhsa", "-mcpu=gfx1250", "-nostdlib", "-nogpulib", "-w")
LANES = 32
INPUT = np.frombuffer(hashlib.shake_128(b"input").digest(4 * 4 * LANES), np.uint32)
STEP_LIMIT = 200_000
FAR_BYTES = 132_000  # more than s_branch reaches


class BuildError(Exception):
    """Clang rejected a program."""


class Program(NamedTuple):
    source: str
    suffix: str
    flags: tuple[str, ...]
    features: tuple[str, ...]  # for the reader of a failure

    def text(self) -> str:
        command = " ".join((*CLANG, *self.flags))
        return f"// {command}\n// {', '.join(self.features)}\n{self.source}"


def build(program: Program) -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        source = "program" + program.suffix
        Path(directory, source).write_text(program.source)
        command = [*CLANG, *program.flags, "-Wl,--threads=1", source, "-o", "program.co"]
        done = subprocess.run(command, cwd=directory, capture_output=True, text=True)
        if done.returncode:
            errors = [line for line in done.stderr.splitlines() if "error" in line]
            raise BuildError(errors[0] if errors else f"Clang ended with status {done.returncode}")
        return Path(directory, "program.co").read_bytes()


def run(data: bytes, stepping: str) -> bytes:
    """What the kernel leaves in its array."""
    array = INPUT.copy()
    emulator.launch(data, "k", block=LANES, args=[array], stepping=stepping, step_limit=STEP_LIMIT)
    return array.tobytes()


def prepare(program: Program, cache: Path | None = None) -> tuple[bytes, bytes]:
    """The object, and its result as B0."""
    if cache is None:
        data = build(program)
        return data, run(data, "b0")
    cache.mkdir(parents=True, exist_ok=True)
    stem = cache / hashlib.sha256(program.text().encode() + INPUT.tobytes()).hexdigest()[:32]
    built, result = stem.with_suffix(".co"), stem.with_suffix(".b0")
    if not built.exists():
        _store(built, build(program))
    if not result.exists():
        _store(result, run(built.read_bytes(), "b0"))
    return built.read_bytes(), result.read_bytes()


def _store(path: Path, contents: bytes) -> None:
    """Other processes share the cache, and must not see half a file."""
    draft = path.with_suffix(f".{os.getpid()}")
    draft.write_bytes(contents)
    draft.replace(path)
