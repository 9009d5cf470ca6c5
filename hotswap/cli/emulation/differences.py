"""How two versions of an array differ.

Elements differ if their bits do. Each that does is of one kind: an equal value (zeros of two signs, or two
NaNs), a finite distance, or a NaN or an infinity against anything else. No tolerance covers the last.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hotswap.cli.emulation.arguments import ArrayArgument
from hotswap.cli.emulation.elements import BYTES, ElementType
from hotswap.cli.process import counted
from hotswap.emulator.number_formats import Array

SHOWN = 8  # values, at the start of an array


class Tolerance(NamedTuple):
    absolute: float
    relative: float  # to the original's value


class Pair(NamedTuple):
    element: int
    original: float
    rewritten: float

    @property
    def distance(self) -> float:
        return abs(self.original - self.rewritten)


@dataclass
class Difference:
    count: int = 0
    past_tolerance: int = 0
    signed_zeros: int = 0
    nan_pairs: int = 0
    not_finite: int = 0
    first_not_finite: Pair | None = None
    furthest: Pair | None = None
    largest_relative: float = 0.0


def measure(
    element: ElementType, original: Array, rewritten: Array, tolerance: Tolerance | None
) -> Difference:
    """With no tolerance, every bit counts."""
    found, start = Difference(), 0
    for old, new in zip(element.codes(original), element.codes(rewritten), strict=True):
        where = np.flatnonzero(old != new)
        found.count += len(where)
        if len(where) and element is not BYTES:
            with np.errstate(all="ignore"):
                values = element.values(old[where]), element.values(new[where])
                _add(found, start + where, *values, tolerance or Tolerance(0, 0))
        start += len(old)
    if tolerance is None or element is BYTES:
        found.past_tolerance = found.count
    return found


def _add(found: Difference, where: Array, old: Array, new: Array, tolerance: Tolerance) -> None:
    def pair(index: np.intp) -> Pair:
        return Pair(int(where[index]), old[index].item(), new[index].item())

    is_equal, are_nans = old == new, np.isnan(old) & np.isnan(new)
    are_finite = np.isfinite(old) & np.isfinite(new)
    found.signed_zeros += int(is_equal.sum())
    found.nan_pairs += int(are_nans.sum())
    if (is_wild := ~are_finite & ~are_nans).any():
        found.not_finite += int(is_wild.sum())
        found.past_tolerance += int(is_wild.sum())
        found.first_not_finite = found.first_not_finite or pair(is_wild.argmax())
    if len(apart := np.flatnonzero(are_finite & ~is_equal)):
        distances, sizes = _distances(old[apart], new[apart]), np.abs(old[apart].astype(np.float64))
        found.past_tolerance += int((distances > tolerance.absolute + tolerance.relative * sizes).sum())
        found.largest_relative = max(found.largest_relative, float((distances / sizes).max()))
        furthest = pair(apart[distances.argmax()])
        if found.furthest is None or furthest.distance > found.furthest.distance:
            found.furthest = furthest


def _distances(old: Array, new: Array) -> Array:
    """Integers are subtracted unsigned: float64 would round them, and their own type overflow."""
    wide = np.float64 if old.dtype.kind == "f" else np.uint64
    distances: Array = np.maximum(old, new).astype(wide) - np.minimum(old, new).astype(wide)
    return distances


def changed_count(array: ArrayArgument, result: Array) -> int:
    pieces = zip(array.type.codes(array.initial), array.type.codes(result), strict=True)
    return sum(int(np.count_nonzero(old != new)) for old, new in pieces)


def share(array: ArrayArgument, count: int) -> str:
    return f"{count:,} of {counted(math.prod(array.shape), 'byte' if array.type is BYTES else 'element')}"


def change_text(array: ArrayArgument, result: Array) -> str:
    """What a run did to an array. NaNs are counted because a result that is all NaNs agrees too easily."""
    count = changed_count(array, result)
    if not count:
        return "unchanged"
    others = sum(int((~np.isfinite(array.type.values(codes))).sum()) for codes in array.type.codes(result))
    return f"the kernel changed {share(array, count)}" + (f", with {others:,} not finite" if others else "")


def first_values(array: ArrayArgument, result: Array) -> str:
    values = array.type.values(next(array.type.codes(result))[:SHOWN]).tolist()
    more = " ..." if math.prod(array.shape) > SHOWN else ""
    return " ".join(_number(array.type, value) for value in values) + more


def detail_lines(array: ArrayArgument, found: Difference) -> list[str]:
    def place(pair: Pair) -> str:
        index = [int(each) for each in np.unravel_index(pair.element, array.shape)]
        old, new = _number(array.type, pair.original), _number(array.type, pair.rewritten)
        return f"at {index}: {old} as B0, {new} as A0"

    lines = []
    if found.furthest is not None:
        distance = found.furthest.distance
        size = f"{distance:.3g}" if isinstance(distance, float) else str(distance)
        lines.append(f"largest difference {size}, {place(found.furthest)}")
        lines.append(f"largest relative difference {found.largest_relative:.3g}")
    if found.first_not_finite is not None:
        lines.append(f"{found.not_finite:,} with a NaN or an infinity, first {place(found.first_not_finite)}")
    if found.signed_zeros:
        lines.append(f"{found.signed_zeros:,} only in the sign of a zero")
    if found.nan_pairs:
        lines.append(f"{found.nan_pairs:,} only in the bits of a NaN")
    return lines


def _number(element: ElementType, value: float) -> str:
    """With the digits that tell it from its neighbours."""
    return str(element.storage.type(value) if element.storage.kind == "f" else value)
