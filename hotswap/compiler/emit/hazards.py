"""Keeps the distances that the hardware does not keep by itself. They differ between the steppings."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from hotswap.compiler.machine.packets import Packet, guarded
from hotswap.compiler.target import A0, Target
from hotswap.isa import FINISHES_LATE, Instruction, Unit, Vgpr, effects, op, slots_after

VA_VDST_ZERO = 0x0F9F
FP4_FORMAT = 4
TRANSCENDENTAL = ("v_rcp_", "v_rsq_", "v_sqrt_", "v_exp_", "v_log_", "v_sin_", "v_cos_", "v_tanh_")


class _Running(NamedTuple):
    """A matrix or transcendental instruction, and the slots that a dependent VALU one must stay behind."""

    instruction: Instruction
    slots: int


def pad(packets: list[Packet], target: Target) -> list[Packet]:
    packets = guarded(packets, partial(_guard, target))
    return list(_for_a0(packets)) if target == A0 else packets


def _slots(instruction: Instruction, target: Target) -> int:
    if target == A0 or not FINISHES_LATE[instruction.opcode.id]:
        return slots_after(instruction)[0]
    formats = {instruction.modifier("matrix_a_fmt"), instruction.modifier("matrix_b_fmt")}
    return 1 if "16x16x64" in instruction.name or formats == {FP4_FORMAT} else 4


def _guard(
    target: Target, instruction: Instruction, before: frozenset[_Running]
) -> tuple[list[Packet], frozenset[_Running]]:
    if instruction.opcode.unit not in (Unit.VALU, Unit.MATRIX):
        return [], before
    missing = max((_shortfall(each, instruction) for each in before), default=0)
    after = {each._replace(slots=each.slots - missing - 1) for each in before if each.slots > missing}
    if instruction.opcode.unit is Unit.MATRIX:
        after.add(_Running(instruction, _slots(instruction, target)))
    elif instruction.name.startswith(TRANSCENDENTAL):
        after.add(_Running(instruction, 1))
    return [Packet(op.v_nop(), reason="an earlier instruction is still running")] * missing, frozenset(after)


def _shortfall(running: _Running, later: Instruction) -> int:
    first, second = effects(running.instruction), effects(later)
    if running.instruction.opcode.unit is later.opcode.unit is Unit.MATRIX:
        # The second needs one slot more, but may chain through its accumulator.
        factors = [later[name] for name in later.opcode.layout.places if name not in ("vdst", "src2")]
        depends = any(isinstance(each, Vgpr) and each.mask & first.vector_writes for each in factors)
        return running.slots + 1 if depends else 0
    touched = first.vector_writes & (second.vector_reads | second.vector_writes)
    return running.slots if touched or first.vector_reads & second.vector_writes else 0


def _for_a0(packets: list[Packet]) -> Iterator[Packet]:
    """Adds the completion wait, of which one serves a run of independent WMMAs, and guards MODE."""
    unfinished = 0
    for packet in packets:
        instruction = packet.instruction
        late = effects(instruction) if instruction and FINISHES_LATE[instruction.opcode.id] else None
        if unfinished and (instruction or packet.label) and (not late or late.vector_reads & unfinished):
            yield Packet(op.s_wait_alu(VA_VDST_ZERO), reason="this WMMA finishes late on A0")
            unfinished = 0
        if late:
            unfinished |= late.vector_writes
        if instruction and instruction.name.startswith("s_setreg"):
            yield from [Packet(op.v_nop(), reason="A0 needs two before a write of MODE")] * 2
        yield packet
