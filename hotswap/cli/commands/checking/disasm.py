"""List the instructions of a code object in LLVM's syntax."""

from argparse import ArgumentParser, Namespace

from hotswap import lazy
from hotswap.cli import files, process
from hotswap.errors import BadInput, printable

EXAMPLES = ["hotswap disasm kernels.co"]


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT", help=files.INPUT_HELP)


def run(options: Namespace) -> int:
    status = process.DONE
    for path, data in files.read_each(options.input):
        try:
            with files.about(path):
                if isinstance(data, BadInput):
                    raise data
                if path != options.input:
                    print(f"\n; {printable(path)}")
                for line in lazy.listing.disassemble(data):
                    print(line)
        except BadInput as error:
            process.complain(str(error))
            status = process.BAD_INPUT
    return status
