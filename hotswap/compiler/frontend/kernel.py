"""A kernel as the user wrote it, and the first pass: binding it to a target and a configuration."""

import inspect
import traceback
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

from hotswap.compiler.frontend.values import Pointer, Traced
from hotswap.compiler.ir import facts
from hotswap.compiler.ir.builder import FOLDS, Builder, wrapped
from hotswap.compiler.ir.nodes import (
    ADDRESS,
    FLOAT32,
    INT32,
    Argument,
    Element,
    Module,
    Operation,
    Type,
    Value,
    remove_unused,
)
from hotswap.compiler.rejection import Line, Rejection
from hotswap.compiler.target import Target
from hotswap.errors import printable


class Declared(NamedTuple):
    """What an annotation says of an argument."""

    pointee: Element | None
    multiple_of: int
    is_size: bool


class Kernel:
    def __init__(
        self, written: Callable[..., None], rewritten: Callable[..., None], scope: dict[str, Any]
    ) -> None:
        """`scope` holds the local names that an annotation written as text may use."""
        self._scope = scope
        self.name, self._written, self._rewritten = written.__name__, written, rewritten
        self.line = Line(written.__code__.co_filename, written.__code__.co_firstlineno)
        self._parameters = list(inspect.signature(written).parameters.values())

    @property
    def config_keys(self) -> list[str]:
        return [each.name for each in self._parameters if each.kind == each.KEYWORD_ONLY]

    def bind(self, target: Target, config: Mapping[str, Any]) -> Module:
        module = Module(self.name, target, self._complete(config))
        builder = Builder(module)
        try:
            with builder.active():
                annotations = inspect.get_annotations(self._written, locals=self._scope, eval_str=True)
                names = [each.name for each in self._parameters if each.name not in module.config]
                returned = self._rewritten(
                    *(self._declare(builder, name, annotations.get(name)) for name in names), **module.config
                )
                if returned is not None:
                    raise Rejection(
                        "language", "bad-return", "a kernel stores its results, and returns none", self.line
                    )
                module.grid = module.grid or [builder.constant(1, INT32)] * 3
            for size in module.grid:
                evaluate(size, {argument.value: 1 for argument in module.arguments}, self.line)
        except Rejection:
            raise
        except Exception as error:  # the kernel is the user's own Python
            raise python_error(error, self.line.file) from error
        remove_unused(module)
        return module

    def _complete(self, config: Mapping[str, Any]) -> dict[str, Any]:
        keys = self.config_keys
        if unknown := sorted(config.keys() - set(keys)):
            message = f"{self.name} has no key {printable(unknown[0])}; it has {', '.join(keys) or 'none'}"
            raise Rejection("bind", "unknown-key", message, self.line)
        defaults = {each.name: each.default for each in self._parameters if each.default is not each.empty}
        if missing := [key for key in keys if key not in config and key not in defaults]:
            raise Rejection("bind", "missing-key", f"{self.name} needs a value for {missing[0]}", self.line)
        return {key: config[key] if key in config else defaults[key] for key in keys}

    def _declare(self, builder: Builder, name: str, annotation: object) -> Pointer | Traced:
        number = {int: INT32, float: FLOAT32, INT32: INT32, FLOAT32: FLOAT32}.get(annotation)
        if not number and not isinstance(annotation, Declared):
            message = (
                f"annotate {name} with tile.pointer(...), tile.size, tile.multiple_of(...), int or float"
            )
            raise Rejection("language", "bad-argument", message, self.line)
        declared = annotation if isinstance(annotation, Declared) else Declared(None, 1, is_size=False)
        element = ADDRESS if declared.pointee else number or INT32
        operation = Operation("argument", [], {"name": name}, self.line).giving(Type(element))
        value = operation.results[0]
        builder.module.arguments.append(Argument(name, value, *declared))
        builder.append(operation, [facts.of_result(builder.module, operation, [])])
        return Pointer(value, declared.pointee) if declared.pointee else Traced(value)


def python_error(error: BaseException, file: str) -> Rejection:
    """An exception from the user's code, placed at its innermost line in their file."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    number = error.lineno if isinstance(error, SyntaxError) else frames[-1].lineno if frames else None
    detail = error.msg if isinstance(error, SyntaxError) else str(error)
    return Rejection(
        "language", "python-error", printable(f"{type(error).__name__}: {detail}"), Line(file, number or 1)
    )


def evaluate(value: Value, arguments: Mapping[Value, int], line: Line | None) -> int:
    """A size of the grid, which the host must be able to work out."""

    @cache
    def number(value: Value) -> int:
        source = value.source
        if value in arguments or value.constant is not None:
            return arguments[value] if value in arguments else int(value.constant)
        if source is None or source.name not in FOLDS:
            message = "the grid must follow from integer arguments and configuration"
            raise Rejection("bind", "unresolved-grid", message, line)
        left, right = map(number, source.operands)
        return (
            0
            if source.name in ("floordiv", "mod") and not right
            else wrapped(FOLDS[source.name](left, right))
        )

    return number(value)
