#!/usr/bin/env python3
"""Time `hotswap.rewrite` on one very large object made of a corpus's kernels, and find its peak memory."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import generated
from corpus import REWRITE_ALL, compare, parse


def peak_bytes(command: list[str | Path]) -> int:
    """A child starts with its parent's peak, so it is run from a fresh, small process."""
    probe = (
        "import resource as r, subprocess as s, sys; s.run(sys.argv[1:]); print(r.getrusage(-1).ru_maxrss)"
    )
    return 1024 * int(subprocess.check_output([sys.executable, "-c", probe, *command]).split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=225, help="default: %(default)s")
    parser.add_argument("--at-most", type=float, metavar="RATIO", help="exit with 1 above this memory ratio")
    options, inputs = parse(parser)
    with tempfile.TemporaryDirectory() as directory:
        source = generated.like_corpus(inputs, options.megabytes * 10**6, Path(directory, "note"))
        path = generated.assemble(source, Path(directory, "large.co"))
        command: list[str | Path] = [sys.executable, "-c", REWRITE_ALL, os.devnull, path]
        ours, theirs = compare("hotswap rewrite", command, [path], options.rounds)
        size, peak = os.path.getsize(path), peak_bytes(command)
    print(f"{'times as fast':<20}{theirs.wall / ours.wall:>10.2f}{theirs.cpu / ours.cpu:>10.2f}")
    print(f"{size:,} bytes; peak memory {peak:,} bytes, {peak / size:.1f} times the file")
    if options.at_most and peak / size > options.at_most:
        sys.exit(f"above the target of {options.at_most:g}")


if __name__ == "__main__":
    main()
