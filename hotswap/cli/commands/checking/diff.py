"""Show each site of a rewrite, before and after."""

from argparse import ArgumentParser, Namespace

from hotswap import lazy
from hotswap.cli import files, kernel_names, process, terminal
from hotswap.cli.kernel_names import KernelFilter
from hotswap.containers.comparison import Difference
from hotswap.errors import BadInput

EXAMPLES = ["hotswap diff kernels.co kernels.a0.co", "hotswap diff lib lib-a0 --kernel gemm"]


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("original", metavar="ORIGINAL", help=files.INPUT_HELP)
    parser.add_argument("rewritten", metavar="REWRITTEN", help="what `hotswap rewrite` made of it")
    kernel_names.add_filter(parser)


def run(options: Namespace) -> int:
    status, chosen = process.DONE, KernelFilter(options.kernel)
    if files.are_trees(options.original, options.rewritten):
        status = _compare_trees(options.original, options.rewritten, chosen)
    else:
        original, rewritten = files.read_object(options.original), files.read_object(options.rewritten)
        terminal.print_lines(lazy.listing.differences(original, rewritten, chosen))
    chosen.check_matched()
    return status


def _compare_trees(original: str, rewritten: str, chosen: KernelFilter) -> int:
    status = process.DONE
    for each in lazy.comparison.pairs(original, rewritten):
        if isinstance(each, Difference):
            terminal.print_line(f"; {each.place}: {each.reason}", terminal.WARNING)
        elif each.original != each.rewritten or chosen.unmatched:
            try:
                lines = lazy.listing.differences(each.original, each.rewritten, chosen)
                terminal.print_lines(lazy.listing.under(each.place, lines, chosen))
            except BadInput as error:
                process.complain(f"{each.place}: {error}")
                status = process.BAD_INPUT
    return status
