"""Global memory and scratch memory for a launch. An access outside what exists is a fault."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from hotswap.emulator.semantics.memory.transfers import Addresses, Bytes, highest
from hotswap.emulator.wave import I64, POISON, SCRATCH_LANE_SHIFT, SHARED_BASE, U8, Fault
from hotswap.errors import BadInput
from hotswap.isa.hardware import LANES

# Each region lies in the middle of a slot of its own, so that no 32-bit offset leads from one to another.
_SLOT_SHIFT = 36
_SLOT_MASK = (1 << SCRATCH_LANE_SHIFT - _SLOT_SHIFT) - 1
_MIDDLE = 1 << _SLOT_SHIFT - 1
_FIRST_SLOT = (SHARED_BASE >> _SLOT_SHIFT) + 1


def poisoned(size: int) -> Bytes:
    return np.full(-(-size // 4), POISON, np.uint32).view(np.uint8)[:size]


class _Items(dict[int, NDArray[Any]]):
    """By size, the item of that many bytes at every offset. NumPy gathers items much faster than rows."""

    def __init__(self, data: Bytes) -> None:
        self._data = data

    def __missing__(self, size: int) -> NDArray[Any]:
        rows = sliding_window_view(self._data, size, writeable=self._data.flags.writeable)
        items = self[size] = rows.view(f"V{size}")[:, 0]
        return items


class Region:
    """Bytes at consecutive addresses."""

    def __init__(self, name: str, data: Bytes, base: int = 0) -> None:
        self.name, self.data, self.base = name, data, base
        self._base = np.array(base, np.uint64)
        self._items = _Items(data)

    def read(self, addresses: Addresses, size: int) -> Bytes:
        offsets = self._offsets(addresses, size, "read")
        rows: Bytes = self._items[size][offsets.view(I64)][:, None].view(U8)
        return rows

    def write(self, addresses: Addresses, data: Bytes) -> None:
        offsets = self._offsets(addresses, data.shape[1], "write")
        if not self.data.flags.writeable:
            raise Fault(f"a write to {self.name}, which is read-only")
        items = self._items[data.shape[1]]
        items[offsets.view(I64)] = np.ascontiguousarray(data).view(items.dtype)[:, 0]

    def _offsets(self, addresses: Addresses, size: int, access: str) -> Addresses:
        offsets = addresses - self._base if self.base else addresses
        if offsets.item(offsets.argmax()) + size > len(self.data):
            raise self._overrun(offsets, size, len(self.data), access)
        return offsets

    def _overrun(self, offsets: Addresses, size: int, limit: int, access: str) -> Fault:
        offset = offsets.view(np.int64)[offsets.argmax()]
        return Fault(f"a {size}-byte {access} at offset {offset} of {self.name}, which has {limit} bytes")


class Scratch(Region):
    """The private memory of one wave: an equal share for each lane."""

    def _offsets(self, addresses: Addresses, size: int, access: str) -> Addresses:
        lanes, share = addresses >> SCRATCH_LANE_SHIFT & LANES - 1, len(self.data) // LANES
        offsets = (addresses - (lanes << SCRATCH_LANE_SHIFT) - self.base).astype(np.uint64)
        if highest(offsets) + size > share:
            raise self._overrun(offsets, size, share, access)
        return (offsets + lanes * share).astype(np.uint64)


class AddressSpace:
    def __init__(self) -> None:
        self._regions: dict[int, Region] = {}

    def add(self, name: str, data: Bytes, kind: type[Region] = Region) -> Region:
        slot = _FIRST_SLOT + len(self._regions)
        if slot > _SLOT_MASK or len(data) > _MIDDLE:
            raise BadInput(f"{name} does not fit in the emulator's address space")
        region = self._regions[slot] = kind(name, data, slot << _SLOT_SHIFT | _MIDDLE)
        return region

    def read(self, addresses: Addresses, size: int) -> Bytes:
        if region := self._common_region(addresses):
            return region.read(addresses, size)
        return np.concatenate([self.read(address, size) for address in addresses[:, None]])

    def write(self, addresses: Addresses, data: Bytes) -> None:
        if region := self._common_region(addresses):
            region.write(addresses, data)
        else:
            for address, row in zip(addresses[:, None], data[:, None], strict=True):
                self.write(address, row)

    def _common_region(self, addresses: Addresses) -> Region | None:
        lowest = addresses.item(addresses.argmin())
        region = self._regions.get(lowest >> _SLOT_SHIFT & _SLOT_MASK)
        if region is None:
            raise Fault(f"address {lowest:#x} is outside every array")
        is_shared = lowest >> _SLOT_SHIFT == highest(addresses) >> _SLOT_SHIFT or (
            isinstance(region, Scratch) and not ((addresses ^ lowest) >> _SLOT_SHIFT & _SLOT_MASK).any()
        )
        return region if is_shared else None
