"""Inserts the waits for memory: before a register is used too early, and before a barrier."""

from typing import NamedTuple

from hotswap.compiler.machine.nodes import MEMORY
from hotswap.compiler.machine.packets import Packet, guarded
from hotswap.isa import EXEC_LO, Instruction, Unit, effects, op
from hotswap.isa.operands import SGPR_SELECTORS

LARGEST_COUNT = 62  # 63 would not wait at all
IN_ORDER = ("loadcnt", "dscnt")
BEFORE_BARRIER = ("loadcnt", "storecnt", "dscnt")


class _Pending(NamedTuple):
    counter: str
    registers: int  # those that it will write; for xcnt, those that it may read again
    younger: int = 0  # the count at which it is known to have finished


def insert_waits(packets: list[Packet]) -> list[Packet]:
    return guarded(packets, _guard)


def _guard(instruction: Instruction, before: frozenset[_Pending]) -> tuple[list[Packet], frozenset[_Pending]]:
    used = effects(instruction)
    reads = used.scalar_reads | used.vector_reads << SGPR_SELECTORS
    writes = used.scalar_writes | used.vector_writes << SGPR_SELECTORS
    waits: dict[str, tuple[int, str]] = {}
    for counter, registers, younger in sorted(before, reverse=True, key=lambda each: each[::-1]):
        if instruction.name == "s_barrier_signal" and counter in BEFORE_BARRIER:
            waits[counter] = 0, "accesses finish before a barrier"
        elif counter == "xcnt" and registers & writes:
            waits[counter] = 0, f"a replay may read {_first(registers & writes)} again"
        elif counter != "xcnt" and (early := registers & (reads | writes)):
            waits[counter] = younger, f"a load has yet to write {_first(early)}"
    after = {each for each in before if each.counter not in waits or each.younger < waits[each.counter][0]}

    unit = instruction.opcode.unit
    if unit in MEMORY:
        counter = {Unit.SMEM: "kmcnt", Unit.DS: "dscnt"}.get(unit, "loadcnt" if writes else "storecnt")
        after = {_aged(each) if each.counter == counter else each for each in after}
        after.add(_Pending(counter, writes))
        if unit is not Unit.DS:
            after.add(_Pending("xcnt", reads))
    inserted = [
        Packet(op[f"s_wait_{name}"](count), reason=why) for name, (count, why) in sorted(waits.items())
    ]
    return inserted, frozenset(after)


def _aged(pending: _Pending) -> _Pending:
    if pending.counter in IN_ORDER and pending.registers:
        return pending._replace(younger=min(pending.younger + 1, LARGEST_COUNT))
    return pending


def _first(registers: int) -> str:
    number = (registers & -registers).bit_length() - 1
    if number >= SGPR_SELECTORS:
        return f"v{number - SGPR_SELECTORS}"
    return "exec" if number >= EXEC_LO.index else f"s{number}"
