"""The few array idioms that the rewriter repeats."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Indices = NDArray[Any]  # of any integer type, and of 64 bits wherever there is arithmetic on them
Flags = NDArray[np.bool_]
Words = NDArray[np.uint32]


# Freeing one large block makes glibc keep such blocks for reuse, where it would otherwise map and fault in
# fresh pages for every temporary array. Nothing is written to it, so it costs nothing.
np.empty(31 << 20, np.uint8)


def indices(values: ArrayLike = ()) -> Indices:
    return np.asarray(values, dtype=np.int64)


def offsets(lengths: Indices) -> Indices:
    """Where each piece starts when they are laid end to end, and then the total."""
    result = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=result[1:])
    return result


def ranges(starts: Indices, lengths: Indices) -> Indices:
    """`range(start, start + length)` for each pair, joined."""
    bounds = offsets(lengths)
    return indices(np.repeat(starts - bounds[:-1], lengths) + np.arange(bounds[-1]))


def covered(starts: Indices, ends: Indices, size: int) -> Flags:
    """A mask of the sorted, disjoint intervals."""
    bounds = np.empty(2 * len(starts) + 2, np.int64)
    bounds[0], bounds[1:-1:2], bounds[2:-1:2], bounds[-1] = 0, starts, ends, size
    return np.repeat(np.arange(len(bounds) - 1) % 2 == 1, np.diff(bounds))


def flagged(positions: Indices, size: int) -> Flags:
    mask = np.zeros(size, np.bool_)
    mask[positions] = True
    return mask


def distinct(*arrays: Indices) -> Indices:
    """The sorted union. Quicker than `np.unique` on the nearly sorted arrays met here."""
    values = np.sort(np.concatenate(arrays), kind="stable")
    is_first = np.ones(len(values), np.bool_)
    is_first[1:] = values[1:] != values[:-1]
    return values[is_first]


def find(haystack: Indices, needles: Indices) -> Indices:
    """The position of each needle in a sorted array, or -1."""
    if not len(haystack):
        return np.full(len(needles), -1)
    nearest = np.minimum(np.searchsorted(haystack, needles), len(haystack) - 1)
    return np.where(haystack[nearest] == needles, nearest, -1)
