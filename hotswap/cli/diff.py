"""Show each site of a rewrite, before and after."""

from argparse import ArgumentParser, Namespace

from hotswap.cli import files, process


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("original", metavar="ORIGINAL", help="a gfx1250 code object")
    parser.add_argument("rewritten", metavar="REWRITTEN", help="what `hotswap rewrite` made of it")


def run(options: Namespace) -> int:
    from hotswap.listing import differences

    for line in differences(files.read_object(options.original), files.read_object(options.rewritten)):
        print(line)
    return process.DONE
