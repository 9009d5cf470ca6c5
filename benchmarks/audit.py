#!/usr/bin/env python3
"""Time `hotswap scan --check` on a tree with no GPU code against reading its files, and find its peak memory.

The tree is like a machine-learning environment: most files are small sources, and most bytes are in
libraries and weights. The contents come from this Python's own library, and from a seeded generator.
"""

import argparse
import gzip
import os
import pickle
import resource
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from large import peak_bytes

RANDOM = np.random.default_rng(0)
TEXT = b"".join(path.read_bytes() for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))
LIBRARY = max(Path(np.__file__).parent.rglob("*.so"), key=os.path.getsize).read_bytes()
WEIGHTS = RANDOM.standard_normal(1 << 22).astype(np.float16).tobytes()
READ_ALL = """
import os, sys
for directory, _, names in os.walk(sys.argv[1]):
    for name in names:
        with open(os.path.join(directory, name), "rb") as file:
            while file.read(1 << 20):
                pass
"""


def repeated(pattern: bytes) -> Callable[[Path, int], None]:
    def write(path: Path, size: int) -> None:
        with path.open("wb") as file:
            for start in range(0, size, len(pattern)):
                file.write(memoryview(pattern)[: size - start])

    return write


def write_text(path: Path, size: int) -> None:
    start = int(RANDOM.integers(len(TEXT) - size))
    path.write_bytes(TEXT[start : start + size])


def write_gzip(path: Path, size: int) -> None:
    path.write_bytes(gzip.compress(TEXT[: 4 * size], 1))


def write_pickle(path: Path, size: int) -> None:
    path.write_bytes(pickle.dumps({"weights": WEIGHTS[:size]}))


def write_checkpoint(path: Path, size: int) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for number in range(max(size // len(WEIGHTS), 1)):
            archive.writestr(f"model/data/{number}", WEIGHTS)


def write_tar(path: Path, size: int) -> None:
    with tarfile.open(path, "w") as archive:
        for _ in range(max(size // os.path.getsize(sys.executable), 1)):
            archive.add(os.path.realpath(sys.executable))


# The suffix, the share of the bytes, the typical size of a file, and how it is written.
MIX = [
    ("py", 0.06, 16_000, write_text),
    ("gz", 0.002, 10_000, write_gzip),
    ("pkl", 0.01, 2_000_000, write_pickle),
    ("so", 0.478, 40_000_000, repeated(LIBRARY)),
    ("safetensors", 0.35, 600_000_000, repeated(WEIGHTS)),
    ("pt", 0.08, 400_000_000, write_checkpoint),
    ("tar", 0.02, 50_000_000, write_tar),
]


def generate(root: Path, total: int) -> None:
    for suffix, share, typical, write in MIX:
        left, number = int(total * share), 0
        while left > 0:
            path = root / f"{suffix}{number // 100}" / f"{number}.{suffix}"
            path.parent.mkdir(exist_ok=True)
            write(path, min(int(typical * RANDOM.uniform(0.2, 1.8)), left))
            left, number = left - path.stat().st_size, number + 1


def seconds(command: list[str | Path]) -> tuple[float, float]:
    """By the clock, and of processor time."""
    start, before = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def evict(paths: list[Path]) -> None:
    for path in paths:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=5000, help="default: %(default)s")
    total = parser.parse_args().megabytes * 10**6
    if shutil.disk_usage(tempfile.gettempdir()).free < 1.2 * total:
        sys.exit("there is no room for the files; set TMPDIR")
    with tempfile.TemporaryDirectory() as directory:
        generate(Path(directory), total)
        os.sync()
        paths = [path for path in Path(directory).rglob("*") if path.is_file()]
        print(f"{len(paths):,} files, {sum(map(os.path.getsize, paths)):,} bytes", flush=True)
        read: list[str | Path] = [sys.executable, "-c", READ_ALL, directory]
        audit: list[str | Path] = [sys.executable, "-m", "hotswap", "scan", "--check", directory]
        for where in ("disk", "the page cache"):
            times = []
            for command in (read, audit):
                evict(paths if where == "disk" else [])
                times.append(seconds(command))
            for clock, theirs, ours in zip(("wall", "processor"), *times, strict=True):
                ratio = ours / theirs
                print(
                    f"from {where}, {clock}: read {theirs:.2f} s, audit {ours:.2f} s, {ratio:.2f} times",
                    flush=True,
                )
        print(f"peak memory {peak_bytes(audit):,} bytes")


if __name__ == "__main__":
    main()
