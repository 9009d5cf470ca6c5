"""The back end: from the machine IR to a frame."""

from hotswap.compiler.allocation import Allocation, allocate
from hotswap.compiler.expansion import expand
from hotswap.compiler.flattening import flatten
from hotswap.compiler.forms import choose_forms, verify
from hotswap.compiler.frame import Frame
from hotswap.compiler.machine import Function
from hotswap.compiler.occupancy import cliffs, occupancy
from hotswap.compiler.padding import pad
from hotswap.compiler.rejection import Rejection
from hotswap.compiler.scheduling import schedule
from hotswap.compiler.waits import insert_waits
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
