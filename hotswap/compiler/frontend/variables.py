"""The Python state that a run-time loop or `if` may change: variables, and what they refer to."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from types import FunctionType, ModuleType
from typing import Any, NoReturn

import numpy as np

from hotswap.compiler.frontend.values import Pointer, Traced, traced
from hotswap.compiler.ir.builder import misuse

Path = tuple[Any, ...]  # a container's number and a key, then positions in nested lists
NUMBERS = (int, float, np.number, np.bool_)


class Unset:
    """Stands for a variable that has no single meaning here. Only using it is an error."""

    def __init__(self, reason: str = "is not set on every path to here") -> None:
        self._reason = reason

    def __repr__(self) -> str:
        return f"a variable that {self._reason}"

    def refuse(self, *_: object) -> NoReturn:
        raise misuse("unset-variable", f"this uses {self!r}")

    __getattr__ = __getitem__ = __setitem__ = __call__ = __iter__ = __len__ = __bool__ = __index__ = refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __lshift__ = __rshift__ = refuse
    __radd__ = __rsub__ = __rmul__ = __and__ = __or__ = __xor__ = __neg__ = __invert__ = refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = refuse


UNSET = Unset()
MIXED = Unset("changes its type, its shape or its array in a run-time loop or `if`")


class State:
    """Lists, dictionaries and objects are changed in place, so every alias sees the change."""

    def __init__(self, variables: dict[str, Any], roots: Iterable[Any]) -> None:
        self.variables = variables
        self._containers: list[Any] = [variables]
        pending, seen = [*variables.values(), *roots], set()
        while pending:
            thing = pending.pop()
            if id(thing) in seen or isinstance(thing, Traced | Pointer | Unset | type | ModuleType):
                continue
            seen.add(id(thing))
            if isinstance(thing, list | dict):
                self._containers.append(thing)
            pending += _parts(thing)
        self._keys = [_keys(each) for each in self._containers]

    def read(self) -> dict[Path, Any]:
        if self._keys != [_keys(each) for each in self._containers]:
            raise misuse("not-static", "a list, dictionary or object cannot grow or shrink at run time")
        return {(at, key): self._containers[at][key] for at, keys in enumerate(self._keys) for key in keys}

    def write(self, contents: dict[Path, Any]) -> None:
        for (at, key), thing in contents.items():
            self._containers[at][key] = thing


def _keys(container: Any) -> list[Any]:
    return list(container if isinstance(container, dict) else range(len(container)))


def _parts(thing: Any) -> Iterable[Any]:
    if isinstance(thing, list | tuple | dict):
        return thing.values() if isinstance(thing, dict) else thing
    if isinstance(thing, FunctionType):
        return captured(thing).values()
    return [vars(thing)] if hasattr(thing, "__dict__") else []


def captured(function: Any) -> dict[str, Any]:
    """The variables of enclosing functions that are set by now."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:
            continue
    return found


def is_same(first: Any, second: Any) -> bool:
    if isinstance(first, Traced) and isinstance(second, Traced):
        return first.value is second.value
    return first is second or (isinstance(first, (*NUMBERS, str)) and repr(first) == repr(second))


def copied(thing: Any) -> Any:
    return _rebuilt(thing, map(copied, thing)) if isinstance(thing, list | tuple) else thing


def merged(first: Any, second: Any, merge: Callable[[Path, Any, Any], Any], path: Path = ()) -> Any:
    """Apply `merge` to each pair of leaves. Where the two differ in shape, that is a leaf."""
    if isinstance(first, list | tuple) and type(second) is type(first) and len(first) == len(second) > 0:
        pairs = enumerate(zip(first, second, strict=True))
        return _rebuilt(first, (merged(a, b, merge, (*path, at)) for at, (a, b) in pairs))
    if isinstance(first, Pointer) and isinstance(second, Pointer) and first.base is second.base:
        offset = merge((*path, "offset"), first.offset, second.offset)
        return offset if isinstance(offset, Unset) else replace(first, offset=offset)
    return merge(path, first, second)


def as_value(thing: Any) -> Traced | None:
    return traced(thing) if isinstance(thing, (Traced, *NUMBERS)) else None


def _rebuilt(model: Any, items: Iterable[Any]) -> Any:
    return getattr(model, "_make", type(model))(items)
