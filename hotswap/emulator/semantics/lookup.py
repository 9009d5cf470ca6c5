"""What each instruction does to a wave. Timing, waits and faults of a stepping are checked elsewhere."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from hotswap.emulator.wave import Fault, NotModelled, Wave
from hotswap.isa import Instruction, Literal, Unit, Vgpr

Action = Callable[[Wave], None]

# Each module has `prepare(instruction)`, which returns the action, or None if it does not model it.
_MODULES = {
    Unit.SALU: "scalar",
    Unit.CONTROL: "control",
    Unit.SMEM: "memory.access",
    Unit.DS: "memory.access",
    Unit.VMEM: "memory.access",
    Unit.VALU: "vector.bind",
    Unit.MATRIX: "vector.matrix",
}


@cache
def _preparer(unit: Unit) -> Callable[[Instruction], Action | None]:
    prepare: Callable[[Instruction], Action | None] = import_module(f"{__package__}.{_MODULES[unit]}").prepare
    return prepare


def applied(function: Callable[..., Any], sources: Sequence[Callable[[Wave], Any]]) -> Callable[[Wave], Any]:
    """A function of what some readers give. The usual counts are spelled out, as a loop costs more."""
    match sources:
        case [a]:
            return lambda wave: function(a(wave))
        case [a, b]:
            return lambda wave: function(a(wave), b(wave))
        case [a, b, c]:
            return lambda wave: function(a(wave), b(wave), c(wave))
    return lambda wave: function(*[read(wave) for read in sources])


def action_of(instruction: Instruction) -> Action:
    """Work out once what can be, for an instruction that was decoded under the wave's bank mode."""
    action = unguarded_action_of(instruction)
    if instruction.opcode.unit not in (Unit.VALU, Unit.MATRIX):
        return action
    needed = max(
        (each.index + each.count for each in instruction.operands if isinstance(each, Vgpr)), default=0
    )
    quiet = np.errstate(all="ignore")(action)

    def run(wave: Wave) -> None:
        if needed > len(wave.vgprs):
            raise Fault(f"{instruction.name} uses v{needed - 1}, but the wave has {len(wave.vgprs)} VGPRs")
        quiet(wave)

    return run


def unguarded_action_of(instruction: Instruction) -> Action:
    """For a caller that silences NumPy's warnings itself, and checks that the wave has the VGPRs."""
    unit = instruction.opcode.unit
    for spec, operand in zip(instruction.opcode.operands, instruction.operands, strict=False):
        if isinstance(operand, Literal) and operand.words > spec.width:
            raise NotModelled("a 64-bit literal in a 32-bit operand")
    action = _preparer(unit)(instruction) if unit in _MODULES else None
    if action is None:
        raise NotModelled(f"the emulator does not model {instruction.name}")
    return action
