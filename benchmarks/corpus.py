#!/usr/bin/env python3
"""Time hotswap rewriting every *.co under a directory against `llvm-objdump-22 -d` listing the same files.

Each tool gets one fresh process for all the files, so start-up counts. hotswap writes its outputs to
disk, while LLVM's listing is thrown away. The two take turns, and each one's best round is reported.
"""

import argparse
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

OBJDUMP = "llvm-objdump-22"

# What `hotswap rewrite` does, for many files: arguments are the output directory, then the inputs.
REWRITE_ALL = """
import sys
from hotswap.cli import files, process
process.tune()
import hotswap
for number, path in enumerate(sys.argv[2:]):
    try:
        files.write({f"{sys.argv[1]}/{number}.co": hotswap.rewrite(files.read(path)).data})
    except hotswap.Error as error:
        sys.exit(f"{path}: {str(error).splitlines()[0]}")
"""


class Seconds(NamedTuple):
    wall: float
    cpu: float


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(tool: str, command: list[str | Path]) -> Seconds:
    wall, cpu = time.perf_counter(), children_cpu()
    if subprocess.run(command, stdout=subprocess.DEVNULL).returncode:
        sys.exit(f"{tool} failed, so there is nothing to compare")
    return Seconds(time.perf_counter() - wall, children_cpu() - cpu)


def best(rounds: list[Seconds]) -> Seconds:
    return Seconds(min(each.wall for each in rounds), min(each.cpu for each in rounds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--at-least", type=float, metavar="RATIO", help="exit with 1 below this wall ratio")
    options = parser.parse_args()
    inputs = sorted(options.directory.resolve().rglob("*.co"))
    if not inputs:
        parser.error(f"no *.co files under {options.directory}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not shutil.which(OBJDUMP):
        parser.error(f"{OBJDUMP} is not installed")

    # Reading the files here puts them in the page cache for both tools.
    before = sum(len(path.read_bytes()) for path in inputs)
    rewriting, listing = [], []
    for _ in range(options.rounds):
        with tempfile.TemporaryDirectory() as outputs:
            rewriting.append(measure("hotswap", [sys.executable, "-c", REWRITE_ALL, outputs, *inputs]))
            after = sum(path.stat().st_size for path in Path(outputs).iterdir())
        listing.append(measure(OBJDUMP, [OBJDUMP, "-d", *inputs]))

    ours, theirs = best(rewriting), best(listing)
    print(f"{len(inputs)} objects, {before:,} -> {after:,} bytes ({after / before - 1:+.1%})")
    print(f"{f'best of {options.rounds}':<20}{'wall':>10}{'CPU':>10}")
    for name, seconds in (("hotswap rewrite", ours), (f"{OBJDUMP} -d", theirs)):
        print(f"{name:<20}{seconds.wall:>8.2f} s{seconds.cpu:>8.2f} s")
    print(f"{'times as fast':<20}{theirs.wall / ours.wall:>10.2f}{theirs.cpu / ours.cpu:>10.2f}")
    if options.at_least and theirs.wall / ours.wall < options.at_least:
        sys.exit(f"below the target of {options.at_least:g}")


if __name__ == "__main__":
    main()
