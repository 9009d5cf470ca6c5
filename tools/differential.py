"""Compare random programs as B0 with their rewrites as A0, and check `verify` against the outcome.

Exits with 1 for a wrong result, a false alarm, a crash, a rewrite that is not idempotent, or a program that
does not run as B0. Refusals and unchecked rewrites are only counted.
"""

import argparse
import os
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from hotswap import BadInput, options
from hotswap.cli import rule_options

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # before NumPy loads

from random_programs import generate
from random_programs.trial import PLACEMENTS, Finding, Kind, try_program

SEEDS_SHOWN = 12


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the first program (default: 0)")
    parser.add_argument("--count", type=int, default=100, help="how many programs (default: 100)")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes (default: 1)")
    parser.add_argument("--cache", type=Path, metavar="DIR", help="for built objects and their B0 results")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="for the files of programs with findings")
    parser.add_argument(
        "--placement",
        dest="placements",
        action="append",
        choices=PLACEMENTS,
        help="repeatable (default: all)",
    )
    options.add_arguments(parser, [name for name in options.KINDS if name != "placement"])
    arguments = parser.parse_args()
    if arguments.count < 1 or arguments.jobs < 1 or arguments.seed < 0:
        parser.error("--count and --jobs must be positive, and --seed must not be negative")
    try:
        arguments.options = rule_options.checked(arguments)._asdict()
    except BadInput as error:
        parser.error(str(error))
    return arguments


def try_seed(arguments: argparse.Namespace, seed: int) -> list[Finding]:
    program = generate(seed)
    findings, objects = try_program(
        program, arguments.options, arguments.placements or PLACEMENTS, arguments.cache
    )
    if arguments.keep and (findings or arguments.count == 1):
        arguments.keep.mkdir(parents=True, exist_ok=True)
        (arguments.keep / f"{seed}{program.suffix}").write_text(program.text())
        for name, data in objects.items():
            (arguments.keep / f"{seed}.{name}.co").write_bytes(data)
    return findings


def report(findings: dict[int, list[Finding]]) -> None:
    totals = []
    for kind in Kind:
        by_reason: dict[str, dict[int, list[Finding]]] = defaultdict(lambda: defaultdict(list))
        for seed, found in findings.items():
            for finding in found:
                if finding.kind is kind:
                    by_reason[finding.reason][seed].append(finding)
        for reason, seeds in sorted(by_reason.items(), key=lambda item: -len(item[1])):
            shown = list(seeds) if kind.is_failure else list(seeds)[:SEEDS_SHOWN]
            print(f"{kind.value}: {reason} ({len(seeds)})")
            print("  seeds:", *shown, *["..."] * (len(shown) < len(seeds)))
            first = seeds[shown[0]]
            print(f"  {shown[0]} [{', '.join(finding.placement for finding in first)}] {first[0].detail}")
        count = len(set().union(*by_reason.values()))
        totals.append(f"  {kind.value:<30}{count:>6}{count / len(findings):>8.1%}")
    print(f"Programs: {len(findings)}", *totals, sep="\n")


def main() -> int:
    arguments = parse()
    seeds = range(arguments.seed, arguments.seed + arguments.count)
    with ProcessPoolExecutor(arguments.jobs) as pool:
        spread = pool.map if arguments.jobs > 1 else map
        findings = dict(zip(seeds, spread(partial(try_seed, arguments), seeds), strict=True))
    report(findings)
    return any(finding.kind.is_failure for found in findings.values() for finding in found)


if __name__ == "__main__":
    sys.exit(main())
