"""One launch of a kernel: its memory, and the registers that each wave starts with."""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hotswap.elf import CodeObject
from hotswap.emulator.execution import loader
from hotswap.emulator.execution.arguments import Argument, Arguments
from hotswap.emulator.execution.cluster import Clusters, Extents, Place
from hotswap.emulator.memory import AddressSpace, Region, Scratch, poisoned
from hotswap.emulator.wave import (
    FP16_OVFL,
    SHARED_BASE,
    SRC_FLAT_SCRATCH_BASE_HI,
    SRC_FLAT_SCRATCH_BASE_LO,
    SRC_SHARED_BASE,
    SRC_SHARED_LIMIT,
    WORD,
    Wave,
)
from hotswap.errors import BadInput
from hotswap.isa import EXEC_HI, EXEC_LO
from hotswap.isa.hardware import HW_REG_IB_STS2, HW_REG_WAVE_MODE, LANES, LARGEST_LDS

DYNAMIC_STACK_BYTES = 16 << 10
MAX_SCRATCH_BYTES = 1 << 20  # for one lane

_TTMP6, _TTMP7, _TTMP8, _TTMP9 = range(114, 118)
_WAVE_ID_SHIFT, _HAS_GRID_YZ = 25, 1 << 30  # in ttmp8
_WAVE32, _USES_DYNAMIC_STACK = 1 << 10, 1 << 11  # in the descriptor's properties
_MAX_USER_SGPRS = 32
_KERNARG_GRANULE = 64  # compilers widen loads of the last arguments


class Prepared(NamedTuple):
    """What a runtime has done already: loaded and relocated the image, and laid out every argument."""

    memory: AddressSpace
    image: Region
    kernargs: bytes


