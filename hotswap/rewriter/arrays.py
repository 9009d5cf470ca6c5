"""The few array idioms that the rewriter repeats."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Indices = NDArray[Any]  # of any integer type, and of 64 bits wherever there is arithmetic on them
Flags = NDArray[np.bool_]
Words = NDArray[np.uint32]

PIECE = 1 << 15


def indices(values: ArrayLike = ()) -> Indices:
    return np.asarray(values, dtype=np.int64)


def rows_of(*columns: NDArray[Any]) -> Iterator[tuple[Any, ...]]:
    """The rows as plain numbers. One at a time, since thousands of small lists set off the collector."""
    return zip(*[column.tolist() for column in columns], strict=True)


def offsets(lengths: Indices) -> Indices:
    """Where each piece starts when they are laid end to end, and then the total."""
    result = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=result[1:])
    return result


def ranges(starts: Indices, lengths: Indices) -> Indices:
    """`range(start, start + length)` for each pair, joined."""
    bounds = offsets(lengths)
    return indices((starts - bounds[:-1]).repeat(lengths) + np.arange(bounds[-1]))


def looked_up(table: NDArray[Any], keys: NDArray[Any]) -> NDArray[Any]:
    """`table[keys]`. NumPy first widens the keys to 64 bits, which in pieces stays within the cache."""
    result = np.empty(len(keys), table.dtype)
    for first in range(0, len(keys), PIECE):
        table.take(keys[first : first + PIECE], out=result[first : first + PIECE], mode="wrap")
    return result


def with_room(words: Words, positions: Indices, sizes: Indices, filler: int) -> Words:
    """A copy with `sizes` words of filler before each of the sorted `positions`."""
    shifts = offsets(sizes)
    result = np.full(len(words) + shifts[-1], filler, words.dtype)
    starts, ends = np.append(0, positions) + shifts, np.append(positions, len(words)) + shifts
    result[covered(starts, ends, len(result))] = words
    return result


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
    values = np.concatenate(arrays)
    values.sort(kind="stable")
    if len(values) < 2:
        return values
    is_first = np.empty(len(values), np.bool_)
    is_first[0], is_first[1:] = True, values[1:] != values[:-1]
    return values[is_first]


def find(haystack: Indices, needles: Indices) -> Indices:
    """The position of each needle in a sorted array, or -1."""
    if not len(haystack) or not len(needles):
        return np.full(len(needles), -1)
    places = haystack.searchsorted(needles)
    places[haystack.take(places, mode="clip") != needles] = -1
    return places


def common(one: Indices, other: Indices) -> Indices:
    """What two sorted arrays share, in time that grows with the shorter."""
    shorter, longer = sorted((one, other), key=len)
    return shorter[find(longer, shorter) >= 0] if len(shorter) else shorter
