"""Finds the instructions that can tell which address a pair holds, in one pass for any number of pairs.

Copying an address, spilling it to a lane, and jumping to it show nothing. Every other read observes it.

Invariant: a state within a callee carries the way in which that was entered, so what survives the callee goes
back only to the calls that passed it in.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from hotswap.isa import Sgpr
from hotswap.isa.hardware import CALLEE_SAVED_SGPRS, RETURN_ADDRESS
from hotswap.verifier.reading.copies import Lane, Place, halves
from hotswap.verifier.reading.image import Kind

if TYPE_CHECKING:
    from hotswap.verifier.reading.control import Control

ANY_FUNCTION = -1  # as an instruction: the entry of whatever is called through a pointer

Entry = tuple[int, Place]
Sighting = tuple[int, Place]  # an instruction, and the place that it observes


class State(NamedTuple):
    """`place` holds half of an address just before the instruction `before`."""

    entry: Entry | None  # None in the function that made the address, and in its callers
    before: int
    place: Place


class LinkUse(NamedTuple):
    observer: int
    copy: Sgpr | None  # the pair that it overwrites, if that is a copy and nothing else observes the link


def link_observers(control: "Control") -> dict[int, LinkUse]:
    """For each call whose link is observed, an instruction that does so."""
    flow = _Flow(control)
    for call in control.callees:
        for half in halves(control.image.instruction(call).operands[0]):
            flow.enter(State(None, call, -1), call, half)
    found = flow.run()
    seeds = [seed for call in control.callees if (seed := State(None, call, -1)) in found]
    sightings = flow.sightings() if seeds else {}
    return {
        seed.before: _sole_use(control, seed.before, sightings[seed]) or LinkUse(found[seed], None)
        for seed in seeds
    }


def _sole_use(control: "Control", call: int, sightings: set[Sighting]) -> LinkUse | None:
    """One sum, in one instruction or two, that replaces a copy of the link."""
    in_sgprs = sorted((place, index) for index, place in sightings if isinstance(place, int))
    if not len(sightings) == len(in_sgprs) == 2:
        return None
    (low, first), (high, second) = in_sgprs
    is_pair = low % 2 == 0 and high == low + 1 and second in (first, first + 1)
    is_replaced = control.copies.writes(first, low) and control.copies.writes(second, high)
    is_copy = Sgpr(low, 2) != control.image.instruction(call).operands[0]
    return LinkUse(first, Sgpr(low, 2)) if is_pair and is_replaced and is_copy else None


def observers(control: "Control", pairs: Mapping[int, Sgpr]) -> dict[int, int]:
    """The same for the pair that each of some instructions leaves."""
    flow = _Flow(control)
    for index, pair in pairs.items():
        for half in halves(pair):
            flow.reach(State(None, index, -1), State(None, index + 1, half))
    found = flow.run()
    return {index: found[seed] for index in pairs if (seed := State(None, index, -1)) in found}


class _Flow:
    def __init__(self, control: "Control") -> None:
        self._control, self._image, self._copies = control, control.image, control.copies
        self._pending: list[State] = []
        self._sources: dict[State, list[State]] = {}
        self._observers: dict[State, int] = {}
        self._observed: list[State] = []
        self._callers: dict[Entry, list[State]] = defaultdict(list)
        self._survivors: dict[Entry, set[int]] = defaultdict(set)
        self._tail_callers: dict[Entry, list[Entry]] = defaultdict(list)
        self._returns = set(control.returns)

    def run(self) -> dict[State, int]:
        while self._pending:
            self._step(self._pending.pop())
        self._observed = list(self._observers)
        stack = list(self._observed)
        while stack:
            state = stack.pop()
            for source in self._sources.get(state, ()):
                if source not in self._observers:
                    self._observers[source] = self._observers[state]
                    stack.append(source)
        return self._observers

    def sightings(self) -> dict[State, set[Sighting]]:
        """After `run`, those that each state leads to. A set stops growing once it has more than a pair's."""
        found = defaultdict(set, {state: {(state.before, state.place)} for state in self._observed})
        stack = list(found)
        while stack:
            state = stack.pop()
            for source in self._sources.get(state, ()):
                if len(found[source]) <= 2 and not found[state] <= found[source]:
                    found[source] |= found[state]
                    stack.append(source)
        return found

    def reach(self, source: State, state: State) -> None:
        if state not in self._sources:
            self._sources[state] = []
            self._pending.append(state)
        self._sources[state].append(source)

    def enter(self, source: State, call: int, place: int) -> None:
        callee = self._control.callees[call]
        entry = ANY_FUNCTION if callee is None else callee, place
        self.reach(source, State(entry, *entry))
        is_usual = self._image.instruction(call).operands[0] == RETURN_ADDRESS
        if callee is not None or not is_usual:
            self._callers[entry].append(source)
            self._go(source, [call + 1], self._survivors[entry])
        if is_usual and CALLEE_SAVED_SGPRS >> place & 1 and source.place == place:
            self._go(source, [call + 1], [place])

    def _go(self, source: State, targets: Iterable[int], places: Iterable[Place]) -> None:
        for target in targets:
            for place in places:
                self.reach(source, State(source.entry, target, place))

    def _step(self, state: State) -> None:
        control, copies, (_, index, place) = self._control, self._copies, state
        if index == ANY_FUNCTION:
            self._go(state, control.public, [place])
            return
        if index >= len(self._image):  # a hub, on the way back to every caller
            goals = control.edges[index]
            self._go(
                state, (to for to in goals if to >= len(self._image) or to - 1 in control.callees), [place]
            )
            return
        if index in control.called and state.entry not in (None, (index, place)):
            self._enter_by_jump(state)
            return
        if (stop := copies.stops(place).find(1, index)) != index:
            self._go(state, [stop], [place])
            return
        copied = [target for source, target in copies.moves(index) if source == place]
        is_jump = self._image.kinds[index] in (Kind.SET_PC, Kind.SWAP_PC)
        if copies.reads(index, place) and not is_jump and not self._is_kept(place, copied):
            self._observers[state] = index
            return
        self._go(state, [index + 1], copied)
        if copies.writes(index, place):
            return
        if index in control.callees and isinstance(place, int):
            self.enter(state, index, place)
        elif index in self._returns:
            if isinstance(place, int):
                self._leave(state, place)
        elif index in control.callees or not self._image.is_special[index]:
            self._go(state, [index + 1], [place])
        else:
            self._go(state, (to for to in control.edges.get(index, ()) if to < len(self._image)), [place])

    def _is_kept(self, place: Place, copied: list[Place]) -> bool:
        """A lane that is never read back is no spill, unless a function that never returns saves to it."""
        if not copied or not isinstance(copied[0], Lane):
            return bool(copied)
        is_saved = isinstance(place, int) and bool(CALLEE_SAVED_SGPRS >> place & 1)
        return is_saved or copied[0] in self._copies.lanes_read

    def _leave(self, state: State, place: int) -> None:
        control = self._control
        if state.before in control.computed_jumps:
            self.reach(state, State((ANY_FUNCTION, place), ANY_FUNCTION, place))  # it may be a tail call
        if state.entry is None:
            self._go(state, control.edges[state.before], [place])
        else:
            self._survive(state.entry, place)

    def _enter_by_jump(self, state: State) -> None:
        """A tail call. What survives the callee also survives the function that made it."""
        assert state.entry is not None
        entry = state.before, state.place
        self.reach(state, State(entry, *entry))
        self._tail_callers[entry].append(state.entry)
        for place in list(self._survivors[entry]):
            self._survive(state.entry, place)

    def _survive(self, entry: Entry, place: int) -> None:
        stack = [entry]
        while stack:
            if place not in self._survivors[entry := stack.pop()]:
                self._survivors[entry].add(place)
                stack += self._tail_callers[entry]
                for caller in self._callers[entry]:
                    self._go(caller, [caller.before + 1], [place])
