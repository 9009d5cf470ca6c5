"""Estimate how much slower a rewrite makes each kernel."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from hotswap import lazy
from hotswap.cli import files, kernel_names, process, rule_options
from hotswap.cli.progress import Progress
from hotswap.errors import BadInput
from hotswap.options import add_arguments

if TYPE_CHECKING:
    from hotswap.api.cost.records import Costs

MOST_SHOWN = 10
EXAMPLES = [
    "hotswap cost kernels.co --html cost.html",
    "hotswap cost kernels.co kernels.a0.co --kernel gemm --json",
]


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT", help=files.INPUT_HELP)
    parser.add_argument(
        "rewritten", metavar="REWRITTEN", nargs="?", help="a rewrite of it (default: one made in memory)"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON document, with every kernel")
    parser.add_argument(
        "--all", action="store_true", help=f"list every kernel, not only the {MOST_SHOWN} costliest"
    )
    parser.add_argument(
        "--html", metavar="FILE", help="also write one self-contained page, with charts and loops"
    )
    kernel_names.add_filter(parser)
    add_arguments(parser)
    files.add_exclude(parser)
    parser.add_argument(
        "-j", "--jobs", type=int, metavar="N", help="taken as by `rewrite`, but the estimate uses one core"
    )


def run(options: Namespace) -> int:
    if options.html is not None:
        _check_page(options)
    costs = _survey(options, listings=0 if options.html is None else MOST_SHOWN)
    if options.html is not None and (costs.kernels or not costs.errors):
        page = lazy.cost_page.render(costs, options.input, options.rewritten, options.kernel)
        files.write({options.html: page})
        if files.is_standard_output(options.html):
            return _complain(costs)
    if options.json:
        print(lazy.json.dumps(lazy.cost_document.document(costs)))
    elif costs.kernels or not costs.errors:
        most = None if options.all else MOST_SHOWN
        lazy.cost_text.show(costs, most, with_unaffected=options.all or bool(options.kernel))
    return _complain(costs)


def _check_page(options: Namespace) -> None:
    for path in filter(None, (options.input, options.rewritten)):
        if files.same_file(options.html, path):
            raise BadInput(f"the page would replace the input, {path}")
    if options.json and files.is_standard_output(options.html):
        raise BadInput("--html and --json cannot both go to standard output")


def _survey(options: Namespace, listings: int) -> Costs:
    settings = rule_options.checked(options)
    lazy.registry.choose(settings)  # so that a wrong choice is not blamed on each file
    path, rewritten = options.input, options.rewritten
    is_tree = files.is_tree(path) if rewritten is None else files.are_trees(path, rewritten)
    chosen = kernel_names.KernelFilter(options.kernel)
    with Progress("estimating") as progress:
        survey = lazy.cost_survey.Survey(
            settings,
            lazy.audit.Exclusions(options.exclude),
            wanted=chosen.matches,
            listings=listings,
            progress=progress.show,
        )
        if is_tree:
            survey.add_tree(path, rewritten)
        elif not files.is_excluded(path, options.exclude):
            survey.add_file(
                path, files.read(path), None if rewritten is None else files.read_object(rewritten)
            )
        costs = survey.finish()
    if not (costs.refused or costs.unsupported or costs.errors):
        chosen.check_matched()
    return costs


def _complain(costs: Costs) -> int:
    for path, message in costs.warnings:
        process.complain(f"{path}: warning: {message}")
    if costs.refused:
        sites = process.counted(len(costs.refused), "site")
        process.complain(f"refused: {sites} cannot be rewritten safely, so their objects are left out")
        lines = process.site_lines([f"{path}: {site}" for path, site in costs.refused])
        steps = process.step_lines(lazy.advice.next_steps(site for _, site in costs.refused))
        print(*lines, *steps, sep="\n", file=sys.stderr)
    for path, reason in costs.unsupported:
        process.complain(f"{path}: unsupported: {reason}")
    for path, message in costs.errors:
        process.complain(f"{path}: {message}")
    if costs.errors:
        return process.BAD_INPUT
    return process.REFUSED if costs.refused or costs.unsupported else process.DONE
