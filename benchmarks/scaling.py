#!/usr/bin/env python3
"""Show how processor time and memory grow with ten times the input, for each shape of code and each command.

Each command runs in a process of its own, first on a tiny input of the same shape. What it takes for that
one is start-up, and is left out. Memory is how far the resident size then rises.
"""

import argparse
import ctypes
import multiprocessing
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple, TypeVar

import generated
from corpus import precompile
from shapes import SHAPES, Shape

from hotswap import cli, tuning

COMMANDS = ("scan", "rewrite", "verify", "diff", "cost")
TINY = 3
TICK, PAGE = 0.001, 0.004  # the fewest seconds and megabytes that can be measured
RESET_PEAK = "5"  # see proc_pid_clear_refs(5)

Result = TypeVar("Result")


class Cost(NamedTuple):
    seconds: float
    megabytes: float


class Failed(Exception):
    """A command did not do its work, so its cost says nothing."""


def run(command: str, shape: Shape, path: Path) -> None:
    original, rewritten = str(path), str(path.with_suffix(".a0"))
    arguments = {
        "scan": [original],
        "rewrite": [original, "-o", rewritten, *shape.options],
        "verify": [original, rewritten],
        "diff": [original, rewritten],
        "cost": [original, *shape.options],
    }
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        status = cli.run([command, *arguments[command]])
    if status:
        raise Failed(f"exit {status}")


def seconds(command: str, shape: Shape, path: Path) -> float:
    start = time.process_time()
    run(command, shape, path)
    return time.process_time() - start


def peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def probe(command: str, name: str, tiny: Path, path: Path) -> Cost:
    start_up = min(seconds(command, SHAPES[name], tiny) for _ in range(3))
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text(RESET_PEAK)
    before = peak_megabytes()
    spent = seconds(command, SHAPES[name], path)
    return Cost(max(spent - start_up, TICK), max(peak_megabytes() - before, PAGE))


def apart(work: Callable[..., Result], *arguments: object) -> Result:
    """In a process of its own, which leaves no free memory behind in this one."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(work, *arguments).result()


def measure(command: str, name: str, tiny: Path, path: Path, rounds: int) -> Cost:
    run(command, SHAPES[name], tiny)  # so that each round finds the modules loaded
    costs = [apart(probe, command, name, tiny, path) for _ in range(rounds)]
    return Cost(min(cost.seconds for cost in costs), min(cost.megabytes for cost in costs))


def build(name: str, size: int, directory: Path) -> Path:
    return generated.assemble(SHAPES[name].source(size), directory / f"{name}-{size}.co")


def show(name: str, directory: Path, options: argparse.Namespace) -> float:
    """Prints the shape's rows, and returns its worst ratio."""
    size = options.size or SHAPES[name].size
    tiny, *inputs = (apart(build, name, each, directory) for each in (TINY, size, 10 * size))
    commands = [command for command in COMMANDS if command in (options.command or COMMANDS)]
    worst = 0.0
    for command in commands:
        print(f"{name:<16}{size:>6} {command:<8}", end="", flush=True)
        try:
            if command in ("verify", "diff"):
                for path in inputs:
                    if not path.with_suffix(".a0").exists():
                        measure("rewrite", name, tiny, path, 1)
            small, large = (measure(command, name, tiny, path, options.rounds) for path in inputs)
        except Failed as failure:
            print(f"  {failure}", flush=True)
            worst = float("inf")
            continue
        times, memory = large.seconds / small.seconds, large.megabytes / small.megabytes
        print(f"{small.seconds:>8.3f}{large.seconds:>8.3f}{times:>7.1f}", end="")
        print(f"{small.megabytes:>9.1f}{large.megabytes:>8.1f}{memory:>7.1f}", flush=True)
        worst = max(worst, times, memory)
    return worst


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", action="append", choices=SHAPES, help="repeatable; default: all")
    parser.add_argument("--command", action="append", choices=COMMANDS, help="repeatable; default: all")
    parser.add_argument("--size", type=int, help="of the smaller input; default: each shape's own")
    parser.add_argument("--rounds", type=int, default=1, help="default: %(default)s")
    parser.add_argument("--keep", type=Path, metavar="DIRECTORY", help="leave the objects here")
    parser.add_argument("--at-most", type=float, metavar="RATIO", help="exit with 1 above this ratio")
    options = parser.parse_args()
    precompile()
    tuning.tune()
    print(f"{'shape':<16}{'size':>6} {'command':<8}{'seconds':>8}{'at 10x':>8}{'ratio':>7}", end="")
    print(f"{'MB':>9}{'at 10x':>8}{'ratio':>7}", flush=True)
    with tempfile.TemporaryDirectory() as temporary:
        directory = options.keep or Path(temporary)
        directory.mkdir(parents=True, exist_ok=True)
        worst = max(show(name, directory, options) for name in options.shape or SHAPES)
    if worst == float("inf"):
        sys.exit("a command failed")
    if options.at_most and worst > options.at_most:
        sys.exit(f"above the target of {options.at_most:g}")


if __name__ == "__main__":
    main()
