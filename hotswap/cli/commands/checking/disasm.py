"""List the instructions of a code object in LLVM's syntax."""

from argparse import ArgumentParser, Namespace

from hotswap import lazy
from hotswap.cli import files, kernel_names, process, terminal
from hotswap.cli.kernel_names import KernelFilter
from hotswap.errors import BadInput

EXAMPLES = ["hotswap disasm kernels.co", "hotswap disasm libkernels.so --kernel 'gemm*fp8*'"]


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT", help=files.INPUT_HELP)
    kernel_names.add_filter(parser)


def run(options: Namespace) -> int:
    status, chosen = process.DONE, KernelFilter(options.kernel)
    for path, data in files.read_each(options.input):
        try:
            with files.about(path):
                if isinstance(data, BadInput):
                    raise data
                heading = path if path != options.input else ""
                lines = lazy.listing.disassemble(data, chosen)
                terminal.print_lines(lazy.listing.under(heading, lines, chosen, gap=True))
        except BadInput as error:
            process.complain(str(error))
            status = process.BAD_INPUT
    chosen.check_matched()
    return status
