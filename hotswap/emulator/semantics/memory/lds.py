"""DS instructions: accesses to LDS, and exchanges between lanes."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from hotswap.emulator.semantics.lookup import Action
from hotswap.emulator.semantics.memory import lds_barriers
from hotswap.emulator.semantics.memory.atomics import atomic
from hotswap.emulator.semantics.memory.transfers import (
    Addresses,
    Bytes,
    Lanes,
    Locate,
    active_lanes,
    data_type,
    highest,
    load,
    read_register,
    read_registers,
    store,
    write_registers,
)
from hotswap.emulator.wave import U64, Wave, do_nothing
from hotswap.isa import M0, Instruction
from hotswap.isa.hardware import LANES, LARGEST_LDS

_ADDTID_ADDRESS = 0xFFFFF
_MASKED_ADDRESS = 0x7FFFFFFF
_FIRST_MASKED, _MASKED_COUNT = np.array(_MASKED_ADDRESS, U64), np.array(LARGEST_LDS, U64)
_LANE = np.arange(LANES)


def prepare(instruction: Instruction) -> Action | None:
    name = instruction.name
    if name == "ds_nop":
        return do_nothing
    if "_barrier_arrive_" in name:
        return lds_barriers.prepare(instruction, _locator(instruction))
    if "2addr" in name:
        return _two_addresses(instruction)
    if "permute" in name:
        return _permute(instruction)
    if name == "ds_swizzle_b32":
        return _swizzle(instruction)
    if name.startswith("ds_load_"):
        return load(name, instruction.vgpr("vdst"), _locator(instruction))
    if name.startswith("ds_store_"):
        return store(name, instruction.vgpr("data0"), _locator(instruction))
    if "data0" not in instruction:
        return None
    sources = [instruction.vgpr(field) for field in ("data0", "data1") if field in instruction]
    target = instruction.vgpr("vdst") if "vdst" in instruction else None
    return atomic(name, target, sources, _locator(instruction))


def is_masked(addresses: Addresses) -> NDArray[np.bool_]:
    """The hardware drops a write outside LDS, and Triton masks lanes by giving them one such address."""
    masked: NDArray[np.bool_] = addresses - _FIRST_MASKED < _MASKED_COUNT  # A lower address wraps around.
    return masked


def may_be_masked(addresses: Addresses) -> bool:
    """A quick test that spares most accesses `is_masked`."""
    return len(addresses) > 0 and highest(addresses) >= _MASKED_ADDRESS


def _pair_offsets(instruction: Instruction) -> tuple[int, int]:
    """The byte offsets of a two-address instruction."""
    unit = data_type(instruction.name)[1] * (64 if "stride64" in instruction.name else 1)
    return unit * instruction.modifier("offset0"), unit * instruction.modifier("offset1")


def _addresses(wave: Wave, register: int, lanes: Lanes, offset: int) -> Addresses:
    words = read_register(wave, register, lanes)
    return (words + _as_word(offset) if offset else words).astype(U64)


@lru_cache(maxsize=1 << 10)
def _as_word(offset: int) -> NDArray[np.uint32]:
    """NumPy adds an array much faster than a scalar."""
    return np.array(offset, np.uint32)


def _locator(instruction: Instruction) -> Locate:
    offset = instruction.modifier("offset")
    if "addr" not in instruction:
        return lambda wave, lanes: (
            wave.lds,
            ((wave.sgprs[M0.index] + 4 * lanes & _ADDTID_ADDRESS) + offset).astype(np.uint64),
        )
    register = instruction.vgpr("addr").index
    if not offset:
        return lambda wave, lanes: (wave.lds, read_register(wave, register, lanes).astype(U64))
    word = _as_word(offset)
    return lambda wave, lanes: (wave.lds, (read_register(wave, register, lanes) + word).astype(U64))


def _two_addresses(instruction: Instruction) -> Action:
    register, size = instruction.vgpr("addr").index, data_type(instruction.name)[1]
    offsets = _pair_offsets(instruction)
    sources = [instruction.vgpr(field) for field in ("data0", "data1") if field in instruction]
    target = instruction.vgpr("vdst") if "vdst" in instruction else None

    def run(wave: Wave) -> None:
        if not len(lanes := active_lanes(wave)):
            return
        old = []
        for half, offset in enumerate(offsets):
            addresses = _addresses(wave, register, lanes, offset)
            if not sources:
                old.append(wave.lds.read(addresses, size))
            elif target:
                old.append(_exchange(wave, addresses, read_registers(wave, sources[half], lanes)))
            else:
                wave.lds.write(addresses, read_registers(wave, sources[half], lanes))
        if target:
            write_registers(wave, target, lanes, np.concatenate(old, axis=1))

    return run


def _exchange(wave: Wave, addresses: Addresses, data: Bytes) -> Bytes:
    """Lanes take turns, so each gets what the one before it left at the same address."""
    old = np.empty_like(data)
    for lane in range(len(addresses)):
        turn = slice(lane, lane + 1)
        old[turn] = wave.lds.read(addresses[turn], data.shape[1])
        wave.lds.write(addresses[turn], data[turn])
    return old


def _permute(instruction: Instruction) -> Action:
    target, address, source = (instruction.vgpr(field).index for field in ("vdst", "addr", "data0"))
    offset, name = instruction.modifier("offset"), instruction.name

    def run(wave: Wave) -> None:
        lanes = active_lanes(wave)
        others = _addresses(wave, address, lanes, offset) // 4 % LANES
        data = wave.vgprs[source] if "_fi_" in name else np.where(wave.active, wave.vgprs[source], 0)
        if "bpermute" in name:
            wave.vgprs[target, lanes] = data[others]
        else:
            received = np.zeros(LANES, np.uint32)
            received[others] = data[lanes]
            wave.vgprs[target, lanes] = received[lanes]

    return run


def _swizzle(instruction: Instruction) -> Action | None:
    pattern = instruction.modifier("offset")
    kept = pattern & 31
    if pattern >= 0xE000:
        return None
    if pattern >= 0xC000:
        rotation = (pattern >> 5 & 31) * (-1 if pattern & 0x400 else 1)
        others = _LANE & kept | _LANE + rotation & ~kept & 31
    elif pattern >= 0x8000:
        others = _LANE & ~3 | pattern >> 2 * (_LANE & 3) & 3
    else:
        others = (_LANE & kept | pattern >> 5 & 31) ^ pattern >> 10 & 31
    target, source = instruction.vgpr("vdst").index, instruction.vgpr("addr").index

    def run(wave: Wave) -> None:
        lanes = active_lanes(wave)
        wave.vgprs[target, lanes] = np.where(wave.active, wave.vgprs[source], 0)[others[lanes]]

    return run
