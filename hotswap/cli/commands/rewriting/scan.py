"""Count what needs rewriting, by rule and kernel."""

from __future__ import annotations

import json
import os
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from hotswap import lazy
from hotswap.cli import files, kernel_names, process, rule_options
from hotswap.cli.commands.rewriting import scan_text
from hotswap.cli.commands.rewriting.scan_text import Scanned
from hotswap.cli.kernel_names import KernelFilter
from hotswap.cli.process import counted
from hotswap.cli.progress import Progress
from hotswap.errors import BadInput, NotElf, as_json, unexpected
from hotswap.options import Options, add_arguments

if TYPE_CHECKING:
    from hotswap import Scan
    from hotswap.api.audit import Audit

FORMAT = 1
SEARCHED = " or a known container, and a search of all its bytes found no GPU code"

EXAMPLES = [
    "hotswap scan kernels.co",
    "hotswap scan --check /opt/rocm/lib",
    "hotswap scan libkernels.so --kernel gemm --all",
]


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help=files.INPUT_HELP)
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    parser.add_argument(
        "--check",
        action="store_true",
        help="exit with 1 if anything needs rewriting, whatever --kernel shows",
    )
    parser.add_argument(
        "--all",
        action="store_true",
        help=f"list every kernel with a site, not the top {scan_text.MOST_KERNELS}",
    )
    kernel_names.add_filter(parser)
    add_arguments(parser, ("enable", "disable", "policy"))
    files.add_exclude(parser)


def run(options: Namespace) -> int:
    settings = rule_options.checked(options)
    files.check_one_standard_input(options.inputs)
    chosen = KernelFilter(options.kernel)
    with Progress("scanning") as progress:
        scanned, others, errors = _survey(options, settings, chosen, progress)
    if options.json:
        objects = [_entry(file) for file in scanned]
        document = {"format": FORMAT, "objects": objects, "errors": errors}
        notes = [{"path": path, "notes": list(notes)} for path, notes in others]
        print(json.dumps(document | ({"others": notes} if notes else {})))
    else:
        scan_text.show(scanned, options.all)
        for other in others:
            print(*process.note_lines(*other), sep="\n")
        if not scanned and not errors:
            print("no gfx1250 code found" + (" outside the excluded files" if options.exclude else ""))
    chosen.check_matched()
    if (hidden := sum(file.hidden_sites for file in scanned)) and (options.check or options.json):
        process.complain(f"--kernel leaves out {counted(hidden, 'site')} to rewrite, which --check counts")
    if errors:
        return process.BAD_INPUT
    is_needed = any(file.found.needs_rewrite for file in scanned)
    return process.REFUSED if options.check and is_needed else process.DONE


class _Survey(NamedTuple):
    scanned: list[Scanned]
    others: list[tuple[str, Sequence[str]]]  # the path and the notes of each file with only other GPU code
    errors: list[dict[str, str]]


def _survey(options: Namespace, settings: Options, chosen: KernelFilter, progress: Progress) -> _Survey:
    survey = _Survey([], [], [])
    is_alone = len(options.inputs) == 1 and not files.is_tree(options.inputs[0])
    for path, data in _inputs(options, settings):
        progress.pulse()
        if not isinstance(data, bytes | BadInput | None) and not data.found_code:
            survey.others.append((path, data.notes))
            continue
        places: dict[str, str] = {}
        try:
            if data is None:
                with files.about(path):
                    data = lazy.auditing.examine_named(path, settings, lazy.audit.Exclusions(options.exclude))
            found = _scan(path, data, settings, options.exclude, is_alone, places)
        except BadInput as error:
            progress.clear()
            message = f"{error}{SEARCHED if isinstance(error.__cause__, NotElf) else ''}"
            process.complain(message)
            survey.errors.append({"path": path, "message": message})
            continue
        survey.scanned.append(_filtered(path, found, places, chosen))
        if chosen.unmatched and isinstance(data, bytes) and (found.instructions or found.exempt):
            lazy.listing.offer_names(data, chosen)  # `found` names only the kernels that have a site.
        for warning in found.warnings:
            progress.clear()
            process.complain(f"{path}: warning: {warning}")
    return survey


def _filtered(path: str, found: Scan, places: dict[str, str], chosen: KernelFilter) -> Scanned:
    if not chosen.patterns:
        return Scanned(path, found, found.kernels, found.counts, places)
    kernels = {
        key: counts
        for key, counts in found.kernels.items()
        if chosen.matches(scan_text.place_and_name(key, places)[1])
    }
    return Scanned(path, found, kernels, sum(map(Counter, kernels.values()), Counter[str]()), places)


def _inputs(options: Namespace, settings: Options) -> Iterator[tuple[str, bytes | Audit | BadInput | None]]:
    """None stands for a large file that has yet to be read."""
    for path in options.inputs:
        if files.is_tree(path):
            found = lazy.auditing.files(path, settings, lazy.audit.Exclusions(options.exclude), may_fork=True)
            yield from ((os.path.join(path, inner), data) for inner, data in found)
        elif not files.is_excluded(path, options.exclude):
            yield from [(path, None)] if files.is_large(path) else files.read_each(path)


def _scan(
    path: str,
    data: bytes | Audit | BadInput,
    settings: Options,
    exclude: list[str],
    is_alone: bool,
    places: dict[str, str],
) -> Scan:
    with files.about(path):
        if isinstance(data, BadInput):
            raise data
        if not isinstance(data, bytes):
            return lazy.objects.scan_of(data)
        try:
            return lazy.objects.scan_file(data, settings, exclude, places)
        except Exception as error:
            if is_alone or isinstance(error, BadInput):
                raise
            raise BadInput(unexpected(error)) from error  # so that the other files are still scanned


def _entry(file: Scanned) -> dict[str, object]:
    found = file.found
    return {
        "path": file.path,
        "needs_rewrite": found.needs_rewrite,
        "exempt": found.exempt,
        "instructions": found.instructions,
        "counts": dict(file.counts),
        "kernels": {kernel: dict(counts) for kernel, counts in file.kernels.items()},
        "refused": [as_json(site) for site in found.refused],
        "warnings": list(found.warnings),
        **({"status": "unsupported", "unsupported": found.unsupported} if found.unsupported else {}),
        **({"notes": found.notes} if found.notes else {}),
        "rewritten_by": [entry._asdict() for entry in found.rewritten_by],
    }
