"""Registers that a memory instruction holds after their value has died.

It has yet to write a result that nobody reads, or it may be replayed and read its sources again. A lease is
no obstacle: whatever takes the registers releases it, at the price of the wait that `waits` then inserts.
"""

from collections import defaultdict

from hotswap.compiler.machine.nodes import MEMORY, Step
from hotswap.compiler.machine.relations import Cell, cells, cells_read
from hotswap.compiler.regalloc.liveness import Times, span
from hotswap.isa import Unit

TERM = 16  # the steps after which such a wait is taken to cost nothing


def leases(steps: list[Step]) -> dict[Cell, Times]:
    read = {cell for step in steps for cell in cells_read(step)}
    found: dict[Cell, Times] = defaultdict(int)
    for position, step in enumerate(steps):
        if step.unit in MEMORY:
            unread = [cell for cell in cells(step.results) if cell not in read]
            for cell in unread if step.unit is Unit.DS else unread + cells_read(step):
                found[cell] |= span(2 * position + 1, 2 * (position + TERM))
    return found
