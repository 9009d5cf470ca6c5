"""Rewrites every code object under some directories, and checks each result.

Nothing may be refused or left to do, a second rewrite must change nothing, and check_elf.py must pass.
"""

import argparse
import shutil
import sys
from collections import Counter
from pathlib import Path

from check_elf import READELF, problems

import hotswap


def check(data: bytes, placement: str, totals: Counter[str]) -> list[str]:
    """What is wrong with one object's rewrite. Adds its sites to `totals`."""
    try:
        totals.update(hotswap.scan(data).counts)
        output = hotswap.rewrite(data, placement=placement).data
        found = problems(data, output)
        if (left := hotswap.scan(output)).needs_rewrite:
            found.append(f"still needs a rewrite: {left.counts or left.refused[0]}")
        if hotswap.rewrite(output, placement=placement).data != output:
            found.append("a second rewrite changes it")
    except hotswap.Error as error:
        return str(error).splitlines()
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directories", type=Path, nargs="+", metavar="DIRECTORY")
    parser.add_argument("--placement", default="auto")
    arguments = parser.parse_args()
    if not shutil.which(READELF):
        parser.error(f"{READELF} is not on the PATH")
    failed = 0
    for directory in arguments.directories:
        paths = sorted(path for pattern in ("*.co", "*.hsaco") for path in directory.rglob(pattern))
        if not paths:
            parser.error(f"no code objects under {directory}")
        totals: Counter[str] = Counter()
        sound = 0
        for path in paths:
            found = check(path.read_bytes(), arguments.placement, totals)
            sound += not found
            for problem in found:
                print(f"{path}: {problem}")
        print(f"{directory}: {sound} of {len(paths)} objects pass. Sites before the rewrite:")
        for rule, count in sorted(totals.items()):
            print(f"{count:12,}  {rule}", flush=True)
        failed += len(paths) - sound
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