class Dispatch:
    def __init__(
        self,
        code_object: CodeObject,
        row: int,
        grid: Extents,
        block: Extents,
        cluster: Extents | None,
        values: Sequence[Argument] | Prepared,
        dynamic_lds: int,
    ) -> None:
        kernels = code_object.kernels
        self.grid, self.block = grid, block
        self.wave_count = -(-math.prod(block) // LANES)
        self._descriptor = descriptor = kernels.descriptor(row)
        self._metadata = kernels.metadata(row) or {}
        self._check_kernel(int(kernels.max_workgroup_sizes[row]))
        self.clusters = Clusters(grid, cluster, self._metadata.get(".cluster_dims"))
        if isinstance(values, Prepared):
            self.memory, self.image = values.memory, values.image
        else:
            self.memory = AddressSpace()
            self.image = loader.load(code_object, self.memory)
        self._entry = self.image.base + int(kernels.entries[row])

        arguments = Arguments(
            self.memory, descriptor.kernarg_size, descriptor.group_segment_size + dynamic_lds
        )
        if isinstance(values, Prepared):
            arguments.add_laid_out(values.kernargs)
        elif self._metadata:
            declared = self._metadata.get(".args", ())
            arguments.add_declared(values, declared)
            arguments.add_hidden(self._hidden_arguments(dynamic_lds), declared)
        else:
            arguments.add_undeclared(values)
        self.lds_bytes = arguments.lds_bytes
        if self.lds_bytes > LARGEST_LDS:
            raise BadInput(f"the launch needs {self.lds_bytes} bytes of LDS, and there are {LARGEST_LDS}")

        self._scratch_bytes = descriptor.private_segment_size
        self._scratch_bytes += DYNAMIC_STACK_BYTES if descriptor.properties & _USES_DYNAMIC_STACK else 0
        if self._scratch_bytes > MAX_SCRATCH_BYTES:
            raise BadInput(f"the kernel needs more than {MAX_SCRATCH_BYTES} bytes of scratch for each lane")
        self._scratch = [
            self.memory.add("a lane's scratch memory", poisoned(LANES * self._scratch_bytes), Scratch)
            for _ in range(self.wave_count * self.clusters.size)
        ]
        kernargs = bytes(arguments.data) + bytes(-len(arguments.data) % _KERNARG_GRANULE)
        self._user_sgprs = self._user_registers(kernargs, self.image.base + int(kernels.descriptors[row]))

    def start(self, wave: Wave, place: Place, member: int, number: int) -> None:
        """Give a fresh wave what the hardware does. `member` counts the workgroups that run together."""
        descriptor, sgprs = self._descriptor, wave.sgprs
        scratch = self._scratch[member * self.wave_count + number]
        wave.pc = self._entry
        sgprs[: len(self._user_sgprs)] = self._user_sgprs
        sgprs[_TTMP6], sgprs[_TTMP8] = place.ttmp6, number << _WAVE_ID_SHIFT | _HAS_GRID_YZ
        sgprs[_TTMP9], sgprs[_TTMP7] = place.cluster[0], place.cluster[1] | place.cluster[2] << 16
        wave.hardware_registers[HW_REG_IB_STS2] = place.ib_sts2

        items = np.arange(LANES * number, min(LANES * (number + 1), math.prod(self.block)))
        ids = np.unravel_index(items, self.block, order="F")[: (descriptor.rsrc2 >> 11 & 3) + 1]
        wave.vgprs[0, : len(items)] = sum(id << 10 * axis for axis, id in enumerate(ids))
        sgprs[EXEC_LO.index], sgprs[EXEC_HI.index] = (1 << len(items)) - 1, 0

        float_modes, clamps_f16 = descriptor.rsrc1 >> 12 & 0xFF, descriptor.rsrc1 >> 26 & 1
        wave.hardware_registers[HW_REG_WAVE_MODE] = float_modes | FP16_OVFL if clamps_f16 else float_modes
        scratch.data[:] = poisoned(len(scratch.data))
        wave.special_sources = {
            SRC_FLAT_SCRATCH_BASE_LO: scratch.base,
            SRC_FLAT_SCRATCH_BASE_HI: scratch.base,
            SRC_SHARED_BASE: SHARED_BASE,
            SRC_SHARED_LIMIT: SHARED_BASE | WORD,
        }

    def _check_kernel(self, largest_workgroup: int) -> None:
        if not self._descriptor.properties & _WAVE32:
            raise BadInput("the kernel is not built for waves of 32 lanes")
        if (lanes := math.prod(self.block)) > largest_workgroup:
            raise BadInput(f"the block has {lanes} lanes, and the kernel allows {largest_workgroup}")
        if self._metadata.get(".reqd_workgroup_size", list(self.block)) != list(self.block):
            raise BadInput(f"the kernel requires a block of {self._metadata['.reqd_workgroup_size']!a:.60}")

    @property
    def _dimensions(self) -> int:
        return max((axis + 1 for axis in range(3) if self.grid[axis] * self.block[axis] > 1), default=1)

    def _hidden_arguments(self, dynamic_lds: int) -> dict[str, int]:
        return {
            **{f"block_count_{axis}": count for axis, count in zip("xyz", self.grid, strict=True)},
            **{f"group_size_{axis}": size for axis, size in zip("xyz", self.block, strict=True)},
            "grid_dims": self._dimensions,
            "dynamic_lds_size": dynamic_lds,
            "shared_base": SHARED_BASE >> 32,
        }

    def _user_registers(self, kernargs: bytes, descriptor_address: int) -> list[int]:
        kernarg_address = self.memory.add("the kernel's arguments", np.frombuffer(kernargs, np.uint8)).base
        work_items = [count * size for count, size in zip(self.grid, self.block, strict=True)]
        sizes = (*self.block, *work_items, self._scratch_bytes, self.lds_bytes)
        packet = struct.pack("<2x4H2x5I2Q16x", self._dimensions, *sizes, descriptor_address, kernarg_address)
        packet_address = self.memory.add("the dispatch packet", np.frombuffer(packet, np.uint8)).base
        # In the order of the bits that ask for them, as value and number of registers.
        offered = (
            (0, 4),  # private segment buffer
            (packet_address, 2),
            (0, 2),  # queue
            (kernarg_address, 2),
            (0, 2),  # dispatch id
            (0, 2),  # flat scratch
            (self._scratch_bytes, 1),
        )
        registers = [
            value >> 32 * part & WORD
            for bit, (value, count) in enumerate(offered)
            if self._descriptor.properties >> bit & 1
            for part in range(count)
        ]
        first, count = self._descriptor.preload >> 7, self._descriptor.preload & 0x7F
        registers += struct.unpack_from(f"<{count}I", kernargs.ljust(4 * (first + count), b"\0"), 4 * first)
        if len(registers) > _MAX_USER_SGPRS:
            raise BadInput(f"the kernel's descriptor asks for more than {_MAX_USER_SGPRS} user SGPRs")
        return registers
