"""Builds a module while a kernel's Python runs: folds constants, shares equal values and tracks scopes."""

import operator
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from hotswap.compiler.ir import facts
from hotswap.compiler.ir.nodes import FLOAT32, INT32, Block, Element, Module, Operation, Type, Value
from hotswap.compiler.rejection import Line, Rejection

MOST_OPERATIONS = 100_000
MOST_TRIPS = 100_000  # of the loops that Python itself runs
IMPURE = ("load", "store", "barrier", "priority", "fence", "lds", "mma")
FOLDS: dict[str, Callable[[int, int], int]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod", "xor")},
    **{"and": operator.and_, "or": operator.or_, "min": min, "max": max},
    **{"shl": lambda a, b: a << (b & 31), "shr": lambda a, b: a >> (b & 31)},
}
NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "floordiv": 1, "shl": 0, "shr": 0, "or": 0, "xor": 0}

COMPILER_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep

_current: ContextVar["Builder"] = ContextVar("builder")


def user_line() -> Line | None:
    """The innermost caller outside the compiler."""
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_filename.startswith(COMPILER_FOLDER):
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno) if frame else None


def misuse(kind: str, message: str) -> Rejection:
    return Rejection("language", kind, message, user_line())


def current() -> "Builder":
    if (builder := _current.get(None)) is None:
        raise misuse("outside-kernel", "the tile language works only within a kernel that is being compiled")
    return builder


def wrapped(number: int) -> int:
    return (number + (1 << 31)) % (1 << 32) - (1 << 31)


class Builder:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.facts: dict[Value, facts.Facts] = {}
        self.masks: list[Value] = []  # of the `if` statements around this point, each including the last
        self._scopes: list[tuple[Block, dict[object, Value]]] = [(module.body, {})]
        self._homes: dict[Value, Block] = {}
        self._trips = 0

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def constant(self, number: float, element: Element) -> Value:
        with np.errstate(over="ignore"):
            value = float(np.float32(number)) if element == FLOAT32 else wrapped(int(number))
        return self.value("constant", [], Type(element), value=value)

    def value(self, name: str, operands: Sequence[Value], result: Type, /, **attributes: Any) -> Value:
        self.check_visible(operands)
        if result == Type(INT32) and name in FOLDS and (folded := self._folded(name, *operands)):
            return folded
        key = name, tuple(operands), result, repr(attributes)
        for _, shared in self._scopes:
            if key in shared:
                return shared[key]
        operation = Operation(name, list(operands), attributes, user_line()).giving(result)
        self.append(
            operation, [facts.of_result(self.module, operation, [self.facts[each] for each in operands])]
        )
        if name not in IMPURE:
            self._scopes[-1][1][key] = operation.results[0]
        return operation.results[0]

    def effect(self, name: str, operands: Sequence[Value], /, **attributes: Any) -> None:
        self.check_visible(operands)
        self.append(Operation(name, list(operands), attributes, user_line()), [])

    def append(self, operation: Operation, known: Sequence[facts.Facts]) -> None:
        block = self._scopes[-1][0]
        block.operations.append(operation)
        self._define(operation.results, known)
        if len(block.operations) + len(self.facts) > 2 * MOST_OPERATIONS:
            raise misuse("too-large", f"the kernel unrolls to more than {MOST_OPERATIONS:,} operations")

    def enter(self, block: Block, known: Sequence[facts.Facts]) -> None:
        self._scopes.append((block, {}))
        self._define(block.arguments, known)

    def leave(self) -> None:
        self._scopes.pop()

    @property
    def is_in_loop(self) -> bool:
        return len(self._scopes) > 1

    @property
    def is_divergent(self) -> bool:
        """Whether the lanes of a wave may disagree on the `if` statements around this point."""
        return bool(self.masks) and not self.facts[self.masks[-1]].is_uniform

    def count_trip(self) -> None:
        self._trips += 1
        if self._trips > MOST_TRIPS:
            raise misuse(
                "too-large", f"loops unroll to more than {MOST_TRIPS:,} trips; tile.range stays rolled"
            )

    def check_visible(self, values: Sequence[Value]) -> None:
        if any(all(self._homes.get(value) is not block for block, _ in self._scopes) for value in values):
            message = (
                "this uses a value from inside a loop; carry it out in a variable that is set before the loop"
            )
            raise misuse("out-of-scope", message)

    def _define(self, values: Sequence[Value], known: Sequence[facts.Facts]) -> None:
        self.facts.update(zip(values, known, strict=True))
        self._homes.update(dict.fromkeys(values, self._scopes[-1][0]))

    def _folded(self, name: str, left: Value, right: Value) -> Value | None:
        if name in ("floordiv", "mod") and right.constant == 0:
            raise misuse("bad-divisor", "this divides by zero")
        if left.constant is not None and right.constant is not None:
            return self.constant(FOLDS[name](left.constant, right.constant), INT32)
        if name in NEUTRAL and right.constant == NEUTRAL[name]:
            return left
        if name in ("shl", "shr") and right.constant in range(31):
            power = self.constant(1 << right.constant, INT32)
            return self.value("mul" if name == "shl" else "floordiv", [left, power], Type(INT32))
        if name in ("add", "mul") and left.constant is not None:
            return self.value(name, [right, left], Type(INT32))
        return right if name == "mul" and right.constant == 0 else None
