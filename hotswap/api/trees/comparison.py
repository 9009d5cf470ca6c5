"""Pairs the files of a tree with those of its rewrite, and verifies them."""

import os
import stat
from collections.abc import Callable, Iterator
from itertools import zip_longest

from hotswap import containers
from hotswap.api.trees import walk
from hotswap.api.verification import verify
from hotswap.containers.comparison import Difference, Pair
from hotswap.errors import BadInput, printable
from hotswap.verifier.verdict import Failure, Verification

Progress = Callable[[int, int], None]
KEPT_KINDS = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO)


def verify_tree(
    original: walk.Path, rewritten: walk.Path, *, progress: Progress | None = None
) -> Verification:
    """Verify each file that holds code, and check that all else is as it was."""
    failures: list[Failure] = []
    unchecked: list[Failure] = []
    sites, exemptions = 0, set()
    for each in pairs(original, rewritten, progress):
        if isinstance(each, Difference):
            failures.append(Failure("", 0, "", each.reason, each.place))
            continue
        try:
            with walk.examining():
                found = verify(each.original, each.rewritten)
        except BadInput as error:
            found = Verification((Failure("", 0, "", str(error)),))
        failures += (_inside(each.place, failure) for failure in found.failures)
        unchecked += (_inside(each.place, site) for site in found.unchecked)
        sites += found.sites
        exemptions.add(found.exempt)
    return Verification(tuple(failures), tuple(unchecked), sites, exemptions == {True})


def _inside(place: str, failure: Failure) -> Failure:
    return failure._replace(member=containers.place_of(place, failure.member) if failure.member else place)


def pairs(
    original: walk.Path, rewritten: walk.Path, progress: Progress | None = None
) -> Iterator[Pair | Difference]:
    before, after = walk.walk(original), walk.walk(rewritten)
    for path, reason in (before.unreadable | after.unreadable).items():
        yield Difference(printable(path), reason)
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
                yield from _contents(place, entry.kind, before.locate(entry.path), after.locate(entry.path))
            except BadInput as error:
                yield Difference(place, str(error))
    yield from (Difference(printable(path), "it is not in the original") for path in others)


def _contents(place: str, kind: int, old: str, new: str) -> Iterator[Pair | Difference]:
    with walk.accessing():
        if kind == stat.S_IFLNK and os.readlink(old) != os.readlink(new):
            yield Difference(place, "the link leads somewhere else")
    if kind != stat.S_IFREG:
        return
    if walk.may_hold_code(old):
        yield Pair(place, walk.read(old), walk.read(new))
    elif any(first != second for first, second in zip_longest(walk.pieces(old), walk.pieces(new))):
        yield Difference(place, "it holds no gfx1250 code, but it has changed")
