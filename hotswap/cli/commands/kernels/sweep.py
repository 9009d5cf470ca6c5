"""Compile and check a kernel over a grid of configurations, a row each."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from hotswap import lazy
from hotswap.cli import kernel_options, process
from hotswap.errors import printable

if TYPE_CHECKING:
    from hotswap.cli.sweeping import Row

FORMAT = 1
BUILDS = ("b0", "repaired", "native")

EXAMPLES = ["hotswap sweep gemm.py"]


def configure(parser: ArgumentParser) -> None:
    kernel_options.configure(parser, "NAME=VALUE[,VALUE...]", "the values to try for a key; repeatable")
    parser.add_argument("--json", action="store_true", help="print one JSON document")


def run(options: Namespace) -> int:
    cases = lazy.sweeping.load_cases(options.source, options.kernel)
    overrides = {name: [*map(kernel_options.value, text.split(","))] for name, text in options.definitions}
    if not options.json:
        print(f"{'instructions':^28}\n{'b0':>8}{'repaired':>10}{'native':>10}{'VGPRs':>7}  result       item")
    rows = []
    for row in (row for case in cases for row in lazy.sweeping.sweep(case, overrides)):
        rows.append(row)
        if not options.json:
            print(_line(row), flush=True)
    if options.json:
        print(json.dumps({"format": FORMAT, "rows": list(map(vars, rows))}, default=repr))
    has_any = any(row.status != "rejected" for row in rows)
    return process.DONE if has_any and not any(row.has_failed for row in rows) else process.REFUSED


def _line(row: Row) -> str:
    b0, repaired, native = (row.instructions.get(build, "-") for build in BUILDS)
    item = " ".join([row.kernel, row.case, *(f"{key}={value}" for key, value in row.config.items())])
    why = f": {row.stage}: {row.kind}: {row.reason}" if row.reason else ""
    return printable(
        f"{b0:>8}{repaired:>10}{native:>10}{row.vgprs.get('native', '-'):>7}  {row.status:<13}{item}{why}"
    )
