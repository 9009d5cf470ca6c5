"""Tells a return from a jump that only looks like one, and finds the calls that each return can lead back to.

Invariant: a jump is a return only if, on every path back from it, its pair holds what a call left there,
moved by nothing but copies and spills. By the calling convention, a callee keeps its caller's lanes and
callee-saved SGPRs.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from operator import or_
from typing import TYPE_CHECKING, NamedTuple

from hotswap.isa.hardware import CALLEE_SAVED_SGPRS, RETURN_ADDRESS
from hotswap.verifier.flow import Flow
from hotswap.verifier.reading.copies import Lane, Place, halves
from hotswap.verifier.reading.image import Kind

if TYPE_CHECKING:
    from hotswap.verifier.reading.control import Control


class State(NamedTuple):
    """What a place holds just before an instruction."""

    before: int
    place: Place
    is_ahead: bool = False  # or else whatever a callee may write to it, from there until it returns


class Returns:
    def __init__(self, control: "Control") -> None:
        self._control, self._image, self._copies = control, control.image, control.copies
        self._into: dict[int, list[int]] = defaultdict(list)
        self._links: dict[int | None, set[tuple[int, ...]]] = defaultdict(set)  # by callee
        for source, targets in control.edges.items():
            for target in [source + 1] if source in control.callees else targets:
                self._into[target].append(source)
        for call, callee in control.callees.items():
            self._links[callee].add(halves(self._image.instruction(call).operands[0]))
        self._any_link = {*halves(RETURN_ADDRESS), *(half for link in self._links[None] for half in link)}
        self._is_label = bytearray(len(self._image))
        for label in (0, *self._into, *control.functions, *control.taken, *self._links):
            if label is not None:
                self._is_label[label] = 1
        self._is_stray = Flow(self._visit, or_)

    def is_return(self, jump: int) -> bool:
        pair = halves(self._image.instruction(jump).operands[0])
        if self._image.kinds[jump] != Kind.SET_PC or not pair:
            return False
        return not any(self._is_stray.at(State(jump, half)) for half in pair)

    def _visit(self, state: State) -> tuple[bool, list[State]]:
        found = list((self._writes_ahead if state.is_ahead else self._sources)(state.before, state.place))
        sources = [each for each in found if each is not None]
        return (False, sources) if len(sources) == len(found) else (True, [])

    def _sources(self, index: int, place: Place) -> Iterator[State | None]:
        """Where the value comes from. None stands for anything but a call."""
        control, copies = self._control, self._copies
        label = self._is_label.rfind(1, 0, index + 1)
        if (stop := copies.stops(place).rfind(1, label, index)) >= 0:
            earlier = [stop]
        else:
            earlier = list(self._into.get(label, ()))
            if label and control.visited[label - 1] and label - 1 not in control.edges:
                is_entry = label in control.functions or label in self._links
                earlier += [] if is_entry else [label - 1]
            links = self._links.get(label, set())
            is_given = label in control.kernels and place not in halves(RETURN_ADDRESS)
            if is_given or any(place not in link for link in links):
                yield None
            if not links and not earlier and label not in control.opaque and place not in self._any_link:
                yield None
        for each in earlier:
            if copies.writes(each, place):
                yield from self._written_by(each, place)
                continue
            yield State(each, place)
            if (callee := control.callees.get(each)) is not None and not self._is_kept(each, place):
                yield State(callee, place, is_ahead=True)

    def _written_by(self, index: int, place: Place) -> Iterator[State | None]:
        if index in self._control.callees and self._is_usual(index):
            return
        sources = [source for source, target in self._copies.moves(index) if target == place]
        yield from (State(index, source) for source in sources)
        if len(sources) < (2 if "cselect" in self._image.name(index) else 1):
            yield None

    def _is_usual(self, call: int) -> bool:
        return self._image.instruction(call).operands[0] == RETURN_ADDRESS

    def _is_kept(self, call: int, place: Place) -> bool:
        return isinstance(place, Lane) or (self._is_usual(call) and bool(CALLEE_SAVED_SGPRS >> place & 1))

    def _writes_ahead(self, start: int, place: Place) -> Iterator[State | None]:
        control, index = self._control, self._copies.stops(place).find(1, start)
        if self._copies.writes(index, place):
            yield from self._written_by(index, place)
        following = [
            *control.edges.get(index, [index + 1]),
            *([index + 1] if index in control.callees else []),
        ]
        yield from (State(each, place, is_ahead=True) for each in following)


def return_hubs(control: "Control") -> list[tuple[list[int], list[int]]]:
    """The sources and goals of the first hubs, one for each callee.

    One that is also reached by a tail call leads on to the hub of the function that makes it.
    """
    goals = defaultdict(list)
    for call, callee in control.callees.items():
        if callee is not None:
            goals[callee].append(call + 1)
    hubs = []
    for hub, callee in enumerate(goals, len(control.image)):
        returns, tail_callees = returns_from(control, [callee], goals)
        hubs.append((returns, goals[callee]))
        for other in tail_callees:
            goals[other].append(hub)
    return hubs


def returns_from(
    control: "Control", entries: Iterable[int], callees: Container[int]
) -> tuple[list[int], list[int]]:
    """Paths end at any other of the `callees`, and those that are met come second."""
    if not control.returns:
        return [], []
    seen = set(entries)
    stack, found, met = list(seen), [], list[int]()
    while stack:
        last = control.image.is_special.find(1, stack.pop())
        # An argument that follows a call is passed over, whatever it reads as.
        following = (
            [last + 1] if last in control.callees or not control.visited[last] else control.edges[last]
        )
        if not control.visited[last] and control.image.kinds[last] == Kind.PADDING:
            continue
        if not following and control.image.kinds[last] not in (Kind.END, Kind.PADDING, Kind.TRAP):
            found.append(last)
        for each in set(following) - seen:
            (met if each in callees else stack).append(each)
        seen.update(following)
    return found, met
