"""Checks A0's distance after every matrix instruction, and its completion wait, one path at a time."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from hotswap.isa import FINISHES_LATE, UNITS, Unit, Vgpr, opcode_mask, slots_after
from hotswap.verifier.reading.control import Control
from hotswap.verifier.reading.image import decoded
from hotswap.verifier.reading.modes import Settings, Values
from hotswap.verifier.verdict import Failure, failure_at

IS_MATRIX = UNITS == Unit.MATRIX
IS_VECTOR = IS_MATRIX | (UNITS == Unit.VALU)
IS_RELATIVE = opcode_mask("v_(mov|swap)rel.*")
LONGEST_CHAIN = 100_000


def missed_hazards(control: Control) -> Iterator[Failure]:
    image = control.image
    producers = np.flatnonzero(
        IS_MATRIX[image.code.opcodes] & np.frombuffer(control.visited, np.bool_)
    ).tolist()
    if producers:
        walker = _Walker(control)
        for producer in producers:
            if reason := walker.too_close(producer) or walker.missing_wait(producer):
                yield failure_at(image, producer, reason)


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
    def __init__(self, control: Control) -> None:
        self._control, self._image, self._settings = control, control.image, Settings(control)
        stops = IS_VECTOR[self._image.code.opcodes] | np.frombuffer(self._image.is_special, np.bool_)
        self._stops = stops.tobytes()
        self._unknown = {
            *control.returns,
            *(call for call, callee in control.callees.items() if callee is None),
        }

    def too_close(self, producer: int) -> str | None:
        image, settings = self._image, self._settings
        before_valu, before_matrix = slots_after(image.instruction(producer))
        result, inputs = settings.effects(producer).vector_writes, settings.effects(producer).vector_reads
        stack, seen = [(producer + 1, 0)], set[tuple[int, int]]()
        while stack:
            index, slots = stack.pop()
            while slots < before_matrix:
                index = self._stops.find(1, index)
                if image.is_special[index]:
                    if index in self._unknown:
                        return f"only {slots} of {before_matrix} slots lie before {self._where(index)}"
                    fresh = {
                        (target, slots) for target in self._control.edges[index] if target < len(image)
                    } - seen
                    seen |= fresh
                    stack += fresh
                    break
                opcode = image.opcodes[index]
                if IS_MATRIX[opcode]:
                    needed, clash = (
                        before_matrix,
                        _factors(image.words(index), settings.banks.at(index)) & result,
                    )
                else:
                    effects = settings.effects(index)
                    clash = effects.vector_reads & result | effects.vector_writes & (result | inputs)
                    needed, clash = before_valu, clash or IS_RELATIVE[opcode]
                if clash and slots < needed:
                    return f"only {slots} of {needed} slots lie before the dependent {self._where(index)}"
                index, slots = index + 1, slots + 1
        return None

    def missing_wait(self, producer: int) -> str | None:
        image, index = self._image, producer + 1
        if not FINISHES_LATE[image.opcodes[producer]]:
            return None
        result = self._settings.effects(producer).vector_writes
        for _ in range(LONGEST_CHAIN):
            name = image.name(index)
            if name == "s_wait_alu" and not image.words(index)[0] & 0xF000:
                return None
            is_independent = (
                FINISHES_LATE[image.opcodes[index]]
                and not self._settings.effects(index).vector_reads & result
            )
            if index in self._control.glue and (onward := self._control.edges.get(index, [index + 1])):
                index = onward[0]
            elif is_independent or name in ("s_wait_xcnt", "s_set_vgpr_msb"):
                index += 1
            else:
                break
        return f"it finishes late on A0, and {self._where(index)} comes before any wait for va_vdst"

    def _where(self, index: int) -> str:
        return f"{self._image.name(index)} at {self._image.addresses[index]:#x}"
