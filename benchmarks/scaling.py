#!/usr/bin/env python3
"""Show how the time of `hotswap rewrite` grows with ten times the input."""

import argparse
import sys
import tempfile
from pathlib import Path

import generated
from corpus import best, measure, precompile

SMALL_OBJECT = Path(__file__).resolve().parent.parent / "fixtures/objects/gemm_fp8_64.co"
CASES = {
    "kernels": (generated.many_kernels, 5_000),
    "sites in one kernel": (generated.many_sites, 10_000),
    "small callable functions": (generated.many_functions, 2_000),
}


def seconds(command: list[str | Path], rounds: int) -> float:
    return best([measure(str(command[0]), command) for _ in range(rounds)]).wall


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--placement", default="auto", help="default: %(default)s")
    options = parser.parse_args()
    precompile()
    with tempfile.TemporaryDirectory() as directory:

        def rewrite(path: Path, rounds: int) -> float:
            output = Path(directory, "out.co")
            command = ["-m", "hotswap", "rewrite", "--placement", options.placement]
            return seconds([sys.executable, *command, path, "-o", output], rounds)

        start_up = rewrite(SMALL_OBJECT, 5 * options.rounds)
        for name, (source, count) in CASES.items():
            objects = (
                generated.assemble(source(each), Path(directory, "in.co")) for each in (count, 10 * count)
            )
            small, large = (rewrite(path, options.rounds) for path in objects)
            without = (large - start_up) / (small - start_up)
            print(
                f"{count:,} and {10 * count:,} {name}: {small:.2f} s and {large:.2f} s, "
                f"{large / small:.1f} times ({without:.1f} without start-up)"
            )


if __name__ == "__main__":
    main()
