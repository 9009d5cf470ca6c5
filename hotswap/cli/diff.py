"""Show each site of a rewrite, before and after."""

from argparse import ArgumentParser, Namespace

from hotswap.cli import files, process


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("original", metavar="ORIGINAL", help="a gfx1250 code object")
    parser.add_argument("rewritten", metavar="REWRITTEN", help="what `hotswap rewrite` made of it")


def run(options: Namespace) -> int:
    from hotswap.listing import differences

    for line in differences(_read_object(options.original), _read_object(options.rewritten)):
        print(line)
    return process.DONE


def _read_object(path: str) -> bytes:
    """Parse each input by itself first, so that an error says which of the two is at fault."""
    from hotswap.elf import CodeObject

    data = files.read(path)
    with files.about(path):
        CodeObject(data)
    return data
