#!/usr/bin/env python3
"""Count the jumps that placement adds to a corpus, and what a Triton fp8 GEMM executes in the emulator."""

import argparse
import json
from collections import Counter
from pathlib import Path

import numpy as np

import hotswap
from hotswap.emulator import launch

OBJECTS = Path(__file__).resolve().parent.parent / "fixtures/objects"
SPLIT_OR_WRAPPED = ("wmma-k128", "wmma-m32", "wmma-scaled-m32", "wmma-wrap", "ds-2addr")
GEMM, SIZE, DEPTH = "gemm_fp8_64", 64, 1024


def count_jumps(inputs: list[Path], placement: str) -> None:
    totals: Counter[str] = Counter()
    for path in inputs:
        report = hotswap.rewrite(path.read_bytes(), placement=placement).report
        totals["sites"] += sum(report["counts"].get(rule, 0) for rule in SPLIT_OR_WRAPPED)
        totals["jumps"] += sum(kernel["added_jumps"] for kernel in report["kernels"])
        totals.update(kernel["placement"] for kernel in report["kernels"])
    print(
        f"{placement}: {totals['jumps']:,} jumps for {totals['sites']:,} split or wrapped sites "
        f"({totals['jumps'] / max(totals['sites'], 1):.2%}); {totals['inline']:,} functions inline, "
        f"{totals['trampoline']:,} with trampolines"
    )


def run_gemm() -> None:
    original = (OBJECTS / f"{GEMM}.co").read_bytes()
    facts = json.loads((OBJECTS / "manifest.json").read_text())["objects"][GEMM]
    versions = {name: hotswap.rewrite(original, placement=name).data for name in ("trampoline", "inline")}
    for name, data in {"original": original, **versions}.items():
        a, b, c = (
            np.zeros((SIZE, DEPTH), np.uint8),
            np.zeros((SIZE, DEPTH), np.uint8),
            np.zeros((SIZE, SIZE), "f4"),
        )
        run = launch(
            data,
            "gemm",
            grid=(1, 1, 1),
            block=32 * facts["waves"],
            args=[a, b, c, SIZE, SIZE, DEPTH, None, None],
            lds_bytes=facts["lds_bytes"],
            stepping="b0" if data is original else "a0",
        )
        print(f"{GEMM}, K={DEPTH}, {name}: {run.instructions:,} instructions, {run.jumps:,} jumps taken")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", type=Path, nargs="*", metavar="DIRECTORY")
    inputs = [path for each in parser.parse_args().directories for path in sorted(each.rglob("*.co"))]
    for placement in ("auto", "trampoline") if inputs else ():
        count_jumps(inputs, placement)
    run_gemm()


if __name__ == "__main__":
    main()
