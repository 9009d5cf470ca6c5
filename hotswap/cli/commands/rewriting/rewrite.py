"""Rewrite gfx1250 code so that it runs on stepping A0."""

import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import TYPE_CHECKING, Any

from hotswap import atomic_file, containers, lazy
from hotswap.cli import files, process, rule_options
from hotswap.cli.progress import Progress
from hotswap.errors import BadInput, Refused, as_json, printable
from hotswap.options import Options, add_arguments
from hotswap.tuning import cores

if TYPE_CHECKING:
    from hotswap import Result
    from hotswap.api.objects import Audited

MOST_JOBS = 1024

EXAMPLES = [
    "hotswap rewrite kernels.co -o kernels.a0.co --verify",
    "hotswap rewrite site-packages --in-place --backup originals",
]


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT", help=files.INPUT_HELP)
    parser.add_argument("-o", "--output", help="where to write the result, or - for standard output")
    parser.add_argument("--in-place", action="store_true", help="replace INPUT with the result")
    parser.add_argument(
        "--backup", metavar="DIR", help="with --in-place, keep the originals for `hotswap undo`"
    )
    add_arguments(parser)
    files.add_exclude(parser)
    parser.add_argument(
        "-j",
        "--jobs",
        type=_jobs,
        default=cores(),
        metavar="N",
        help="how many files or objects to work on at once (default: the cores available)",
    )
    parser.add_argument("--report", metavar="FILE", help="write a JSON report of every site and kernel")
    parser.add_argument(
        "--verify", action="store_true", help="verify the result, and write it only if that passes"
    )


def run(options: Namespace) -> int:
    output = _output_path(options)
    settings = rule_options.checked(options)
    if files.is_tree(options.input):
        return lazy.rewrite_tree.run(options, settings, output)
    replaces = {output: os.stat(output)} if options.in_place and os.path.exists(output) else {}
    data = files.read(options.input)
    try:
        with files.about(options.input), Progress("rewriting") as progress:
            result, unsupported, notes = _rewrite(options, settings, data, progress)
    except Refused as refusal:
        process.complain_of_refusal(refusal.sites)
        sites = [as_json(site) for site in refusal.sites]
        return _refuse(options, settings, refused=sites, next_steps=lazy.advice.next_steps(refusal.sites))
    has_code = result.changed or containers.is_object(data) or containers.recognises(data)
    is_verified = options.verify and has_code and not files.is_excluded(options.input, options.exclude)
    verified = lazy.verify.check(data, result.data) if is_verified else None
    if verified is not None and not verified.ok:
        print(*lazy.verify.lines(options.input, verified), sep="\n", file=sys.stderr)
        process.complain("the result failed verification, so nothing was written")
        steps = [lazy.advice.NOT_VERIFIED]
        print(*process.step_lines(steps), file=sys.stderr)
        failures = [each._asdict() for each in (*verified.failures, *verified.unchecked)]
        return _refuse(options, settings, refused=[], not_verified=failures, next_steps=steps)
    contents: dict[str, bytes | files.Parts] = {}
    if options.report is not None:
        report = result.report | (
            {"status": "unsupported", "unsupported": unsupported, "next_steps": [lazy.advice.UNSUPPORTED]}
            if unsupported
            else {}
        )
        contents[options.report] = _encoded(report)
    if result.changed or not (options.in_place or unsupported):
        contents[output] = result.parts
    console = sys.stderr if any(map(files.is_standard_output, contents)) else sys.stdout
    if options.backup is not None:
        replaces[output] = _keep(options, settings, replaces[output], data, result)
    files.write(contents, replaces)
    if output in contents:
        files.keep_executable(options.input, output)
    stale = lazy.left_behind.warnings(output, [output]) if options.in_place and result.changed else ()
    for warning in (*result.warnings, *stale):
        process.complain(f"{options.input}: warning: {warning}")
    if result.changed or not unsupported:
        print(f"{printable(output)}: {_outcome(data, result)}", file=console)
    for line in (*rule_options.count_lines(result.counts), *process.note_lines(options.input, notes)):
        print(line, file=console)
    if unsupported:
        print(*process.unsupported_lines(options.input, unsupported), sep="\n", file=sys.stderr)
        return process.REFUSED
    if verified is not None:
        print(*lazy.verify.lines(output, verified), sep="\n", file=console)
    return process.DONE


def _refuse(options: Namespace, settings: Options, **why: object) -> int:
    """Write the report alone. That of an earlier run must not stand for this one."""
    if options.report is not None:
        report = lazy.objects.untouched(b"", settings).report | {"status": "refused", **why}
        files.write({options.report: _encoded(report)})
    return process.REFUSED


def _encoded(report: dict[str, Any]) -> bytes:
    return lazy.json.dumps(report, indent=1).encode() + b"\n"


def _rewrite(options: Namespace, settings: Options, data: bytes, progress: Progress) -> "Audited":
    if files.is_excluded(options.input, options.exclude):
        return lazy.objects.Audited(lazy.objects.untouched(data, settings), notes=("is excluded",))
    return lazy.objects.rewrite_and_audit(
        data,
        settings,
        options.exclude,
        jobs=options.jobs,
        with_report=options.report is not None,
        progress=progress.show,
    )


def _keep(
    options: Namespace, settings: Options, status: os.stat_result, old: bytes, result: "Result"
) -> os.stat_result:
    path = os.path.realpath(options.input)
    root, name = os.path.split(path)
    with (
        files.about(options.input),
        lazy.walk.accessing(),
        lazy.backup.Backup(options.backup, root, settings) as backup,
    ):
        atomic_file.check_unchanged(path, status)
        return backup.keep(name, status, old, result.parts) if result.changed else status


def _jobs(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= MOST_JOBS:
        raise ArgumentTypeError(f"{text!r} is not a number from 1 to {MOST_JOBS}")
    return int(text)


def _output_path(options: Namespace) -> str:
    if options.output is None and not options.in_place:
        raise BadInput("say where the result goes, with -o OUTPUT or --in-place")
    if options.backup is not None and not options.in_place:
        raise BadInput("--backup is only for --in-place")
    manifest = options.backup and os.path.join(options.backup, lazy.walk.BACKUP_MANIFEST)
    if manifest and options.report is not None and files.same_file(options.report, manifest):
        raise BadInput(f"the report would replace the manifest of the backup, {options.backup}")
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


def _outcome(original: bytes, result: "Result") -> str:
    if result.counts:
        sites = process.counted(sum(result.counts.values()), "site")
        return f"rewrote {sites}, {len(original):,} -> {sum(map(len, result.parts)):,} bytes"
    return "nothing to rewrite; marked A0" if result.changed else "nothing to rewrite"
