"""What the waves of a workgroup share: barriers and LDS."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hotswap.emulator.checks.counters import Operation
from hotswap.emulator.execution.cluster import NO_CLUSTER, Place
from hotswap.emulator.memory import Region, poisoned
from hotswap.emulator.semantics.memory.lds import is_masked, may_be_masked
from hotswap.emulator.semantics.memory.lds_barriers import BARRIER_BYTES
from hotswap.emulator.semantics.memory.transfers import Addresses, Bytes
from hotswap.emulator.wave import Fault


class Barrier:
    """Its members are the waves of a workgroup, or the workgroups of a cluster."""

    def __init__(self, members: Iterable[int]) -> None:
        self.completions = 0
        self.members = set(members)
        self.arrived: set[int] = set()

    def arrive(self, member: int) -> bool:
        is_first = not self.arrived
        self.arrived.add(member)
        self._complete()
        return is_first

    def leave(self, member: int) -> None:
        self.members.remove(member)
        self._complete()

    def _complete(self) -> None:
        if self.arrived and self.arrived >= self.members:
            self.arrived.clear()
            self.completions += 1


@dataclass(slots=True)
class Access:
    wave: int
    operation: Operation
    addresses: Addresses
    size: int
    is_write: bool


class Arrival(NamedTuple):
    """A copy in flight that will signal the LDS barriers at some addresses."""

    barriers: frozenset[int]
    operation: Operation
    finish: Callable[[], None]


class Workgroup:
    def __init__(self, wave_count: int, lds_bytes: int, place: Place, cluster_barrier: Barrier) -> None:
        self.barrier, self.cluster_barrier = Barrier(range(wave_count)), cluster_barrier
        self.is_in_cluster, self._rank = place.shape != NO_CLUSTER, place.rank
        self.arrivals: list[Arrival] = []
        self.lds = Region("LDS", poisoned(lds_bytes))
        self.late_accesses: list[Access] = []  # those that were in flight when their wave reached a barrier

    def leave(self, wave: int) -> None:
        self.barrier.leave(wave)
        if not self.barrier.members:
            self.cluster_barrier.leave(self._rank)

    def signal_cluster(self) -> bool:
        if self._rank in self.cluster_barrier.arrived:
            raise Fault("the workgroup has signalled the cluster's barrier already: only one wave may")
        return self.cluster_barrier.arrive(self._rank)

    def expect_arrival(
        self, barriers: Sequence[int], operation: Operation, finish: Callable[[], None]
    ) -> None:
        self.arrivals.append(Arrival(frozenset(barriers), operation, finish))

    def poll(self, addresses: Addresses) -> None:
        """A read of an LDS barrier lets the oldest copy that signals it land, for the next read to see."""
        self.arrivals = [arrival for arrival in self.arrivals if not arrival.operation.is_done]
        polled = set((addresses - addresses % BARRIER_BYTES).tolist())
        if oldest := next((arrival for arrival in self.arrivals if arrival.barriers & polled), None):
            oldest.finish()


class LdsView:
    """LDS as one wave uses it. A barrier orders only the accesses that were waited for before it."""

    def __init__(self, workgroup: Workgroup, wave: int) -> None:
        self._workgroup, self._wave = workgroup, wave
        self._accesses: list[Access] = []
        self.operation: Operation | None = None  # the one that is being issued

    def read(self, addresses: Addresses, size: int) -> Bytes:
        self._note(addresses, size, is_write=False)
        data = self._workgroup.lds.read(addresses, size)
        if self.operation and self._workgroup.arrivals:
            self._workgroup.poll(addresses)
        return data

    def write(self, addresses: Addresses, data: Bytes) -> None:
        if may_be_masked(addresses):
            (kept,) = (~is_masked(addresses)).nonzero()
            if not len(kept):
                return
            addresses, data = addresses[kept], data.take(kept, axis=0)
        if len(addresses):
            self._note(addresses, data.shape[1], is_write=True)
            self._workgroup.lds.write(addresses, data)

    def land(self, copy: Callable[[], None]) -> None:
        """The accesses of a copy that lands do not belong to the instruction that is being issued."""
        operation, self.operation = self.operation, None
        copy()
        self.operation = operation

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
