"""Show each site of a rewrite, before and after."""

from argparse import ArgumentParser, Namespace

from hotswap import lazy
from hotswap.cli import files, process
from hotswap.containers.comparison import Difference
from hotswap.errors import BadInput

EXAMPLES = ["hotswap diff kernels.co kernels.a0.co"]


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("original", metavar="ORIGINAL", help=files.INPUT_HELP)
    parser.add_argument("rewritten", metavar="REWRITTEN", help="what `hotswap rewrite` made of it")


def run(options: Namespace) -> int:
    if files.are_trees(options.original, options.rewritten):
        return _compare_trees(options.original, options.rewritten)
    for line in lazy.listing.differences(
        files.read_object(options.original), files.read_object(options.rewritten)
    ):
        print(line)
    return process.DONE


def _compare_trees(original: str, rewritten: str) -> int:
    status = process.DONE
    for each in lazy.comparison.pairs(original, rewritten):
        if isinstance(each, Difference):
            print(f"; {each.place}: {each.reason}")
        elif each.original != each.rewritten:
            print(f"; {each.place}")
            try:
                for line in lazy.listing.differences(each.original, each.rewritten):
                    print(line)
            except BadInput as error:
                process.complain(f"{each.place}: {error}")
                status = process.BAD_INPUT
    return status
