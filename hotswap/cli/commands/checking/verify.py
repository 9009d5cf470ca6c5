"""Check, without a GPU, that a rewritten object does on A0 what the original does on B0."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

import hotswap
from hotswap import lazy
from hotswap.cli import files, process
from hotswap.cli.process import counted
from hotswap.cli.progress import Progress
from hotswap.errors import printable

if TYPE_CHECKING:
    from hotswap import Verification

FORMAT = 1
# Each kind of site, and how it was checked.
KINDS = {
    "replacements": "run beside the original instruction, or shown to be needless",
    "shared": "a second fault of an instruction; its one replacement mends both",
    "padding": "v_nop added; distances checked on every path",
    "waits": "added or tightened for a WMMA; completion checked on every path",
    "fences": "strengthened; scopes and write-backs checked on every path",
    "jumps": "s_add_pc_i64 replaced; followed to the same code",
    "prologues": "added at a kernel's entry; shown to change no result",
}

EXAMPLES = ["hotswap verify kernels.co kernels.a0.co"]


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("original", metavar="ORIGINAL", help=files.INPUT_HELP)
    parser.add_argument("rewritten", metavar="REWRITTEN", help="what `hotswap rewrite` made of it")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    files.add_exclude(parser)


def run(options: Namespace) -> int:
    found = _check_paths(options.original, options.rewritten, options.exclude)
    if options.json:
        names = ["failures", "unchecked", *(["unsupported"] if found.unsupported else [])]
        lists = {name: [each._asdict() for each in getattr(found, name)] for name in names}
        kinds = _sites_by_kind(found)
        counts = {"sites": found.sites, "total_sites": sum(kinds.values()), "sites_by_kind": kinds}
        print(lazy.json.dumps({"format": FORMAT, "ok": found.ok, "exempt": found.exempt, **counts, **lists}))
    else:
        print(*lines(options.rewritten, found), sep="\n")
        if options.exclude:
            print(printable(f"  not audited: whatever matches {', '.join(options.exclude)}"))
    return process.DONE if found.ok else process.REFUSED


def _check_paths(original: str, rewritten: str, exclude: list[str]) -> Verification:
    if files.are_trees(original, rewritten):
        with Progress("verifying") as progress:
            return hotswap.verify_tree(original, rewritten, progress=progress.show, exclude=exclude)
    before, after = files.read_object(original), files.read(rewritten)
    with files.about(rewritten):
        if files.is_excluded(original, exclude) or files.is_excluded(rewritten, exclude):
            return hotswap.Verification() if before == after else check(before, after)
        with Progress("verifying") as progress:
            return hotswap.verify(before, after, progress=progress.show, exclude=exclude)


def check(original: bytes, rewritten: bytes) -> Verification:
    with Progress("verifying") as progress:
        return lazy.verification.compare(original, rewritten, progress.show)


def lines(path: str, found: Verification) -> Iterator[str]:
    name, checked = (
        printable(path),
        f"{counted(found.sites, 'replacement')} checked, {len(found.unchecked):,} unchecked",
    )
    if not found.ok:
        yield f"{name}: NOT verified: {counted(len(found.failures), 'failure')}, {checked}"
        yield from process.site_lines([*found.failures, *(f"unchecked: {site}" for site in found.unchecked)])
    elif found.exempt:
        yield f"{name}: nothing to verify: built for gfx1250-strict, so its compiler vouches for it"
    else:
        yield f"{name}: verified: {checked}"
        if any(found.other_sites):
            kinds = _sites_by_kind(found)
            yield f"  {counted(sum(kinds.values()), 'site')} in all:"
            yield from (f"  {kind:<20}{count:>9,}  {KINDS[kind]}" for kind, count in kinds.items() if count)


def _sites_by_kind(found: Verification) -> dict[str, int]:
    return {"replacements": found.sites, **found.other_sites._asdict()}
