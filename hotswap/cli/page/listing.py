"""Sets one pass of a loop beside the same pass of its rewrite, instruction by instruction."""

from collections.abc import Iterator
from itertools import groupby, zip_longest
from typing import NamedTuple

from hotswap.api.cost.records import Line, Listing, Span

MOST_LINES = 3000  # of one listing, which keeps the page small
CONTEXT = 3  # unchanged instructions in view on each side of a change
SHORTEST_FOLD = 4


class Pair(NamedTuple):
    before: Line | None
    after: Line | None

    @property
    def stalls_longer(self) -> bool:
        if self.after is None:
            return False
        earlier = self.before.stall if self.before and not self.is_change else Span(0, 0)
        return self.after.stall.low > earlier.low or self.after.stall.high > earlier.high

    @property
    def is_change(self) -> bool:
        return any(line.is_changed for line in self if line)


class Stretch(NamedTuple):
    pairs: list[Pair]  # empty if they are left out
    length: int
    is_folded: bool

    def runs(self) -> list[tuple[bool, list[Pair]]]:
        """Whether each run of pairs is one change, which a narrow window shows as all old, then all new."""
        return [(is_change, list(run)) for is_change, run in groupby(self.pairs, lambda pair: pair.is_change)]


def stretches(listing: Listing) -> list[Stretch]:
    """What lies far from any change is folded away. A listing that is too long loses that, then its end."""
    pairs = list(_pairs(listing))
    is_notable = [pair.is_change or pair.stalls_longer for pair in pairs]
    is_far = [not any(is_notable[max(0, at - CONTEXT) : at + CONTEXT + 1]) for at in range(len(pairs))]
    found: list[Stretch] = []
    room = MOST_LINES
    for far, positions in groupby(range(len(pairs)), is_far.__getitem__):
        members = [pairs[at] for at in positions]
        is_folded = far and len(members) >= SHORTEST_FOLD
        kept = [] if is_folded and len(pairs) > MOST_LINES else members[:room]
        if not is_folded and len(kept) < len(members):
            rest = len(pairs) - sum(each.length for each in found) - len(kept)
            return [*found, Stretch(kept, len(kept), False), Stretch([], rest, False)]
        found.append(Stretch(kept, len(members), is_folded))
        room -= len(kept)
    return found


def _pairs(listing: Listing) -> Iterator[Pair]:
    """Both sides have the same unchanged lines in the same order, so these keep them in step."""
    for (removed, old), (added, new) in zip(_changes(listing.before), _changes(listing.after), strict=True):
        yield from (Pair(*each) for each in zip_longest(removed, added))
        if old:
            yield Pair(old, new)


def _changes(lines: list[Line]) -> Iterator[tuple[list[Line], Line | None]]:
    """Each unchanged line, and then the end, with the changed lines just before it."""
    changed: list[Line] = []
    for line in lines:
        if line.is_changed:
            changed.append(line)
        else:
            yield changed, line
            changed = []
    yield changed, None
