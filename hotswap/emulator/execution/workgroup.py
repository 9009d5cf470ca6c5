"""What the waves of a workgroup share: a barrier and LDS."""

from typing import NamedTuple

import numpy as np

from hotswap.emulator.checks.counters import Operation
from hotswap.emulator.memory import Region, poisoned
from hotswap.emulator.semantics.memory.lds import is_masked
from hotswap.emulator.semantics.memory.transfers import Addresses, Bytes
from hotswap.emulator.wave import Fault


class Barrier:
    def __init__(self, wave_count: int) -> None:
        self.completions = 0
        self._members = set(range(wave_count))
        self._arrived: set[int] = set()

    def arrive(self, wave: int) -> bool:
        is_first = not self._arrived
        self._arrived.add(wave)
        self._complete()
        return is_first

    def leave(self, wave: int) -> None:
        self._members.remove(wave)
        self._complete()

    def _complete(self) -> None:
        if self._arrived and self._arrived >= self._members:
            self._arrived.clear()
            self.completions += 1


class Access(NamedTuple):
    wave: int
    operation: Operation
    addresses: Addresses
    size: int
    is_write: bool


class Workgroup:
    def __init__(self, wave_count: int, lds_bytes: int) -> None:
        self.barrier = Barrier(wave_count)
        self.lds = Region("LDS", poisoned(lds_bytes))
        self.late_accesses: list[Access] = []  # those that were in flight when their wave reached a barrier


class LdsView:
    """LDS as one wave uses it. A barrier orders only the accesses that were waited for before it."""

    def __init__(self, workgroup: Workgroup, wave: int) -> None:
        self._workgroup, self._wave = workgroup, wave
        self._accesses: list[Access] = []
        self.operation: Operation | None = None  # the one that is being issued

    def read(self, addresses: Addresses, size: int) -> Bytes:
        self._note(addresses, size, is_write=False)
        return self._workgroup.lds.read(addresses, size)

    def write(self, addresses: Addresses, data: Bytes) -> None:
        if (masked := is_masked(addresses)).any():
            addresses, data = addresses[~masked], data[~masked]
        if len(addresses):
            self._note(addresses, data.shape[1], is_write=True)
            self._workgroup.lds.write(addresses, data)

    def reach_barrier(self) -> None:
        self._workgroup.late_accesses += [access for access in self._accesses if not access.operation.is_done]
        self._accesses.clear()

    def _note(self, addresses: Addresses, size: int, *, is_write: bool) -> None:
        if self.operation:
            self._accesses.append(Access(self._wave, self.operation, addresses, size, is_write))
        if not (late := self._workgroup.late_accesses):
            return
        late[:] = [access for access in late if not access.operation.is_done]
        for other in late:
            if other.wave != self._wave and other.is_write != is_write:
                distances = addresses.view(np.int64)[:, None] - other.addresses.view(np.int64)
                if ((distances < other.size) & (distances > -size)).any():
                    raise Fault(
                        f"wave {other.wave} reached a barrier without waiting for its "
                        f"{'store to' if other.is_write else 'load from'} these bytes of LDS"
                    )
