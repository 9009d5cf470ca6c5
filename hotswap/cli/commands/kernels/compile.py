"""Compile a kernel in the tile language to a code object."""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable

from hotswap import lazy
from hotswap.cli import files, kernel_options, process
from hotswap.errors import BadInput, printable

EXAMPLES = ["hotswap compile gemm.py -o gemm.co"]


def configure(parser: ArgumentParser) -> None:
    kernel_options.configure(parser, "NAME=VALUE", "set a key of the kernel's configuration; repeatable")
    parser.add_argument(
        "-o", "--output", help="where to write the result (a listing goes to standard output)"
    )
    targets, forms = ("gfx1250-a0", "gfx1250-b0"), ("object", "asm", "packets", "ir")
    parser.add_argument("--target", choices=targets, default=targets[0], help="default: %(default)s")
    parser.add_argument("--emit", choices=forms, default=forms[0], help="default: %(default)s")
    parser.add_argument("--report", metavar="FILE", help="write a JSON report of registers and occupancy")
    parser.add_argument(
        "--detailed", action="store_true", help="add the pressure at each instruction to the report"
    )


def run(options: Namespace) -> int:
    _check_paths(options)
    compiler = lazy.compiler
    config = {name: kernel_options.value(text) for name, text in options.definitions}
    try:
        compiled = compiler.compile(compiler.load(options.source, options.kernel), options.target, config)
    except compiler.Rejection as rejection:
        process.complain(str(rejection))
        # A kernel that is sound but too large is refused. Anything else is a mistake in the input.
        return (
            process.REFUSED
            if rejection.kind.startswith("out-of-") and rejection.stage != "language"
            else process.BAD_INPUT
        )
    frame = compiled.frame
    forms: dict[str, Callable[[], str]] = {
        "asm": frame.assembly,
        "packets": lambda: json.dumps(frame.packets(), indent=1),
        "ir": lambda: f"{compiled.module}\n\n{frame.function}",
    }
    result = (
        compiled.data if options.emit == "object" else (forms[options.emit]().rstrip("\n") + "\n").encode()
    )
    contents = {options.output or "/dev/stdout": result}
    if options.report is not None:
        contents[options.report] = (
            json.dumps(frame.report(options.detailed), indent=1, default=repr).encode() + b"\n"
        )
    console = sys.stderr if any(map(files.is_standard_output, contents)) else sys.stdout
    files.write(contents)
    if options.output:
        lanes = 32 * compiled.module.waves
        print(
            f"{printable(options.output)}: {compiled.name} for {options.target}, {lanes} lanes a workgroup",
            file=console,
        )
    return process.DONE


def _check_paths(options: Namespace) -> None:
    if options.output is None and options.emit == "object":
        raise BadInput("say where the object goes, with -o OUTPUT")
    written = [path for path in (options.output, options.report) if path is not None]
    for position, path in enumerate(written):
        if any(files.same_file(path, other) for other in (options.source, *written[:position])):
            raise BadInput(f"{path} would replace the source or the other output")
