"""Rewrites a kernel's source, so that the constructs that Python cannot overload go through `control`."""

import __future__

import ast
import copy
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from typing import Any

from hotswap.compiler.frontend import control
from hotswap.compiler.frontend.variables import UNSET, Unset, captured
from hotswap.compiler.ir.builder import current
from hotswap.compiler.rejection import Line, Rejection

MOST_EXITS = 200  # ways to leave one function or loop early
# Capitals stand for parts of the user's statement.
REGION = """
for {region} in {regions}(SUBJECT):
    [{names}] = {region}.enter(_variables([{quoted}]), _roots({mentioned})).values()
    {body}
    [{names}] = {region}.leave(_variables([{quoted}])).values()
"""
SCOPES = (ast.FunctionDef, ast.Lambda, ast.ListComp, ast.GeneratorExp, ast.DictComp, ast.SetComp)


def with_regions(function: Callable[..., Any], builtins: dict[str, Any]) -> Callable[..., Any]:
    """The function, with its control flow rewritten and some built-in names replaced."""
    definition = _definition(function)
    file = function.__code__.co_filename
    tree = ast.fix_missing_locations(_Rewriter(file).visit(ast.Module([definition], [])))
    code = compile(tree, file, "exec", __future__.annotations.compiler_flag)

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        # Names are looked up now, since a helper may be defined after its caller.
        namespace, defined = builtins | function.__globals__ | captured(function) | HELPERS, dict[str, Any]()
        exec(code, namespace, defined)
        rewritten = defined[definition.name]
        rewritten.__defaults__, rewritten.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
        return rewritten(*arguments, **options)

    return call


def _definition(function: Any) -> ast.FunctionDef:
    code = getattr(function, "__code__", None)
    line = code and Line(code.co_filename, code.co_firstlineno)
    try:
        lines, first = inspect.getsourcelines(code or function)
        margin = lines[0].removesuffix(lines[0].lstrip())
        is_indented = margin.endswith((" ", "\t"))  # A form feed sets the column back to 0.
        tree: Any = ast.parse("".join(["if 1:\n", *lines] if is_indented else lines))
        definition = ast.increment_lineno(tree, first - 1 - is_indented).body[0]
    except (OSError, SyntaxError, TypeError):
        definition, is_indented = None, False
    definition = definition.body[0] if is_indented else definition
    if not isinstance(definition, ast.FunctionDef) or inspect.isgeneratorfunction(function):
        raise Rejection("language", "no-source", "a kernel must be a plain `def` in a source file", line)
    definition.decorator_list = []
    definition.args.defaults, definition.args.kw_defaults = [], [None] * len(definition.args.kwonlyargs)
    return definition


