"""The language's matrix tiles. A wave holds one between its lanes, and loads it with ordinary loads.

Matrices in memory are row-major, `stride` elements to a row. A is M by K, and B is N by K. `bounds` gives a
matrix's rows and columns: what lies outside reads as zero and is not written.
"""

from functools import reduce
from operator import and_
from typing import Any

from hotswap.compiler.frontend.values import Pointer, Traced, as_fragment, concat, load, store, traced
from hotswap.compiler.ir import layouts
from hotswap.compiler.ir.builder import current, misuse
from hotswap.compiler.ir.nodes import BF8, FLOAT32, FP4, FP8, INT32, UINT8, Element, Fragment, Type

Shape = tuple[int, int]
Bounds = tuple[Any, Any] | None


def zeros(shape: Shape = (16, 16), element: Element = FLOAT32) -> Traced:
    fragment = _accumulator(shape)
    if element not in (FLOAT32, INT32):
        raise misuse("bad-type", f"an accumulator is float32 or int32, not {element}")
    return as_fragment(concat([traced(0, element)] * (fragment.rows // 2)), fragment)


def load_a(source: Pointer, row: Any, k: Any, *, stride: Any, shape: Shape, bounds: Bounds = None) -> Traced:
    return _load(source, _factor("a", source, shape), row, k, stride, bounds)


def load_b(source: Pointer, row: Any, k: Any, *, stride: Any, shape: Shape, bounds: Bounds = None) -> Traced:
    return _load(source, _factor("b", source, shape), row, k, stride, bounds)


def load_accumulator(
    source: Pointer, row: Any, column: Any, *, stride: Any, shape: Shape = (16, 16), bounds: Bounds = None
) -> Traced:
    return _load(source, _accumulator(shape), row, column, stride, bounds)


def load_scales(
    source: Pointer, row: Any, block: Any, *, stride: Any, rows: int = 16, bounds: Bounds = None
) -> Traced:
    """The four E8M0 bytes, from `block` on, of each row of a tile."""
    if _element(source) != UINT8 or rows not in (16, 32):
        raise misuse("bad-type", "scales are uint8, for 16 or 32 rows")
    own = row + layouts.scale_row(rows, _lane())
    is_whole = bounds is None or _are_multiples(4, block, bounds[1])
    masks = [_inside(own, block if is_whole else block + each, bounds) for each in range(4)]
    return concat([load(source, own * stride + block + each, 1, masks[each]) for each in range(4)])


def store_tile(
    target: Pointer, row: Any, column: Any, tile: Traced, *, stride: Any, bounds: Bounds = None
) -> None:
    """Store any fragment. An accumulator is converted to the pointer's element."""
    if not isinstance(tile, Traced) or not tile.fragment:
        raise misuse("bad-type", f"expected a tile, not {tile!r}")
    first = 0
    for index, count, mask in _accesses(tile.fragment, tile.element, row, column, stride, bounds):
        store(target, index, tile[first : first + count], mask)
        first += count


def mma(
    a: Traced, b: Traced, accumulator: Traced, a_scale: Traced | None = None, b_scale: Traced | None = None
) -> Traced:
    """`accumulator + a @ b.T`. With scales, each block of 32 along K takes its row's and column's."""
    tiles = [each.fragment if isinstance(each, Traced) else None for each in (a, b, accumulator)]
    left, right, total = tiles
    if not (left and right and total) or (left.role, right.role, total.role) != ("a", "b", "accumulator"):
        raise misuse(
            "bad-type", f"mma takes tiles of A, B and an accumulator, not {a!r}, {b!r} and {accumulator!r}"
        )
    if (left.rows, left.columns) != (total.rows, right.columns):
        raise misuse("shape-mismatch", f"mma cannot take a {left}, a {right} and a {total}")
    is_scaled, elements = a_scale is not None or b_scale is not None, {a.element, b.element}
    is_narrow = elements <= {FP8, BF8, FP4}
    is_known = all(left.columns in layouts.DEPTHS.get(each, ()) for each in elements)
    if (
        not is_known
        or not (is_narrow or len(elements) == 1)
        or accumulator.element != layouts.SUMS[a.element]
    ):
        raise misuse("bad-type", f"mma cannot multiply {a.element} by {b.element} into {accumulator.element}")
    scales = [
        each.value for each in (a_scale, b_scale) if isinstance(each, Traced) and each.value.type.bytes == 4
    ]
    if is_scaled and (len(scales) != 2 or not is_narrow or left.columns != 128):
        raise misuse(
            "bad-type", "a scaled mma takes fp8, bf8 or fp4 with K = 128, and four scale bytes for each side"
        )
    if current().is_divergent:
        raise misuse("divergent-mma", "an mma cannot be under an `if` on which lanes may disagree")
    return Traced(
        current().value("mma", [a.value, b.value, accumulator.value, *scales], accumulator.value.type)
    )


def _lane() -> Traced:
    return Traced(current().value("lane_id", [], Type(INT32)))


def _element(source: Any) -> Element:
    if not isinstance(source, Pointer):
        raise misuse("bad-type", f"expected a pointer, not {source!r}")
    return source.element


def _accumulator(shape: Shape) -> Fragment:
    if tuple(shape) not in ((16, 16), (32, 16)):
        raise misuse("bad-shape", f"an accumulator is 16x16 or 32x16, not {shape}")
    return Fragment("accumulator", *shape)


def _factor(role: str, source: Pointer, shape: Shape) -> Fragment:
    element = _element(source)
    shapes = [
        (rows, depth)
        for rows in ((16, 32) if role == "a" else (16,))
        for depth in layouts.DEPTHS.get(element, ())
    ]
    if tuple(shape) not in shapes:
        raise misuse(
            "bad-shape", f"a tile of {role.upper()} in {element} has one of the shapes {shapes}, not {shape}"
        )
    return Fragment(role, *shape)


def _are_multiples(number: int, *things: Any) -> bool:
    return all(current().facts[traced(thing).value].is_multiple_of(number) for thing in things)


def _inside(row: Any, column: Any, bounds: Bounds) -> Any:
    tests = [
        traced(place) < bound
        for place, bound in zip((row, column), bounds or (), strict=False)
        if bound is not None
    ]
    return reduce(and_, tests) if tests else None


def _accesses(
    fragment: Fragment, element: Element, row: Any, column: Any, stride: Any, bounds: Bounds
) -> list[tuple[Any, int, Any]]:
    """The index, the number of elements and the mask of each access that a lane makes."""
    if element == FP4:
        if not _are_multiples(2, column, stride, *([] if not bounds or bounds[1] is None else [bounds[1]])):
            raise misuse(
                "bad-shape", "fp4 comes in pairs, so K, its bound and the stride must be known to be even"
            )
        column, stride = column // 2, stride // 2
        bounds = bounds and (bounds[0], None if bounds[1] is None else bounds[1] // 2)
    found = []
    for run in layouts.runs(fragment, element, _lane()):
        own_row, own_column = row + run.row, column + run.column
        # A mask covers whole lanes, so a run that the bound may cut is read in smaller pieces.
        count = run.count
        while bounds and bounds[1] is not None and not _are_multiples(count, own_column, bounds[1]):
            count //= 2
        for first in range(0, run.count, count):
            found.append(
                (own_row * stride + (own_column + first), count, _inside(own_row, own_column + first, bounds))
            )
    return found


def _load(source: Pointer, fragment: Fragment, row: Any, column: Any, stride: Any, bounds: Bounds) -> Traced:
    accesses = _accesses(fragment, _element(source), row, column, stride, bounds)
    return as_fragment(concat([load(source, *access) for access in accesses]), fragment)
