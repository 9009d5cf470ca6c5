"""Gives Python's `for` and `if` a meaning on values that are known only at run time.

A kernel's source is rewritten so that each such statement hands the variables that it assigns to a `Region`
as its body starts and ends. On numbers the statement behaves as ever, so a loop over a constant range
unrolls. On traced values, a loop stays rolled and carries those variables, and both arms of an `if` run under
a mask.
"""

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from hotswap.compiler import facts
from hotswap.compiler.builder import current, misuse, user_line
from hotswap.compiler.ir import BOOL, INT32, Block, Operation, Value
from hotswap.compiler.rejection import Line, Rejection
from hotswap.compiler.values import Pointer, Traced, checked, elementwise, traced


class Unset:
    def __repr__(self) -> str:
        return "a variable that is not set on every path to here"


UNSET = Unset()
TEMPLATES = {
    ast.For: """
for _region in _regions(...):
    _target, ({names}) = _region.enter([{values}])
    _body
    ({names}) = _region.leave([{values}])
""",
    ast.If: """
for _region in _arms(...):
    _, ({names}) = _region.enter([{values}])
    if _region.is_first: _body
    else: _other
    ({names}) = _region.leave([{values}])
""",
}


@dataclass(frozen=True)
class Range:
    start: Any
    stop: Any
    step: int
    schedule: str | None = None

    def __iter__(self) -> Iterator[Any]:
        message = "a run-time range needs a `for` with no early exit, in a kernel or tile.function"
        raise misuse("not-static", message)


class Region:
    """One trip of a loop, or the arm of an `if`, that Python itself can take."""

    def __init__(self, item: Any = None, is_first: bool = True) -> None:
        self.item, self.is_first = item, is_first

    def enter(self, variables: list[Any]) -> tuple[Any, list[Any]]:
        return self.item, variables

    def leave(self, variables: list[Any]) -> list[Any]:
        return variables


class _Rolled(Region):
    def __init__(self, bounds: Range) -> None:
        self._bounds, self._line = bounds, user_line()

    def enter(self, variables: list[Any]) -> tuple[Any, list[Any]]:
        builder, bounds = current(), self._bounds
        limits = [checked(each, INT32, "a loop's bound") for each in (bounds.start, bounds.stop)]
        if builder.masks or not all(builder.facts[each].is_uniform for each in limits):
            raise misuse(
                "divergent-loop",
                "a loop's bounds must be the same in every lane, and it cannot be under `if`",
            )
        attributes: dict[str, Any] = {"step": bounds.step} | (
            {"schedule": bounds.schedule} if bounds.schedule else {}
        )
        self._body = Block([Value(limits[0].type)])
        self._loop = Operation("loop", limits, attributes, self._line, body=self._body)
        known = [facts.of_counter(builder.facts[limits[0]], builder.facts[limits[1]], bounds.step)]

        def carry(initial: Traced, _: Traced) -> Traced:
            builder.check_visible([initial.value])
            self._loop.operands.append(initial.value)
            self._body.arguments.append(Value(initial.value.type))
            known.append(facts.Facts(fragment=initial.fragment))
            return Traced(self._body.arguments[-1])

        inside = [_merged(each, each, carry) for each in variables]
        self._entered = _copied(inside)
        builder.enter(self._body, known)
        return Traced(self._body.arguments[0]), inside

    def leave(self, variables: list[Any]) -> list[Any]:
        builder, body, loop = current(), self._body, self._loop
        yields: dict[Value, Value] = {}
        results = {argument: Value(argument.type, loop) for argument in body.arguments[1:]}

        def close(argument: Traced, final: Traced) -> Traced | Unset:
            if final.value.type != argument.value.type:
                return UNSET
            yields[argument.value] = final.value
            return Traced(results[argument.value])

        outside = [
            _merged(before, after, close) for before, after in zip(self._entered, variables, strict=True)
        ]
        builder.check_visible(list(yields.values()))
        used = {
            value
            for each in body.walk()
            for value in (*each.operands, *(each.body.yields if each.body else ()))
        }
        if any(argument in used | set(yields.values()) for argument in results.keys() - yields.keys()):
            raise Rejection(
                "language", "bad-type", "a variable changes its type or its shape in this loop", self._line
            )
        kept = [position for position, argument in enumerate(body.arguments[1:]) if argument in yields]
        loop.operands[2:] = [loop.operands[2 + position] for position in kept]
        body.arguments[1:] = [body.arguments[1 + position] for position in kept]
        body.yields, loop.results = (
            [table[each] for each in body.arguments[1:]] for table in (yields, results)
        )
        builder.leave()
        builder.append(loop, [builder.facts[argument] for argument in body.arguments[1:]])
        return outside


class _Masked(Region):
    """Both arms, one after the other."""

    def __init__(self, condition: Traced) -> None:
        self._condition = condition if condition.element == BOOL else condition != 0
        self.is_first = True

    def enter(self, variables: list[Any]) -> tuple[Any, list[Any]]:
        builder = current()
        mask = self._condition if self.is_first else ~self._condition
        builder.masks.append((mask & Traced(builder.masks[-1]) if builder.masks else mask).value)
        if self.is_first:
            self._before = _copied(variables)
            return None, variables
        return None, self._before

    def leave(self, variables: list[Any]) -> list[Any]:
        current().masks.pop()
        if self.is_first:
            self._taken = _copied(variables)
            return variables

        def choose(first: Traced, second: Traced) -> Traced:
            return (
                first
                if first.value is second.value
                else elementwise("select", first, second, mask=self._condition)
            )

        return [_merged(first, second, choose) for first, second in zip(self._taken, variables, strict=True)]


