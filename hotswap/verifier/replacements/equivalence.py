"""Runs an instruction as B0 and what replaced it as A0, and compares all that they leave behind."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hotswap.emulator.semantics.lookup import Action, action_of
from hotswap.emulator.wave import Fault, NotModelled, Wave
from hotswap.isa import SCC_BIT, Instruction, Sgpr, Unit
from hotswap.verifier.reading.image import decoded
from hotswap.verifier.reading.memory import ModelMemory
from hotswap.verifier.reading.modes import Values
from hotswap.verifier.reading.registers import ORDINARY, VECTORS, reads_of, register_name, writes_of
from hotswap.verifier.replacements.encodings import malformed, unfaithful_matrix
from hotswap.verifier.replacements.states import random_wave, trial_count, with_exact_addend
from hotswap.verifier.replacements.waits import missing_wait, unguarded_writes

Words = tuple[int, ...]
MULTICAST_MASK = 0xFFFF
SCC = 1 << SCC_BIT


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
        self.events: list[tuple[object, ...]] = []
        self.instructions: list[Instruction] = []
        self.read = self.written = 0

    def step(self, words: Words) -> None:
        wave = self.wave
        instruction, effects = decoded(words, wave.bank_mode)
        self.instructions.append(instruction)
        self.read, self.written = self.read | reads_of(effects), self.written | writes_of(effects)
        if instruction.name.startswith("tensor_"):
            groups = [wave.read_scalar(group) for group in instruction.operands if isinstance(group, Sgpr)]
            if instruction.name == "tensor_load_to_lds":
                if wave.stepping == "a0" and groups[1] & MULTICAST_MASK:
                    raise Fault("the multicast mask is not zero")
                groups[1] &= ~MULTICAST_MASK
            self.events.append((words, groups))
        elif instruction.name.startswith("s_barrier_signal"):
            self.events.append(("s_barrier_signal", wave.read_scalar(instruction.operands[0])))
        elif instruction.name.startswith("s_setreg"):
            field, value = instruction.operands
            self.events.append(("s_setreg", field, wave.read_scalar(value)))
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
            is_possible = not (effects.vector_reads | effects.vector_writes) >> 1024
            for trial in range(trial_count(instruction) * is_possible):
                old, new = (
                    _Run(random_wave(instruction, mode, trial, stepping), keeps_addend)
                    for stepping in ("b0", "a0")
                )
                old.step(original)
                trials.append((old, new))
    except (Fault, IndexError, ValueError) as fault:
        yield Difference(str(fault), 0, is_unchecked=True)
        return
    if not trials:
        yield Difference("its operands run past the last VGPR", 0, is_unchecked=True)
        return
    for words in following:
        try:
            for _, new in trials:
                new.step(words)
            if reason := malformed(words, original):
                raise Fault(reason)
        except (Fault, IndexError, ValueError) as fault:  # the latter two from registers past the last
            text = f"{decoded(words)[0]}: {fault}"
            is_unchecked = isinstance(fault, NotModelled)
            yield Difference(text, 1 << 30 if is_unchecked else 0, is_unchecked)
            return
        yield _compare(trials, is_expert)


def _compare(trials: list[tuple[_Run, _Run]], is_expert: bool) -> Proof | Difference:
    clobbered = scratch = 0
    in_every_lane = False
    for old, new in trials:
        # SCC is one bit, which a few trials could find equal by chance.
        differing, inactive = _differing_registers(old, new)
        differing |= (old.written ^ new.written) & SCC
        wrong = differing & (old.written & ~SCC | ~ORDINARY)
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
    differing = SCC * (a.scc != b.scc)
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
    if bit < VECTORS:
        return f"{name} becomes {new.sgprs[bit]:#x}, not {old.sgprs[bit]:#x}"
    wanted, found = old.vgprs[bit - VECTORS], new.vgprs[bit - VECTORS]
    lane = int(np.argmax(wanted != found))
    return f"{name} becomes {found[lane]:#x} in lane {lane}, not {wanted[lane]:#x}"
