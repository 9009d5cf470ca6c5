#!/usr/bin/env python3
"""Count the instructions a second that the emulator runs on Triton GEMMs, against another version.

The versions take turns, each in a fresh process, on the same matrices. As A0, each runs its own rewrite. The
processor time of a whole launch counts, decoding included, and the least of all rounds.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
OBJECTS = ROOT / "fixtures/objects"
CASES = ("gemm_fp8_64 b0", "gemm_fp8_64 a0", "gemm_f16_32 b0", "gemm_f16_32 a0")

# Arguments are the directory of objects, then the cases. The matrices are 4 by 4 by 8 tiles.
LAUNCH_ALL = """
import json, pathlib, sys, time
import hotswap, ml_dtypes, numpy as np
from hotswap.emulator import launch
hotswap.__path__.append(".")  # A checkout keeps hotswap.patches beside the package.
objects = pathlib.Path(sys.argv[1])
for name, stepping in map(str.split, sys.argv[2:]):
    gemm = json.loads((objects / "manifest.json").read_text())["objects"][name]
    random = np.random.default_rng(0)
    m, n, k = (count * extent for count, extent in zip((4, 4, 8), gemm["tile"]))
    a, b, c = random.integers(-4, 5, (m, k)), random.integers(-4, 5, (n, k)), np.zeros((m, n), gemm["c"])
    stored = [each.astype(getattr(ml_dtypes, gemm["a"], gemm["a"])) for each in (a, b)]
    data = (objects / f"{name}.co").read_bytes()
    data = hotswap.rewrite(data).data if stepping == "a0" else data
    for grid in ((1, 1), (4, 4)):  # The first launch only finishes the imports.
        for each in vars(sys.modules["hotswap.emulator.steps"]).values():  # Decoding is to count.
            if hasattr(each, "cache_clear"):
                each.cache_clear()
        start = time.process_time()
        run = launch(
            data, "gemm", grid=grid, block=32 * gemm["waves"], args=[*stored, c, m, n, k, None, None],
            lds_bytes=gemm["lds_bytes"], stepping=stepping,
        )
    print(run.instructions / (time.process_time() - start))
    if not np.array_equal(c, a.astype(float) @ b.T):
        sys.exit(f"{name} as {stepping}: the product is wrong")
"""


def rates(version: Path) -> list[float]:
    """`python -c` imports from its working directory first, which selects a checkout."""
    python, directory = (sys.executable, version) if version.is_dir() else (version, OBJECTS)
    done = subprocess.run(
        [python, "-c", LAUNCH_ALL, OBJECTS, *CASES],
        cwd=directory,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
    )
    if done.returncode:
        sys.exit(f"{version} failed, so there is nothing to compare")
    return [float(line) for line in done.stdout.split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="a checkout of the other version, or a Python that has it")
    parser.add_argument("--rounds", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--at-least", type=float, metavar="RATIO", help="exit with 1 below this ratio")
    options = parser.parse_args()
    if not (options.other.is_file() or (options.other / "hotswap/emulator").is_dir()):
        parser.error(f"{options.other} is neither a Python nor a checkout of hotswap")
    versions = (options.other.absolute(), ROOT)
    rounds = [[rates(version) for version in versions] for _ in range(options.rounds)]
    print(f"{'instructions a second':<24}{'other':>10}{'this':>10}{'ratio':>8}")
    ratios = []
    for number, case in enumerate(CASES):
        theirs, ours = (max(each[side][number] for each in rounds) for side in (0, 1))
        ratios.append(ours / theirs)
        print(f"{case:<24}{theirs:>10,.0f}{ours:>10,.0f}{ratios[-1]:>8.2f}")
    if options.at_least and min(ratios) < options.at_least:
        sys.exit(f"below the target of {options.at_least:g}")


if __name__ == "__main__":
    main()
