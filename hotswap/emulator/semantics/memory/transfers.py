"""Moving data between VGPRs and memory, whichever way the addresses are formed."""

import re
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from hotswap.emulator.semantics.lookup import Action
from hotswap.emulator.wave import U8, U32, Memory, NotModelled, Wave, lanes_of
from hotswap.isa import EXEC_LO, Vgpr
from hotswap.isa.hardware import LANES

Lanes = NDArray[np.intp]
Addresses = NDArray[np.uint64]
Bytes = NDArray[np.uint8]
Locate = Callable[[Wave, Lanes], tuple[Memory, Addresses]]

_TYPE = re.compile(r"_([biuf]|bf)(\d+)(?:_|$)")


def active_lanes(wave: Wave) -> Lanes:
    return _lane_numbers(wave.sgprs[EXEC_LO.index])


@lru_cache(maxsize=256)
def _lane_numbers(mask: int) -> Lanes:
    return np.flatnonzero(lanes_of(mask))


def highest(addresses: Addresses) -> int:
    """On so few elements, `max` takes several times as long."""
    return addresses.item(addresses.argmax())


@lru_cache(maxsize=1 << 10)
def data_type(name: str) -> tuple[str, int]:
    """The kind of data that a memory instruction moves, and the bytes for each lane."""
    kind, bits = _TYPE.findall(name)[-1]
    return kind, int(bits) // 8 * (2 if "_pk_" in name else 1)


def read_register(wave: Wave, index: int, lanes: Lanes) -> NDArray[np.uint32]:
    """A word for each lane. The result may be a view."""
    words: NDArray[np.uint32] = wave.vgprs[index]
    return words if len(lanes) == LANES else words[lanes]


def read_registers(wave: Wave, registers: Vgpr, lanes: Lanes) -> Bytes:
    """A copy, with a row of bytes for each lane."""
    rows = wave.vgprs[registers.index : registers.index + registers.count].T.copy()
    return (rows if len(lanes) == LANES else rows.take(lanes, axis=0)).view(U8)


def write_registers(wave: Wave, registers: Vgpr, lanes: Lanes, data: Bytes) -> None:
    words = np.ascontiguousarray(data).view(U32)
    rows = slice(registers.index, registers.index + registers.count)
    wave.vgprs[rows if len(lanes) == LANES else (rows, lanes)] = words.T


def load(name: str, target: Vgpr, locate: Locate) -> Action | None:
    if transposed := re.search(r"_tr(\d+)_", name):
        return _transposing_load(int(transposed[1]), target, locate)
    kind, size = data_type(name)
    shift = 16 if "_hi" in name else 0
    written = np.uint32(0xFFFF << shift if "d16" in name else 0xFFFFFFFF)
    element = np.dtype(f"<{'i' if kind == 'i' else 'u'}{min(size, 4)}")

    def run(wave: Wave) -> None:
        if not len(lanes := active_lanes(wave)):
            return
        memory, addresses = locate(wave, lanes)
        data = memory.read(addresses, size)
        if size >= 4:
            write_registers(wave, target, lanes, data)
        else:
            values = np.ascontiguousarray(data).view(element)[:, 0].astype(np.uint32)
            row = wave.vgprs[target.index]
            row[lanes] = row[lanes] & ~written | values << shift & written

    return run


def store(name: str, source: Vgpr, locate: Locate) -> Action:
    first = 2 if "_hi" in name else 0
    stored = slice(first, first + data_type(name)[1])

    def run(wave: Wave) -> None:
        if len(lanes := active_lanes(wave)):
            memory, addresses = locate(wave, lanes)
            memory.write(addresses, read_registers(wave, source, lanes)[:, stored])

    return run


def _transposing_load(bits: int, target: Vgpr, locate: Locate) -> Action | None:
    """Each lane reads a row of elements, and receives one element of the rows of several lanes."""
    count = 32 * target.count // bits
    lane, element = np.ogrid[:LANES, :count]
    if bits == 16:
        source_lane = lane & 24 | element
    elif bits == 8:
        source_lane = lane & 16 | lane >> 1 & 4 | element << 1 & 8 | element & 3
    elif bits == 4:
        source_lane = lane >> 1 & 8 | element << 1 & 16 | element & 7
    else:
        return None

    def run(wave: Wave) -> None:
        if not len(lanes := active_lanes(wave)):
            return
        if len(lanes) < LANES:
            raise NotModelled("a transposing load with some lanes inactive")
        memory, addresses = locate(wave, lanes)
        rows = np.unpackbits(memory.read(addresses, 4 * target.count), axis=1, bitorder="little")
        moved = rows.reshape(LANES, count, bits)[source_lane, lane % count].reshape(LANES, -1)
        write_registers(wave, target, lanes, np.packbits(moved, axis=1, bitorder="little"))

    return run
