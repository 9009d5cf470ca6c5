"""Finds scratch registers for every patch.

The cheapest come first: those that are free; those that are dead, after waiting for whatever is in flight;
VGPRs from a larger allocation; and live ones, parked meanwhile: SGPRs in the lanes of a VGPR,
and the lanes of a VGPR in SGPRs. A shortage is returned as its reason.
With `keep_occupancy`, an allocation that would leave room for fewer waves is a shortage too.
"""

from collections.abc import Sequence
from typing import NamedTuple

from hotswap.isa import Instruction, Sgpr, Vgpr, op
from hotswap.isa.hardware import EVERY_SGPR, LANES, VGPR_BANK, VGPR_COUNT
from hotswap.rewriter.analysis.callers import below
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.analysis.sgpr_liveness import USABLE, aligned_runs, lowest

EVEN = sum(1 << register for register in range(0, VGPR_COUNT, 2))


class Grant(NamedTuple):
    registers: Sgpr | Vgpr
    is_busy: bool  # the replacement must first wait for what is in flight
    parked_in: "Grant | None" = None
    lanes_in: "tuple[Grant, ...]" = ()  # of a live VGPR: an SGPR for each lane
    lowers_occupancy: bool = False


def sgprs(
    program: Program, index: int, count: int, taken: int, taken_vgprs: int, keep_occupancy: bool
) -> Grant | str:
    scalars, family = program.scalars, program.family_of(index)
    allowed = USABLE & EVERY_SGPR & ~taken
    if unnamed := aligned_runs(allowed & ~scalars.named(family), count):
        return Grant(Sgpr(lowest(unnamed), count), False)
    if free := aligned_runs(allowed & scalars.free_before(family, index), count):
        return Grant(Sgpr(lowest(free), count), False)
    if dead := aligned_runs(allowed & ~scalars.live(family).before(index), count):
        return Grant(Sgpr(lowest(dead), count), True)
    shortage = f"it needs {count} scratch SGPR(s), and no such run of s0 to s105 is dead"
    if not (live := aligned_runs(allowed, count)):
        return shortage
    # v_writelane_b32 ignores EXEC, so the VGPR must hold nothing in any lane.
    lanes = vgprs(program, index, 1, taken_vgprs, False, True, keep_occupancy)
    if isinstance(lanes, str):
        return f"{shortage}; to park one, {lanes}"
    return Grant(Sgpr(lowest(live), count), True, lanes)


def vgprs(
    program: Program,
    index: int,
    count: int,
    taken: int,
    low_bank: bool,
    in_every_lane: bool,
    keep_occupancy: bool,
) -> Grant | str:
    vectors = program.vectors(program.family_of(index))
    budget = vectors.budget(index)
    harmless = budget.at_same_occupancy()
    if keep_occupancy:
        budget = harmless

    def within(limit: int) -> int:
        return min(limit, VGPR_BANK) if low_bank else limit

    def first_run(registers: int, limit: int) -> Vgpr | None:
        registers &= ~taken & below(within(limit))
        starts = registers if count == 1 else registers & EVEN
        for offset in range(1, count):
            starts &= registers >> offset
        return Vgpr(lowest(starts), count) if starts else None

    if unnamed := first_run(~vectors.named, budget.allocated):
        return Grant(unnamed, False)
    # The lowest run lies within the allocation if any does, and otherwise enlarges it least.
    dead = vectors.dead_before(index, in_every_lane=in_every_lane)
    if found := first_run(dead, budget.most):
        return Grant(
            found, bool(found.mask & vectors.named), lowers_occupancy=found.index + count > harmless.most
        )
    if not budget.most:
        return f"it needs {count} scratch VGPR(s), and none is sure to exist: {budget.reason}"
    usable = within(budget.allocated)
    spare = (dead & ~taken & below(usable)).bit_count()
    where = " below v256" if low_bank else ""
    return (
        f"it needs {count} scratch VGPR(s) in a row{where}; {spare} of the "
        f"{usable} allocated are dead, and there can be at most {budget.most}: {budget.reason}"
    )


def vgpr_or_parked(
    program: Program, index: int, taken_sgprs: int, taken: int, low_bank: bool, keep_occupancy: bool
) -> Grant | str:
    """For arithmetic alone: a memory access might still be using the VGPR when it is restored."""
    found = vgprs(program, index, 1, taken, low_bank, False, keep_occupancy)
    if isinstance(found, Grant):
        return found
    family = program.family_of(index)
    live = below(min(program.vectors(family).budget(index).allocated, VGPR_BANK)) & ~taken
    if not live:
        return found
    dead = USABLE & EVERY_SGPR & ~taken_sgprs & ~program.scalars.live(family).before(index)
    holders = [Grant(Sgpr(number), True) for number in range(dead.bit_length()) if dead >> number & 1]
    if len(holders) < LANES:
        return f"{found}; to park one, it needs {LANES} dead SGPRs, and there are {len(holders)}"
    return Grant(Vgpr(lowest(live)), True, lanes_in=tuple(holders[:LANES]))


def guarded(
    instructions: Sequence[Instruction], grants: Sequence[Grant], must_drain: bool
) -> list[Instruction]:
    """The replacement with the waits, saves and restores that its scratch needs.

    `must_drain` asks for the wait for vector loads whatever the scratch is.
    """
    busy = {type(grant.registers) for grant in every(grants) if grant.is_busy}
    waits = []
    if Sgpr in busy:
        waits.append(op.s_wait_kmcnt(0))
    if Vgpr in busy or must_drain:
        waits.append(op.s_wait_loadcnt_dscnt(0))
    if waits:
        waits.append(op.s_wait_xcnt(0))
    parked = [
        (grant.registers.part(lane), grant.parked_in.registers, lane)
        for grant in grants
        if grant.parked_in
        for lane in range(grant.registers.count)
    ]
    lanes = [
        (grant.registers, holder.registers, lane)
        for grant in grants
        for lane, holder in enumerate(grant.lanes_in)
    ]
    return [
        *waits,
        *(op.v_writelane_b32(holder, register, lane) for register, holder, lane in parked),
        *(op.v_readlane_b32(holder, register, lane) for register, holder, lane in lanes),
        *instructions,
        *(op.v_writelane_b32(register, holder, lane) for register, holder, lane in lanes),
        *(op.v_readlane_b32(register, holder, lane) for register, holder, lane in parked),
    ]


def every(grants: Sequence[Grant]) -> list[Grant]:
    holders = (holder for grant in grants for holder in (grant.parked_in, *grant.lanes_in) if holder)
    return [*grants, *holders]


def held(grants: Sequence[Grant], kind: type[Sgpr | Vgpr]) -> int:
    return sum(grant.registers.mask for grant in every(grants) if isinstance(grant.registers, kind))
