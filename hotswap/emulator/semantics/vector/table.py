"""The form in which lane-wise operations are tabulated."""

from collections.abc import Callable
from typing import Any, NamedTuple

Function = Callable[..., Any]


class Operation(NamedTuple):
    """`function` maps the sources' values to the results' values. `vector_operands` describes the kinds.

    It is also given each of `extras` by keyword: a modifier's value, `saturate` for MODE's FP16_OVFL,
    `vcc` for its flags, or `old` for what the destination holds.
    """

    results: tuple[str, ...]
    sources: tuple[str, ...]
    function: Function
    extras: tuple[str, ...]


Table = dict[str, Operation]


def operations(signature: str, *extras: str, **functions: Function) -> Table:
    """Entries that share a signature, `SOURCES -> RESULTS`. Names lack their `v_`."""
    sources, results = (tuple(side.split()) for side in signature.split("->"))
    return {
        f"v_{name}": Operation(results, sources, function, extras) for name, function in functions.items()
    }


def for_kinds(kinds: str, signature: str, *extras: str, **functions: Function) -> Table:
    """`operations` for each of several kinds, which take the place of `T` in the signature and the names."""
    table: Table = {}
    for kind in kinds.split():
        named = {name.replace("T", kind): function for name, function in functions.items()}
        table |= operations(signature.replace("T", kind), *extras, **named)
    return table
