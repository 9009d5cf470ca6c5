"""The state of one wave of 32 lanes."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from hotswap.errors import Error, printable
from hotswap.isa import EXEC_LO, NULL, VCC_LO, Constant, Literal, Operand, Sgpr
from hotswap.isa.hardware import (
    FP16_OVFL_BIT,
    HW_REG_IB_STS2,
    HW_REG_WAVE_MODE,
    HW_REG_WAVE_SCHED_MODE,
    LANES,
    VGPR_COUNT,
)

WORD = 0xFFFFFFFF
POISON = 0x7FC1DEAD  # a NaN as f32, and far outside any array as part of an address

FP16_OVFL = 1 << FP16_OVFL_BIT

SRC_FLAT_SCRATCH_BASE_LO, SRC_FLAT_SCRATCH_BASE_HI, SRC_SHARED_BASE, SRC_SHARED_LIMIT = 230, 231, 235, 236
SHARED_BASE = 0xFFFE << 32  # where LDS appears among flat addresses
SCRATCH_LANE_SHIFT = 52  # a flat address in scratch memory holds the lane's number from this bit up

# NumPy takes these faster than the types that they stand for.
U8, U32, U64, I32, I64 = map(np.dtype, ("u1", "u4", "u8", "i4", "i8"))

_LANE_BITS = np.uint32(1) << np.arange(LANES, dtype=np.uint32)
EVERY_LANE = np.ones(LANES, np.bool_)  # what `lanes_of` gives for a full mask, so `is` can tell
EVERY_LANE.flags.writeable = False


class Fault(Error):
    """A wave did something that is wrong on its stepping, or that the emulator does not model."""

    # `launch` fills these in. The address is the one in the file.
    kernel = ""
    address = 0
    instruction = ""

    @property
    def cause(self) -> str:
        return super().__str__()

    def __str__(self) -> str:
        if not self.instruction:
            return self.cause
        return f"{printable(self.kernel)} at {self.address:#x}: {self.instruction}: {self.cause}"


class NotModelled(Fault):
    """The instruction may be right, but the emulator cannot say what it does."""


class Memory(Protocol):
    """Global memory or LDS. There is a row of bytes for each address."""

    def read(self, addresses: NDArray[np.uint64], size: int) -> NDArray[np.uint8]: ...

    def write(self, addresses: NDArray[np.uint64], data: NDArray[np.uint8]) -> None: ...


class Wave:
    def __init__(
        self, memory: Memory, lds: Memory, *, stepping: str = "b0", vgpr_count: int = VGPR_COUNT
    ) -> None:
        self.memory, self.lds, self.stepping = memory, lds, stepping
        self.lds_barriers = lds  # LDS too, but where arrivals cannot race
        self.sgprs = [POISON] * 128  # by selector
        self.vgprs = np.full((vgpr_count, LANES), POISON, np.uint32)  # by physical number
        self.scc = False
        self.pc = 0  # while an instruction runs, the address of the next one
        self.bank_mode = 0
        self.ended = False
        # By the id that s_getreg and s_setreg give. MODE is held without its copy of the bank mode.
        self.hardware_registers = {HW_REG_WAVE_MODE: 0, HW_REG_WAVE_SCHED_MODE: 0, HW_REG_IB_STS2: 0}
        self.special_sources: dict[int, int] = {}  # 64-bit values of selectors such as src_shared_base

    @property
    def active(self) -> NDArray[np.bool_]:
        """EXEC, a flag for each lane."""
        return lanes_of(self.sgprs[EXEC_LO.index])

    def read_scalar(self, operand: Operand, width: int = 1) -> int:
        """The unsigned value of a source that all lanes share, read as `width` integer registers."""
        if isinstance(operand, Sgpr):
            if operand.count == 1:
                return 0 if operand.index == NULL.index else self.sgprs[operand.index]
            if operand.count == 2:
                return self.sgprs[operand.index] | self.sgprs[operand.index + 1] << 32
            return sum(self.sgprs[operand.index + part] << 32 * part for part in range(operand.count))
        if isinstance(operand, Literal):
            return operand.value
        if isinstance(operand, Constant):
            return self._constant(operand, width) & (1 << 32 * width) - 1
        if isinstance(operand, int):
            return operand
        raise NotModelled("a VGPR where a scalar is needed")

    def write_scalar(self, register: Operand, value: int) -> None:
        if not isinstance(register, Sgpr):
            raise NotModelled("a scalar destination that is not a register")
        if register.count > 1:
            for part in range(register.count):
                self.sgprs[register.index + part] = value >> 32 * part & WORD
        elif register.index != NULL.index:
            self.sgprs[register.index] = value & WORD

    def later(self, counter: str, action: Callable[[], None], signals: Sequence[int] = ()) -> None:
        """Finish an asynchronous copy. A running kernel puts that off until a wait on `counter` covers it,
        or a wave polls one of the LDS barriers that it `signals`."""
        action()

    def signal_barrier(self) -> bool:
        """Arrive at the workgroup's barrier, and say whether this wave is the first. Alone, it is."""
        return True

    def wait_at_barrier(self) -> None:
        """A running kernel holds the wave here until the others have arrived."""

    def signal_cluster(self) -> bool:
        """Arrive at the cluster's barrier for the whole workgroup, and say whether that is the first."""
        return True

    def wait_for_cluster(self) -> None:
        """A running kernel holds the wave here until every workgroup of the cluster has arrived."""

    def sleep(self) -> None:
        """A running kernel gives another wave its turn."""

    def _constant(self, constant: Constant, width: int) -> int:
        value = constant.value
        if isinstance(value, float):
            return int(np.array(value, "f8" if width == 2 else "f4").view("u8" if width == 2 else "u4"))
        if value is not None:
            return value
        status = {251: not self.sgprs[VCC_LO.index], 252: not self.sgprs[EXEC_LO.index], 253: self.scc}
        if constant.selector in status:
            return int(status[constant.selector])
        if constant.selector not in self.special_sources:
            raise NotModelled(f"source selector {constant.selector}")
        whole = self.special_sources[constant.selector]
        # Read as 64 bits, either half of the flat scratch base names all of it.
        return whole >> 32 if constant.selector == SRC_FLAT_SCRATCH_BASE_HI and width == 1 else whole


@lru_cache(maxsize=1 << 10)
def lanes_of(mask: int) -> NDArray[np.bool_]:
    """A flag for each lane. The array is shared, and so read-only."""
    if mask == WORD:
        return EVERY_LANE
    flags: NDArray[np.bool_] = _LANE_BITS & np.uint32(mask) != 0
    flags.flags.writeable = False
    return flags


def signed(value: int, bits: int = 32) -> int:
    """The low bits of a value, as two's complement."""
    sign = 1 << bits - 1
    return (value & sign - 1) - (value & sign)


def do_nothing(wave: Wave) -> None:
    """The action of a wait or a hint."""


def mask_of(lanes: NDArray[np.bool_]) -> int:
    return _mask_of_flags(lanes.tobytes())


@lru_cache(maxsize=1 << 10)
def _mask_of_flags(flags: bytes) -> int:
    return int(_LANE_BITS.dot(np.frombuffer(flags, np.bool_)))
