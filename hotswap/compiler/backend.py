"""The back end: from the machine IR to a frame."""

from hotswap.compiler.emit.expansion import expand
from hotswap.compiler.emit.frame import Frame
from hotswap.compiler.emit.hazards import pad
from hotswap.compiler.emit.waits import insert_waits
from hotswap.compiler.machine.flattening import flatten
from hotswap.compiler.machine.nodes import Function
from hotswap.compiler.machine.occupancy import cliffs, occupancy
from hotswap.compiler.regalloc.allocation import Allocation, allocate
from hotswap.compiler.regalloc.scheduling import schedule
from hotswap.compiler.regalloc.two_address import choose_forms, verify
from hotswap.compiler.rejection import Rejection
from hotswap.isa import Vgpr


def lower(function: Function) -> Frame:
    allocation = _best_allocation(function)
    return Frame(function, allocation, pad(insert_waits(expand(allocation)), function.module.target))


def _best_allocation(function: Function) -> Allocation:
    """The scheduler is greedy, so source order is kept if that alone fits, or allows more waves."""
    steps, tiers = flatten(function.body), cliffs(function)
    verify(steps, function.module.target)
    found, refusals = list[Allocation](), list[Rejection]()
    for order in (schedule(steps, tiers), steps):
        try:
            found.append(allocate(choose_forms(order), tiers))
        except Rejection as refusal:
            refusals.append(refusal)
        if found and found[0].count(Vgpr) <= tiers[0]:
            break
    if not found:
        raise refusals[-1]
    return max(found, key=lambda each: occupancy(function, each.count(Vgpr)).waves)
