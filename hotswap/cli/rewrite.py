"""Rewrite a code object so that it runs on stepping A0."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

import hotswap
from hotswap.cli import files, process, selection, verify
from hotswap.errors import BadInput, printable

if TYPE_CHECKING:
    from hotswap import Result


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT", help="a gfx1250 code object")
    parser.add_argument("-o", "--output", help="where to write the result")
    parser.add_argument("--in-place", action="store_true", help="replace INPUT with the result")
    parser.add_argument(
        "--placement",
        choices=("auto", "trampoline", "inline"),
        default="auto",
        help="where replacement code goes (default: %(default)s)",
    )
    parser.add_argument(
        "--k128",
        choices=("split", "fused"),
        default="split",
        help="the form that a K=128 fp8 or bf8 WMMA takes (default: %(default)s)",
    )
    selection.configure(parser)
    parser.add_argument("--report", metavar="FILE", help="write a JSON report of every site and kernel")
    parser.add_argument(
        "--verify", action="store_true", help="verify the result, and write it only if that passes"
    )


def run(options: Namespace) -> int:
    output = _output_path(options)
    selection.check(options)
    data = files.read(options.input)
    with files.about(options.input):
        result = hotswap.rewrite(
            data,
            placement=options.placement,
            k128=options.k128,
            enable=options.enable,
            disable=options.disable,
        )
    verified = verify.check(data, result.data) if options.verify else None
    if verified is not None and not verified.ok:
        print(*verify.lines(options.input, verified), sep="\n", file=sys.stderr)
        process.complain("the result failed verification, so nothing was written")
        return process.REFUSED
    contents = {}
    if options.report is not None:
        import json

        contents[options.report] = json.dumps(result.report, indent=1).encode() + b"\n"
    if not (options.in_place and result.data == data):
        contents[output] = result.data
    console = sys.stderr if any(map(files.is_standard_output, contents)) else sys.stdout
    files.write(contents)
    for warning in result.warnings:
        process.complain(f"{options.input}: warning: {warning}")
    print(f"{printable(output)}: {_outcome(data, result)}", file=console)
    for line in selection.count_lines(result.counts):
        print(line, file=console)
    if verified is not None:
        print(*verify.lines(output, verified), sep="\n", file=console)
    return process.DONE


def _output_path(options: Namespace) -> str:
    if options.output is None and not options.in_place:
        raise BadInput("say where the result goes, with -o OUTPUT or --in-place")
    output: str = options.input if options.output is None else options.output
    is_input = files.same_file(output, options.input)
    if is_input and not options.in_place:
        raise BadInput(f"{output} is the input; use --in-place to replace it")
    if options.in_place and not is_input:
        raise BadInput(f"--in-place can only replace the input file, and {output} is not that")
    for role, path in (("input", options.input), ("output", output)):
        if options.report is not None and (options.report == path or files.same_file(options.report, path)):
            raise BadInput(f"the report would replace the {role}, {path}")
    return output


def _outcome(original: bytes, result: Result) -> str:
    if result.counts:
        sites = process.counted(sum(result.counts.values()), "site")
        return f"rewrote {sites}, {len(original):,} -> {len(result.data):,} bytes"
    return "nothing to rewrite" if result.data == original else "nothing to rewrite; marked A0"
