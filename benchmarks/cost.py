#!/usr/bin/env python3
"""Time `hotswap cost --json` on a directory against a plain script that rewrites every *.co in it.

Both run in one process at a time, take turns, and have their output thrown away. Neither is tuned.
"""

import argparse
import os
import sys

from corpus import REWRITE_ALL, best, measure, parse, precompile

# The command without its tuning of the process, which the script that rewrites does not have either.
COST_ALL = "import sys; from hotswap import cli; sys.exit(cli.run(['cost', '--json', sys.argv[1]]))"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--at-most", type=float, metavar="RATIO", help="exit with 1 above this CPU ratio")
    options, inputs = parse(parser)
    if len(options.directories) > 1:
        parser.error("give one directory")
    commands = {
        "hotswap cost": [sys.executable, "-c", COST_ALL, options.directories[0]],
        "hotswap rewrite": [sys.executable, "-c", REWRITE_ALL, os.devnull, *inputs],
    }
    precompile()
    rounds = [[measure(*each) for each in commands.items()] for _ in range(options.rounds)]
    cost, rewrite = (best(list(times)) for times in zip(*rounds, strict=True))
    print(f"{f'best of {options.rounds}':<20}{'wall':>10}{'CPU':>10}")
    for name, seconds in zip(commands, (cost, rewrite), strict=True):
        print(f"{name:<20}{seconds.wall:>8.2f} s{seconds.cpu:>8.2f} s")
    print(f"{'times as long':<20}{cost.wall / rewrite.wall:>10.2f}{cost.cpu / rewrite.cpu:>10.2f}")
    if options.at_most and cost.cpu / rewrite.cpu > options.at_most:
        sys.exit(f"above the target of {options.at_most:g}")


if __name__ == "__main__":
    main()
