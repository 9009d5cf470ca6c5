"""Damages right rewrites of small kernels, and checks that `verify` rejects all damage that matters.

Whatever it accepts is run in the emulator as A0, and must give the original's result. It must never crash.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from mutations.tester import Verdict, try_mutation


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--count", type=int, default=5000, help="how many mutations (default 5000)")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first (default 0)")
    arguments = parser.parse_args()
    if arguments.count < 1:
        parser.error("--count must be at least 1")
    totals: Counter[Verdict] = Counter()
    for seed in range(arguments.first, arguments.first + arguments.count):
        outcome = try_mutation(seed)
        totals[outcome.verdict] += 1
        if outcome.is_fault:
            print(outcome.description, flush=True)
    for verdict in Verdict:
        print(f"{totals[verdict]:8,}  {verdict.value}")
    return 1 if totals[Verdict.UNNOTICED] or totals[Verdict.CRASHED] else 0


if __name__ == "__main__":
    sys.exit(main())
