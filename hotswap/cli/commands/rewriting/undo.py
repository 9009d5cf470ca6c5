"""Put back the originals that `rewrite --in-place --backup` kept."""

from argparse import ArgumentParser, Namespace
from collections import Counter

from hotswap import lazy
from hotswap.cli import files, process
from hotswap.errors import printable

EXAMPLES = ["hotswap undo originals"]


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("backup", metavar="DIR", help="the directory that was given to --backup")


def run(options: Namespace) -> int:
    undoing = lazy.undoing
    with files.about(options.backup):
        results = undoing.undo(options.backup)
    for result in results:
        if result.reason:
            process.complain(f"{result.path}: left alone: {result.reason}")
    counts = Counter(result.status for result in results)
    summary = ", ".join(f"{counts[status]:,} {status}" for status in undoing.STATUSES)
    print(f"{printable(options.backup)}: {summary}")
    if counts[undoing.FAILED]:
        return process.BAD_INPUT
    return process.REFUSED if counts[undoing.CHANGED] else process.DONE
