"""Runs a kernel that a runtime has loaded, on the runtime's own argument bytes and memory.

The file supplies only names, descriptors and metadata. Code and data come from the loaded image, so a
loader's mistake shows, and device globals keep their values from one dispatch to the next.
"""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from hotswap.elf import CodeObject
from hotswap.emulator.execution.dispatch import Prepared
from hotswap.emulator.execution.launcher import Run, run_kernel
from hotswap.emulator.memory import AddressSpace, Region
from hotswap.emulator.semantics.memory.transfers import Addresses, Bytes
from hotswap.emulator.wave import SHARED_BASE, Fault
from hotswap.errors import BadInput


class HostMemory(AddressSpace):
    """Allocations at the host's own addresses, which lie below LDS and the emulator's regions."""

    def __init__(self, allocations: Mapping[int, Bytes]) -> None:
        super().__init__()
        self._bases = sorted(allocations)
        self._allocations = [
            Region(f"the allocation at {base:#x}", allocations[base], base) for base in self._bases
        ]
        for base, following in pairwise([*self._bases, SHARED_BASE]):
            if base + len(allocations[base]) > following:
                raise BadInput(f"the allocation at {base:#x} overlaps what is at {following:#x}")

    def image(self, base: int, size: int) -> Region:
        allocation = self._holding(base)
        if allocation is None or base + size > allocation.base + len(allocation.data):
            raise BadInput(f"no allocation holds the image's {size} bytes at {base:#x}")
        return Region("the code object", allocation.data[base - allocation.base :][:size], base)

    def _holding(self, address: int) -> Region | None:
        if number := bisect_right(self._bases, address):
            allocation = self._allocations[number - 1]
            if address < allocation.base + len(allocation.data):
                return allocation
        return None

    def _common_region(self, addresses: Addresses) -> Region | None:
        lowest = int(addresses.min())
        if lowest >= SHARED_BASE:
            return super()._common_region(addresses)
        allocation = self._holding(lowest)
        if allocation is None:
            raise Fault(f"address {lowest:#x} is outside every allocation")
        return allocation if allocation is self._holding(int(addresses.max())) else None


def run_loaded(
    code_object: CodeObject,
    load_base: int,
    descriptor_address: int,
    *,
    grid: Sequence[int],
    block: Sequence[int],
    kernargs: bytes,
    allocations: Mapping[int, Bytes],
    stepping: str,
    lds_bytes: int = 0,
) -> Run:
    """Run the kernel whose descriptor is at an address, as a dispatch packet names it.

    `load_base` is where the object's address 0 lies. `allocations` maps addresses to the bytes there, the
    image among them, and they change in place. The rest is as for `launch`.
    """
    rows = np.flatnonzero(code_object.kernels.descriptors == descriptor_address - load_base)
    if not len(rows):
        raise BadInput(f"no kernel's descriptor is at {descriptor_address:#x}")
    memory = HostMemory(allocations)
    image = memory.image(load_base, max(segment.end for segment in code_object.loads))
    kernel = code_object.kernels.name(int(rows[0]))
    return run_kernel(
        code_object, kernel, grid, block, Prepared(memory, image, kernargs), lds_bytes, stepping
    )
