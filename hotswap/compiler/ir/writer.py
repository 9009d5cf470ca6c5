"""Writes operations for the passes that change the tile IR."""

from typing import Any

from hotswap.compiler.ir.nodes import INT32, Operation, Type, Value
from hotswap.compiler.rejection import Line

INDEX = Type(INT32)


class Writer:
    """Appends to `operations`, on behalf of a line of the user's source. A number becomes a constant."""

    def __init__(self, operations: list[Operation], line: Line | None) -> None:
        self.operations, self.line = operations, line

    def effect(self, name: str, *operands: Value | int, **attributes: Any) -> Operation:
        values = [self.value("constant", value=each) if isinstance(each, int) else each for each in operands]
        self.operations.append(Operation(name, values, attributes, self.line))
        return self.operations[-1]

    def value(self, name: str, *operands: Value | int, result: Type = INDEX, **attributes: Any) -> Value:
        return self.effect(name, *operands, **attributes).giving(result).results[0]
