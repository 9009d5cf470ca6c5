"""The VGPR bank modes, and the scheduling modes, under which each instruction can run."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np

from hotswap.isa import Effects, opcode_mask
from hotswap.isa.hardware import HW_REG_WAVE_MODE, HW_REG_WAVE_SCHED_MODE, VGPR_BANK
from hotswap.verifier.reading.control import Control
from hotswap.verifier.reading.image import decoded

Values = frozenset[int]
ZERO: Values = frozenset({0})
ONLY: list[Values] = [frozenset({mode}) for mode in range(256)]  # shared, so that each is hashed once
# Stands for a mode that could be anything: each role in each bank, both alike and unlike the other roles.
ANY_BANKS: Values = frozenset({0x00, 0x55, 0xAA, 0xFF, 0x1B, 0x6C, 0xB1, 0xC6})


def register_field(word: int) -> tuple[int, int]:
    """The hardware register that an s_setreg names, and the mask of its field."""
    return word & 0x3F, (1 << (word >> 11 & 0x1F) + 1) - 1 << (word >> 6 & 0x1F)


@lru_cache(maxsize=1 << 16)
def _effects_under(words: tuple[int, ...], modes: Values) -> Effects:
    total, *others = (decoded(words, mode)[1] for mode in modes)
    for other in others:
        joined = (mine | theirs for mine, theirs in zip(total, other, strict=True))
        total = Effects(*joined)._replace(vector_kills=total.vector_kills & other.vector_kills)
    return total


class Setting:
    """A piece of wave state that starts as 0 and that some instructions overwrite."""

    def __init__(self, control: Control, writers: str, written: Callable[[int], Values | None]) -> None:
        self._control, image = control, control.image
        suspects = opcode_mask(writers).take(image.code.opcodes) & np.frombuffer(control.visited, np.bool_)
        found = ((index, written(index)) for index in np.flatnonzero(suspects).tolist())
        self._written = {index: values for index, values in found if values is not None}
        self._writers = [-1, *self._written]  # in order
        self._entering: dict[int, Values] = {}
        self.is_constant = all(values == ZERO for values in self._written.values())
        stack = [] if self.is_constant else [(start, ZERO) for start in control.starts]
        while stack:
            node, values = stack.pop()
            known = self._entering.get(node, frozenset())
            if not values <= known:
                self._entering[node] = values = values | known
                if node < len(image):
                    values = self._last_written(node, control.block_end(node)) or values
                stack += [(successor, values) for successor in control.successors(node)]

    def at(self, index: int) -> Values:
        if self.is_constant:
            return ZERO
        start = self._control.block_start(index)
        return self._last_written(start, index) or self._entering.get(start, ZERO)

    def _last_written(self, start: int, end: int) -> Values | None:
        writer = self._writers[bisect_left(self._writers, end) - 1]
        return self._written[writer] if writer >= start else None


class Settings:
    def __init__(self, control: Control) -> None:
        self._image = control.image
        self._has_one_bank = cache(self._uses_one_bank)
        self.banks = Setting(control, "s_set_vgpr_msb|s_setreg.*|UNKNOWN", self._banks_written)
        self.expert = Setting(control, "s_setreg.*", self._expert_written)
        self._effects: dict[int, Effects] = {}

    def effects(self, index: int) -> Effects:
        """What the instruction may read and write, and what it surely kills, over all its bank modes."""
        if index not in self._effects:
            self._effects[index] = _effects_under(self._image.words(index), self.banks.at(index))
        return self._effects[index]

    def _banks_written(self, index: int) -> Values | None:
        name, words = self._image.name(index), self._image.words(index)
        if name == "s_set_vgpr_msb":
            return ONLY[words[0] & 0xFF]
        register, field = register_field(words[0])
        if name == "UNKNOWN":
            return ANY_BANKS
        if register != HW_REG_WAVE_MODE:
            return None
        if name == "s_setreg_imm32_b32":
            dst, sources = words[1] >> 12 & 3, words[1] >> 14 & 0x3F
            return frozenset({dst << 6 | sources})
        is_harmless = not field & 0xFF000 and self._has_one_bank(self._image.function_span(index))
        return None if is_harmless else ANY_BANKS

    def _uses_one_bank(self, function: range) -> bool:
        """A kernel's allocation shows it. Any other function shows it by selecting no bank."""
        image = self._image
        if own := image.allocations(function.start):
            return max(own) <= VGPR_BANK
        return not any(image.name(i) == "s_set_vgpr_msb" and image.words(i)[0] & 0xFF for i in function)

    def _expert_written(self, index: int) -> Values | None:
        words = self._image.words(index)
        register, field = register_field(words[0])
        if register != HW_REG_WAVE_SCHED_MODE or not field & 3:
            return None
        is_cleared = len(words) == 2 and field & 3 == 3 and not words[1] & 3
        return ZERO if is_cleared else frozenset({1})
