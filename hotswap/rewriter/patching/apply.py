"""Runs the rules on one instruction, and lowers their answer to words.

Invariant: a refusal is a fact about the input and the rules, so it may be remembered. A fault in an analysis,
or a lack of memory, is no such fact and always propagates, even through a patch that catches it.
"""

from collections.abc import Callable, Hashable, Sequence
from operator import index as as_integer
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hotswap.errors import BadInput, printable
from hotswap.isa import SCC_BIT, Instruction, Sgpr, Unit, Vgpr, decode, effects, encode, opcode_mask
from hotswap.isa.hardware import EVERY_SGPR, S_NOP, VGPR_COUNT
from hotswap.options import Options
from hotswap.rewriter.analysis import queries
from hotswap.rewriter.analysis.control.transfers import TRANSFERS
from hotswap.rewriter.analysis.modes import candidates
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.arrays import Flags, Words
from hotswap.rewriter.patching import scratch
from hotswap.rewriter.patching.banks import UNKNOWN_MODE, with_switches
from hotswap.rewriter.patching.waits import COMPUTES, with_expert_waits, with_replay_waits
from hotswap.rewriter.rule import Patch, Refusal, Rule

STILL_MATCHES = "the rule matches its own replacement, at {}, so the output would need rewriting again"
Answer = TypeVar("Answer", bound=Hashable)
Question = tuple[Callable[..., Any], tuple[Hashable, ...]]


class Outcome(NamedTuple):
    rules: tuple[str, ...] = ()  # those that matched the original instruction
    words: tuple[int, ...] = ()
    refusal: str = ""
    sgprs: int = 0  # how many the kernel must have, to hold the scratch
    vgprs: int = 0
    opcodes: tuple[int, ...] = ()  # the id of each instruction in `words`, but for padding
    rounding: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    lowers_occupancy: bool = False


class Rules:
    """A choice of rules and options, indexed by opcode."""

    def __init__(self, rules: Sequence[Rule], options: Options) -> None:
        self.options = options
        self.masks = [(rule, opcode_mask(rule.opcodes)) for rule in rules if rule.patch]
        self._by_opcode: dict[int, list[Rule]] = {}

    def matching(self, instruction: Instruction) -> list[Rule]:
        return self._matching(instruction.opcode.id)

    def by_shortcut(self, opcode: int, words: tuple[int, ...], is_plain: bool) -> Outcome | None:
        """A shortcut holds only where no other rule has a say in the instruction or in its replacement."""
        for rule in self._matching(opcode):
            if outcome := self._shortcut_of(rule, opcode, words, is_plain):
                return outcome
        return None

    def _shortcut_of(self, rule: Rule, opcode: int, words: tuple[int, ...], is_plain: bool) -> Outcome | None:
        if not (shortcut := rule.shortcut) or shortcut.patch is not rule.patch:
            return None
        if self.options.policy != "compiler" or not (is_plain or shortcut.in_any_mode):
            return None
        if not (found := shortcut.run(words)):
            return None
        opcodes, words = found
        others = [other for other in self._matching(opcode) if other is not rule]
        for generated in opcodes:
            others += self._matching(generated)
        if any(other.patch not in shortcut.bystanders for other in others):
            return None
        return Outcome((rule.name,), words, opcodes=opcodes)

    def _matching(self, opcode: int) -> list[Rule]:
        if opcode not in self._by_opcode:
            self._by_opcode[opcode] = [rule for rule, mask in self.masks if mask[opcode]]
        return self._by_opcode[opcode]


