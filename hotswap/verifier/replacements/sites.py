"""Decides whether some new instructions can stand for an original one, at one particular site."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hotswap.isa import Unit
from hotswap.isa.hardware import FLAT_SCRATCH_SGPRS
from hotswap.verifier.fitness.errata import is_foreseen
from hotswap.verifier.reading.control import Control
from hotswap.verifier.reading.image import decoded
from hotswap.verifier.reading.modes import Settings, Values
from hotswap.verifier.reading.registers import ACTIVITIES, ORDINARY, Registers, register_name
from hotswap.verifier.replacements.equivalence import Difference, Proof, Words, insertion, prefixes
from hotswap.verifier.replacements.renamings import IS_MATRIX, forget, recall, remember
from hotswap.verifier.replacements.splits import is_plain_split
from hotswap.verifier.replacements.unforeseen import IS_FILLER

MEMO_LIMIT = 100_000
LONGEST = 1024  # instructions in a replacement
LONGEST_UNFORESEEN = 128  # so that damaged code is rejected quickly

# Identical sequences are executed once. Whether a site can spare their scratch is asked at every site.
_proofs: dict[tuple[Words, Values, bool], dict[int, dict[tuple[Words, ...], Proof]]] = {}


class Mismatch(Exception):
    def __init__(self, reason: str, *, is_unchecked: bool = False) -> None:
        self.reason, self.is_unchecked = reason, is_unchecked


class Lookahead(NamedTuple):
    """The instructions from some point in the new code, fetched as they are needed."""

    words: list[Words]
    more: Iterator[Words]

    def first(self, count: int) -> tuple[Words, ...]:
        while len(self.words) < count and (words := next(self.more, None)):
            self.words.append(words)
        return tuple(self.words[:count])

    def each(self) -> Iterator[Words]:
        yield from self.words
        for words in self.more:
            self.words.append(words)
            yield words


class Sites:
    def __init__(self, control: Control) -> None:
        self._image, self.settings = control.image, Settings(control)
        self.registers = Registers(control, self.settings)
        self.scratch: dict[int, int] = defaultdict(int)  # by site

    def replacement_length(self, index: int, previous: Sequence[int], lookahead: Lookahead) -> int:
        """How many of the new instructions stand for this one, which is reached from `previous`."""
        image = self._image
        key = image.words(index), self.settings.banks.at(index), 1 in self.settings.expert.at(index)
        if len(_proofs) > MEMO_LIMIT:
            _proofs.clear()
            forget()
        known = _proofs.setdefault(key, {})
        for length in sorted(known):
            proof = known[length].get(lookahead.first(length))
            if proof and not self._objection(index, previous, proof):
                return length

        original, (mode, *other_modes), is_expert = key
        is_shared = IS_MATRIX[image.opcodes[index]] and not other_modes
        if is_shared and (recalled := recall(original, mode, is_expert, lookahead.each())):
            length, proof = recalled
            known.setdefault(length, {})[lookahead.first(length)] = proof
            if not self._objection(index, previous, proof):
                return length

        longest = LONGEST if is_foreseen(image.instruction(index)) else LONGEST_UNFORESEEN
        following, closest = lookahead.first(longest), Difference("nothing stands for it", 1 << 31)
        early = 0
        for length, verdict in enumerate(prefixes(*key, following), 1):
            if isinstance(verdict, Proof):
                if self._may_go_on(index, following, length):
                    early = early if self._objection(index, previous, verdict) else length
                    continue
                known.setdefault(length, {})[following[:length]] = verdict
                if is_shared:
                    remember(original, mode, is_expert, following[:length], verdict)
                if not (objection := self._objection(index, previous, verdict)):
                    return length
                verdict = Difference(objection, verdict.clobbered.bit_count() - ORDINARY.bit_length())
            # What cannot be run matters only if it may be part of the replacement.
            is_beyond = closest.size <= 1 or image.words(index + 1) in following[:length]
            if verdict.size < closest.size or (verdict.is_unchecked and not is_beyond):
                closest = verdict
        if early:
            return early
        raise Mismatch(closest.description, is_unchecked=closest.is_unchecked)

    def is_plain_split(self, index: int, first: Words, second: Words) -> bool:
        """Whether two LDS accesses stand for this instruction, and ask nothing of the code around it."""
        banks, is_expert = self.settings.banks.at(index), 1 in self.settings.expert.at(index)
        return is_plain_split(self._image.words(index), first, second, banks, is_expert)

    def _may_go_on(self, index: int, following: Sequence[Words], length: int) -> bool:
        """Whether a replacement that already does the same may have more to it."""
        image, site = self._image, decoded(self._image.words(index))[1]
        if "_2addr_" in image.name(index):
            return _split_may_go_on(site.vector_reads, following, length)
        # A conversion of a constant has one result, which its replacement may hit on by chance midway.
        if not image.name(index).startswith("v_cvt") or site.vector_reads or length == len(following):
            return False
        written = 0
        for words in following[:length]:
            written |= decoded(words)[1].vector_writes
        is_own = following[length] != image.words(index + 1)
        return is_own and bool(decoded(following[length])[1].vector_reads & written)

    def spare(self, index: int, previous: Sequence[int], registers: int, borrowed: int) -> None:
        """Check that the registers are dead just before an instruction, and that the borrowed are free."""
        proof = Proof(registers, True, (borrowed,) * len(ACTIVITIES), borrowed)
        if objection := self._objection(index, previous, proof, live_at=index):
            raise Mismatch(objection)

    def admit(self, index: int, previous: Sequence[int], inserted: tuple[Words, ...]) -> None:
        """Check moves and waits that come before an instruction, as strictly as a replacement."""
        verdict = insertion(inserted, self.settings.banks.at(index), 1 in self.settings.expert.at(index))
        if isinstance(verdict, Difference):
            raise Mismatch(verdict.description, is_unchecked=verdict.is_unchecked)
        if objection := self._objection(index, previous, verdict, live_at=index):
            raise Mismatch(objection)

    def _objection(
        self, index: int, previous: Sequence[int], proof: Proof, live_at: int | None = None
    ) -> str:
        image, registers = self._image, self.registers
        if proof.clobbered & ~ORDINARY:
            return f"the new code overwrites {register_name(proof.clobbered & ~ORDINARY)}"
        if proof.scratch & FLAT_SCRATCH_SGPRS.mask:
            return (
                "the new code borrows s102 or s103, which needs a wait before the flat scratch base is read"
            )
        start = index + 1 if live_at is None else live_at
        if (
            proof.clobbered
            and registers.reader(start, proof.clobbered, in_every_lane=proof.in_every_lane) is not None
        ):
            for register in _each(proof.clobbered):
                if (
                    reader := registers.reader(start, register, in_every_lane=proof.in_every_lane)
                ) is not None:
                    where = f"{image.name(reader)} at {image.addresses[reader]:#x}"
                    return f"the new code overwrites {register_name(register)}, which {where} may read"
        for kind, written in enumerate(proof.unguarded):
            if written and (user := registers.user(list(previous), written, kind)) is not None:
                culprit = next(r for r in _each(written) if registers.user([user], r, kind) == user)
                where = f"{image.name(user)} at {image.addresses[user]:#x}"
                activity, name = ACTIVITIES[kind], register_name(culprit)
                verb = "uses" if activity.is_writing and not proof.clobbered & culprit else "overwrites"
                return f"the new code {verb} {name}, which {activity.description} ({where})"
        self.scratch[index] |= proof.scratch
        return ""


def _split_may_go_on(sources: int, following: Sequence[Words], length: int) -> bool:
    """A split may store the same thing twice, or end by restoring an address that nothing reads again."""
    done = [decoded(words) for words in following[:length]]
    if sum(instruction.opcode.unit == Unit.DS for instruction, _ in done) < 2:
        return True
    if not any(each.opcode.unit == Unit.VALU and effect.vector_writes & sources for each, effect in done):
        return False
    rest = (decoded(words)[0] for words in following[length:])
    work = (each.name for each in rest if not IS_FILLER[each.opcode.id] and each.name != "s_set_vgpr_msb")
    return next(work, None) == "v_subrev_nc_u32"


def _each(registers: int) -> Iterator[int]:
    return (1 << bit for bit in range(registers.bit_length()) if registers >> bit & 1)
