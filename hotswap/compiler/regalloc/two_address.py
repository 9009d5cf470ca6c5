"""Chooses destructive forms where they destroy nothing, and checks steps against the instruction table."""

from dataclasses import replace

from hotswap.compiler.machine.nodes import Step, Virtual
from hotswap.compiler.machine.relations import cells_read, origins
from hotswap.compiler.rejection import Rejection
from hotswap.compiler.target import Target
from hotswap.isa import Vgpr

DESTRUCTIVE = {"v_fma_f32": "v_fmac_f32"}


def choose_forms(steps: list[Step]) -> list[Step]:
    """An addend is overwritten only if no later step reads it, through any slice, concat or copy."""
    origin = origins(steps)
    last_reader = {origin[cell]: step for step in steps for cell in cells_read(step)}

    def chosen(step: Step) -> Step:
        if step.name in DESTRUCTIVE:
            addend = step.operands[-1]
            if isinstance(addend, Virtual) and addend.kind is Vgpr and last_reader[origin[addend, 0]] is step:
                return replace(step, name=DESTRUCTIVE[step.name], is_tied=True)
        return step

    return [chosen(step) for step in steps]


def verify(steps: list[Step], target: Target) -> None:
    for step in steps:
        has_tie = step.opcode is not None and any(spec.tied for spec in step.opcode.operands)
        if step.is_tied != has_tie:
            message = f"the instruction table gives {step.name} {'a' if has_tie else 'no'} tied operand"
            raise Rejection("verify", "missing-tie" if has_tie else "undeclared-tie", message, step.line)
        if not target.has(step.name):
            raise Rejection("verify", "illegal-instruction", f"{target.name} has no {step.name}", step.line)
