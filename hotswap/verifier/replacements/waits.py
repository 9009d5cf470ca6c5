"""Checks that a replacement carries its waits, and leaves no more in flight than the original."""

from collections import defaultdict
from collections.abc import Sequence

from hotswap.isa import Instruction, Unit, effects
from hotswap.verifier.reading.registers import (
    ACTIVITIES,
    VECTORS,
    ends,
    reads_of,
    register_name,
    waited_for,
    writes_of,
)

VECTOR_ALU = (Unit.VALU, Unit.MATRIX)
VECTOR_MEMORY = (Unit.DS, Unit.VMEM)


def missing_wait(original: Instruction, replacement: Sequence[Instruction], is_expert: bool) -> str | None:
    reason = _expert_counters(original, replacement) if is_expert else None
    return reason or _counters(original, replacement) or _replays(replacement)


def unguarded_uses(original: Instruction, replacement: Sequence[Instruction]) -> list[int]:
    """For each activity, the registers that it bars and that the replacement uses before waiting for it."""
    own, ready = writes_of(effects(original)), reads_of(effects(original))
    found = []
    for activity in ACTIVITIES:
        written = 0
        for instruction in replacement:
            if ends(instruction, activity):
                break
            # The original's own destination was ready, but only for its own kind of instruction.
            is_alike = _counter(instruction) == _counter(original)
            written |= writes_of(effects(instruction)) & ~(own if is_alike or not _counter(original) else 0)
            if activity.is_writing:
                written |= reads_of(effects(instruction)) & ~(own | ready)
        found.append(written)
    return found


def _counter(instruction: Instruction) -> str | None:
    unit, name = instruction.opcode.unit, instruction.name
    if unit != Unit.VMEM:
        return {Unit.DS: "dscnt", Unit.SMEM: "kmcnt"}.get(unit)
    if name.startswith("tensor_") or "_async_" in name:
        return "tensorcnt" if name.startswith("tensor_") else "asynccnt"
    return "loadcnt" if effects(instruction).vector_writes else "storecnt"


def _counters(original: Instruction, replacement: Sequence[Instruction]) -> str | None:
    in_flight: dict[str | None, list[int]] = defaultdict(list)
    for instruction in replacement:
        effect, own = effects(instruction), _counter(instruction)
        for counter, targets in in_flight.items():
            touched = reads_of(effect) | (writes_of(effect) if counter != own else 0)
            if early := next((target & touched for target in targets if target & touched), 0):
                return f"{instruction.name} uses {register_name(early)} before a wait covers its load"
        for counter, level in waited_for(instruction).items():
            del in_flight[counter][: max(len(in_flight[counter]) - level, 0)]
        if own:
            in_flight[own].append(writes_of(effect))
    for counter, targets in in_flight.items():
        if targets and not _later_waits_cover(original, counter, targets):
            return f"it leaves more in flight on {counter} than later waits allow for"
    return None


def _later_waits_cover(original: Instruction, counter: str | None, targets: list[int]) -> bool:
    """`targets` has what each operation that is left in flight will write."""
    if counter != _counter(original):
        return False
    results = writes_of(effects(original))
    if counter == "dscnt":
        # These finish in order, so the wait that proved the original finished proves it of all of them.
        return not any(target & ~results for target in targets)
    return targets == [results]


def _replays(replacement: Sequence[Instruction]) -> str | None:
    may_replay = True
    for instruction in replacement:
        if instruction.name == "s_set_vgpr_msb" and may_replay:
            return "it changes the VGPR bank mode with no s_wait_xcnt 0 before"
        if waited_for(instruction).get("xcnt") == 0:
            may_replay = False
        may_replay |= instruction.opcode.unit == Unit.VMEM
    return None


def _expert_counters(original: Instruction, replacement: Sequence[Instruction]) -> str | None:
    """Earlier code has waited for the original's operands, and later code will, but for nothing else."""
    own, is_memory = effects(original), original.opcode.unit in VECTOR_MEMORY
    maybe_computing = ~(own.vector_reads | own.vector_writes) if is_memory else -1
    maybe_fetching = ~own.vector_writes
    computing = fetching = 0
    for instruction in replacement:
        effect, unit = effects(instruction), instruction.opcode.unit
        early = (effect.vector_reads | effect.vector_writes) & (computing | maybe_computing)
        if unit in VECTOR_MEMORY and early:
            return f"{instruction.name} uses {register_name(early << VECTORS)} with no wait for va_vdst"
        if early := effect.vector_writes & (fetching | maybe_fetching):
            return f"{instruction.name} writes {register_name(early << VECTORS)} with no wait for vm_vsrc"
        counters = instruction.immediate("simm16") if instruction.name == "s_wait_alu" else 0xFFFF
        if not counters >> 12 or instruction.name == "s_wait_idle":
            computing = maybe_computing = 0
        if not counters >> 2 & 7 or instruction.name == "s_wait_idle":
            fetching = maybe_fetching = 0
        if waited_for(instruction).get("dscnt") == 0 and original.opcode.unit == Unit.DS:
            fetching = 0
        computing |= effect.vector_writes if unit in VECTOR_ALU else 0
        fetching |= effect.vector_reads if unit in VECTOR_MEMORY else 0
    if left := computing & ~(0 if is_memory else own.vector_writes):
        return f"it ends while {register_name(left << VECTORS)} is being computed, with no wait for va_vdst"
    if left := fetching & ~(own.vector_reads if is_memory else 0):
        return f"it ends while {register_name(left << VECTORS)} is being read, with no wait for vm_vsrc"
    return None
