"""Where a WMMA keeps each element of a tile. Every load and store of a fragment goes through here."""

from typing import Any, NamedTuple

from hotswap.compiler.ir.nodes import BF8, FLOAT16, FLOAT32, FP4, FP8, INT8, INT32, Element, Fragment

CHUNK_BYTES = 16
DEPTHS = {FLOAT16: (32,), FP8: (64, 128), BF8: (64, 128), INT8: (64,), FP4: (128,)}
SUMS = {FLOAT16: FLOAT32, FP8: FLOAT32, BF8: FLOAT32, FP4: FLOAT32, INT8: INT32}


class Run(NamedTuple):
    """`count` elements that are neighbours both in a lane's vector and along a row. fp4 counts in pairs."""

    row: Any
    column: Any
    count: int  # type: ignore[assignment]


def runs(fragment: Fragment, element: Element, lane: Any) -> list[Run]:
    """A lane's elements, in order. `lane` may be a number or a traced value."""
    low, half = lane % 16, lane // 16
    if fragment.role == "accumulator":
        return [
            Run(8 * half + (top + row), low, 1) for top in range(0, fragment.rows, 16) for row in range(8)
        ]
    # Along K, 16-byte chunks go to the two halves of the wave in turn.
    # The depth tells how wide the elements were when loaded, and converting them does not move them.
    count = CHUNK_BYTES // (2 if fragment.columns in DEPTHS[FLOAT16] else 1)
    columns = range(0, fragment.columns // (2 if element == FP4 else 1), 2 * count)
    return [
        Run(low + top, half * count + first, count)
        for top in range(0, fragment.rows, 16)
        for first in columns
    ]


def scale_row(rows: int, lane: Any) -> Any:
    """The row whose four scales a lane holds."""
    return lane % rows
