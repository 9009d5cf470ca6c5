"""Finds memory instructions that may meet a low-precision WMMA which A0 has not finished.

In expert mode nothing interlocks them, and code written for B0 may rely on its shorter times. Such a WMMA is
pending until a wait for va_vdst covers it, or until its longest time has surely passed.

Invariant: the state before an instruction holds every way in which a WMMA can be pending there. Paths are
never blended, so a failure is that of one path through the graph. The state stays small because an age has
few values, and WMMAs of one age share an entry.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hotswap.isa import UNITS, Unit, opcode_mask
from hotswap.isa.hazards import Use
from hotswap.isa.timing import IS_LOW_PRECISION, SLOW_FACTOR, TAKES_NO_SURE_TIME, matrix_cycles
from hotswap.verifier.fitness.spread import spread
from hotswap.verifier.reading.control import Control
from hotswap.verifier.reading.image import as_sequence, decoded
from hotswap.verifier.reading.modes import Settings
from hotswap.verifier.reading.registers import NO_VECTOR_WAIT, VECTORS, register_name, vector_wait
from hotswap.verifier.verdict import Failure, failure_at

IS_MATRIX = UNITS == Unit.MATRIX
MAY_BE_MEMORY = np.isin(UNITS, (Unit.DS, Unit.VMEM, Unit.UNKNOWN))
IS_VECTOR_WAIT = opcode_mask("s_wait_(alu|idle)")


class Age(NamedTuple):
    """How far a pending WMMA has come on one path. Cycles are from the issue of the latest instruction."""

    cycles_left: int  # until it has surely finished
    unit_busy: int  # cycles until another WMMA can issue
    later_wmmas: int


_age = lru_cache(maxsize=1 << 12)(Age)  # There are few, and finding one is quicker than making it.
Pending = dict[Age, Use]


def unfinished_wmmas(control: Control, settings: Settings) -> Iterator[Failure]:
    visited = np.frombuffer(control.visited, np.bool_)
    producers = np.flatnonzero(IS_LOW_PRECISION[control.image.code.opcodes] & visited).tolist()
    if producers and not settings.expert.is_constant:
        yield from _Timeline(control, settings).failures(producers)


@lru_cache(maxsize=1 << 14)
def _cycles(words: tuple[int, ...]) -> int:
    return matrix_cycles(decoded(words)[0], "a0")


def _joined(one: Pending, other: Pending) -> Pending:
    return one | {age: held.joined(one[age]) if age in one else held for age, held in other.items()}


def _aged(pending: Pending, cycles: int) -> Pending:
    older: Pending = {}
    for (left, busy, later), held in pending.items():
        if left > cycles:
            _add(older, _age(left - cycles, max(busy - cycles, 0), later), held)
    return older


def _after_wmma(pending: Pending, cycles: int) -> Pending:
    """Once the matrix unit is free, and has taken a WMMA that holds it for `cycles`."""
    older: Pending = {}
    for (left, busy, later), held in pending.items():
        if left > (stall := max(busy, 1)):
            _add(older, _age(left - stall, cycles, later + 1), held)
    return older


def _add(pending: Pending, age: Age, held: Use) -> None:
    pending[age] = held.joined(pending[age]) if age in pending else held


def _unseen_code(control: Control) -> set[int]:
    """The transfers that may lead out of the object, to code that could touch any register."""
    calls = (call for call, callee in control.callees.items() if callee is None)
    lost = (jump for jump in control.returns if not any(map(control.successors, control.edges[jump])))
    return {*calls, *lost, *control.public_returns}


class _Timeline:
    def __init__(self, control: Control, settings: Settings) -> None:
        self._control, self._image, self._settings = control, control.image, settings
        opcodes = self._image.code.opcodes
        stops = (IS_MATRIX | MAY_BE_MEMORY | IS_VECTOR_WAIT)[opcodes]
        stops |= np.frombuffer(self._image.is_special, np.bool_)
        # With a stop at the start of every block, the way from one stop to the next is straight.
        stops |= np.frombuffer(control.leaders, np.bool_)[:-1]
        self._stops = stops.tobytes()
        takes_time = ~TAKES_NO_SURE_TIME[opcodes]
        self._clock = as_sequence(np.append(0, np.cumsum(takes_time)))  # the cycles before each instruction
        self._unseen = _unseen_code(control)

    def failures(self, producers: list[int]) -> Iterator[Failure]:
        seeds: list[tuple[int, Pending]] = [(producer, {}) for producer in producers]
        reaching = spread(self._control, self._stops, seeds, _joined, self._after)
        for index, pending in sorted(reaching.items()):
            if (reason := self._objection(index, pending)) and 1 in self._settings.expert.at(index):
                yield failure_at(self._image, index, reason)

    def _after(self, index: int, pending: Pending) -> Pending | None:
        """What is pending just before the next stop."""
        image, opcode, first_plain = self._image, self._image.opcodes[index], index
        if IS_MATRIX[opcode]:
            cycles, first_plain = _cycles(image.words(index)), index + 1
            pending = _after_wmma(pending, cycles)
            if IS_LOW_PRECISION[opcode]:
                effects = self._settings.effects(index)
                pending[_age(SLOW_FACTOR * cycles, cycles, 0)] = Use(
                    effects.vector_reads, effects.vector_writes
                )
        elif IS_VECTOR_WAIT[opcode] and (count := vector_wait(image.words(index))) != NO_VECTOR_WAIT:
            pending = {age: held for age, held in pending.items() if age.later_wmmas < count}
        end = index + 1 if image.is_special[index] else self._stops.find(1, index + 1)
        cycles = self._clock[end] - self._clock[first_plain]
        return (_aged(pending, cycles) if cycles else pending) or None

    def _objection(self, index: int, pending: Pending) -> str | None:
        if index in self._unseen and pending:
            return f"it may lead to unseen code while a WMMA is pending on A0: {_remedy(list(pending))}"
        if not MAY_BE_MEMORY[self._image.opcodes[index]]:
            return None
        effects = self._settings.effects(index)
        reads, writes = effects.vector_reads, effects.vector_writes
        clashes = {
            age: registers
            for age, held in pending.items()
            # The instruction's own issue takes a cycle.
            if age.cycles_left > 1 and (registers := held.writes & (reads | writes) | held.reads & writes)
        }
        if not clashes:
            return None
        youngest = min(clashes, key=lambda age: age.later_wmmas)
        results = clashes[youngest] & pending[youngest].writes
        registers = results or clashes[youngest]
        verb = "overwrites" if registers & writes else "reads"
        name = register_name((registers & writes or registers) << VECTORS)
        role = "the result" if results else "an input"
        return f"it {verb} {name}, {role} of a WMMA that may be pending on A0: {_remedy([youngest])}"


def _remedy(ages: list[Age]) -> str:
    return f"it needs a wait for va_vdst({min(age.later_wmmas for age in ages)})"
