"""Finds a place for each function that has outgrown its own. Places and sizes count words."""

from bisect import bisect_left, insort

import numpy as np

from hotswap.rewriter.arrays import Flags, Indices

KERNEL_ALIGNMENT = 64
SMALLEST_HOLE = 8


def _aligned(place: int) -> int:
    return -(-place // KERNEL_ALIGNMENT) * KERNEL_ALIGNMENT


def allocate(
    vacated: Indices, sizes: Indices, is_kernel: Flags, must_append: Flags, end: int
) -> tuple[Indices, int]:
    """Addresses for the functions, in the ascending `vacated` ranges or from `end` on, and the new end.

    The largest go first, each into the smallest hole that holds it, so one function's old place takes the
    next.
    """
    holes: list[tuple[int, int]] = []
    if len(vacated):
        opens = np.append(True, vacated[1:, 0] != vacated[:-1, 1])
        for start, stop in zip(
            vacated[opens, 0].tolist(), vacated[np.roll(opens, -1), 1].tolist(), strict=True
        ):
            holes.append((stop - _aligned(start), _aligned(start)))
    holes.sort()
    addresses, appended = [0] * len(sizes), []
    lengths: list[int] = sizes.tolist()
    for row in np.argsort(-sizes, kind="stable").tolist():
        best = bisect_left(holes, (lengths[row], 0))
        if best == len(holes) or must_append[row]:
            appended.append(row)
            continue
        capacity, addresses[row] = holes.pop(best)
        used = _aligned(lengths[row])
        if capacity - used >= SMALLEST_HOLE:
            insort(holes, (capacity - used, addresses[row] + used))
    for row in sorted(appended):
        addresses[row] = _aligned(end) if is_kernel[row] else end
        end = addresses[row] + lengths[row]
    return np.array(addresses, np.int64), end
