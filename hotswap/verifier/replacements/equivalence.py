"""Runs an instruction as B0 and what replaced it as A0, and compares all that they leave behind."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hotswap.emulator.semantics.lookup import Action, action_of
from hotswap.emulator.wave import Fault, NotModelled, Wave
from hotswap.isa import SCC_BIT, Instruction, Unit
from hotswap.isa.hardware import VGPR_COUNT
from hotswap.verifier.fitness.errata import Event, is_foreseen, observer_of
from hotswap.verifier.reading.image import decoded
from hotswap.verifier.reading.memory import ModelMemory
from hotswap.verifier.reading.modes import Values
from hotswap.verifier.reading.registers import ORDINARY, VECTORS, reads_of, register_name, writes_of
from hotswap.verifier.replacements.encodings import malformed, unfaithful_matrix
from hotswap.verifier.replacements.states import edge_waves, random_wave, trial_count, with_exact_addend
from hotswap.verifier.replacements.unforeseen import doubt, stray_instruction
from hotswap.verifier.replacements.waits import missing_wait, unguarded_writes

Words = tuple[int, ...]
SCC = 1 << SCC_BIT
# Besides faults, what comes of registers past the last, and of operands that no assembler would accept.
CANNOT_RUN = (Fault, LookupError, ValueError, OverflowError, TypeError)


class Proof(NamedTuple):
    """The replacement does the same, at any site that can spare these registers."""

    clobbered: int  # must be dead
    in_every_lane: bool
    unguarded: tuple[int, ...]  # for each activity, what is written with no wait for it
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


def prefixes(
    original: Words, modes: Values, is_expert: bool, following: Sequence[Words]
) -> Iterator[Proof | Difference]:
    """For each length from 1 up, whether that many of the instructions can stand for the original."""
    trials, keeps_addend = [], _keeps_addend(original, following)
    try:
        for mode in sorted(modes):
            instruction, effects = decoded(original, mode)
            if (effects.vector_reads | effects.vector_writes) >> VGPR_COUNT:
                continue
            for trial in range(trial_count(instruction)):
                old, new = (
                    _Run(random_wave(instruction, mode, trial, stepping), keeps_addend)
                    for stepping in ("b0", "a0")
                )
                old.step(original)
                trials.append((old, new))
    except CANNOT_RUN as fault:
        yield Difference(str(fault), 0, is_unchecked=True)
        return
    if not trials:
        yield Difference("its operands run past the last VGPR", 0, is_unchecked=True)
        return
    is_unforeseen = not is_foreseen(decoded(original)[0])
    for length, words in enumerate(following, 1):
        try:
            for _, new in trials:
                new.step(words)
            if reason := malformed(words, original):
                raise Fault(reason)
        except CANNOT_RUN as fault:
            text = f"{decoded(words)[0]}: {fault}"
            is_unchecked = isinstance(fault, NotModelled)
            yield Difference(text, 1 << 30 if is_unchecked else 0, is_unchecked)
            return
        verdict = _compare(trials, is_expert)
        if is_unforeseen and isinstance(verdict, Proof):
            verdict = _confirm(original, following[:length], trials, is_expert)
        yield verdict
        if isinstance(verdict, Difference) and verdict.is_unchecked:
            return


def _confirm(
    original: Words, replacement: Sequence[Words], trials: list[tuple[_Run, _Run]], is_expert: bool
) -> Proof | Difference:
    """Noise never makes two values equal, so run it again on states made for these very instructions."""
    old, new = trials[0]
    if stray := stray_instruction(old.instructions[0], new.instructions):
        return Difference(f"{stray.name} adds nothing to the result", 1)
    reason = doubt(old.instructions[0], new.instructions)
    edge_trials = []
    try:
        for mode in sorted({run.wave.bank_mode for run, _ in trials}):
            instructions = [decoded(words, mode)[0] for words in (original, *replacement)]
            for b0, a0 in zip(
                edge_waves(instructions, mode, "b0"), edge_waves(instructions, mode, "a0"), strict=True
            ):
                old, new = _Run(b0, keeps_addend=False), _Run(a0, keeps_addend=False)
                old.step(original)
                for words in replacement:
                    new.step(words)
                edge_trials.append((old, new))
    except CANNOT_RUN as fault:
        return Difference(str(fault), 0, is_unchecked=True)
    verdict = _compare(trials + edge_trials, is_expert)
    if reason and isinstance(verdict, Proof):
        return Difference(reason, 0, is_unchecked=True)
    return verdict


def _compare(trials: list[tuple[_Run, _Run]], is_expert: bool) -> Proof | Difference:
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
        scratch |= new.written & ~(old.read | old.written)
    unguarded = []
    for old, new in {
        id(old.instructions[0]): (old, new) for old, new in trials
    }.values():  # one for each mode
        original, replacement = old.instructions[0], new.instructions
        if reason := unfaithful_matrix(original, replacement) or missing_wait(
            original, replacement, is_expert
        ):
            return Difference(reason, 1)
        unguarded.append(unguarded_writes(original, replacement))
    joined = np.bitwise_or.reduce(np.array(unguarded, object), axis=0)
    return Proof(clobbered, in_every_lane, tuple(joined), scratch)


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