class _Rewriter(ast.NodeTransformer):
    def __init__(self, file: str) -> None:
        self._file, self._exits = file, 0

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        self._exits, last = 0, node.body[-1]
        body = self._without_exits([*node.body, _code("return None", last)], ast.Return)
        node.body = [*body, _code("return _result", last)]
        return self.generic_visit(node)

    def visit_For(self, node: ast.For) -> ast.AST:
        self._exits = 0
        node.body = [_code("_count_trip()", node), *self._without_exits(node.body, ast.Continue)]
        if node.orelse or _exits(node.body):
            return self.generic_visit(node)
        new = self._through_region(node, node.iter, "_trips", "TARGET = {region}.item")
        new.body[1].targets = [node.target]
        new.body[2:2] = node.body
        return new  # type: ignore[no-any-return]

    def visit_While(self, node: ast.While) -> ast.AST:
        node.body.insert(0, _code("_count_trip()", node))
        return self.generic_visit(node)

    def visit_If(self, node: ast.If) -> ast.AST:
        if _exits([node]):
            return self.generic_visit(node)
        new = self._through_region(node, node.test, "_arms", "if {region}.is_first: BODY")
        new.body[1].body, new.body[1].orelse = node.body, node.orelse
        return new  # type: ignore[no-any-return]

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        return self._lazily(
            "_choose(A, lambda _if: B, lambda _if: C)", node, node.test, node.body, node.orelse
        )

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        first, *rest = node.values
        second = rest[0] if len(rest) == 1 else ast.copy_location(ast.BoolOp(node.op, rest), node)
        sides = ("B", "_if") if isinstance(node.op, ast.And) else ("_if", "B")
        return self._lazily("_choose(A, lambda _if: {}, lambda _if: {})".format(*sides), node, first, second)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        is_not = isinstance(node.op, ast.Not)
        return self._lazily("_negate(A)", node, node.operand) if is_not else self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) == 1:
            self.generic_visit(node)
            if isinstance(node.ops[0], ast.Is | ast.IsNot):
                node.left = _code("_set(A)", node, node.left).value
            return node
        # The middle operand is evaluated once.
        middle = ast.Name(f"_middle{len(node.ops)}", ast.Load())
        first = ast.copy_location(ast.Compare(node.left, node.ops[:1], [middle]), node)
        rest = ast.copy_location(ast.Compare(middle, node.ops[1:], node.comparators[1:]), node)
        both = ast.copy_location(ast.BoolOp(ast.And(), [first, rest]), node)
        return self._lazily(f"(lambda {middle.id}: B)(A)", node, node.comparators[0], both)

    def visit_Nonlocal(self, node: ast.Nonlocal | ast.Global) -> ast.AST:
        message = "a kernel cannot assign to an outer variable: return the value, or keep it in a list"
        raise Rejection("language", "outer-variable", message, Line(self._file, node.lineno))

    visit_Global = visit_Nonlocal

    def _lazily(self, template: str, node: ast.expr, *parts: ast.expr) -> ast.AST:
        if any(isinstance(each, ast.NamedExpr) for part in parts[1:] for each in ast.walk(part)):
            return self.generic_visit(node)  # in a lambda, it would assign to another variable
        result: ast.AST = _code(template, node, *map(self.visit, parts)).value
        return result

    def _through_region(self, node: ast.For | ast.If, subject: ast.expr, regions: str, body: str) -> Any:
        inner = [*node.body, *node.orelse, *([node.target] if isinstance(node, ast.For) else [])]
        names = [each for line in inner for each in _own_nodes(line) if isinstance(each, ast.Name)]
        assigned = sorted({each.id for each in names if isinstance(each.ctx, ast.Store)})
        mentioned = sorted(
            {each.id for line in inner for each in ast.walk(line) if isinstance(each, ast.Name)}
        )
        self.generic_visit(node)
        region = f"_region{id(node)}"
        text = REGION.format(
            region=region,
            regions=regions,
            names=", ".join(assigned),
            quoted=", ".join(map(repr, assigned)),
            mentioned=mentioned,
            body=body.format(region=region),
        )
        new = _code(text, subject)
        new.iter.args = [node.iter if isinstance(node, ast.For) else node.test]
        return new

    def _without_exits(self, body: list[ast.stmt], kind: type[ast.Return | ast.Continue]) -> list[ast.stmt]:
        """What follows an `if` that leaves early moves into the arms that do not."""
        for at, line in enumerate(body):
            if isinstance(line, kind):
                value = getattr(line, "value", None) or ast.Constant(None)
                return [*body[:at], _code("_result = A" if kind is ast.Return else "pass", line, value)]
            if isinstance(line, ast.If) and kind in _exits([line]):
                self._exits += 1
                if self._exits > MOST_EXITS:
                    message = f"there are more than {MOST_EXITS} ways to leave early"
                    raise Rejection("language", "too-large", message, Line(self._file, line.lineno))
                line.body, line.orelse = (
                    self._without_exits(arm + copy.deepcopy(body[at + 1 :]), kind)
                    for arm in (line.body, line.orelse)
                )
                return body[: at + 1]
        return body


def _code(text: str, place: ast.AST, *parts: ast.expr) -> Any:
    """A statement at the first line of `place`, with the parts for A, B and C."""

    class Filler(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.AST:
            return dict(zip("ABC", parts, strict=False)).get(node.id, node)

    new = ast.parse(text).body[0]
    for each in ast.walk(new):
        vars(each).update(dict.fromkeys(("lineno", "end_lineno"), vars(place)["lineno"]))
        vars(each).update(col_offset=0, end_col_offset=0)
    return Filler().visit(new)


def _exits(body: Sequence[ast.AST]) -> set[type]:
    """The kinds of jump out of these statements. Python can take them only on numbers."""
    kinds: set[type] = set()
    for node in body:
        if isinstance(node, ast.Break | ast.Continue | ast.Return):
            kinds.add(type(node))
        elif isinstance(node, ast.For | ast.While):
            kinds |= _exits(node.body) & {ast.Return} | _exits(node.orelse)
        elif not isinstance(node, ast.FunctionDef | ast.expr):
            kinds |= _exits(list(ast.iter_child_nodes(node)))
    return kinds


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if not isinstance(node, SCOPES):
        for child in ast.iter_child_nodes(node):
            yield from _own_nodes(child)


def _variables(names: list[str]) -> dict[str, Any]:
    local = sys._getframe(1).f_locals
    return {name: local.get(name, UNSET) for name in names}


def _roots(names: list[str]) -> Callable[[], list[Any]]:
    frame = sys._getframe(1)
    return lambda: list(map((frame.f_globals | dict(frame.f_locals)).get, names))


HELPERS = {
    "_trips": control.trips,
    "_arms": control.arms,
    "_choose": control.choose,
    "_negate": control.negate,
    "_variables": _variables,
    "_roots": _roots,
    "_set": lambda thing: thing.refuse() if isinstance(thing, Unset) else thing,
    "_count_trip": lambda: current().count_trip(),
}
