"""Which values may share registers. Choosing a destructive form and coalescing both start from here."""

from collections.abc import Iterator
from typing import NamedTuple

from hotswap.compiler.machine.nodes import Step, Virtual
from hotswap.isa import Unit

Cell = tuple[Virtual, int]  # one register of a value


class Relation(NamedTuple):
    """`length` registers of `result` had best be those of `source`. For a tie they must be."""

    kind: str  # a move's name, "accumulate" or "tie"
    source: Virtual
    result: Virtual
    length: int
    source_offset: int = 0
    result_offset: int = 0

    @property
    def cells(self) -> Iterator[tuple[Cell, Cell]]:
        for index in range(self.length):
            yield (self.source, self.source_offset + index), (self.result, self.result_offset + index)


def relations(step: Step) -> Iterator[Relation]:
    kind, pairs = step.name, []
    if step.name == "concat":
        offset = 0
        for part in step.operands:
            pairs.append((part, step.results[0], offset))
            offset += part.count if isinstance(part, Virtual) else 1
    elif step.name in ("slice", "copy", "carry"):
        pairs = [(source, result, 0) for source, result in zip(step.operands, step.results, strict=True)]
    elif step.is_tied:
        kind, pairs = "tie", [(step.operands[-1], step.results[0], 0)]
    elif step.unit is Unit.MATRIX and step.operands.count(step.operands[2]) == 1:
        kind, pairs = "accumulate", [(step.operands[2], step.results[0], 0)]
    for source, result, offset in pairs:
        if isinstance(source, Virtual) and source.kind is result.kind:
            start = step.modifiers["offset"] if kind == "slice" else 0
            yield Relation(kind, source, result, min(source.count, result.count), start, offset)


def cells(virtuals: list[Virtual]) -> list[Cell]:
    return [(virtual, index) for virtual in virtuals for index in range(virtual.count)]


def cells_read(step: Step) -> list[Cell]:
    if step.name == "slice":
        return cells(step.inputs)[step.modifiers["offset"] :][: step.results[0].count]
    return cells(step.inputs)


def origins(steps: list[Step]) -> dict[Cell, Cell]:
    """Where the contents of each cell were computed. Cells of one origin can share a register."""
    found: dict[Cell, Cell] = {}
    for step in steps:
        found.update((cell, cell) for cell in cells(step.results))
        if step.name in ("slice", "concat", "copy"):
            # A tuple that repeats a part needs a register for each repetition, so only one inherits.
            heirs = {found[source]: result for each in relations(step) for source, result in each.cells}
            found.update((result, origin) for origin, result in heirs.items())
    return found
