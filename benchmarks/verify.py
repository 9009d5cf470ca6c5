#!/usr/bin/env python3
"""Time hotswap verifying the rewrite of every *.co under some directories against `llvm-objdump-22 -d`.

The rewriting is done first, and is not timed. Each tool then gets one fresh process for all the files.
A failure, or a site that cannot be checked, ends the benchmark.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from corpus import REWRITE_ALL, compare, measure, parse

# A user's own script. Arguments are the directory of rewritten objects, then the originals.
VERIFY_ALL = """
import sys
import hotswap
sites = 0
for number, path in enumerate(sys.argv[2:]):
    with open(path, "rb") as original, open(f"{sys.argv[1]}/{number}.co", "rb") as rewritten:
        found = hotswap.verify(original.read(), rewritten.read())
    if not found.ok:
        sys.exit(f"{path}: {(found.failures + found.unchecked)[0]}")
    sites += found.sites
print(f"{number + 1} objects, {sites:,} replacements checked, none unchecked", file=sys.stderr)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--at-most", type=float, metavar="RATIO", help="exit with 1 above this wall ratio")
    options, inputs = parse(parser)
    with tempfile.TemporaryDirectory() as outputs:
        measure("hotswap rewrite", [sys.executable, "-c", REWRITE_ALL, outputs, *inputs])
        command: list[str | Path] = [sys.executable, "-c", VERIFY_ALL, outputs, *inputs]
        ours, theirs = compare("hotswap verify", command, inputs, options.rounds)
    print(f"{'times as long':<20}{ours.wall / theirs.wall:>10.2f}{ours.cpu / theirs.cpu:>10.2f}")
    if options.at_most and ours.wall / theirs.wall > options.at_most:
        sys.exit(f"above the target of {options.at_most:g}")


if __name__ == "__main__":
    main()
