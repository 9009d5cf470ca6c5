"""List the instructions of a code object in LLVM's syntax."""

from argparse import ArgumentParser, Namespace

from hotswap.cli import files, process


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT", help="a gfx1250 code object")


def run(options: Namespace) -> int:
    from hotswap.listing import disassemble

    data = files.read(options.input)
    with files.about(options.input):
        for line in disassemble(data):
            print(line)
    return process.DONE
