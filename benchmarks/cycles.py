#!/usr/bin/env python3
"""Estimate how much longer each kernel's main loop takes on A0 once it is rewritten, under each policy.

The kernels are those of fixtures/loops, and of any directories given. Only loops with matrix work count.
"""

import argparse
from collections import Counter
from pathlib import Path
from statistics import geometric_mean

import hotswap
from hotswap.cycles import Comparison, Range, compare, estimate

LOOPS = Path(__file__).resolve().parent.parent / "fixtures/loops"
POLICIES = ("compiler", "cautious")
NATIVE = "LLVM for A0"


def main_loop(original: bytes, rewritten: bytes | None = None) -> Comparison | None:
    """The one with most matrix work in the object. What a rewrite leaves alone is compared with itself."""
    kernels = (compare(original, rewritten) if rewritten else []) or estimate(original)
    loops = [kernel.main for kernel in kernels if kernel.loops and kernel.main.original.matrix_cycles]
    return max(loops, key=lambda loop: loop.original.matrix_cycles, default=None)


def native_slowdown(loop: Comparison, path: Path) -> Range:
    """For the same matrix work, since the two compilers may unroll differently."""
    native = main_loop(path.read_bytes()).original
    work = loop.original.matrix_cycles / native.matrix_cycles
    return Range(*(work * new / old for new, old in zip(native.cycles, loop.original.cycles, strict=True)))


def causes(loop: Comparison) -> str:
    """The kinds of added instruction that take most cycles, at each factor."""
    fast: Counter[str] = Counter()
    slow: Counter[str] = Counter()
    for line, is_added in zip(loop.rewritten.lines(), loop.added(), strict=True):
        if is_added:
            fast[line.instruction.name] += 1 + line.stall.factor_1
            slow[line.instruction.name] += 1 + line.stall.factor_4
    return ", ".join(f"{name} {fast[name]}-{cycles}" for name, cycles in slow.most_common(5))


def summarise(title: str, slowdowns: dict[str, Range]) -> None:
    if slowdowns:
        fast, slow = (geometric_mean(column) for column in zip(*slowdowns.values(), strict=True))
        worst = max(slowdowns, key=slowdowns.get)
        print(
            f"{title}, {len(slowdowns)} loops: geometric mean {fast:.3f} with factor 1 and {slow:.3f} with "
            f"factor 4; worst with factor 1: {slowdowns[worst].factor_1:.3f}, {worst}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", type=Path, nargs="*", metavar="DIRECTORY")
    parser.add_argument("--only", default="", metavar="TEXT", help="keep the files whose names hold this")
    parser.add_argument("--why", action="store_true", help="list the cycles of what `compiler` adds")
    arguments = parser.parse_args()
    paths = [path for each in (LOOPS, *arguments.directories) for path in sorted(each.rglob("*.co"))]

    results: dict[str, dict[str, Range]] = {column: {} for column in (*POLICIES, NATIVE)}
    print(f"{'':50}{'original':>13}" + "".join(f"{column:>13}" for column in results))
    for path in paths:
        if arguments.only not in path.name or path.name.endswith(".a0.co"):
            continue
        data, name = path.read_bytes(), path.stem
        loops = {policy: main_loop(data, hotswap.rewrite(data, policy=policy).data) for policy in POLICIES}
        if (loop := loops["compiler"]) is None:
            print(f"{name:50} has no loop with matrix work")
            continue
        for policy in POLICIES:
            results[policy][name] = loops[policy].slowdown
        if (native := path.with_suffix(".a0.co")).exists():
            results[NATIVE][name] = native_slowdown(loop, native)
        cells = ["{}-{}".format(*loop.original.cycles)]
        cells += ["{:.2f}-{:.2f}".format(*column[name]) for column in results.values() if name in column]
        print(f"{name:50}" + "".join(f"{cell:>13}" for cell in cells))
        if arguments.why:
            print(f"    at {loop.address:#x}: {causes(loop)}")

    for policy in POLICIES:
        summarise(policy, results[policy])
    for title, column in results.items():
        summarise(f"GEMMs also compiled for A0: {title}", {name: column[name] for name in results[NATIVE]})


if __name__ == "__main__":
    main()
