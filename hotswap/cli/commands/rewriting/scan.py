"""Count what needs rewriting, by rule and kernel."""

from __future__ import annotations

import json
import os
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from hotswap import lazy
from hotswap.cli import files, process, rule_options
from hotswap.cli.process import counted
from hotswap.errors import BadInput, printable, unexpected
from hotswap.options import Options, add_arguments

if TYPE_CHECKING:
    from hotswap import Scan
    from hotswap.api.audit import Audit

FORMAT = 1

EXAMPLES = ["hotswap scan kernels.co", "hotswap scan --check /opt/rocm/lib"]


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help=files.INPUT_HELP)
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    parser.add_argument("--check", action="store_true", help="exit with 1 if anything needs rewriting")
    add_arguments(parser, ("enable", "disable", "policy"))
    files.add_exclude(parser)


def run(options: Namespace) -> int:
    settings = rule_options.checked(options)
    files.check_one_standard_input(options.inputs)
    status = process.DONE
    objects, others, errors = [], [], []
    is_alone = len(options.inputs) == 1 and not files.is_tree(options.inputs[0])
    for path, data in _inputs(options, settings):
        if not isinstance(data, bytes | BadInput) and not data.found_code:
            others.append({"path": path, "notes": list(data.notes)})
            if not options.json:
                print(*process.note_lines(path, data.notes), sep="\n")
            continue
        try:
            found = _scan(path, data, settings, options.exclude, is_alone)
        except BadInput as error:
            process.complain(str(error))
            errors.append({"path": path, "message": str(error)})
            continue
        if options.check and (found.needs_rewrite or found.refused):
            status = process.REFUSED
        objects.append(_entry(path, found))
        if not options.json:
            print(*_lines(path, found), sep="\n")
        for warning in found.warnings:
            process.complain(f"{path}: warning: {warning}")
    if options.json:
        document = {"format": FORMAT, "objects": objects, "errors": errors}
        print(json.dumps(document | ({"others": others} if others else {})))
    elif not objects and not errors:
        print("no gfx1250 code found" + (" outside the excluded files" if options.exclude else ""))
    return process.BAD_INPUT if errors else status


def _inputs(options: Namespace, settings: Options) -> Iterator[tuple[str, bytes | Audit | BadInput]]:
    for path in options.inputs:
        if files.is_tree(path):
            found = lazy.auditing.files(path, settings, lazy.audit.Exclusions(options.exclude))
            yield from ((os.path.join(path, inner), data) for inner, data in found)
        elif not files.is_excluded(path, options.exclude):
            yield from files.read_each(path)


def _scan(
    path: str, data: bytes | Audit | BadInput, settings: Options, exclude: list[str], is_alone: bool
) -> Scan:
    with files.about(path):
        if isinstance(data, BadInput):
            raise data
        if not isinstance(data, bytes):
            return lazy.objects.scan_of(data)
        try:
            return lazy.objects.scan_file(data, settings, exclude)
        except Exception as error:
            if is_alone or isinstance(error, BadInput):
                raise
            raise BadInput(unexpected(error)) from error  # so that the other files are still scanned


def _entry(path: str, found: Scan) -> dict[str, object]:
    return {
        "path": path,
        "needs_rewrite": found.needs_rewrite,
        "exempt": found.exempt,
        "instructions": found.instructions,
        "counts": dict(found.counts),
        "kernels": {kernel: dict(counts) for kernel, counts in found.kernels.items()},
        "refused": [site._asdict() for site in found.refused],
        "warnings": list(found.warnings),
        **({"status": "unsupported", "unsupported": found.unsupported} if found.unsupported else {}),
        **({"notes": found.notes} if found.notes else {}),
        "rewritten_by": [entry._asdict() for entry in found.rewritten_by],
    }


def _lines(path: str, found: Scan) -> Iterator[str]:
    name, instructions = printable(path), counted(found.instructions, "instruction")
    if found.exempt:
        yield f"{name}: nothing to rewrite: built for gfx1250-strict, so its compiler vouches for it"
    elif found.counts:
        yield f"{name}: {counted(sum(found.counts.values()), 'site')} to rewrite in {instructions}"
    elif not found.needs_rewrite and not found.instructions:
        yield f"{name}: nothing to rewrite"
    elif not found.needs_rewrite:
        yield f"{name}: nothing to rewrite in {instructions}"
    rewrites = Counter((entry.version, entry.options) for entry in found.rewritten_by)
    for (version, flags), count in rewrites.items():
        which = f"{counted(count, 'object')} " if found.rewritten_by[0].member else ""
        yield printable(f"  {which}rewritten by hotswap {version} with {flags}")
    yield from rule_options.count_lines(found.counts)
    for kernel, counts in found.kernels.items():
        if counts:
            yield printable(f"  in {kernel}: {', '.join(f'{rule} {n:,}' for rule, n in counts.items())}")
    if found.refused:
        yield f"{name}: {counted(len(found.refused), 'site')} cannot be rewritten safely"
        yield from process.site_lines(found.refused)
    yield from process.unsupported_lines(path, found.unsupported)
    yield from process.note_lines(path, found.notes)
