"""How global, flat, scratch and buffer instructions form their addresses."""

import numpy as np
from numpy.typing import NDArray

from hotswap.emulator.semantics.memory.transfers import (
    Addresses,
    Bytes,
    Lanes,
    Locate,
    data_type,
    read_register,
    read_registers,
)
from hotswap.emulator.wave import (
    I32,
    I64,
    SCRATCH_LANE_SHIFT,
    SHARED_BASE,
    SRC_FLAT_SCRATCH_BASE_LO,
    SRC_SHARED_BASE,
    U64,
    WORD,
    Memory,
    NotModelled,
    Wave,
)
from hotswap.isa import NULL, Format, Instruction, Operand, Vgpr

ADDRESS_MASK = (1 << 64) - 1


class Buffer:
    """Memory by offset into a buffer. Words past its end read as zero, and writes to them are dropped."""

    def __init__(
        self, wave: Wave, descriptor: Operand, *, is_indexed: bool = False, is_scalar: bool = False
    ) -> None:
        fields = wave.read_scalar(descriptor, 4)
        self._memory = wave.memory
        self._base, self._size = np.uint64(fields & (1 << 57) - 1), fields >> 57 & (1 << 45) - 1
        stride, is_swizzled = fields >> 108 & 0x3FFF, fields >> 124 & 1
        if is_scalar and stride:  # To a scalar load, the descriptor counts records and not bytes.
            self._size *= stride
        if stride and (is_indexed or is_swizzled):
            raise NotModelled("the emulator does not model structured or swizzled buffers")

    def read(self, addresses: Addresses, size: int) -> Bytes:
        data = np.zeros((len(addresses), size), np.uint8)
        for rows, start, end in self._parts(addresses, size):
            data[rows, start:end] = self._memory.read(self._base + addresses[rows] + start, end - start)
        return data

    def write(self, addresses: Addresses, data: Bytes) -> None:
        for rows, start, end in self._parts(addresses, data.shape[1]):
            self._memory.write(self._base + addresses[rows] + start, data[rows, start:end])

    def _parts(self, offsets: Addresses, size: int) -> list[tuple[NDArray[np.bool_], int, int]]:
        """The rows and byte ranges that lie inside."""
        is_split = ((offsets < self._size) & (offsets + size > self._size)).any()
        step = min(size, 4) if is_split else size
        parts = [(offsets + (at + step) <= self._size, at, at + step) for at in range(0, size, step)]
        return [part for part in parts if part[0].any()]


class _Flat:
    """Global memory, with LDS showing through its aperture."""

    def __init__(self, wave: Wave) -> None:
        self._wave = wave

    def read(self, addresses: Addresses, size: int) -> Bytes:
        data = np.empty((len(addresses), size), np.uint8)
        for rows, memory, own in self._parts(addresses):
            data[rows] = memory.read(own[rows], size)
        return data

    def write(self, addresses: Addresses, data: Bytes) -> None:
        for rows, memory, own in self._parts(addresses):
            memory.write(own[rows], data[rows])

    def _parts(self, addresses: Addresses) -> list[tuple[NDArray[np.bool_], Memory, Addresses]]:
        wave = self._wave
        is_shared = addresses >> 32 == wave.special_sources.get(SRC_SHARED_BASE, SHARED_BASE) >> 32
        in_lds: Addresses = addresses & np.uint64(WORD)
        parts = [(is_shared, wave.lds, in_lds), (~is_shared, wave.memory, addresses)]
        return [part for part in parts if part[0].any()]


def locator(instruction: Instruction) -> Locate:
    format = instruction.opcode.format
    if format is Format.BUFFER:
        return _buffer_locator(instruction)
    offset, base = instruction.modifier("offset"), instruction["saddr"]
    scale = data_type(instruction.name)[1] if instruction.modifier("scale_offset") else 1
    is_by_lane = "addtid" in instruction.name
    vector = NULL if is_by_lane else instruction["vaddr"]
    is_scratch, is_flat = format is Format.SCRATCH, format is Format.FLAT

    def locate(wave: Wave, lanes: Lanes) -> tuple[Memory, Addresses]:
        if is_by_lane:
            own = 4 * lanes
        elif not isinstance(vector, Vgpr):
            own = 0 * lanes
        elif vector.count == 2:
            own = read_registers(wave, vector, lanes).view(U64)[:, 0]
        else:
            own = read_register(wave, vector.index, lanes).view(I32).astype(I64) * scale
        addresses = own.astype(U64, copy=False)  # Each of those is a fresh array.
        if shared := wave.read_scalar(base) + offset & ADDRESS_MASK:
            addresses += np.uint64(shared)
        if is_scratch:
            scratch = np.uint64(wave.special_sources.get(SRC_FLAT_SCRATCH_BASE_LO, 0))
            addresses = (addresses & WORD) + (lanes.astype(np.uint64) << SCRATCH_LANE_SHIFT) + scratch
        return _Flat(wave) if is_flat else wave.memory, addresses

    return locate


def _buffer_locator(instruction: Instruction) -> Locate:
    offset, is_indexed = instruction.modifier("offset"), bool(instruction.modifier("idxen"))
    vector = instruction["vaddr"] if instruction.modifier("offen") else NULL

    def locate(wave: Wave, lanes: Lanes) -> tuple[Memory, Addresses]:
        shared = wave.read_scalar(instruction["soffset"]) + offset
        offsets = np.full(len(lanes), shared & ADDRESS_MASK, np.uint64)
        if isinstance(vector, Vgpr):
            offsets += wave.vgprs[vector.index + is_indexed][lanes]
        return Buffer(wave, instruction["srsrc"], is_indexed=is_indexed), offsets

    return locate
