"""Checks A0's distance after every matrix instruction, on every path."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import zip_longest

import numpy as np

from hotswap.isa import UNITS, Unit, Vgpr, opcode_mask, slots_after
from hotswap.isa.hazards import IS_SLOT, NOTHING, Use
from hotswap.verifier.fitness.spread import spread
from hotswap.verifier.reading.control import Control
from hotswap.verifier.reading.image import decoded
from hotswap.verifier.reading.modes import Settings, Values
from hotswap.verifier.verdict import Failure, failure_at

IS_MATRIX = UNITS == Unit.MATRIX
IS_RELATIVE = opcode_mask("v_(mov|swap)rel.*")

# For each coming slot, the VGPRs of the producers that a matrix instruction in it would be too close to.
# Any other instruction may come one slot sooner.
Running = tuple[Use, ...]


def matrix_instructions(control: Control) -> list[int]:
    is_reached = np.frombuffer(control.visited, np.bool_)
    indices: list[int] = np.flatnonzero(IS_MATRIX[control.image.code.opcodes] & is_reached).tolist()
    return indices


def missed_hazards(control: Control, settings: Settings, producers: list[int]) -> Iterator[Failure]:
    walker = _Walker(control, settings)
    for producer in producers:
        if reason := walker.too_close(producer):
            yield failure_at(control.image, producer, reason)
    yield from walker.past_branches()


def _joined(one: Running, other: Running) -> Running:
    return tuple(mine.joined(theirs) for mine, theirs in zip_longest(one, other, fillvalue=NOTHING))


@lru_cache(maxsize=1 << 14)
def _slots_after(words: tuple[int, ...]) -> tuple[int, int]:
    return slots_after(decoded(words)[0])


@lru_cache(maxsize=1 << 14)
def _factors(words: tuple[int, ...], modes: Values) -> int:
    """What a matrix instruction reads, other than the accumulator."""
    registers = 0
    for mode in modes:
        wmma = decoded(words, mode)[0]
        accumulator = "vdst" if wmma.name.startswith("v_swmmac") else "src2"
        for spec, operand in zip(wmma.opcode.operands, wmma.operands, strict=True):
            if isinstance(operand, Vgpr) and spec.read and spec.name != accumulator:
                registers |= operand.mask
    return registers


class _Walker:
    def __init__(self, control: Control, settings: Settings) -> None:
        self._control, self._image, self._settings = control, control.image, settings
        self._is_matrix = self._image.flags(IS_MATRIX)
        self._factors: dict[int, int] = {}  # by index
        stops = IS_SLOT[self._image.code.opcodes] | np.frombuffer(self._image.is_special, np.bool_)
        self._stops = stops.tobytes()
        self._escapes: list[tuple[int, Running]] = []
        self._unknown = {
            *control.returns,
            *(call for call, callee in control.callees.items() if callee is None),
        }

    def too_close(self, producer: int) -> str | None:
        """Up to the next special instruction. What is left of the distance there is for `past_branches`."""
        image, effects = self._image, self._settings.effects(producer)
        before_valu, before_matrix = _slots_after(image.words(producer))
        held, index = Use(effects.vector_reads, effects.vector_writes), producer
        for slots in range(before_matrix):
            index = self._stops.find(1, index + 1)
            if index in self._unknown:
                return f"only {slots} of {before_matrix} slots lie before {self._where(index)}"
            if image.is_special[index]:
                self._escapes.append((index, (held,) * (before_matrix - slots)))
                break
            needed = before_matrix if self._is_matrix[index] else before_valu
            if slots < needed and self._depends(index, held):
                return f"only {slots} of {needed} slots lie before the dependent {self._where(index)}"
        return None

    def past_branches(self) -> Iterator[Failure]:
        """All producers at once, since any number of them may reach one instruction."""
        image = self._image

        def after(index: int, running: Running) -> Running | None:
            if index in self._unknown:
                return None
            return running if image.is_special[index] else running[1:] or None

        reaching = spread(self._control, self._stops, self._escapes, _joined, after)
        for index, running in sorted(reaching.items()):
            if image.is_special[index]:
                missing = len(running) if index in self._unknown else 0
            else:
                too_soon = running if self._is_matrix[index] else running[1:]
                missing = sum(self._depends(index, held) for held in too_soon)
            if missing:
                reason = (
                    f"on some path too few slots lie between a matrix instruction and this: {missing} more"
                )
                yield failure_at(image, index, reason)

    def _depends(self, index: int, held: Use) -> bool:
        if self._is_matrix[index]:
            if index not in self._factors:
                self._factors[index] = _factors(self._image.words(index), self._settings.banks.at(index))
            return bool(self._factors[index] & held.writes)
        effects = self._settings.effects(index)
        clash = effects.vector_reads & held.writes | effects.vector_writes & (held.writes | held.reads)
        return bool(clash or IS_RELATIVE[self._image.opcodes[index]])

    def _where(self, index: int) -> str:
        return f"{self._image.name(index)} at {self._image.addresses[index]:#x}"
