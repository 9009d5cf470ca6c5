"""The final stream: instructions over physical registers, among labels and steps that needed none."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from hotswap.compiler.machine.nodes import Step
from hotswap.isa import Instruction

Fact = TypeVar("Fact")


class Packet(NamedTuple):
    instruction: Instruction | None = None
    step: Step | None = None  # what it carries out, wholly or in part
    reason: str | None = None  # why it is there, if no step asks for it
    label: str | None = None
    target: str | None = None  # of a branch, which is always conditional


def guarded(
    packets: list[Packet],
    guard: Callable[[Instruction, frozenset[Fact]], tuple[list[Packet], frozenset[Fact]]],
) -> list[Packet]:
    """Insert what each instruction needs before it, given the facts that reach it along any path.

    `guard` returns the packets to insert, and the facts that hold after the instruction.
    """
    arriving: dict[str, frozenset[Fact]] = defaultdict(frozenset)
    while True:
        result, facts, passed, is_settled = list[Packet](), frozenset[Fact](), set[str](), True
        for packet in packets:
            if packet.label:
                passed.add(packet.label)
                facts = arriving[packet.label] = facts | arriving[packet.label]
            if packet.instruction:
                inserted, facts = guard(packet.instruction, facts)
                result += inserted
            if packet.target and not facts <= arriving[packet.target]:
                arriving[packet.target] |= facts
                is_settled &= packet.target not in passed
            result.append(packet)
        if is_settled:
            return result
