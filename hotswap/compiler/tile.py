"""The tile language: `from hotswap.compiler import tile`."""

import builtins
import sys
from collections.abc import Callable
from functools import reduce
from math import lcm
from typing import Any

from hotswap.compiler.frontend import values
from hotswap.compiler.frontend.control import Range
from hotswap.compiler.frontend.fragments import (
    load_a,
    load_accumulator,
    load_b,
    load_scales,
    mma,
    store_tile,
    zeros,
)
from hotswap.compiler.frontend.kernel import Declared, Kernel
from hotswap.compiler.frontend.syntax import with_regions
from hotswap.compiler.frontend.values import Pointer, Traced, checked, concat, elementwise, traced
from hotswap.compiler.ir import nodes
from hotswap.compiler.ir.builder import MOST_TRIPS, current, misuse
from hotswap.compiler.target import MOST_WORKGROUP_WAVES

__all__ = [  # noqa: RUF022
    "kernel", "function", "launch", "pointer", "size", "multiple_of", "assume_multiple",
    "int32", "float32", "float16", "int8", "uint8", "uint64", "fp8", "bf8", "fp4",
    "workgroup_id", "thread_id", "wave_id", "lane_id", "range", "cdiv",
    "load", "store", "lds", "barrier",
    "concat", "where", "minimum", "maximum", "fma", "sqrt", "exp2", "ballot",
    "zeros", "load_a", "load_b", "load_accumulator", "load_scales", "store_tile", "mma",
]  # fmt: skip

int32, float32, float16 = nodes.INT32, nodes.FLOAT32, nodes.FLOAT16
int8, uint8, uint64, fp8, bf8, fp4 = nodes.INT8, nodes.UINT8, nodes.UINT64, nodes.FP8, nodes.BF8, nodes.FP4
size = Declared(None, 1, is_size=True)


def kernel(body: Callable[..., None]) -> Kernel:
    """Annotated parameters are the kernel's arguments. Keyword-only ones are its configuration."""
    return Kernel(body, function(body), dict(sys._getframe(1).f_locals))


def function(body: Callable[..., Any]) -> Callable[..., Any]:
    """Lets a helper have run-time loops and `if`. Other helpers need no decorator."""
    return with_regions(
        body, {"range": _any_range, "min": _builtin(min, minimum), "max": _builtin(max, maximum)}
    )


def pointer(element: nodes.Element) -> Declared:
    """An argument that points to global memory, aligned to 16 bytes."""
    if not isinstance(element, nodes.Element):
        raise misuse("bad-type", f"a pointer needs an element type, not {element!r}")
    return Declared(element, 16, is_size=False)


def multiple_of(number: int) -> Declared:
    """A size argument that `number` divides. A launch that breaks the promise is refused."""
    if not isinstance(number, int) or not 0 < number < 1 << 31:
        raise misuse("bad-type", f"multiple_of needs a positive integer, not {number!r}")
    return Declared(None, number, is_size=True)


def assume_multiple(size: Traced, number: int) -> None:
    """Promise, before its first use, that `number` divides a size argument. Launches are held to it."""
    builder = current()
    arguments = builder.module.arguments
    found = [
        each for each in arguments if each.is_size and isinstance(size, Traced) and each.value is size.value
    ]
    if (
        not found
        or not isinstance(number, int)
        or number <= 0
        or lcm(number, found[0].multiple_of) >= 1 << 31
    ):
        raise misuse("bad-type", "assume_multiple takes a size argument and a positive integer")
    divisor = lcm(number, found[0].multiple_of)
    arguments[arguments.index(found[0])] = found[0]._replace(multiple_of=divisor)
    builder.facts[size.value] = builder.facts[size.value]._replace(divisor=divisor)


def launch(grid: Any = 1, *, waves: int = 1) -> None:
    """The number of workgroups along up to three axes, and the waves of 32 lanes in each. It comes first."""
    module, axes = current().module, grid if isinstance(grid, tuple | list) else (grid,)
    if module.grid or any(each.name in ("thread_id", "wave_id") for each in module.body.walk()):
        raise misuse("bad-launch", "tile.launch must be called once, before thread_id and wave_id")
    if current().masks or current().is_in_loop:
        raise misuse("bad-launch", "tile.launch cannot be in a run-time loop or `if`")
    if not isinstance(waves, int) or not 0 < waves <= MOST_WORKGROUP_WAVES or not 0 < len(axes) <= 3:
        message = f"a launch has 1 to 3 axes, and 1 to {MOST_WORKGROUP_WAVES} waves in a workgroup"
        raise misuse("bad-launch", message)
    module.waves, module.grid = waves, [checked(each, int32, "a grid's size") for each in (*axes, 1, 1)[:3]]