class Visit:
    """One site's turn. `asked` records each question put to the surroundings, with its answer, in order."""

    def __init__(
        self, rules: Rules, program: Program, index: int, possibilities: int, is_expert: bool
    ) -> None:
        self.rules, self._program, self._index = rules, program, index
        self.words = program.code.words_of(index)
        self.modes, self.is_expert = candidates(possibilities), is_expert
        self.asked: dict[Question, Any] = {}
        self.fault: Exception | None = None  # what an analysis raised

    def ask(self, question: Callable[..., Answer], *arguments: Hashable) -> Answer:
        if (question, arguments) not in self.asked:
            try:
                self.asked[question, arguments] = question(self._program, self._index, *arguments)
            except Exception as error:
                self.fault = error
                raise
        answer: Answer = self.asked[question, arguments]
        return answer

    def outcome(self) -> Outcome:
        """Any form that keeps occupancy is better, since at load time HIP would not learn of the loss."""
        outcome = self._in_either_form(keep_occupancy=False)
        if not outcome.lowers_occupancy:
            return outcome
        frugal = self._in_either_form(keep_occupancy=True)
        return outcome if frugal.refusal else frugal

    def _in_either_form(self, keep_occupancy: bool) -> Outcome:
        outcome = self._in_every_mode(use_fallbacks=False, keep_occupancy=keep_occupancy)
        if not outcome.refusal:
            return outcome
        fallback = self._in_every_mode(use_fallbacks=True, keep_occupancy=keep_occupancy)
        if fallback.refusal in ("", outcome.refusal):
            return fallback
        return outcome._replace(refusal=f"{outcome.refusal}; {fallback.refusal}")

    def _in_every_mode(self, use_fallbacks: bool, keep_occupancy: bool) -> Outcome:
        """Where the bank mode is in doubt, a replacement is right if every possible mode leads to it."""
        first = _Attempt(self, self.modes[0], use_fallbacks, keep_occupancy)
        outcome = first.run()
        if len(self.modes) > 1 and first.uses_banks and not outcome.refusal:
            for mode in self.modes[1:]:
                other = _Attempt(self, mode, use_fallbacks, keep_occupancy).run()
                if other != outcome and not first.is_impossible_in(mode):
                    return Outcome(outcome.rules or other.rules, refusal=UNKNOWN_MODE)
        return outcome


