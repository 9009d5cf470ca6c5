"""What each instruction does to a wave. Timing, waits and faults of a stepping are checked elsewhere."""

from collections.abc import Callable
from functools import cache
from importlib import import_module

from hotswap.emulator.wave import NotModelled, Wave
from hotswap.isa import Instruction, Literal, Unit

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


def action_of(instruction: Instruction) -> Action:
    """Work out once what can be, for an instruction that was decoded under the wave's bank mode."""
    unit = instruction.opcode.unit
    for spec, operand in zip(instruction.opcode.operands, instruction.operands, strict=False):
        if isinstance(operand, Literal) and operand.words > spec.width:
            raise NotModelled("a 64-bit literal in a 32-bit operand")
    action = _preparer(unit)(instruction) if unit in _MODULES else None
    if action is None:
        raise NotModelled(f"the emulator does not model {instruction.name}")
    return action
