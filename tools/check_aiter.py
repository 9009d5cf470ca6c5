"""Runs AITER's kernels in the emulator, and compares their results with NumPy's.

Each runs unedited as B0, and as A0 once it is rewritten under each policy.
"""

import argparse
import copy
import sys
from pathlib import Path

import numpy as np
from aiter_kernels import Problem, attention, gemms

import hotswap
from hotswap.elf import CodeObject
from hotswap.emulator import launch

FAMILIES = (gemms, attention)
POLICIES = ("compiler", "cautious")


def check(problem: Problem, data: bytes, policy: str | None, seed: int) -> tuple[bool, str]:
    """Whether one run is right, and a remark on it. Without a policy, it is the original as B0."""
    arguments = copy.deepcopy(problem.arguments)
    try:
        if policy:
            data = hotswap.rewrite(data, policy=policy).data
        kernel, stepping = CodeObject(data).kernels.name(0), "a0" if policy else "b0"
        run = launch(data, kernel, args=arguments, stepping=stepping, seed=seed, **problem.options)
    except hotswap.Error as error:
        return False, str(error)
    errors = np.abs(problem.result(arguments).astype(np.float64) - problem.expected.astype(np.float64))
    if wrong := np.count_nonzero(~(errors <= problem.tolerance)):
        return False, f"{wrong:,} of {errors.size:,} values differ, by up to {errors.max():g}"
    return True, f"largest difference {errors.max():g}, {run.instructions:,} instructions"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path, metavar="DIRECTORY", help="is searched for the objects")
    parser.add_argument("--only", default="", metavar="TEXT", help="objects whose names contain this")
    parser.add_argument("--full", action="store_true", help="larger problems, such as whole clusters")
    parser.add_argument("--seed", type=int, default=0, help="chooses the order of waves")
    arguments = parser.parse_args()
    if not arguments.directory.is_dir():
        parser.error(f"{arguments.directory} is not a directory")
    problems = [problem for family in FAMILIES for problem in family.problems(arguments.full)]
    if not (problems := [problem for problem in problems if arguments.only in problem.file]):
        parser.error(f"no object's name contains {arguments.only!r}")
    failed = False
    for problem in problems:
        print(problem.file)
        # A checkout has objects of the same name for other GPUs.
        paths = sorted(arguments.directory.rglob(problem.file), key=lambda path: "gfx1250" not in path.parts)
        if not paths:
            print(f"  FAILED: not found under {arguments.directory}")
            failed = True
            continue
        for policy in (None, *POLICIES):
            is_right, remark = check(problem, paths[0].read_bytes(), policy, arguments.seed)
            label = f"A0, {policy}" if policy else "B0"
            print(f"  {label}: {'ok' if is_right else 'FAILED'}: {remark}", flush=True)
            failed |= not is_right
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
