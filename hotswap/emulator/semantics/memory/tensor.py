"""The tensor data mover: copies of a tile of up to five dimensions between global memory and LDS."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotswap.emulator.semantics.lookup import Action
from hotswap.emulator.semantics.memory.transfers import Addresses
from hotswap.emulator.wave import Fault, NotModelled, Wave
from hotswap.isa import Instruction
from hotswap.isa.hardware import LARGEST_LDS

_GROUP_STARTS = (0, 128, 384, 512)  # of the four register groups, in the bits of a whole descriptor
_GROUP1, _GROUP2, _GROUP3 = _GROUP_STARTS[1:]

# Fields, as first bit and size.
_COUNT, _WIDE_INDICES, _GATHERS = (0, 2), (30, 1), (31, 1)
_LDS_ADDRESS, _GLOBAL_ADDRESS = (32, 32), (64, 57)
_DATA_SIZE, _SIGNALS_BARRIER, _ITERATES = (_GROUP1 + 16, 2), (_GROUP1 + 18, 1), (_GROUP1 + 19, 1)
_PADS, _PAD_INTERVAL, _PAD_AMOUNT = (_GROUP1 + 20, 1), (_GROUP1 + 22, 3), (_GROUP1 + 25, 7)
# First bits by dimension, innermost first. The innermost stride is 1 and has no field.
_EXTENTS = (_GROUP1 + 48, _GROUP1 + 80, _GROUP2, _GROUP2 + 32, _GROUP3 + 48)
_TILE = (_GROUP1 + 112, _GROUP1 + 128, _GROUP1 + 144, _GROUP2 + 112, _GROUP3 + 80)
_STRIDES = (_GROUP1 + 160, _GROUP1 + 208, _GROUP2 + 64, _GROUP3)


class _Tile(NamedTuple):
    """An entry for each element."""

    element_size: int
    in_memory: Addresses
    in_lds: Addresses
    is_inside: NDArray[np.bool_]


def prepare(instruction: Instruction) -> Action:
    is_load = instruction.name == "tensor_load_to_lds"
    copy = _load if is_load else _store

    def run(wave: Wave) -> None:
        groups = zip(instruction.operands, _GROUP_STARTS, strict=True)
        if tile := _tile(sum(wave.read_scalar(group) << start for group, start in groups), is_load):
            copy(wave, tile)
        else:
            wave.later("tensorcnt", lambda: None)

    return run


def _load(wave: Wave, tile: _Tile) -> None:
    data = np.zeros((len(tile.in_lds), tile.element_size), np.uint8)
    if tile.is_inside.any():
        data[tile.is_inside] = wave.memory.read(tile.in_memory[tile.is_inside], tile.element_size)
    wave.later("tensorcnt", lambda: wave.lds.write(tile.in_lds, data))


def _store(wave: Wave, tile: _Tile) -> None:
    def finish() -> None:
        if tile.is_inside.any():
            data = wave.lds.read(tile.in_lds[tile.is_inside], tile.element_size)
            wave.memory.write(tile.in_memory[tile.is_inside], data)

    wave.later("tensorcnt", finish)


def _tile(descriptor: int, is_load: bool) -> _Tile | None:
    def field(first: int, size: int) -> int:
        return descriptor >> first & (1 << size) - 1

    if not field(*_COUNT) or not field(_TILE[0], 16):
        return None
    if field(*_SIGNALS_BARRIER) or field(*_ITERATES):
        raise NotModelled("the emulator does not model tensor copies that iterate or signal an LDS barrier")
    size, gathers = 1 << field(*_DATA_SIZE), field(*_GATHERS)
    shape = [field(first, 16) for first in _TILE[: 2 if gathers else None]]
    if size * math.prod(filter(None, shape)) > LARGEST_LDS:
        raise Fault("the descriptor's tile is larger than LDS")
    indices = [np.arange(count, dtype=np.uint64) for count in shape]
    if gathers:
        bits = 32 if field(*_WIDE_INDICES) else 16
        indices[1] = np.array([field(_GROUP2 + bits * row, bits) for row in range(shape[1])], np.uint64)

    elements, is_inside = np.zeros(1, np.uint64), np.ones(1, np.bool_)
    strides = [1, *(field(first, 48) for first in _STRIDES)]
    for index, stride, extent in zip(indices, strides, _EXTENTS, strict=False):
        if len(index):
            elements = (index[:, None] * np.uint64(stride) + elements).ravel()
            is_inside = ((index[:, None] < field(extent, 32)) & is_inside).ravel()
    packed = np.arange(0, size * len(elements), size, dtype=np.uint64)
    if is_load and field(*_PADS):  # A store ignores the padding fields.
        packed += packed // (8 << field(*_PAD_INTERVAL)) * (4 * field(*_PAD_AMOUNT) + 4)
    return _Tile(size, elements * size + field(*_GLOBAL_ADDRESS), packed + field(*_LDS_ADDRESS), is_inside)
