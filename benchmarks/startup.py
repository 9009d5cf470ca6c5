#!/usr/bin/env python3
"""Time the rewrite of one small object in a fresh process against `python -c "import numpy"`.

The command, a script that calls the library, and the peer take turns. Each one's least processor time counts.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from corpus import best, measure, precompile

OBJECT = Path(__file__).resolve().parent.parent / "fixtures/objects/reverse.co"
SCRIPT = "import sys, hotswap; hotswap.rewrite(open(sys.argv[1], 'rb').read())"
PEER = "import numpy"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("object", type=Path, nargs="?", default=OBJECT, help="default: a small fixture")
    parser.add_argument("--rounds", type=int, default=15, help="default: %(default)s")
    options = parser.parse_args()
    precompile()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # The command sets it, so idle threads would slow only the peer.
    with tempfile.TemporaryDirectory() as directory:
        commands = {
            PEER: ["-c", PEER],
            "hotswap rewrite": ["-m", "hotswap", "rewrite", options.object, "-o", Path(directory, "out.co")],
            "hotswap.rewrite": ["-c", SCRIPT, options.object],
        }
        rounds = [
            {name: measure(name, [sys.executable, *command]) for name, command in commands.items()}
            for _ in range(options.rounds)
        ]
    seconds = {name: best([each[name] for each in rounds]).cpu for name in commands}
    for name, taken in seconds.items():
        print(f"{name:<20}{taken:>8.3f} s{taken / seconds[PEER]:>8.2f} times")


if __name__ == "__main__":
    main()
