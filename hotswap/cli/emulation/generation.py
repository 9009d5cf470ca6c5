"""Arrays that the command line describes, such as `random:f16:64x128`."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hotswap.cli.emulation.elements import E8M0, PIECE, TYPES, ElementType
from hotswap.emulator.number_formats import FP4, Array
from hotswap.errors import BadInput

FILLS = ("random", "zeros", "ones")
MOST_DIMENSIONS = 16


class Recipe(NamedTuple):
    type: ElementType
    shape: tuple[int, ...]  # in items of storage
    bounds: tuple[float, float] | None  # None for bits that are all zero

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.type.storage.itemsize

    def make(self, seed: int, position: int) -> Array:
        """Each position among the arguments has random numbers of its own."""
        flat = np.zeros(math.prod(self.shape), self.type.storage)
        if self.bounds is not None:
            random = np.random.default_rng([seed, position])
            for start in range(0, len(flat), PIECE):
                piece = flat[start : start + PIECE]
                piece[:] = self.type.store(_draw(random, self.type, self.bounds, len(piece)))
        return flat.reshape(self.shape)


def parse(text: str) -> Recipe:
    fill, *fields = text.split(":")
    if len(fields) != 2 and (len(fields) != 3 or fill != "random"):
        raise BadInput(f"the form is {fill}:TYPE:SHAPE, such as {fill}:f16:64x128")
    if fields[0] not in TYPES:
        raise BadInput(f"no type is called {fields[0]!r}; the types are {', '.join(TYPES)}")
    element = TYPES[fields[0]]
    shape = _shape(fields[1], element)
    if fill != "random":
        return Recipe(element, shape, (1, 1) if fill == "ones" else None)
    return Recipe(element, shape, _bounds(fields[2], element) if fields[2:] else _usual_bounds(element))


def _shape(text: str, element: ElementType) -> tuple[int, ...]:
    extents = text.split("x")
    if not all(re.fullmatch(r"[1-9][0-9]{0,19}", extent) for extent in extents):
        raise BadInput("a shape is one or more positive integers, such as 4096 or 64x128")
    if len(extents) > MOST_DIMENSIONS:
        raise BadInput(f"a shape has at most {MOST_DIMENSIONS} extents")
    *outer, last = map(int, extents)
    if last % element.packing:
        raise BadInput(f"{element.name} has two elements in a byte, so the last extent must be even")
    return (*outer, last // element.packing)


def _usual_bounds(element: ElementType) -> tuple[float, float]:
    """Small enough that long sums of products stay finite."""
    if element.format is None:
        return (-128, 127) if element.storage.kind == "i" else (0, 255)
    if element.format is E8M0:
        return 0.5, 2
    return element.limits() if element.format is FP4 else (-1, 1)


def _bounds(text: str, element: ElementType) -> tuple[float, float]:
    number: Callable[[str], float] = int if element.format is None else float
    try:
        low, high = map(number, text.split(".."))
    except ValueError:
        kind = "integers" if element.format is None else "numbers"
        raise BadInput(f"a range is LOW..HIGH, with two {kind}") from None
    lowest, highest = element.limits()
    if not lowest <= low <= high <= highest:
        raise BadInput(f"the range must rise, and {element.name} holds only {lowest} to {highest}")
    return low, high


def _draw(
    random: np.random.Generator, element: ElementType, bounds: tuple[float, float], items: int
) -> Array:
    low, high = bounds
    count = items * element.packing
    if element.format is None:
        return random.integers(int(low), int(high), count, element.storage, endpoint=True)
    share = random.random(count)
    return np.clip(low * (1 - share) + high * share, low, high)  # `high - low` could overflow
