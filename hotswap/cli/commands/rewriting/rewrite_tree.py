"""`hotswap rewrite` for a directory."""

import os
import sys
from argparse import Namespace

import hotswap
from hotswap import lazy
from hotswap.api.trees.outcome import NOT_VERIFIED, FileResult, TreeResult
from hotswap.cli import files, process, rule_options
from hotswap.cli.progress import Progress
from hotswap.errors import BadInput, as_json, printable
from hotswap.options import Options

FORMAT = 1


def run(options: Namespace, settings: Options, output: str) -> int:
    _check_paths(options, output)
    with Progress("rewriting") as progress:
        result = hotswap.rewrite_tree(
            options.input,
            None if options.in_place else output,
            backup=options.backup,
            jobs=options.jobs,
            verify=options.verify,
            reports=options.report is not None,
            progress=progress.show,
            exclude=options.exclude,
            **settings._asdict(),
        )
    for file in result.files:
        for warning in file.warnings:
            process.complain(f"{os.path.join(options.input, file.path)}: warning: {warning}")
    changed = (os.path.join(output, file.path) for file in result.files if file.status == "rewritten")
    for warning in lazy.left_behind.warnings(output, changed if options.in_place else ()):
        process.complain(f"{options.input}: warning: {warning}")
    for file in result.failures:
        root = output if file.status == "unwritable" else options.input
        process.complain(f"{os.path.join(root, file.path)}: {file.status}:")
        print(
            *process.site_lines(file.reasons),
            *process.step_lines(_next_steps(file)),
            sep="\n",
            file=sys.stderr,
        )
    console = sys.stderr if options.report and files.is_standard_output(options.report) else sys.stdout
    for file in result.files:
        for line in process.note_lines(os.path.join(options.input, file.path), file.notes):
            print(line, file=console)
    lines = f"{printable(output)}: {_summary(result)}", *rule_options.count_lines(result.counts)
    print(*lines, sep="\n", file=console)
    if options.report is not None:
        files.write({options.report: _report(result)})
    if any(file.status not in ("refused", "unsupported") for file in result.failures):
        return process.BAD_INPUT
    return process.DONE if result.ok else process.REFUSED


def _check_paths(options: Namespace, output: str) -> None:
    if output == files.STANDARD_STREAM:
        raise BadInput("a directory cannot be written to standard output")
    if options.report is None or files.is_standard_output(options.report):
        return
    for role, path in (("input", options.input), ("output", output)):
        if lazy.walk.is_within(options.report, path):
            raise BadInput(f"the report would lie inside the {role}, {path}")
    if not os.path.isdir(os.path.dirname(options.report) or "."):
        raise BadInput(f"{options.report}: its directory does not exist")


def _summary(result: TreeResult) -> str:
    counts = result.summary
    others = process.counted(counts.pop("other"), "other file")
    shown = (
        f"{count:,} {status}"
        for status, count in counts.items()
        if count or status not in ("unsupported", "unwritable")
    )
    return f"{', '.join(shown)}; {others}"


def _next_steps(file: FileResult) -> list[str]:
    if file.status == "unsupported":
        return [lazy.advice.UNSUPPORTED]
    if any(reason.startswith(NOT_VERIFIED) for reason in file.reasons):
        return [lazy.advice.NOT_VERIFIED]
    return lazy.advice.next_steps(file.refused)


def _report(result: TreeResult) -> bytes:
    listed = [
        file._asdict()
        | {
            "notes": file.notes,
            "refused": [as_json(site) for site in file.refused],
            "next_steps": _next_steps(file),
        }
        for file in result.files
        if file.status != "other" or file.warnings or file.notes
    ]
    document = {"format": FORMAT, "summary": result.summary, "counts": result.counts, "files": listed}
    return lazy.json.dumps(document, indent=1).encode() + b"\n"