class _Attempt:
    """The `Site` that patches see, under one bank mode."""

    def __init__(self, visit: Visit, mode: int, use_fallbacks: bool, keep_occupancy: bool) -> None:
        self._visit, self._mode, self._use_fallbacks = visit, mode, use_fallbacks
        self._keep_occupancy = keep_occupancy
        self.instruction = self._original = decode(visit.words, mode)
        self.k128, self.policy = visit.rules.options.k128, visit.rules.options.policy
        self.uses_banks = True
        self._emitted: list[Instruction] = []
        self._matched: list[str] = []
        self._applied: list[Rule] = []  # to the original or to anything generated
        self._grants: list[scratch.Grant] = []
        self._rounding: list[str] = []
        self._warnings: list[str] = []
        self._rule = ""

    def preceding(self, count: int) -> Sequence[Instruction]:
        found = self._emitted[: -count - 1 : -1]
        if len(found) < count:
            earlier = self._visit.ask(queries.preceding, count - len(found))
            found += [decode(words, self._mode) for words in earlier]
        return found

    def follows(self, instruction: Instruction) -> bool:
        if self._emitted:
            return self._emitted[-1] == instruction
        return self._visit.ask(queries.follows, instruction, self._mode)

    def is_live(self, register: Sgpr) -> bool:
        return self._is_live(register.mask)

    def scc_is_live(self) -> bool:
        return self._is_live(1 << SCC_BIT)

    def mask_may_change(self) -> bool:
        return self.instruction is not self._original or self._visit.ask(queries.mask_may_change)

    def scratch_sgprs(self, count: int = 1) -> Sgpr:
        registers = self._borrow(scratch.sgprs, _register_count(count), *self._taken())
        assert isinstance(registers, Sgpr)
        return registers

    def scratch_vgprs(self, count: int = 1, *, low_bank: bool = False) -> Vgpr:
        count, (sgprs, vgprs) = _register_count(count), self._taken()
        if count == 1 and self._original.opcode.unit == Unit.VALU:
            registers = self._borrow(scratch.vgpr_or_parked, sgprs, vgprs, bool(low_bank))
        else:
            registers = self._borrow(scratch.vgprs, count, vgprs, bool(low_bank), False)
        assert isinstance(registers, Vgpr)
        return registers

    def note_rounding(self, change: str) -> None:
        self._rounding.append(change)

    def warn(self, message: str) -> None:
        self._warnings.append(message)

    def is_impossible_in(self, mode: int) -> bool:
        """Whether the original would itself run off the end of the register file."""
        effect = effects(decode(self._visit.words, mode))
        return bool((effect.vector_reads | effect.vector_writes) >> VGPR_COUNT)

    def run(self) -> Outcome:
        try:
            self._expand(self._original, ())
            lowered = self._lower() if self._matched else []
            outcome = self._outcome(lowered)
            if outcome.words:
                self._check_finished(lowered)
        except Refusal as refusal:
            reason = str(refusal) or "the rule refuses it, and gives no reason"
            return Outcome(tuple(dict.fromkeys([self._rule, *self._matched])), refusal=reason)
        return outcome

    def _outcome(self, lowered: list[Instruction]) -> Outcome:
        if len(self._visit.modes) > 1:
            self.uses_banks = any(
                effect.vector_reads | effect.vector_writes
                for effect in map(effects, [self._original, *self._emitted])
            )
        words = self._encode(lowered)
        if not self._matched or words == self._visit.words:
            return Outcome(warnings=tuple(self._warnings))
        sgprs = vgprs = 0
        if self._grants:
            sgprs, vgprs = (scratch.held(self._grants, kind).bit_length() for kind in (Sgpr, Vgpr))
        return Outcome(
            rules=tuple(self._matched),
            words=words,
            sgprs=sgprs,
            vgprs=vgprs,
            opcodes=tuple([instruction.opcode.id for instruction in lowered]),
            rounding=tuple(self._rounding),
            warnings=tuple(self._warnings),
            lowers_occupancy=any(grant.lowers_occupancy for grant in scratch.every(self._grants)),
        )

    def _check_finished(self, lowered: list[Instruction]) -> None:
        """Show each rule its own work, as a second rewrite would. This is the last use of the site."""
        for position, instruction in enumerate(lowered):
            for rule in self._visit.rules.matching(instruction):
                if rule in self._applied:
                    self.instruction, self._emitted = instruction, lowered[:position]
                    if self._would_change(rule) and _passes_sieve(rule, instruction):
                        self._rule = rule.name
                        raise Refusal(STILL_MATCHES.format(instruction.name))

    def _would_change(self, rule: Rule) -> bool:
        for patch in filter(None, (rule.patch, rule.fallback)):
            try:
                return self._call(rule, patch) not in (None, [self.instruction])
            except Refusal:
                continue
        return True

    def _is_live(self, registers: int) -> bool:
        # Liveness is known after the site, not in the middle of another rule's replacement.
        return self.instruction is not self._original or self._visit.ask(queries.is_live, registers)

    def _taken(self) -> tuple[int, int]:
        """The SGPRs and the VGPRs that the site already has a use for."""
        effect = effects(self._original)
        return (
            effect.scalar_reads | effect.scalar_writes | scratch.held(self._grants, Sgpr),
            effect.vector_reads | effect.vector_writes | scratch.held(self._grants, Vgpr),
        )

    def _borrow(self, question: Callable[..., scratch.Grant | str], *arguments: Hashable) -> Sgpr | Vgpr:
        grant = self._visit.ask(question, *arguments, self._keep_occupancy)
        if isinstance(grant, str):
            raise Refusal(grant)
        self._grants.append(grant)
        return grant.registers

    def _expand(self, instruction: Instruction, applied: tuple[Rule, ...]) -> None:
        """What one rule generates is offered to all the others."""
        rules = self._visit.rules
        for rule in rules.matching(instruction):
            if rule in applied or rule.patch is None:
                continue
            self.instruction = instruction
            replacement = self._call(
                rule, rule.fallback if self._use_fallbacks and rule.fallback else rule.patch
            )
            if replacement is not None:
                self._applied.append(rule)
                if rule.name not in self._matched and rule in rules.matching(self._original):
                    self._matched.append(rule.name)
                for generated in replacement:
                    self._expand(generated, (*applied, rule))
                # If lowering refuses, that is on a rule that matched the original, not on what it generated.
                self._rule = self._matched[-1]
                return
        self._emitted.append(instruction)

    def _call(self, rule: Rule, patch: Patch) -> Sequence[Instruction] | None:
        previous, self._rule = self._rule, rule.name
        try:
            replacement = patch(self)
            if replacement is None:
                self._rule = previous
                return None
            replacement = list(replacement)
            for instruction in (self.instruction, *replacement):
                if TRANSFERS[instruction.opcode.id]:
                    raise Refusal(f"a patch can neither replace nor generate {instruction.name}")
            return replacement
        except (Refusal, MemoryError):
            raise
        except Exception as error:  # an operand that does not fit, or a fault in a plugin
            raise Refusal(f"the rule cannot build its replacement: {_describe(error)}") from error
        finally:
            if self._visit.fault is not None:
                raise self._visit.fault

    def _lower(self) -> list[Instruction]:
        """The replacement with the waits, saves and changes of bank that it needs."""
        visit, original, instructions = self._visit, self._original, self._emitted
        own, changed, computed = effects(original), 0, 0
        for instruction in instructions:
            effect = effects(instruction)
            changed |= effect.scalar_writes
            if instruction.opcode.unit in COMPUTES:
                computed |= effect.vector_writes
        if changed:
            changed &= EVERY_SGPR & ~own.scalar_writes & ~scratch.held(self._grants, Sgpr)
        # A load may follow another into the same register with no wait, but a VALU instruction may not.
        must_drain = original.opcode.unit not in COMPUTES and bool(computed & own.vector_writes)
        if self._grants or must_drain:
            instructions = scratch.guarded(instructions, self._grants, must_drain)
        replayable = visit.ask(queries.replayable, changed) if changed else 0
        instructions = with_replay_waits(instructions, replayable)
        if visit.is_expert:
            instructions = with_expert_waits(instructions, original)
        return with_switches(instructions, self._mode, is_known=len(visit.modes) == 1)

    def _encode(self, instructions: list[Instruction]) -> tuple[int, ...]:
        """Never fewer words than the original has."""
        original = self._visit.words
        words: list[int] = []
        for instruction in instructions:
            # What is kept stays bit for bit, even in an encoding that the encoder would not choose.
            words += original if instruction is self._original else encode(instruction)
        return (*words, *[S_NOP] * (len(original) - len(words)))


def sift(rule: Rule, first_words: Words, second_words: Words) -> Flags:
    """Which instructions the rule's sieve lets through."""
    if rule.sieve is None:
        return np.ones(len(first_words), np.bool_)
    try:
        found = np.asarray(rule.sieve(first_words, second_words), np.bool_)
        return found if found.shape == first_words.shape else np.broadcast_to(found, len(first_words))
    except MemoryError:
        raise
    except Exception as error:
        raise BadInput(f"the sieve of the rule {printable(rule.name)} fails: {_describe(error)}") from error


def _passes_sieve(rule: Rule, instruction: Instruction) -> bool:
    words = np.array([*encode(instruction), 0], np.uint32)
    return bool(sift(rule, words[0:1], words[1:2])[0])


def _register_count(count: int) -> int:
    """A bad request is the patch's fault, and must not look like one of the analysis."""
    if not 1 <= as_integer(count) <= VGPR_COUNT:
        raise ValueError(f"a patch cannot ask for {count} scratch registers")
    return int(count)


def _describe(error: Exception) -> str:
    name = type(error).__name__
    return printable(f"{name}: {error}" if str(error) else name)
