"""Tells which instructions of a pass and of its rewrite are the same ones, in linear time."""

from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher

WINDOW = 200  # difflib's time grows with the square of this, or worse


def kept(before: Sequence[Hashable], after: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    """Pairs of positions, in order. A rewrite reorders nothing, so a window slides along both."""
    shared = set(before) & set(after)
    old, new = ([at for at, item in enumerate(side) if item in shared] for side in (before, after))
    old_at = new_at = 0
    while old_at < len(old) and new_at < len(new):
        old_part, new_part = old[old_at : old_at + WINDOW], new[new_at : new_at + WINDOW]
        items = [before[at] for at in old_part], [after[at] for at in new_part]
        blocks = SequenceMatcher(None, *items, autojunk=False).get_matching_blocks()
        pairs = [(first + step, second + step) for first, second, count in blocks for step in range(count)]
        if max(len(old_part), len(new_part)) == WINDOW:
            # The later pairs may change once what follows is seen.
            pairs = [pair for pair in pairs if max(pair) < WINDOW // 2] or pairs[:1]
        yield from ((old_part[first], new_part[second]) for first, second in pairs)
        if pairs:
            old_at, new_at = old_at + pairs[-1][0] + 1, new_at + pairs[-1][1] + 1
        elif len(old) - old_at > len(new) - new_at:
            old_at += WINDOW // 2
        else:
            new_at += WINDOW // 2
