"""Runs an instruction as B0 and what replaced it as A0, and compares all that they leave behind."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from hotswap.emulator.semantics.lookup import Action, action_of
from hotswap.emulator.wave import Fault, NotModelled, Wave
from hotswap.isa import SCC_BIT, Instruction, Unit
from hotswap.isa.hardware import HW_REG_WAVE_MODE, VGPR_COUNT
from hotswap.verifier.fitness.errata import Event, is_foreseen, observer_of
from hotswap.verifier.reading.image import decoded
from hotswap.verifier.reading.memory import ModelMemory
from hotswap.verifier.reading.modes import Values
from hotswap.verifier.reading.registers import (
    ALL_VECTORS,
    ORDINARY,
    VECTORS,
    reads_of,
    register_name,
    writes_of,
)
from hotswap.verifier.replacements.encodings import malformed, unfaithful_matrix
from hotswap.verifier.replacements.states import (
    ROUNDING_FIELDS,
    boundary_waves,
    edge_waves,
    random_wave,
    trial_count,
    twin,
    with_exact_addend,
)
from hotswap.verifier.replacements.unforeseen import doubt, obeys_mode, stray_instruction
from hotswap.verifier.replacements.waits import missing_wait, unguarded_uses

Words = tuple[int, ...]
SCC = 1 << SCC_BIT
NOTHING: Words = (0xBF800000,)  # s_nop 0
# Besides faults, what comes of registers past the last, and of operands that no assembler would accept.
CANNOT_RUN = (Fault, LookupError, ValueError, OverflowError, TypeError)


class Proof(NamedTuple):
    """The replacement does the same, at any site that can spare these registers."""

    clobbered: int  # must be dead
    in_every_lane: bool
    unguarded: tuple[int, ...]  # for each activity, what is used with no wait for it
    scratch: int  # must be among those that the kernel declares


class Difference(NamedTuple):
    description: str
    size: int  # the smallest is likeliest to be at the replacement's true end
    is_unchecked: bool = False


@lru_cache(maxsize=1 << 14)
def _action(instruction: Instruction, keeps_addend: bool) -> Action:
    return action_of(with_exact_addend(instruction) if keeps_addend else instruction)


def _keeps_addend(original: Words, following: Sequence[Words]) -> bool:
    """Whether the first new WMMA has the original's constant C, so that another may stand for it in both."""
    old = decoded(original)[0]
    new = (decoded(words)[0] for words in following)
    first = (
        next((each for each in new if each.opcode.unit == Unit.MATRIX), None)
        if old.opcode.unit == Unit.MATRIX
        else None
    )
    return first is not None and first["src2"] == old["src2"]


class _Run:
    """A wave, and what it did that leaves no trace in registers or memory."""

    def __init__(self, wave: Wave, keeps_addend: bool) -> None:
        self.wave, self._keeps_addend = wave, keeps_addend
        self.events: list[Event] = []
        self.instructions: list[Instruction] = []
        self.read = self.written = 0

    def step(self, words: Words) -> None:
        wave = self.wave
        instruction, effects = decoded(words, wave.bank_mode)
        self.instructions.append(instruction)
        self.read, self.written = self.read | reads_of(effects), self.written | writes_of(effects)
        if observer := observer_of(instruction):
            self.events.append(observer.event(instruction, wave))
        else:
            if instruction.name.startswith(("cluster_", "global_")):
                self.events.append(
                    ("cache policy", instruction.modifier("th"), instruction.modifier("scope"))
                )
            if instruction.name == "s_set_vgpr_msb" and words[0] >> 8 & 0xFF != wave.bank_mode:
                raise Fault(f"s_set_vgpr_msb does not give the previous mode, {wave.bank_mode:#x}")
            _action(instruction, self._keeps_addend)(wave)


class _Trial:
    """The original and the start of its replacement, run from one state."""

    def __init__(self, original: Words, state: Wave, keeps_addend: bool) -> None:
        self.old, self.new = _Run(twin(state, "b0"), keeps_addend), _Run(state, keeps_addend)
        state.stepping = "a0"
        try:
            self.old.step(original)
        except NotModelled:
            # The emulator runs some instructions only to nearest even.
            state.hardware_registers[HW_REG_WAVE_MODE] &= ~ROUNDING_FIELDS
            self.old = _Run(twin(state, "b0"), keeps_addend)
            self.old.step(original)

    def after(self, replacement: Sequence[Words]) -> tuple[_Run, _Run]:
        for words in replacement[len(self.new.instructions) :]:
            try:
                self.new.step(words)
            except CANNOT_RUN as fault:
                is_unchecked = isinstance(fault, NotModelled)
                text = f"{decoded(words)[0]}: {fault}"
                raise _Stopped(Difference(text, 1 << 30 if is_unchecked else 0, is_unchecked)) from None
        return self.old, self.new


