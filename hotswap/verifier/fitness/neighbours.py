"""Checks the hazards that both steppings have. One that the original has at the same place is no failure."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from hotswap.isa.hazards import IS_SLOT, NEEDS_FOLLOWER, NEIGHBOURS, SAFE_FOLLOWERS, Neighbours, Use, use_of
from hotswap.verifier.fitness.spread import spread
from hotswap.verifier.reading.control import Control
from hotswap.verifier.reading.modes import Settings
from hotswap.verifier.verdict import Failure, failure_at

NONE = -1


class Change(Protocol):
    @property
    def new(self) -> Sequence[int]: ...
    @property
    def is_kept(self) -> bool: ...


class Origins:
    """Which original instruction each new one stands for, given runs of (old, new, length) and changes."""

    def __init__(
        self, size: int, runs: Sequence[tuple[int, int, int]], changes: Sequence[tuple[int, Change]]
    ) -> None:
        self._size, self._runs, self._changes = size, runs, changes

    @cached_property
    def of(self) -> NDArray[np.int64]:
        origins = np.full(self._size, NONE)
        old, new, lengths = np.array(self._runs, np.int64).reshape(-1, 3).T
        within = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        origins[np.repeat(new, lengths) + within] = np.repeat(old, lengths) + within
        replacements = [(new, old) for old, each in self._changes if not each.is_kept for new in each.new]
        new, old = np.array(replacements, np.int64).reshape(-1, 2).T
        origins[new] = old
        return origins

    @cached_property
    def is_copy(self) -> NDArray[np.bool_]:
        is_copy: NDArray[np.bool_] = self.of != NONE
        is_copy[[new for _, each in self._changes for new in each.new]] = False
        return is_copy


def new_hazards(old: Control, new: Control, origins: Origins) -> Iterator[Failure]:
    yield from _lost_followers(old, new, origins)
    for hazard in NEIGHBOURS:
        producers = _running(new, hazard.producers)
        if not len(producers) or not len(_running(new, hazard.victims)):
            continue
        # A straight copy from a producer up to its slot is as safe as it was.
        is_stop = _stops(new, hazard) | ~origins.is_copy
        stops = np.flatnonzero(is_stop)
        ends = stops[np.searchsorted(stops, producers + 1)]
        is_copied = origins.is_copy[producers] & origins.is_copy[ends]
        suspects = producers[~(is_copied & hazard.slots[new.image.code.opcodes[ends]])]
        found = _clashes(new, hazard, suspects)
        known = _clashes(old, hazard, _running(old, hazard.producers)) if found else {}
        for victim, registers in found.items():
            if registers & ~known.get(int(origins.of[victim]), 0):
                yield failure_at(new.image, victim, hazard.reason)


def _running(control: Control, opcodes: NDArray[np.bool_]) -> NDArray[np.intp]:
    return np.flatnonzero(opcodes[control.image.code.opcodes] & np.frombuffer(control.visited, np.bool_))


def _stops(control: Control, hazard: Neighbours) -> NDArray[np.bool_]:
    image = control.image
    return (hazard.slots | hazard.victims)[image.code.opcodes] | np.frombuffer(image.is_special, np.bool_)


def _clashes(control: Control, hazard: Neighbours, producers: NDArray[np.intp]) -> dict[int, int]:
    """The victims of some producers, and the registers concerned."""
    if not len(producers):
        return {}
    opcodes, settings = control.image.opcodes, Settings(control)

    def use(index: int) -> Use:
        return use_of(opcodes[index], settings.effects(index))

    reaching = spread(
        control,
        _stops(control, hazard).tobytes(),
        [(producer + 1, hazard.held(use(producer))) for producer in producers.tolist()],
        Use.joined,
        lambda index, held: None if hazard.slots[opcodes[index]] else held,
    )
    clashes = {at: held.clash(use(at)) for at, held in reaching.items() if hazard.victims[opcodes[at]]}
    return {victim: registers for victim, registers in sorted(clashes.items()) if registers}


def _lost_followers(old: Control, new: Control, origins: Origins) -> Iterator[Failure]:
    before, after = old.image.opcodes, new.image.opcodes
    for index in _running(new, NEEDS_FOLLOWER).tolist():
        if SAFE_FOLLOWERS[after[index + 1]]:
            continue
        origin = int(origins.of[index])
        is_original = origin != NONE and NEEDS_FOLLOWER[before[origin]]
        if not is_original or (IS_SLOT[before[origin + 1]] and before[origin + 1] != after[index + 1]):
            reason = f"a plain VALU instruction must follow it, and not {new.image.name(index + 1)}"
            yield failure_at(new.image, index, reason)
