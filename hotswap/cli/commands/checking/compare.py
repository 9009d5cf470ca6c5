"""Run a kernel as B0 and its rewrite as A0, and compare the results."""

from __future__ import annotations

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import TYPE_CHECKING

from hotswap import lazy
from hotswap.cli import files, process, rule_options
from hotswap.cli.emulation import launching
from hotswap.cli.process import counted
from hotswap.errors import BadInput, printable
from hotswap.options import Options, add_arguments, to_text

if TYPE_CHECKING:
    from hotswap.cli.emulation.arguments import Arguments, ArrayArgument, Contents
    from hotswap.cli.emulation.differences import Difference, Tolerance
    from hotswap.cli.emulation.finding import Kernel
    from hotswap.rewriter.editing.edits import Edits

EXAMPLES = [
    "hotswap compare gemm.co random:fp8:32x128 random:fp8:32x128 zeros:f32:32x32 32 32 128",
    "hotswap compare libkernels.so --rewritten libkernels-a0.so --kernel scale values.npy 2.0 --rtol 1e-6",
]


def configure(parser: ArgumentParser) -> None:
    launching.add_arguments(parser)
    parser.add_argument("--rewritten", metavar="FILE", help="run this as A0, instead of rewriting OBJECT")
    parser.add_argument(
        "--atol",
        type=_bound,
        metavar="X",
        help="pass values within ATOL + RTOL * |original|; with neither option, every bit must agree",
    )
    parser.add_argument("--rtol", type=_bound, metavar="X", help="see --atol")
    add_arguments(parser)


def run(options: Namespace) -> int:
    settings = rule_options.checked(options)
    objects = [options.object] if options.rewritten is None else [options.object, options.rewritten]
    files.check_one_standard_input(objects)
    if options.rewritten is not None and to_text(options):
        raise BadInput(f"with --rewritten nothing is rewritten, so {to_text(options)} would have no effect")
    try:
        original = lazy.finding.find(options.object, options.kernel, options.member)
    except lazy.finding.NotOne as error:
        return error.complain()
    arguments = lazy.arguments.Arguments(options.arguments, options.seed)
    b0_paths = launching.paths_to_save(options.save, arguments, ".b0", objects)
    a0_paths = launching.paths_to_save(options.save, arguments, ".a0", objects)
    rewritten, edits = _rewritten(options, settings, original)
    reached: dict[str, set[int]] = {"b0": set(), "a0": set()}

    b0, a0 = arguments.fresh_contents(), arguments.fresh_contents()
    sides = (
        ("the original", objects[0], original, b0, "b0"),
        ("the rewrite", objects[-1], rewritten, a0, "a0"),
    )
    for side, path, kernel, contents, stepping in sides:
        title = f"{side}, as {stepping.upper()},"
        try:
            ran = launching.launch(
                options, path, kernel, arguments.holding(contents), stepping, reached[stepping]
            )
        except lazy.wave.Fault as fault:
            process.complain(f"{launching.source(path, kernel)}: {title} faults: {fault}")
            return process.REFUSED
        print(f"{title} ran {counted(ran.instructions, 'instruction')}")

    outputs = launching.files_to_save(b0_paths, b0) | launching.files_to_save(a0_paths, a0)
    files.write(outputs)
    gap = lazy.coverage.gap(edits, original.name, reached["b0"])
    status = _judge(options, original, arguments, b0, a0, gap)
    for path in outputs:
        print(f"wrote {printable(path)}")
    return status


def _rewritten(options: Namespace, settings: Options, original: Kernel) -> tuple[Kernel, Edits | None]:
    if options.rewritten is not None:
        given = lazy.finding.counterpart(options.rewritten, original)
        with files.about(launching.source(options.object, original)):
            return given, lazy.coverage.default_edits(original.data)
    source = launching.source(options.object, original)
    with files.about(source):
        result = lazy.objects.rewrite_file(original.data, settings)
    for warning in result.warnings:
        process.complain(f"{source}: warning: {warning}")
    sites = sum(result.counts.values())
    summary = f"rewrote {counted(sites, 'site')}" if sites else "nothing to rewrite"
    if elsewhere := sum(site["kernel"] != original.name for site in result.report["sites"]):
        summary += f", {elsewhere:,} of them in other kernels or functions"
    print(f"{printable(source)}: {summary}")
    for each in result.report["rounding"]:
        print(f"  rounding changes at {counted(each['sites'], 'site')}: {printable(each['change'])}")
    if result.report["rounding"]:
        print("  so results that agree for these arguments may differ for others")
    return original._replace(data=result.data), result.edits


def _judge(
    options: Namespace, original: Kernel, arguments: Arguments, b0: Contents, a0: Contents, gap: str
) -> int:
    is_exact = options.atol is None and options.rtol is None
    tolerance = None if is_exact else lazy.differences.Tolerance(options.atol or 0, options.rtol or 0)
    found = [_report(array, b0, a0, tolerance) for array in arguments.arrays]
    if gap:
        print(gap)
    if failures := sum(each.past_tolerance for each in found):
        beyond = "; --atol and --rtol set a tolerance" if is_exact else " past the tolerance"
        print(f"the results differ in {counted(failures, 'element')}{beyond}")
        return process.REFUSED
    if any(each.count for each in found):
        print("the results are within the tolerance")
        return process.DONE
    if not any(lazy.differences.changed_count(each, b0[each.position]) for each in arguments.arrays):
        if not _writes(options, original, arguments):
            print("the kernel wrote nothing to any array, so nothing was compared; check its arguments")
            return process.REFUSED
        process.complain("warning: the kernel wrote only what the arrays already held, which shows little")
    print("the results are bit-identical")
    return process.DONE


def _report(array: ArrayArgument, b0: Contents, a0: Contents, tolerance: Tolerance | None) -> Difference:
    old, new = b0[array.position], a0[array.position]
    found = lazy.differences.measure(array.type, old, new, tolerance)
    if not found.count:
        print(f"{array.label}: bit-identical; {lazy.differences.change_text(array, old)}")
        return found
    beyond = "" if tolerance is None else f", {found.past_tolerance:,} past the tolerance"
    print(f"{array.label}: differs in {lazy.differences.share(array, found.count)}{beyond}")
    for line in lazy.differences.detail_lines(array, found):
        print(f"  {line}")
    return found


def _writes(options: Namespace, original: Kernel, arguments: Arguments) -> bool:
    """A store that changes nothing still faults in an array that is read-only."""
    contents = arguments.fresh_contents()
    for array in contents.values():
        array.flags.writeable = False
    try:
        launching.launch(options, options.object, original, arguments.holding(contents), "b0")
    except lazy.wave.Fault:
        return True
    return False


def _bound(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not a finite number of 0 or more")