class _Stopped(Exception):
    """An instruction of the replacement cannot be run, and so neither can any longer one."""

    def __init__(self, difference: Difference) -> None:
        self.difference = difference


class _Trials:
    """A trial is run only once all before it agree, so a wrong or unfinished replacement costs one."""

    def __init__(self, original: Words, modes: Sequence[int], keeps_addend: bool) -> None:
        self._original, self._modes, self._keeps_addend = original, modes, keeps_addend
        self._begun: dict[tuple[int, int], _Trial] = {}

    def trial(self, mode: int, number: int) -> _Trial:
        if (mode, number) not in self._begun:
            state = random_wave(decoded(self._original, mode)[0], mode, number)
            self._begun[mode, number] = _Trial(self._original, state, self._keeps_addend)
        return self._begun[mode, number]

    def runs(self, replacement: Sequence[Words]) -> Iterator[tuple[_Run, _Run]]:
        for mode in self._modes:
            yield self.trial(mode, 0).after(replacement)
            instructions = [decoded(words, mode)[0] for words in (self._original, *replacement)]
            original, has_floats = instructions[0], any(map(obeys_mode, instructions))
            for number in range(1, trial_count(original, has_floats=has_floats)):
                yield self.trial(mode, number).after(replacement)
            states: Iterable[Wave] = ()
            if not is_foreseen(original):
                states = edge_waves(instructions, mode)
            elif original.opcode.unit == Unit.VALU:
                states = boundary_waves(instructions, mode)
            for state in states:
                yield _Trial(self._original, state, keeps_addend=False).after(replacement)


def prefixes(
    original: Words, modes: Values, is_expert: bool, following: Sequence[Words]
) -> Iterator[Proof | Difference]:
    """For each length from 1 up, whether that many of the instructions can stand for the original."""
    possible = [mode for mode in sorted(modes) if _stays_within_vgprs(original, mode)]
    if not possible:
        yield Difference("its operands run past the last VGPR", 0, is_unchecked=True)
        return
    trials = _Trials(original, possible, _keeps_addend(original, following))
    try:
        first = trials.trial(possible[0], 0)
        for length, words in enumerate(following, 1):
            if reason := malformed(words, original):
                yield Difference(f"{decoded(words)[0]}: {reason}", 0)
                return
            verdict = _compare(trials.runs(following[:length]), is_expert)
            if isinstance(verdict, Proof) and not is_foreseen(first.old.instructions[0]):
                verdict = _unforeseen_fault(first.old.instructions[0], first.new.instructions) or verdict
            yield verdict
            if isinstance(verdict, Difference) and verdict.is_unchecked:
                return
    except _Stopped as stopped:
        yield stopped.difference
    except CANNOT_RUN as fault:
        yield Difference(str(fault), 0, is_unchecked=True)


@lru_cache(maxsize=1 << 12)
def insertion(inserted: tuple[Words, ...], modes: Values, is_expert: bool) -> Proof | Difference:
    """The terms on which moves and waits may stand where the original has nothing."""
    written = 0
    for words in inserted:
        if reason := malformed(words, NOTHING):
            return Difference(f"{decoded(words)[0]}: {reason}", 0)
    nothing, scratch, unguarded = decoded(NOTHING)[0], 0, []
    for mode in modes:
        try:
            _, run = _Trial(NOTHING, random_wave(nothing, mode, 0), keeps_addend=False).after(inserted)
        except _Stopped as stopped:
            return stopped.difference
        if reason := missing_wait(nothing, run.instructions, is_expert):
            return Difference(reason, 1)
        written, scratch = written | run.written, scratch | run.written | run.read & ALL_VECTORS
        unguarded.append(unguarded_uses(nothing, run.instructions))
    return Proof(written, True, _joined(unguarded), scratch)


