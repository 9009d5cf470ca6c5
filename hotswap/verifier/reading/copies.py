"""The places in which half of an address can be kept, and the instructions that only move it between them."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotswap.isa import Sgpr, opcode_mask, scalar_effects
from hotswap.verifier.reading.image import Image, decoded


class Lane(NamedTuple):
    """Where a compiler spills an SGPR."""

    register: object
    lane: object


Place = int | Lane  # an SGPR by its number, or a lane


def halves(pair: object) -> tuple[int, ...]:
    return tuple(range(pair.index, pair.index + pair.count)) if isinstance(pair, Sgpr) else ()


class Copies:
    def __init__(self, image: Image) -> None:
        self._image = image
        self._stops: dict[int, bytes] = {}

    def moves(self, index: int) -> list[tuple[Place, Place]]:
        """Each source that the instruction copies, or may choose, with its destination."""
        name, operands = self._image.name(index), self._image.instruction(index).operands
        if name in ("s_mov_b32", "s_mov_b64", "s_cselect_b32", "s_cselect_b64"):
            targets = halves(operands[0])
            return [move for source in operands[1:] for move in zip(halves(source), targets, strict=False)]
        if name == "v_writelane_b32":
            return [(source, Lane(operands[0], operands[2])) for source in halves(operands[1])]
        if name == "v_readlane_b32":
            return [(Lane(operands[1], operands[2]), target) for target in halves(operands[0])]
        return []

    def reads(self, index: int, place: Place) -> bool:
        return isinstance(place, int) and bool(decoded(self._image.words(index))[1].scalar_reads >> place & 1)

    def writes(self, index: int, place: Place) -> bool:
        instruction, effects = decoded(self._image.words(index))
        if isinstance(place, int):
            return bool(effects.scalar_writes >> place & 1)
        return instruction.name == "v_writelane_b32" and place == instruction.operands[0:3:2]

    def stops(self, place: Place) -> bytes:
        """A byte for each instruction: whether it is special, or may name the place."""
        if isinstance(place, Lane):
            return self._lane_stops
        if place not in self._stops:
            is_named = self._named[:, place // 64] & np.uint64(1 << place % 64) != 0
            self._stops[place] = (is_named | np.frombuffer(self._image.is_special, np.bool_)).tobytes()
        return self._stops[place]

    @cached_property
    def lanes_read(self) -> set[Place]:
        readers = np.flatnonzero(opcode_mask("v_readlane_b32")[self._image.code.opcodes])
        return {source for index in readers.tolist() for source, _ in self.moves(index)}

    @cached_property
    def _lane_stops(self) -> bytes:
        is_lane = opcode_mask("v_(read|write)lane_b32")[self._image.code.opcodes]
        return bytes((is_lane | np.frombuffer(self._image.is_special, np.bool_)).tobytes())

    @cached_property
    def _named(self) -> NDArray[np.uint64]:
        named: NDArray[np.uint64] = np.bitwise_or(
            *scalar_effects(self._image.code, np.arange(len(self._image)))
        )
        return named
