"""Reads the gap in the new code before the counterpart of an original instruction.

Invariant: a gap holds only waits, padding, jumps and moves. What its jumps overwrite is checked here. Its
moves are checked only on request, since they may yet turn out to be the start of a replacement.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, count, takewhile
from typing import NamedTuple

from hotswap.isa import opcode_mask
from hotswap.isa.hardware import V_NOP
from hotswap.verifier.additions import harmless_additions
from hotswap.verifier.fitness.fences import widened
from hotswap.verifier.reading.control import Control
from hotswap.verifier.replacements.equivalence import Words
from hotswap.verifier.replacements.sites import Sites
from hotswap.verifier.replacements.unforeseen import IS_FILLER

IS_MOVE = opcode_mask("[sv]_(mov_b(32|64)|readlane_b32)")
ENTRY_PREFETCH = (0xEE174000, 0x00040000, 0)  # only a hint, which may open a kernel
VA_VDST = 0xF000  # in s_wait_alu
MOST_SKIPPED = 4096


class Gap(NamedTuple):
    members: list[int]  # in the order in which they run, less the jumps
    end: int  # the first instruction after the gap
    ends_in_copy: (
        bool  # whether that is the original instruction, at most with a wider scope or a lower count
    )


class Gaps:
    def __init__(self, old: Control, new: Control, sites: Sites, new_steps: set[int]) -> None:
        self._old, self._new, self._new_control = old.image, new.image, new
        self._sites, self._new_steps = sites, new_steps
        self._harmless = harmless_additions(new)
        landings = (old.land(entry, ()).target for entry in old.kernels)
        starts = {index for index in landings if index is not None}
        # The original's own opening prefetch is matched with the first of two.
        self._kernel_starts = starts | {i + 1 for i in starts if self._old.words(i) == ENTRY_PREFETCH}

    def read(self, old: int, new: int, previous: Sequence[int]) -> Gap:
        """From `new` on, for the original instruction `old`, which is reached from `previous`."""
        image = self._new
        copy = None if self._old.is_special[old] else self._old.words(old)
        members: list[int] = []
        for _ in range(MOST_SKIPPED):
            words, opcode = image.words(new), image.opcodes[new]
            if new in self._harmless and (words != copy or (new - 1 in members and words == (V_NOP,))):
                members.append(new)
                new += 1
                continue
            if words == copy or words == widened(self._old, old) or self._is_tightened(old, words):
                return Gap(members, new, True)
            is_hint = words == ENTRY_PREFETCH and old in self._kernel_starts
            if not (IS_MOVE[opcode] or IS_FILLER[opcode] or is_hint):
                landing = self._new_control.land(new, self._new_steps)
                if landing.target is None or landing.target == new:
                    break
                if landing.written:
                    self._sites.spare(old, previous, landing.written, landing.written)
                new = landing.target
                continue
            members.append(new)
            new += 1
        return Gap(members, new, False)

    def _is_tightened(self, old: int, words: Words) -> bool:
        """Whether the words are the original's s_wait_alu with a lower count for va_vdst."""
        if self._old.name(old) != "s_wait_alu":
            return False
        before, after = self._old.words(old)[0], words[0]
        return before & ~VA_VDST == after & ~VA_VDST and after & VA_VDST < before & VA_VDST

    def check_moves(self, old: int, gap: Gap, previous: Sequence[int]) -> None:
        image = self._new
        inserted = [index for index in gap.members if index not in self._harmless]
        if any(IS_MOVE[image.opcodes[index]] for index in inserted):
            code = tuple(words for words in map(image.words, inserted) if words != ENTRY_PREFETCH)
            self._sites.admit(old, previous, code)

    def first_nop(self, gap: Gap) -> int | None:
        """The s_nop that may stand for a dropped instruction, which comes before any move."""
        image = self._new
        idle = takewhile(
            lambda index: index in self._harmless or not IS_MOVE[image.opcodes[index]], gap.members
        )
        return next((index for index in idle if image.name(index) == "s_nop"), None)

    def straight_run(self, gap: Gap, taken: list[int]) -> Iterator[Words]:
        """The gap and what follows, each noted in `taken`. Padding is left to the hazard check."""
        for index in chain(gap.members, count(gap.end)):
            if self._new.is_special[index]:
                return
            words = self._new.words(index)
            is_added = index in gap.members and (words == ENTRY_PREFETCH or index in self._harmless)
            if words != (V_NOP,) and not is_added:
                taken.append(index)
                yield words