def _stays_within_vgprs(words: Words, mode: int) -> bool:
    effects = decoded(words, mode)[1]
    return not (effects.vector_reads | effects.vector_writes) >> VGPR_COUNT


def _unforeseen_fault(original: Instruction, replacement: Sequence[Instruction]) -> Difference | None:
    if stray := stray_instruction(original, replacement):
        return Difference(f"{stray.name} adds nothing to the result", 1)
    reason = doubt(original, replacement)
    return Difference(reason, 0, is_unchecked=True) if reason else None


def _joined(rows: Sequence[Sequence[int]]) -> tuple[int, ...]:
    return tuple(reduce(or_, column) for column in zip(*rows, strict=True))


def _compare(trials: Iterable[tuple[_Run, _Run]], is_expert: bool) -> Proof | Difference:
    by_mode: dict[int, tuple[Instruction, list[Instruction]]] = {}
    clobbered = scratch = 0
    in_every_lane = False
    for old, new in trials:
        # SCC is one bit, which a few trials could find equal by chance.
        differing, inactive = _differing_registers(old, new)
        differing |= (old.written ^ new.written) & SCC
        # SCC may differ where it is dead, unless it is the whole result of a comparison.
        results = old.written & ~SCC
        if old.written == SCC and not old.events:
            results = SCC
        wrong = differing & (results | ~ORDINARY)
        effects = _differing_effects(old, new)
        if wrong or effects:
            return Difference(
                _describe(old.wave, new.wave, wrong) if wrong else effects[0],
                4 * (wrong.bit_count() + len(effects)),
            )
        clobbered, in_every_lane = clobbered | differing, in_every_lane or inactive
        scratch |= (new.written | new.read & ALL_VECTORS) & ~(old.read | old.written)
        by_mode[old.wave.bank_mode] = old.instructions[0], new.instructions
    unguarded = []
    for original, replacement in by_mode.values():
        if reason := unfaithful_matrix(original, replacement) or missing_wait(
            original, replacement, is_expert
        ):
            return Difference(reason, 1)
        unguarded.append(unguarded_uses(original, replacement))
    return Proof(clobbered, in_every_lane, _joined(unguarded), scratch)


def _differing_registers(old: _Run, new: _Run) -> tuple[int, bool]:
    """And whether a VGPR differs in a lane that is not active."""
    a, b = old.wave, new.wave
    differing = SCC if a.scc != b.scc else 0
    if a.sgprs != b.sgprs:
        differing |= sum(1 << selector for selector in range(128) if a.sgprs[selector] != b.sgprs[selector])
    vectors = (old.written | new.written) >> VECTORS
    low, high = (vectors & -vectors).bit_length() - 1, vectors.bit_length()
    lanes = a.vgprs[low:high] != b.vgprs[low:high]
    for row in np.flatnonzero(lanes.any(axis=1)).tolist():
        differing |= 1 << VECTORS + low + row
    return differing, bool(differing >> VECTORS and lanes[:, ~a.active].any())


def _differing_effects(old: _Run, new: _Run) -> list[str]:
    a, b, found = old.wave, new.wave, []
    for name, first, second in (("LDS", a.lds, b.lds), ("memory", a.memory, b.memory)):
        assert isinstance(first, ModelMemory) and isinstance(second, ModelMemory)
        if first.written != second.written:
            differing = first.written.items() ^ second.written.items()
            found += [f"{name} differs at {min(differing)[0]:#x}"] * (1 + len(differing) // 128)
        if name == "memory" and first.reads != second.reads:
            found.append("it reads other addresses of memory")
    if old.events != new.events:
        found.append("it does not issue the same operation with the same operand values")
    if a.bank_mode != b.bank_mode:
        found.append(f"it leaves the VGPR bank mode {b.bank_mode:#x}, not {a.bank_mode:#x}")
    return found


def _describe(old: Wave, new: Wave, registers: int) -> str:
    bit, name = (registers & -registers).bit_length() - 1, register_name(registers)
    if bit == SCC_BIT:
        return "scc does not get the same value"
    if bit < VECTORS:
        return f"{name} becomes {new.sgprs[bit]:#x}, not {old.sgprs[bit]:#x}"
    wanted, found = old.vgprs[bit - VECTORS], new.vgprs[bit - VECTORS]
    lane = int(np.argmax(wanted != found))
    return f"{name} becomes {found[lane]:#x} in lane {lane}, not {wanted[lane]:#x}"
