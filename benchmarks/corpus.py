#!/usr/bin/env python3
"""Time hotswap rewriting every *.co under a directory against `llvm-objdump-22 -d` listing the same files.

Each tool gets one fresh process for all the files, so start-up counts. Both tools' outputs are thrown
away, unless --write has hotswap save its own. The two take turns, and each one's best round is reported.
"""

import argparse
import compileall
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

OBJDUMP = "llvm-objdump-22"

# A user's own script, which tunes nothing. Arguments are the output directory, then the inputs.
REWRITE_ALL = """
import os, sys
import hotswap
for number, path in enumerate(sys.argv[2:]):
    try:
        with open(path, "rb") as file:
            result = hotswap.rewrite(file.read())
        with open(os.devnull if sys.argv[1] == os.devnull else f"{sys.argv[1]}/{number}.co", "wb") as file:
            file.write(result.data)
    except hotswap.Error as error:
        sys.exit(f"{path}: {str(error).splitlines()[0]}")
"""


class Seconds(NamedTuple):
    wall: float
    cpu: float


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(tool: str, command: Sequence[str | Path]) -> Seconds:
    wall, cpu = time.perf_counter(), children_cpu()
    if subprocess.run(command, stdout=subprocess.DEVNULL).returncode:
        sys.exit(f"{tool} failed, so there is nothing to compare")
    return Seconds(time.perf_counter() - wall, children_cpu() - cpu)


def precompile() -> None:
    """Installing compiles the sources once. A checkout may have been told not to keep the result."""
    for package in ("hotswap", "hotswap.patches"):
        for directory in import_module(package).__path__:
            compileall.compile_dir(directory, quiet=1)


def best(rounds: list[Seconds]) -> Seconds:
    return Seconds(min(each.wall for each in rounds), min(each.cpu for each in rounds))


def parse(parser: argparse.ArgumentParser) -> tuple[argparse.Namespace, list[Path]]:
    """Adds the options that the benchmarks share. Returns all options, and the objects to measure."""
    parser.add_argument("directories", type=Path, nargs="+", metavar="DIRECTORY")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    options = parser.parse_args()
    inputs = []
    for directory in options.directories:
        if not (found := sorted(directory.resolve().rglob("*.co"))):
            parser.error(f"no *.co files under {directory}")
        inputs += found
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not shutil.which(OBJDUMP):
        parser.error(f"{OBJDUMP} is not installed")
    return options, inputs


def compare(
    name: str, command: Sequence[str | Path], inputs: list[Path], rounds: int
) -> tuple[Seconds, Seconds]:
    """Prints and returns the best times of the command and of LLVM's listing, which take turns."""
    precompile()
    mine, listing = [], []
    for _ in range(rounds):
        mine.append(measure(name, command))
        listing.append(measure(OBJDUMP, [OBJDUMP, "-d", *inputs]))
    ours, theirs = best(mine), best(listing)
    print(f"{f'best of {rounds}':<20}{'wall':>10}{'CPU':>10}")
    for tool, seconds in ((name, ours), (f"{OBJDUMP} -d", theirs)):
        print(f"{tool:<20}{seconds.wall:>8.2f} s{seconds.cpu:>8.2f} s")
    return ours, theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--at-least", type=float, metavar="RATIO", help="exit with 1 below this wall ratio")
    parser.add_argument("--write", action="store_true", help="count the time to write hotswap's outputs")
    options, inputs = parse(parser)

    # Reading the files here puts them in the page cache for both tools.
    before = sum(len(path.read_bytes()) for path in inputs)
    with tempfile.TemporaryDirectory() as outputs:
        saving, discarding = (
            [sys.executable, "-c", REWRITE_ALL, to, *inputs] for to in (outputs, os.devnull)
        )
        ours, theirs = compare(
            "hotswap rewrite", saving if options.write else discarding, inputs, options.rounds
        )
        measure("hotswap rewrite", saving)
        after = sum(path.stat().st_size for path in Path(outputs).iterdir())
    print(f"{'times as fast':<20}{theirs.wall / ours.wall:>10.2f}{theirs.cpu / ours.cpu:>10.2f}")
    print(f"{len(inputs)} objects, {before:,} -> {after:,} bytes ({after / before - 1:+.1%})")
    if options.at_least and theirs.wall / ours.wall < options.at_least:
        sys.exit(f"below the target of {options.at_least:g}")


if __name__ == "__main__":
    main()
