"""The tensor data mover: copies of a tile of up to five dimensions between global memory and LDS."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotswap.emulator.semantics.lookup import Action
from hotswap.emulator.semantics.memory.lds_barriers import BARRIER_BYTES, arrive_once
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
_BARRIER_ADDRESS = (_GROUP1 + 32, 16)
# A copy that iterates has these, the first two in elements, in place of a fourth dimension.
_LDS_STEP, _GLOBAL_STEP, _REPEATS = (_GROUP2 + 32, 32), (_GROUP2 + 64, 48), (_GROUP2 + 112, 16)
# First bits by dimension, innermost first. The innermost stride is 1 and has no field.
_EXTENTS = (_GROUP1 + 48, _GROUP1 + 80, _GROUP2, _GROUP2 + 32, _GROUP3 + 48)
_TILE = (_GROUP1 + 112, _GROUP1 + 128, _GROUP1 + 144, _GROUP2 + 112, _GROUP3 + 80)
_STRIDES = (_GROUP1 + 160, _GROUP1 + 208, _GROUP2 + 64, _GROUP3)


class _Descriptor(int):
    def field(self, first: int, size: int) -> int:
        return self >> first & (1 << size) - 1


class _Axis(NamedTuple):
    indices: Addresses
    stride: int
    extent: int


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
        descriptor = _Descriptor(sum(wave.read_scalar(group) << start for group, start in groups))
        is_enabled = descriptor.field(*_COUNT)
        has_elements = is_enabled and descriptor.field(_TILE[0], 16)
        land = copy(wave, _tile(descriptor, is_load)) if has_elements else None
        signals = is_enabled and descriptor.field(*_SIGNALS_BARRIER)
        barriers = [BARRIER_BYTES * descriptor.field(*_BARRIER_ADDRESS)] if signals else []

        def finish() -> None:
            if land:
                land()
            if barriers:
                arrive_once(wave, np.array(barriers, np.uint64))

        wave.later("tensorcnt", finish, barriers)

    return run


def _load(wave: Wave, tile: _Tile) -> Callable[[], None]:
    """A multicast mask changes nothing here: it only merges the requests that several workgroups make."""
    data = np.zeros((len(tile.in_lds), tile.element_size), np.uint8)
    if tile.is_inside.any():
        data[tile.is_inside] = wave.memory.read(tile.in_memory[tile.is_inside], tile.element_size)
    return lambda: wave.lds.write(tile.in_lds, data)


def _store(wave: Wave, tile: _Tile) -> Callable[[], None]:
    def land() -> None:
        if tile.is_inside.any():
            data = wave.lds.read(tile.in_lds[tile.is_inside], tile.element_size)
            wave.memory.write(tile.in_memory[tile.is_inside], data)

    return land


def _tile(descriptor: _Descriptor, is_load: bool) -> _Tile:
    field = descriptor.field
    size, gathers = 1 << field(*_DATA_SIZE), field(*_GATHERS)
    iterates = field(*_ITERATES) and not gathers
    shape = [field(first, 16) for first in _TILE[: 2 if gathers else 3 if iterates else None]]
    passes = np.arange(field(*_REPEATS) + 1 if iterates else 1, dtype=np.uint64)[:, None]
    if size * math.prod(filter(None, shape)) * len(passes) > LARGEST_LDS:
        raise Fault("the descriptor's tile is larger than LDS")
    indices = [np.arange(count, dtype=np.uint64) for count in shape]
    if gathers:
        bits = 32 if field(*_WIDE_INDICES) else 16
        indices[1] = np.array([field(_GROUP2 + bits * row, bits) for row in range(shape[1])], np.uint64)
    strides = [1, *(field(first, 48) for first in _STRIDES)]
    axes = [
        _Axis(index, stride, field(extent, 32))
        for index, stride, extent in zip(indices, strides, _EXTENTS, strict=False)
        if len(index)
    ]

    # These have a row for each pass.
    elements, is_inside = passes * np.uint64(field(*_GLOBAL_STEP)), np.ones((len(passes), 1), np.bool_)
    for axis, origin in zip(axes, _origins(axes, elements), strict=True):
        offsets, fits = axis.indices * np.uint64(axis.stride), origin + axis.indices < axis.extent
        elements = (offsets[:, None] + elements[:, None]).reshape(len(passes), -1)
        is_inside = (fits[:, :, None] & is_inside[:, None]).reshape(len(passes), -1)
    packed = size * (passes * np.uint64(field(*_LDS_STEP)) + np.arange(elements.shape[1], dtype=np.uint64))
    if is_load and field(*_PADS):  # A store ignores the padding fields.
        packed += packed // (8 << field(*_PAD_INTERVAL)) * (4 * field(*_PAD_AMOUNT) + 4)
    in_memory, in_lds = elements * size + field(*_GLOBAL_ADDRESS), packed + field(*_LDS_ADDRESS)
    return _Tile(size, in_memory.ravel(), in_lds.ravel(), is_inside.ravel())


def _origins(axes: list[_Axis], starts: Addresses) -> list[Addresses]:
    """The coordinates at which each pass starts, for its bounds, from its distance in elements."""
    origins = [np.zeros_like(starts) for _ in axes]
    if not starts.any():
        return origins
    if not all(axis.stride for axis in axes):
        raise NotModelled("the emulator does not model a tensor copy that iterates over a stride of zero")
    for number in sorted(range(len(axes)), key=lambda number: -axes[number].stride):
        origins[number], starts = np.divmod(starts, np.uint64(axes[number].stride))
    return origins
