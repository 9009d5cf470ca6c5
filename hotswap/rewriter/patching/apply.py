"""Runs the rules on one instruction, and lowers their answer to words."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

from hotswap.errors import printable
from hotswap.isa import SCC_BIT, Instruction, Sgpr, Unit, Vgpr, decode, effects, encode, opcode_mask
from hotswap.rewriter.analysis import queries
from hotswap.rewriter.analysis.modes import candidates
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.analysis.sgpr_liveness import SGPRS
from hotswap.rewriter.analysis.text import S_NOP
from hotswap.rewriter.analysis.transfers import TRANSFERS
from hotswap.rewriter.patching import scratch
from hotswap.rewriter.patching.banks import UNKNOWN_MODE, with_switches
from hotswap.rewriter.patching.waits import COMPUTES, with_expert_waits, with_replay_waits
from hotswap.rewriter.rule import Patch, Refusal, Rule

MATRIX = Unit.MATRIX
Answer = TypeVar("Answer", bound=Hashable)
Question = tuple[Callable[..., Any], tuple[Hashable, ...]]


class Outcome(NamedTuple):
    rules: tuple[str, ...] = ()  # those that matched the original instruction
    words: tuple[int, ...] = ()
    refusal: str = ""
    sgprs: int = 0  # how many the kernel must have, to hold the scratch
    vgprs: int = 0
    has_matrix: bool = False
    rounding: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


class Rules:
    """A choice of rules and options, indexed by opcode."""

    def __init__(self, rules: Sequence[Rule], k128: str) -> None:
        self.k128 = k128
        self.masks = [(rule, opcode_mask(rule.opcodes)) for rule in rules if rule.patch]
        self._by_opcode: dict[int, list[Rule]] = {}

    def matching(self, instruction: Instruction) -> list[Rule]:
        opcode = instruction.opcode.id
        if opcode not in self._by_opcode:
            self._by_opcode[opcode] = [rule for rule, mask in self.masks if mask[opcode]]
        return self._by_opcode[opcode]


class Visit:
    """One site's turn. `asked` records each question put to the surroundings, with its answer, in order."""

    def __init__(
        self, rules: Rules, program: Program, index: int, possibilities: int, is_expert: bool
    ) -> None:
        self.rules, self._program, self._index = rules, program, index
        self.words, self.modes, self.is_expert = (
            program.code.words_of(index),
            candidates(possibilities),
            is_expert,
        )
        self.asked: dict[Question, Any] = {}

    def ask(self, question: Callable[..., Answer], *arguments: Hashable) -> Answer:
        if (question, arguments) not in self.asked:
            self.asked[question, arguments] = question(self._program, self._index, *arguments)
        answer: Answer = self.asked[question, arguments]
        return answer

    def outcome(self) -> Outcome:
        outcome = self._in_every_mode(use_fallbacks=False)
        if not outcome.refusal:
            return outcome
        fallback = self._in_every_mode(use_fallbacks=True)
        if fallback.refusal in ("", outcome.refusal):
            return fallback
        return outcome._replace(refusal=f"{outcome.refusal}; {fallback.refusal}")

    def _in_every_mode(self, use_fallbacks: bool) -> Outcome:
        """Where the bank mode is in doubt, a replacement is right if every possible mode leads to it."""
        first = _Attempt(self, self.modes[0], use_fallbacks)
        outcome = first.run()
        if len(self.modes) > 1 and first.uses_banks and not outcome.refusal:
            for mode in self.modes[1:]:
                other = _Attempt(self, mode, use_fallbacks).run()
                if other != outcome and not first.is_impossible_in(mode):
                    return Outcome(outcome.rules or other.rules, refusal=UNKNOWN_MODE)
        return outcome


class _Attempt:
    """The `Site` that patches see, under one bank mode."""

    def __init__(self, visit: Visit, mode: int, use_fallbacks: bool) -> None:
        self._visit, self._mode, self._use_fallbacks = visit, mode, use_fallbacks
        self.instruction = self._original = decode(visit.words, mode)
        self.k128 = visit.rules.k128
        self.uses_banks = True
        self._emitted: list[Instruction] = []
        self._matched: list[str] = []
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

    def is_live(self, register: Sgpr) -> bool:
        return self._is_live(register.mask)

    def scc_is_live(self) -> bool:
        return self._is_live(1 << SCC_BIT)

    def scratch_sgprs(self, count: int = 1) -> Sgpr:
        registers = self._borrow(scratch.sgprs, count, *self._taken())
        assert isinstance(registers, Sgpr)
        return registers

    def scratch_vgprs(self, count: int = 1, *, low_bank: bool = False) -> Vgpr:
        registers = self._borrow(scratch.vgprs, count, self._taken()[1], low_bank, False)
        assert isinstance(registers, Vgpr)
        return registers

    def note_rounding(self, change: str) -> None:
        self._rounding.append(change)

    def warn(self, message: str) -> None:
        self._warnings.append(message)

    def is_impossible_in(self, mode: int) -> bool:
        """Whether the original would itself run off the end of the register file."""
        effect = effects(decode(self._visit.words, mode))
        return bool((effect.vector_reads | effect.vector_writes) >> 1024)

    def run(self) -> Outcome:
        try:
            self._expand(self._original, ())
            words = self._lower() if self._matched else ()
        except Refusal as refusal:
            return Outcome(tuple(dict.fromkeys([self._rule, *self._matched])), refusal=str(refusal))
        if len(self._visit.modes) > 1:
            self.uses_banks = any(
                effect.vector_reads | effect.vector_writes
                for effect in map(effects, [self._original, *self._emitted])
            )
        if words == self._visit.words or not words:
            return Outcome(warnings=tuple(self._warnings))
        sgprs = vgprs = 0
        if self._grants:
            sgprs, vgprs = (scratch.held(self._grants, kind).bit_length() for kind in (Sgpr, Vgpr))
        notes = tuple(self._rounding), tuple(self._warnings)
        has_matrix = any(instruction.opcode.unit is MATRIX for instruction in self._emitted)
        return Outcome(tuple(self._matched), words, "", sgprs, vgprs, has_matrix, *notes)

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
        grant = self._visit.ask(question, *arguments)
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
        except Refusal:
            raise
        except Exception as error:  # an operand that does not fit, or a fault in a plugin
            raise Refusal(f"the rule cannot build its replacement: {printable(str(error))}") from error

    def _lower(self) -> tuple[int, ...]:
        visit, original, instructions = self._visit, self._original, self._emitted
        own, changed, computed = effects(original), 0, 0
        for instruction in instructions:
            effect = effects(instruction)
            changed |= effect.scalar_writes
            computed |= effect.vector_writes if instruction.opcode.unit in COMPUTES else 0
        changed &= changed and SGPRS & ~own.scalar_writes & ~scratch.held(self._grants, Sgpr)
        # A load may follow another into the same register with no wait, but a VALU instruction may not.
        must_drain = original.opcode.unit not in COMPUTES and bool(computed & own.vector_writes)
        if self._grants or must_drain:
            instructions = scratch.guarded(instructions, self._grants, must_drain)
        instructions = with_replay_waits(instructions, changed and visit.ask(queries.replayable, changed))
        if visit.is_expert:
            instructions = with_expert_waits(instructions, original)
        instructions = with_switches(instructions, self._mode, is_known=len(visit.modes) == 1)
        words: list[int] = []
        for instruction in instructions:
            # What is kept stays bit for bit, even in an encoding that the encoder would not choose.
            words += visit.words if instruction is original else encode(instruction)
        return (*words, *[S_NOP] * (len(visit.words) - len(words)))
