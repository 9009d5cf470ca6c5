"""The waits that generated code must carry, since the original's waits know nothing of it.

In expert scheduling mode, software keeps a memory instruction from touching a VGPR that a VALU instruction
has yet to write (`va_vdst`), and keeps anything from overwriting a VGPR that a memory instruction has yet to
read (`vm_vsrc`). In every mode, a source of a memory instruction must not change while it may be replayed.
A tensor operation is never replayed from its registers, since its engine keeps a copy of the descriptor.
"""

from collections.abc import Sequence
from functools import cache

from hotswap.isa import Instruction, Unit, effects, encode, op
from hotswap.rewriter.analysis.sgpr_liveness import MAY_REPLAY

# The counters of s_wait_alu, each of which means "do not wait" when all its bits are set.
NO_WAIT = 0xFF9F
VA_VDST = 0xF000
VM_VSRC = 0x001C

COMPUTES = (Unit.VALU, Unit.MATRIX)
MOVES = (Unit.DS, Unit.VMEM)
EVERYTHING = -1


@cache
def wait_alu(counters: int) -> Instruction:
    return op.s_wait_alu(NO_WAIT & ~counters)


def with_expert_waits(instructions: Sequence[Instruction], original: Instruction) -> list[Instruction]:
    """Assume only what the original needed: that its own operands were ready for its own unit."""
    before, unit = effects(original), original.opcode.unit
    # Registers that work from before the site may be using, and those that the replacement's own work is.
    earlier_writes = ~(before.vector_reads | before.vector_writes) if unit in MOVES else EVERYTHING
    earlier_reads_of_own_unit, earlier_reads_of_others = ~before.vector_writes, EVERYTHING
    being_written = being_read = 0
    result: list[Instruction] = []
    for instruction in instructions:
        effect, own_unit, counters = effects(instruction), instruction.opcode.unit, 0
        touched = effect.vector_reads | effect.vector_writes
        if own_unit in MOVES and touched & (earlier_writes | being_written):
            counters |= VA_VDST
        is_alike = own_unit == unit or (own_unit in COMPUTES and unit in COMPUTES)
        earlier_reads = earlier_reads_of_own_unit if is_alike else earlier_reads_of_others
        if effect.vector_writes & (earlier_reads | being_read):
            counters |= VM_VSRC
        if counters:
            result.append(wait_alu(counters))
        result.append(instruction)
        if instruction.name == "s_wait_alu":
            counters |= sum(field for field in (VA_VDST, VM_VSRC) if not encode(instruction)[0] & field)
        if counters & VA_VDST:
            earlier_writes = being_written = 0
        if counters & VM_VSRC:
            earlier_reads_of_own_unit = earlier_reads_of_others = being_read = 0
        if own_unit in COMPUTES:
            being_written |= effect.vector_writes
        elif own_unit in MOVES:
            being_read |= effect.vector_reads
        elif unit == Unit.DS and instruction == op.s_wait_dscnt(0):
            being_read = 0

    # Later code waits for what the original did, so anything more must be finished here.
    counters = VA_VDST if being_written & ~(before.vector_writes if unit in COMPUTES else 0) else 0
    counters |= VM_VSRC if being_read & ~(before.vector_reads if unit in MOVES else 0) else 0
    return [*result, wait_alu(counters)] if counters else result


def with_replay_waits(instructions: Sequence[Instruction], replayable: int) -> list[Instruction]:
    """`replayable` holds the scalar sources of memory instructions from before the site."""
    result: list[Instruction] = []
    vectors = 0
    for instruction in instructions:
        effect = effects(instruction)
        if effect.scalar_writes & replayable or effect.vector_writes & vectors:
            result.append(op.s_wait_xcnt(0))
            replayable = vectors = 0
        result.append(instruction)
        if instruction.name == "s_wait_xcnt" and not instruction.operands[0]:
            replayable = vectors = 0
        elif MAY_REPLAY[instruction.opcode.id]:
            replayable |= effect.scalar_reads
            vectors |= effect.vector_reads
    return result