def _copied(thing: Any) -> Any:
    return type(thing)(map(_copied, thing)) if type(thing) in (list, tuple) else thing


def _merged(first: Any, second: Any, merge: Callable[[Traced, Traced], Any]) -> Any:
    """Apply `merge` to the leaves of two variables of the same shape."""
    if type(first) in (list, tuple) and type(second) is type(first) and len(first) == len(second):
        return type(first)(_merged(a, b, merge) for a, b in zip(first, second, strict=True))
    if isinstance(first, Pointer) and isinstance(second, Pointer) and first.base is second.base:
        return replace(first, offset=merge(traced(first.offset), traced(second.offset)))
    if all(isinstance(each, Traced | int | float) for each in (first, second)):
        return merge(traced(first), traced(second, traced(first).element))
    return first if first is second else UNSET


def _regions(iterable: Any) -> Iterator[Region]:
    if isinstance(iterable, Range):
        yield _Rolled(iterable)
    else:
        yield from map(Region, iterable)


def _arms(condition: Any) -> Iterator[Region]:
    if not isinstance(condition, Traced):
        yield Region(is_first=bool(condition))
        return
    arms = _Masked(condition)
    yield arms
    arms.is_first = False
    yield arms


class _Rewriter(ast.NodeTransformer):
    def visit_For(self, node: ast.For) -> ast.AST:
        return (
            self.generic_visit(node)
            if node.orelse or _exits(node.body)
            else self._through_region(node, node.iter)
        )

    def visit_If(self, node: ast.If) -> ast.AST:
        return (
            self.generic_visit(node)
            if _exits(node.body + node.orelse)
            else self._through_region(node, node.test)
        )

    def _through_region(self, node: ast.For | ast.If, subject: ast.expr) -> ast.AST:
        names = _assigned(node.body + node.orelse) - _assigned(
            [node.target] if isinstance(node, ast.For) else []
        )
        self.generic_visit(node)
        values = "".join(f"_locals().get({name!r}, _UNSET), " for name in sorted(names))
        text = TEMPLATES[type(node)].format(
            names="".join(f"{name}, " for name in sorted(names)), values=values
        )
        new: Any = ast.parse(
            text.replace("_region ", f"_region{id(node)} ").replace("_region.", f"_region{id(node)}.")
        ).body[0]
        for each in ast.walk(new):
            ast.copy_location(each, subject)
        new.iter.args = [subject]
        if isinstance(node, ast.For):
            new.body[0].targets[0].elts[0] = node.target
            new.body[1:2] = node.body
        else:
            new.body[0].targets[0].elts[0].id = "_nothing"
            new.body[1].body, new.body[1].orelse = node.body, node.orelse
        result: ast.AST = new
        return result


def _exits(body: list[ast.stmt]) -> bool:
    """Such a statement is left to Python, which can run it only on numbers."""
    return any(
        isinstance(each, ast.Break | ast.Continue | ast.Return) for line in body for each in _own_nodes(line)
    )


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if not isinstance(
        node, ast.FunctionDef | ast.Lambda | ast.ListComp | ast.GeneratorExp | ast.DictComp | ast.SetComp
    ):
        for child in ast.iter_child_nodes(node):
            yield from _own_nodes(child)


def _assigned(nodes: list[Any]) -> set[str]:
    """Setting an item counts as assigning to the list."""
    names = set()
    for each in (inner for node in nodes for inner in _own_nodes(node)):
        if isinstance(each, ast.Name | ast.Subscript) and isinstance(each.ctx, ast.Store):
            root: ast.expr = each
            while isinstance(root, ast.Subscript):
                root = root.value
            if isinstance(root, ast.Name):
                names.add(root.id)
    return names


def with_regions(function: Callable[..., Any], builtins: dict[str, Any]) -> Callable[..., Any]:
    """The function, with its `for` and `if` rewritten and some built-in names replaced."""
    code = function.__code__
    try:
        lines, first = inspect.getsourcelines(function)
        tree: Any = ast.parse(textwrap.dedent("".join(lines)))
    except (OSError, SyntaxError) as error:
        line = Line(code.co_filename, code.co_firstlineno)
        raise Rejection(
            "language", "no-source", "a kernel must be a function in a source file", line
        ) from error
    definition = tree.body[0]
    definition.decorator_list, definition.returns = [], None
    definition.args.defaults, definition.args.kw_defaults = [], [None] * len(definition.args.kwonlyargs)
    for argument in ast.walk(definition.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    tree = ast.fix_missing_locations(_Rewriter().visit(ast.increment_lineno(tree, first - 1)))
    helpers = {"_regions": _regions, "_arms": _arms, "_locals": locals, "_UNSET": UNSET}
    namespace: dict[str, Any] = (
        builtins | function.__globals__ | dict(inspect.getclosurevars(function).nonlocals) | helpers
    )
    exec(compile(tree, code.co_filename, "exec"), namespace)
    rewritten: Callable[..., Any] = namespace[definition.name]
    rewritten.__defaults__, rewritten.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    return rewritten
