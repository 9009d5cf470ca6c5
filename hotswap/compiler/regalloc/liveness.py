"""When each register of each value is in use. Step n reads at time 2n and writes at time 2n + 1."""

from collections import defaultdict
from itertools import accumulate

from hotswap.compiler.machine.nodes import MEMORY, Bank, Step
from hotswap.compiler.machine.relations import Cell, cells, cells_read, origins, relations
from hotswap.isa import Unit

Times = int  # a bit for each time
Contents = dict[Cell, Times]  # when a register holds what, by origin

LEASE_TERM = 16  # the steps after which waiting for a memory instruction is taken to cost nothing


def span(first: int, last: int) -> Times:
    return (2 << last) - (1 << first)


def lifetimes(steps: list[Step]) -> dict[Cell, Contents]:
    origin, first, last = origins(steps), dict[Cell, int](), dict[Cell, int]()
    found: dict[Cell, Contents] = defaultdict(dict)
    for position, step in enumerate(steps):
        reading, writing = 2 * position, 2 * position + 1
        last.update(dict.fromkeys(cells_read(step), writing if _clobbers_early(step) else reading))
        for relation in relations(step):
            if relation.kind == "accumulate":
                # C turns into D where it lies, so the two can coincide but not overlap in part.
                for source, result in relation.cells:
                    last[source], found[source][result] = reading, 1 << writing
        first.update(dict.fromkeys(cells(step.results), 0 if step.name == "live_in" else writing))
        last.update(dict.fromkeys(cells(step.results), writing))
    for cell, start in first.items():
        found[cell][origin[cell]] = span(start, last[cell])
    return found


def _clobbers_early(step: Step) -> bool:
    """A WMMA writes D while it still reads. A load may be replayed, and a masked one is zeroed first."""
    if step.unit in (Unit.MATRIX, *MEMORY):
        return bool(step.results)
    return step.opcode is not None and any(spec.early_clobber for spec in step.opcode.operands)


def leases(steps: list[Step]) -> dict[Cell, Times]:
    """Registers that a memory instruction holds after their value has died.

    It has yet to write a result that nobody reads, or it may be replayed and read its sources again. A lease
    is no obstacle: whatever takes the registers releases it, at the price of the wait that `waits` inserts.
    """
    read = {cell for step in steps for cell in cells_read(step)}
    found: dict[Cell, Times] = defaultdict(int)
    for position, step in enumerate(steps):
        if step.unit in MEMORY:
            unread = [cell for cell in cells(step.results) if cell not in read]
            for cell in unread if step.unit is Unit.DS else unread + cells_read(step):
                found[cell] |= span(2 * position + 1, 2 * (position + LEASE_TERM))
    return found


def pressure(steps: list[Step], lives: dict[Cell, Contents], bank: Bank) -> list[int]:
    """How many registers of a bank hold distinct contents at each step."""
    by_origin: Contents = defaultdict(int)
    for (virtual, _), contents in lives.items():
        if virtual.kind is bank:
            for origin, times in contents.items():
                by_origin[origin] |= times
    changes = [0] * (2 * len(steps) + 1)
    for times in by_origin.values():
        changes[(times & -times).bit_length() - 1] += 1
        changes[times.bit_length()] -= 1
    live = list(accumulate(changes))
    return [max(live[2 * position : 2 * position + 2]) for position in range(len(steps))]
