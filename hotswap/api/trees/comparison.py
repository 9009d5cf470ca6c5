"""Pairs the files of a tree with those of its rewrite, and verifies them."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from itertools import zip_longest

from hotswap import containers
from hotswap.api.audit import Audit, Exclusions
from hotswap.api.trees import auditing, walk
from hotswap.api.trees.descriptions import Descriptions
from hotswap.api.verification import as_failures, compare, verify
from hotswap.containers.comparison import Difference, Pair
from hotswap.errors import BadInput, printable
from hotswap.options import Options
from hotswap.verifier.verdict import Failure, OtherSites, Verification

Progress = Callable[[int, int], None]
KEPT_KINDS = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO)


def verify_tree(
    original: walk.Path,
    rewritten: walk.Path,
    *,
    progress: Progress | None = None,
    exclude: Iterable[str] = (),
) -> Verification:
    """Verify each file that holds code, and check that all else is as it was."""
    failures: list[Failure] = []
    unchecked: list[Failure] = []
    sites, others, exemptions = 0, OtherSites(), set()
    excluded = Exclusions(exclude)
    for each in pairs(original, rewritten, progress, excluded):
        if isinstance(each, Difference):
            failures.append(Failure("", 0, "", each.reason, each.place))
            continue
        try:
            with walk.examining():
                if excluded.match(os.path.join(original, each.place), each.place):
                    found = compare(each.original, each.rewritten)
                else:
                    found = verify(each.original, each.rewritten, exclude=excluded)
        except BadInput as error:
            found = Verification((Failure("", 0, "", str(error)),))
        failures += (_inside(each.place, failure) for failure in found.failures)
        unchecked += (_inside(each.place, site) for site in found.unchecked)
        sites += found.sites
        others = others.plus(found.other_sites)
        exemptions.add(found.exempt)
    return Verification(tuple(failures), tuple(unchecked), sites, exemptions == {True}, other_sites=others)


def _inside(place: str, failure: Failure) -> Failure:
    return failure._replace(member=containers.place_of(place, failure.member) if failure.member else place)


def pairs(
    original: walk.Path,
    rewritten: walk.Path,
    progress: Progress | None = None,
    exclude: Exclusions | None = None,
) -> Iterator[Pair | Difference]:
    exclude = exclude or Exclusions()
    before, after = walk.walk(original), walk.walk(rewritten)
    for path, reason in (before.unreadable | after.unreadable).items():
        yield Difference(printable(path), reason)
    descriptions = Descriptions(before, after.root)
    others = {entry.path: entry for entry in after.entries}
    for count, entry in enumerate(before.entries):
        if progress:
            progress(count, len(before.entries))
        place, other = printable(entry.path), others.pop(entry.path, None)
        if other is None:
            if entry.kind in KEPT_KINDS:
                yield Difference(place, "it is missing")
        elif other.kind != entry.kind:
            yield Difference(place, "it is no longer the same kind of file")
        else:
            if entry.path and other.status.st_mode != entry.status.st_mode:
                yield Difference(place, "its mode has changed")
            try:
                old, new = before.locate(entry.path), after.locate(entry.path)
                is_excluded = exclude.match(old, entry.path) or exclude.match(new, entry.path)
                if not (is_excluded and entry.kind == stat.S_IFREG and _are_equal(old, new)):
                    yield from descriptions.watch(entry.path, _contents(place, entry.kind, old, new))
            except BadInput as error:
                yield Difference(place, str(error))
    yield from descriptions.faults(after)
    yield from (Difference(printable(path), "it is not in the original") for path in others)


def _are_equal(old: str, new: str) -> bool:
    return all(first == second for first, second in zip_longest(walk.pieces(old), walk.pieces(new)))


def _contents(place: str, kind: int, old: str, new: str) -> Iterator[Pair | Difference]:
    with walk.accessing():
        if kind == stat.S_IFLNK and os.readlink(old) != os.readlink(new):
            yield Difference(place, "the link leads somewhere else")
    if kind != stat.S_IFREG:
        return
    found = auditing.examine(old, Options(), Exclusions())
    if not isinstance(found, Audit):
        yield Pair(place, found, walk.read(new))
        return
    yield from (Difference(place, failure.reason) for failure in as_failures(found.unsupported))
    if not _are_equal(old, new):
        yield Difference(place, "it holds no gfx1250 code, but it has changed")
