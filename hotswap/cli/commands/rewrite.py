"""Rewrite gfx1250 code so that it runs on stepping A0."""

import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from typing import Any, NamedTuple

from hotswap import atomic_file
from hotswap.cli import files, process, rule_options
from hotswap.cli.commands import verify
from hotswap.cli.progress import Progress
from hotswap.errors import BadInput, printable

MOST_JOBS = 1024


class Outcome(NamedTuple):
    parts: files.Parts | None  # None if nothing changes
    counts: dict[str, int]
    warnings: tuple[str, ...]
    report: Callable[[], dict[str, Any]]


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT", help=files.INPUT_HELP)
    parser.add_argument("-o", "--output", help="where to write the result, or - for standard output")
    parser.add_argument("--in-place", action="store_true", help="replace INPUT with the result")
    parser.add_argument(
        "--placement",
        choices=rule_options.PLACEMENTS,
        default="auto",
        help="where replacement code goes (default: %(default)s)",
    )
    parser.add_argument(
        "--k128",
        choices=rule_options.K128_FORMS,
        default="split",
        help="the form that a K=128 fp8 or bf8 WMMA takes (default: %(default)s)",
    )
    parser.add_argument(
        "--target",
        choices=("gfx1250", "gfx1250-strict"),
        default="gfx1250",
        help="the name by which the runtime knows an A0 device (default: %(default)s)",
    )
    parser.add_argument(
        "-j",
        "--jobs",
        type=_jobs,
        default=_cores(),
        metavar="N",
        help="how many files or objects to work on at once (default: the cores available)",
    )
    rule_options.configure(parser)
    parser.add_argument("--report", metavar="FILE", help="write a JSON report of every site and kernel")
    parser.add_argument(
        "--verify", action="store_true", help="verify the result, and write it only if that passes"
    )


def run(options: Namespace) -> int:
    output = _output_path(options)
    rule_options.check(options)
    if files.is_tree(options.input):
        from hotswap.cli.commands import rewrite_tree

        return rewrite_tree.run(options, output)
    data = files.read(options.input)
    if options.in_place:
        atomic_file.remove_stale(os.path.dirname(os.path.realpath(output)))
    with files.about(options.input):
        result = _rewrite(data, options)
    parts, verified = result.parts or [data], None
    if options.verify:
        parts = [rewritten := b"".join(parts)]
        result = result._replace(parts=result.parts and parts)  # Frees the pieces.
        verified = verify.check(data, rewritten)
    if verified is not None and not verified.ok:
        print(*verify.lines(options.input, verified), sep="\n", file=sys.stderr)
        process.complain("the result failed verification, so nothing was written")
        return process.REFUSED
    contents: dict[str, bytes | files.Parts] = {}
    if options.report is not None:
        import json

        contents[options.report] = json.dumps(result.report(), indent=1).encode() + b"\n"
    if result.parts or not options.in_place:
        contents[output] = parts
    console = sys.stderr if any(map(files.is_standard_output, contents)) else sys.stdout
    files.write(contents)
    files.keep_executable(options.input, output)
    for warning in result.warnings:
        process.complain(f"{options.input}: warning: {warning}")
    print(f"{printable(output)}: {_outcome(data, result)}", file=console)
    for line in rule_options.count_lines(result.counts):
        print(line, file=console)
    if verified is not None:
        print(*verify.lines(output, verified), sep="\n", file=console)
    return process.DONE


def _rewrite(data: bytes, options: Namespace) -> Outcome:
    from hotswap.api import is_container
    from hotswap.rewriter import pipeline

    settings = pipeline.Options.checked(
        options.placement, options.k128, options.enable, options.disable, options.target
    )
    if not is_container(data):
        result = pipeline.rewrite(data, settings)
        parts = None if result.data == data else [result.data]
        return Outcome(parts, result.counts, result.warnings, lambda: result.report)
    from hotswap.batch import Batch

    batch = Batch(settings, jobs=options.jobs, with_reports=options.report is not None)
    with batch, Progress("rewriting") as progress:
        done = batch.rewrite(data, progress.show)
    return Outcome(done.parts, done.counts, done.warnings, done.report)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _jobs(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= MOST_JOBS:
        raise ArgumentTypeError(f"{text!r} is not a number from 1 to {MOST_JOBS}")
    return int(text)


def _output_path(options: Namespace) -> str:
    if options.output is None and not options.in_place:
        raise BadInput("say where the result goes, with -o OUTPUT or --in-place")
    output: str = options.input if options.output is None else options.output
    if options.in_place and options.input == files.STANDARD_STREAM:
        raise BadInput("--in-place cannot replace standard input")
    is_input = files.same_file(output, options.input)
    if files.is_tree(options.input):
        is_input = files.is_tree(output) and os.path.samefile(output, options.input)
    if is_input and not options.in_place:
        raise BadInput(f"{output} is the input; use --in-place to replace it")
    if options.in_place and not is_input:
        raise BadInput(f"--in-place can only replace the input file, and {output} is not that")
    if options.report is not None:
        if files.same_file(options.report, options.input):
            raise BadInput(f"the report would replace the input, {options.input}")
        share_a_stream = all(map(files.is_standard_output, (options.report, output)))
        if share_a_stream or options.report == output or files.same_file(options.report, output):
            raise BadInput(f"the report would replace the output, {output}")
    return output


def _outcome(original: bytes, result: Outcome) -> str:
    if result.counts:
        sites = process.counted(sum(result.counts.values()), "site")
        return f"rewrote {sites}, {len(original):,} -> {sum(map(len, result.parts or [original])):,} bytes"
    return "nothing to rewrite; marked A0" if result.parts else "nothing to rewrite"
