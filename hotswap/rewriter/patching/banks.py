"""Turns physical VGPRs into 8-bit fields, switching banks where the current mode cannot name them."""

from collections.abc import Sequence

from hotswap.isa import Instruction, banks, op
from hotswap.rewriter.rule import Refusal

UNKNOWN_MODE = (
    "the replacement depends on the VGPR bank mode, which is not known here: "
    "paths with different modes meet, or a register was written to MODE"
)


def with_switches(instructions: Sequence[Instruction], mode: int, *, is_known: bool) -> list[Instruction]:
    """The instructions with every change of mode that they need. The mode is left as it was found."""
    try:
        needs = [banks(instruction) for instruction in instructions]
    except ValueError as error:
        raise Refusal(f"the replacement needs registers that no VGPR bank mode can name: {error}") from error
    if all(mode & mask == value for mask, value in needs):
        return list(instructions)
    if not is_known:
        raise Refusal(UNKNOWN_MODE)
    if any(instruction.name.startswith(("s_setreg", "s_set_vgpr_msb")) for instruction in instructions):
        raise Refusal("the replacement sets the wave's mode itself, and needs a change of VGPR bank as well")

    last = max(position for position, (mask, _) in enumerate(needs) if mask)
    result: list[Instruction] = []
    current = mode
    for position, instruction in enumerate(instructions):
        mask, value = needs[position]
        if current & mask != value:
            wanted = _longest_lasting(needs[position:], mode)
            # The site may come directly after a write of MODE, where a switch would be lost.
            result += _switch(current, wanted) if result else [op.s_nop(0), *_switch(current, wanted)]
            current = wanted
        result.append(instruction)
        if position == last and current != mode:
            result += _switch(current, mode)
    return result


def _longest_lasting(needs: Sequence[tuple[int, int]], original: int) -> int:
    """The mode that serves the most instructions from here on, and otherwise agrees with the original."""
    fixed = bits = 0
    for mask, value in needs:
        if (bits ^ value) & fixed & mask:
            break
        fixed, bits = fixed | mask, bits | value
    return original & ~fixed | bits


def _switch(previous: int, mode: int) -> list[Instruction]:
    """A replayed memory instruction must not see the new mode; a trap handler needs the previous one."""
    return [op.s_wait_xcnt(0), op.s_set_vgpr_msb(previous << 8 | mode)]
