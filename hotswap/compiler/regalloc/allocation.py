"""Gives each group of values its registers. Nothing is spilled: a kernel that does not fit is refused."""

from collections.abc import Mapping
from functools import reduce
from operator import or_
from typing import NamedTuple

from hotswap.compiler.machine.nodes import Bank, Step, Virtual
from hotswap.compiler.machine.relations import Cell
from hotswap.compiler.regalloc.coalescing import Group, coalesce
from hotswap.compiler.regalloc.liveness import Contents, Times, leases, lifetimes, pressure
from hotswap.compiler.rejection import Rejection
from hotswap.isa import Sgpr, Vgpr

SGPR_LIMIT = 102  # s102 and s103 have an erratum of their own, and the two above them are left to repairs

Locations = dict[Virtual, Sgpr | Vgpr]


class Allocation(NamedTuple):
    steps: list[Step]
    locations: Locations
    pressure: dict[Bank, list[int]]  # at each step

    def count(self, bank: Bank) -> int:
        return _extent(self.locations, bank)


def allocate(steps: list[Step], vgpr_cliffs: list[int]) -> Allocation:
    """The last cliff is the limit. Leases are kept only as far as that costs no wave."""
    lives, leased = lifetimes(steps), leases(steps)
    groups, result = coalesce(steps, lives), Allocation(steps, {}, {})
    groups.sort(key=lambda group: (group.fixed is None, -group.root.count))
    banks: dict[Bank, list[int]] = {Vgpr: vgpr_cliffs, Sgpr: [SGPR_LIMIT]}
    for bank, cliffs in banks.items():
        result.pressure[bank] = live = pressure(steps, lives, bank)
        peak, ours = max(live, default=0), [group for group in groups if group.root.kind is bank]
        tight = _pack(ours, {}, 0) if peak <= cliffs[-1] else {}
        need = max(peak, _extent(tight, bank))
        if need > cliffs[-1]:
            raise _refusal(bank, need, cliffs[-1], steps, live.index(peak), lives)
        ceiling = min(cliff for cliff in cliffs if cliff >= need)
        roomy = _pack(ours, leased, ceiling)
        result.locations.update(roomy if _extent(roomy, bank) <= ceiling else tight)
    return result


def _extent(locations: Locations, bank: Bank) -> int:
    return max((each.index + each.count for each in locations.values() if isinstance(each, bank)), default=0)


def _pack(groups: list[Group], leased: Mapping[Cell, Times], ceiling: int) -> Locations:
    """First fit. Below the ceiling, a place that breaks no lease comes first."""
    busy, held, locations = _File(), _File(), Locations()
    for group in groups:
        times = [reduce(or_, contents.values()) for contents in group.registers]
        with_leases = list(times)
        for member, offset in group.offsets.items():
            for index in range(member.count):
                with_leases[offset + index] |= leased.get((member, index), 0)
        base = group.fixed
        if base is None:
            base = held.first_fit(with_leases, group.alignment) if ceiling else 0
            if base + len(times) > ceiling:
                base = busy.first_fit(times, group.alignment)
        busy.take(base, times)
        held.take(base, with_leases)
        for member, offset in group.offsets.items():
            locations[member] = member.kind(base + offset, member.count)
    return locations


class _File(dict[int, Times]):
    """When each physical register is taken."""

    def first_fit(self, wanted: list[Times], alignment: int) -> int:
        base = 0
        while any(self.get(index, 0) & times for index, times in enumerate(wanted, base)):
            base += alignment
        return base

    def take(self, base: int, wanted: list[Times]) -> None:
        for index, times in enumerate(wanted, base):
            self[index] = self.get(index, 0) | times


def _refusal(
    bank: Bank, need: int, limit: int, steps: list[Step], position: int, lives: dict[Cell, Contents]
) -> Rejection:
    live = dict.fromkeys(
        virtual
        for (virtual, _), contents in lives.items()
        if virtual.kind is bank and any(times >> 2 * position & 3 for times in contents.values())
    )
    kinds = [(virtual.count, str(virtual.line or "the kernel's entry")) for virtual in live]
    widest = sorted(dict.fromkeys(kinds), key=lambda kind: -kind[0])[:3]
    values = ", ".join(f"{kinds.count(kind)} of width {kind[0]} from {kind[1]}" for kind in widest)
    name = bank.__name__.upper()
    message = f"the kernel needs {need} {name}s, and the limit is {limit}; the widest live here are {values}"
    return Rejection("allocate", f"out-of-{name.lower()}s", message, steps[position].line)