def workgroup_id(axis: int = 0) -> Traced:
    if not isinstance(axis, int) or axis not in (0, 1, 2):
        raise misuse("bad-launch", "an axis is 0, 1 or 2")
    return _coordinate("workgroup_id", axis=axis)


def thread_id() -> Traced:
    return _coordinate("thread_id")


def wave_id() -> Traced:
    return _coordinate("wave_id")


def lane_id() -> Traced:
    return _coordinate("lane_id")


def range(start: Any, stop: Any = None, step: Any = 1, *, schedule: str | None = None) -> Range:
    """A loop that stays rolled even if its bounds are constants."""
    if isinstance(step, int) and not step:
        raise misuse("bad-loop", "a loop's step cannot be zero")
    return Range(0, start, step, schedule) if stop is None else Range(start, stop, step, schedule)


def cdiv(dividend: Any, divisor: Any) -> Any:
    return (dividend + (divisor - 1)) // divisor


def load(source: Pointer, index: Any = 0, *, count: int = 1, mask: Any = None, other: Any = 0) -> Traced:
    """`count` neighbouring elements in each lane. Lanes outside the mask read nothing, and get `other`."""
    loaded = values.load(source, index, count, mask)
    is_zero = isinstance(other, int) and other == 0
    return loaded if mask is None or is_zero else where(mask, loaded, other).to(loaded.element)


def store(target: Pointer, index: Any, value: Any, *, mask: Any = None) -> None:
    values.store(target, index, value, mask)


def lds(element: nodes.Element, count: int) -> Pointer:
    """Reserve memory that the workgroup shares."""
    if (
        not isinstance(element, nodes.Element)
        or not isinstance(count, int)
        or count <= 0
        or current().is_in_loop
    ):
        raise misuse("bad-lds", "tile.lds takes an element type and a constant count, outside any loop")
    return Pointer(
        current().value("lds", [], nodes.Type(nodes.ADDRESS), bytes=count * element.bits // 8), element
    )


def barrier() -> None:
    """Every wave waits here, and then sees what the others stored before."""
    builder = current()
    if builder.is_divergent:
        raise misuse("divergent-barrier", "a barrier cannot be under an `if` on which lanes may disagree")
    builder.effect("barrier", [Traced(mask).to(int32).value for mask in builder.masks[-1:]])


def where(condition: Any, chosen: Any, otherwise: Any) -> Traced:
    return values.select(condition, chosen, otherwise)


def minimum(first: Any, second: Any) -> Traced:
    return elementwise("min", first, second)


def maximum(first: Any, second: Any) -> Traced:
    return elementwise("max", first, second)


def fma(first: Any, second: Any, addend: Any) -> Traced:
    """`first * second + addend`, rounded once. Nothing else is ever fused."""
    return elementwise("fma", first, second, addend)


def sqrt(value: Any) -> Traced:
    return elementwise("sqrt", value)


def exp2(value: Any) -> Traced:
    return elementwise("exp2", value)


def ballot(mask: Any) -> Traced:
    """A bit for each lane, as a uint64 whose upper half is zero."""
    lanes = traced(mask, nodes.BOOL) & Traced(current().masks[-1]) if current().masks else mask
    return Traced(
        current().value("ballot", [checked(lanes, nodes.BOOL, "a ballot's operand")], nodes.Type(uint64))
    )


def _coordinate(name: str, **attributes: int) -> Traced:
    return Traced(current().value(name, [], nodes.Type(int32), **attributes))


def _any_range(*bounds: Any) -> Any:
    if any(isinstance(each, Traced) for each in bounds):
        return range(*bounds)
    if builtins.range(*bounds)[MOST_TRIPS:]:
        raise misuse(
            "too-large", f"this range unrolls to more than {MOST_TRIPS:,} trips; tile.range stays rolled"
        )
    return builtins.range(*bounds)


def _builtin(plain: Callable[..., Any], pairwise: Callable[[Any, Any], Traced]) -> Callable[..., Any]:
    def either(*arguments: Any, **options: Any) -> Any:
        items = list(arguments[0]) if len(arguments) == 1 else arguments
        return (
            reduce(pairwise, items)
            if not options and any(isinstance(each, Traced) for each in items)
            else plain(items, **options)
        )

    return either
