"""The further terms for replacing an instruction that no erratum names, as a plugin may.

Any instruction can be meant, and the change may as well be damage. So agreement in the emulator counts only
where all that the instructions do shows in one wave's registers and memory. The rest is unchecked.
"""

import re
from collections.abc import Sequence

from hotswap.isa import Instruction, Unit, effects, opcode_mask
from hotswap.verifier.reading.registers import reads_of, writes_of

IS_FILLER = opcode_mask(r"[sv]_nop|s_wait_(\w+cnt|alu|idle)|s_delay_alu")
# Arithmetic in name only, or with results that the emulator approximates and hazards that nothing checks.
IS_OPAQUE = opcode_mask(
    r"s_(get|set|sendmsg|barrier|wakeup|sleep|alloc|rfe).*|[sv]_(mov|swap)rel.*|v_(pipeflush|perm_pk16|prng).*"
    r"|v_(s_)?(rcp|rsq|sqrt|exp|log|sin|cos|tanh)_.*"
)
IS_PLAIN_LDS_ACCESS = opcode_mask(r"ds_(load|store)_[biu]\d+")
IS_PLAIN_MEMORY_ACCESS = opcode_mask(r"(global_(load|store)|s_load)_[biu]\d+")
FLOAT_FORMAT = re.compile(r"_(b?f(?:16|32|64)|[fb][pf][468])")
MEMORY_UNITS = (Unit.SMEM, Unit.DS, Unit.VMEM)


def may_be_replaced(instruction: Instruction) -> bool:
    """Waits, padding and the instructions that steer a wave have no result to compare."""
    is_control = instruction.opcode.unit in (Unit.CONTROL, Unit.UNKNOWN)
    return not is_control and not IS_FILLER[instruction.opcode.id]


def obeys_mode(instruction: Instruction) -> bool:
    return instruction.opcode.unit in (Unit.SALU, Unit.VALU) and bool(FLOAT_FORMAT.search(instruction.name))


def stray_instruction(original: Instruction, replacement: Sequence[Instruction]) -> Instruction | None:
    """One that writes no result, feeds no later instruction and restores nothing: likely damaged padding."""
    for place, each in enumerate(replacement):
        needed, saved = writes_of(effects(original)), 0
        for later in replacement[place + 1 :]:
            needed |= reads_of(effects(later))
        for earlier in replacement[:place]:
            saved |= reads_of(effects(earlier))
        if (written := writes_of(effects(each))) and not written & (needed | saved):
            return each
    return None


def doubt(original: Instruction, replacement: Sequence[Instruction]) -> str | None:
    """Why it shows too little that the two agree when run."""
    work = [each for each in replacement if not IS_FILLER[each.opcode.id] and each.name != "s_set_vgpr_msb"]
    for each in (original, *work):
        if not _shows_all_it_does(each):
            return f"running one wave does not show all that {each.name} does"
    if not any(each.opcode.unit == original.opcode.unit for each in work):
        return "no instruction of its unit is left, though later waits and hazards may count on one"
    if _float_formats([original]) != _float_formats(work):
        return "its floating-point steps differ, and the emulator does not model every MODE"
    if changed := _modifiers([original]) ^ _modifiers(work):
        return f"the modifier {min(changed)[0]} differs, whose effect may not show"
    if not _has_same_accesses(original, work):
        return "it accesses memory in another way, which other waves or a replay could notice"
    return None


def _shows_all_it_does(instruction: Instruction) -> bool:
    opcode = instruction.opcode
    if opcode.unit in (Unit.SALU, Unit.VALU):
        return not IS_OPAQUE[opcode.id] and bool(writes_of(effects(instruction)))
    return bool(IS_PLAIN_LDS_ACCESS[opcode.id] or IS_PLAIN_MEMORY_ACCESS[opcode.id])


def _float_formats(instructions: Sequence[Instruction]) -> list[str]:
    return [name for each in instructions for name in FLOAT_FORMAT.findall(each.name)]


def _modifiers(instructions: Sequence[Instruction]) -> set[tuple[str, int]]:
    """Those that are set, but for the ones that plainly change an address or a value."""
    return {
        (name, value)
        for each in instructions
        for name, value in each.modifiers.items()
        if value and name not in ("offset", "bitop3")
    }


def _has_same_accesses(original: Instruction, work: Sequence[Instruction]) -> bool:
    accesses = [each for each in work if each.opcode.unit in MEMORY_UNITS]
    if original.opcode.unit == Unit.DS:
        return all(each.opcode.unit == Unit.DS for each in accesses)
    if original.opcode.unit not in MEMORY_UNITS:
        return not accesses
    # Later code protects only the original's sources from being overwritten before a replay.
    last = work[-1]
    has_other_sources = reads_of(effects(last)) & ~reads_of(effects(original))
    return len(accesses) == 1 and last.name == original.name and not has_other_sources
