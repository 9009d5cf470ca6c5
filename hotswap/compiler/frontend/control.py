"""Gives Python's `for` and `if` a meaning on values that are known only at run time.

Each such statement hands its variables to a `Region` as its body starts and ends. On numbers it behaves as
ever, so a loop over a constant range unrolls. On traced values, a loop stays rolled and carries what it
changes, and both arms of an `if` run under a mask.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from hotswap.compiler.frontend.values import Traced, checked, common_type, select, truth, widened
from hotswap.compiler.frontend.variables import (
    MIXED,
    UNSET,
    Path,
    State,
    Unset,
    as_value,
    copied,
    is_same,
    merged,
)
from hotswap.compiler.ir import facts
from hotswap.compiler.ir.builder import current, misuse, user_line
from hotswap.compiler.ir.nodes import BOOL, INT32, Block, Operation, Type, Value


@dataclass(frozen=True)
class Range:
    start: Any
    stop: Any
    step: Any
    schedule: str | None = None

    def __iter__(self) -> Iterator[Any]:
        message = "a run-time range needs a `for` with no `break` or `return`, in a kernel or tile.function"
        raise misuse("not-static", message)


class Region:
    """One trip of a loop, or the arm of an `if`, that Python itself can take."""

    def __init__(self, item: Any = None, is_first: bool = True) -> None:
        self.item, self.is_first = item, is_first

    def enter(self, variables: dict[str, Any], roots: Callable[[], list[Any]]) -> dict[str, Any]:
        """`variables` are those that the statement assigns. `roots` gives all that it mentions."""
        return variables

    def leave(self, variables: dict[str, Any]) -> dict[str, Any]:
        return variables


class _Guess(NamedTuple):
    type: Type
    facts: facts.Facts


class _Rolled(Region):
    """The body is traced on a guess at what it changes, and again until the guess holds."""

    def __init__(self, bounds: Range) -> None:
        builder, self._bounds, self._line = current(), bounds, user_line()
        start, stop, step = (
            Traced(checked(each, INT32, "a loop's bound"))
            for each in (bounds.start, bounds.stop, bounds.step)
        )
        if not all(builder.facts[each.value].is_uniform for each in (start, stop, step)):
            raise misuse("divergent-loop", "a loop's bounds must be the same in every lane, and not loaded")
        self._counts_trips = (step.value.constant or 0) <= 0
        if self._counts_trips:
            start, stop = Traced(builder.constant(0, INT32)), select(step != 0, -((start - stop) // step), 0)
        if builder.masks and not builder.is_divergent:
            stop = select(Traced(builder.masks[-1]), stop, start)
        self._limits, self._step = [start.value, stop.value], 1 if self._counts_trips else step.value.constant
        self._guesses: dict[Path, _Guess | None] = {}  # None for what cannot be carried
        self._changing: set[Path] | None = None
        self.is_settled = False

    def enter(self, variables: dict[str, Any], roots: Callable[[], list[Any]]) -> dict[str, Any]:
        if self._changing is None:
            self._state = State(variables, roots())
            self._before = self._state.read()
            self._changing = {
                (0, name) for name, thing in variables.items() if isinstance(thing, int | float)
            }
        builder, bounds = current(), self._bounds
        attributes = {"step": self._step} | ({"schedule": bounds.schedule} if bounds.schedule else {})
        self._body = Block([Value(Type(INT32))])
        self._loop = Operation("loop", list(self._limits), attributes, self._line, body=self._body)
        self._known = [
            facts.of_counter(builder.facts[self._limits[0]], builder.facts[self._limits[1]], self._step)
        ]
        self._state.write(self._before)
        inside = {
            path: merged(thing, thing, self._carry, path)
            for path, thing in self._before.items()
            if path in self._changing
        }
        self._state.write(inside)
        self._inside = {path: copied(thing) for path, thing in inside.items()}
        builder.enter(self._body, self._known)
        counter = Traced(self._body.arguments[0])
        self.item = bounds.start + counter * bounds.step if self._counts_trips else counter
        return self._state.variables

    def _carry(self, path: Path, thing: Any, _: Any) -> Any:
        if any(self._guesses.get(path[:end], True) is None for end in range(2, len(path) + 1)):
            return thing if isinstance(thing, Unset) else MIXED
        if (initial := as_value(thing)) is None:
            return thing
        current().check_visible([initial.value])
        known = current().facts[initial.value]
        known = known._replace(low=0 if known.low >= 0 else facts.LOWEST, high=facts.HIGHEST)
        guess = self._guesses[path] = self._guesses.get(path) or _Guess(initial.value.type, known)
        self._loop.operands.append(widened(initial, guess.type, guess.facts.fragment).value)
        self._body.arguments.append(Value(guess.type))
        self._known.append(guess.facts)
        return Traced(self._body.arguments[-1])

    def leave(self, variables: dict[str, Any]) -> dict[str, Any]:
        assert self._changing is not None
        self._state.variables.update(variables)
        after, guesses = self._state.read(), dict(self._guesses)
        changed = {path for path, thing in self._before.items() if not is_same(thing, after[path])}
        unset = {path for path, thing in self._before.items() if isinstance(thing, Unset)}
        outside = {
            path: merged(thing, after[path], self._close, path) for path, thing in self._inside.items()
        }
        self.is_settled = changed - unset <= self._changing and guesses == self._guesses
        self._changing |= changed - unset
        current().leave()
        if self.is_settled:
            current().append(self._loop, self._known[1:])
            self._state.write(self._before | outside)
        return self._state.variables

    def _close(self, path: Path, argument: Any, thing: Any) -> Any:
        """What a variable is after the loop, if the guess holds. Otherwise the guess is bettered."""
        if not isinstance(argument, Traced) and (isinstance(argument, Unset) or is_same(argument, thing)):
            return argument
        guess, final = self._guesses.get(path), as_value(thing)
        if not guess or final is None or not (common := common_type(argument, final)):
            self._guesses[path] = None
            return MIXED
        current().check_visible([final.value])
        tile = argument.fragment or (final.fragment if len(argument) == 1 else None)
        final = widened(final, common, tile)
        known = guess.facts if common == guess.type else facts.Facts(fragment=tile)
        self._guesses[path] = _Guess(common, known.join(current().facts[final.value]))
        self._body.yields.append(final.value)
        self._loop.results.append(Value(common, self._loop))
        return Traced(self._loop.results[-1])


class _Masked(Region):
    """Both arms, one after the other."""

    def __init__(self, condition: Traced) -> None:
        self._condition, self.is_first = truth(condition), True

    def enter(self, variables: dict[str, Any], roots: Callable[[], list[Any]]) -> dict[str, Any]:
        builder = current()
        mask = self._condition if self.is_first else ~self._condition
        builder.masks.append((mask & Traced(builder.masks[-1]) if builder.masks else mask).value)
        if self.is_first:
            self._state = State(variables, roots())
            self._before = self._state.read()
        self._state.write(self._before)
        return self._state.variables

    def leave(self, variables: dict[str, Any]) -> dict[str, Any]:
        current().masks.pop()
        self._state.variables.update(variables)
        after = self._state.read()
        if self.is_first:
            self._taken = {path: (thing, copied(thing)) for path, thing in after.items()}
        else:
            self._state.write(
                {
                    path: merged(copy, after[path], self._choose)
                    for path, (thing, copy) in self._taken.items()
                    if not is_same(thing, after[path])
                }
            )
        return self._state.variables

    def _choose(self, _: Path, first: Any, second: Any) -> Any:
        if is_same(first, second) or isinstance(first, Unset):
            return first
        chosen, otherwise = as_value(first), as_value(second)
        if chosen is None or otherwise is None or not common_type(chosen, otherwise):
            return second if isinstance(second, Unset) else MIXED
        if chosen.element == otherwise.element == BOOL and is_same(self._condition, otherwise):
            return otherwise & chosen
        return select(self._condition, chosen, otherwise)


def trips(iterable: Any) -> Iterator[Region]:
    if not isinstance(iterable, Range):
        yield from map(Region, iterable)
        return
    loop = _Rolled(iterable)
    while not loop.is_settled:
        yield loop


def arms(condition: Any) -> Iterator[Region]:
    if not isinstance(condition, Traced):
        yield Region(is_first=bool(condition))
        return
    both = _Masked(condition)
    yield both
    both.is_first = False
    yield both


def choose(condition: Any, chosen: Callable[[Any], Any], otherwise: Callable[[Any], Any]) -> Any:
    """A conditional expression, `and` or `or`. Each side is given the condition, and runs under its mask."""
    result: dict[str, Any] = {"": UNSET}
    for arm in arms(condition):
        arm.enter(result, lambda: [chosen, otherwise])
        result = dict(arm.leave({"": (chosen if arm.is_first else otherwise)(condition)}))
    return result[""]


def negate(condition: Any) -> Any:
    return ~truth(condition) if isinstance(condition, Traced) else not condition
