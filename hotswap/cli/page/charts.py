"""The lengths of the bars in the page's two charts, as percentages of the longest."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from hotswap.cli.page.rows import Row

BAND_STARTS = (1.0, 1.02, 1.05, 1.1, 1.25, 1.5, 2.0, 4.0)
TIMES = "\N{MULTIPLICATION SIGN}"


class Bar(NamedTuple):
    row: Row
    solid: float  # from no slowdown to the low estimate
    hatched: float  # from there to the high one


class Band(NamedTuple):
    label: str
    kernels: int
    width: float


def bars(rows: Sequence[Row]) -> list[Bar]:
    extras = [(max(row.slowdown.low - 1, 0), max(row.slowdown.high - 1, 0)) for row in rows]
    longest = max((high for _, high in extras), default=0)
    return [
        Bar(row, _percent(low, longest), _percent(high - low, longest))
        for row, (low, high) in zip(rows, extras, strict=True)
    ]


def bands(rows: Sequence[Row]) -> list[Band]:
    """The slowest band comes first, as the slowest kernel does. A kernel counts where its label says."""
    labels = [f"{start:g} to {end:g}{TIMES}" for start, end in pairwise(BAND_STARTS)]
    labels.append(f"{BAND_STARTS[-1]:g}{TIMES} or more")
    counts = Counter(bisect_right(BAND_STARTS, round(row.slowdown.high, 2)) - 1 for row in rows)
    longest = max(counts.values(), default=0)
    return [Band(label, counts[at], _percent(counts[at], longest)) for at, label in enumerate(labels)][::-1]


def _percent(part: float, whole: float) -> float:
    return round(100 * part / whole, 1) if whole else 0
