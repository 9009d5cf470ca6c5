"""The tile IR: SSA values that each lane holds, and one kind of structured loop.

argument, constant, lds            attributes `name`, `value`, `bytes`
workgroup_id (`axis`), thread_id, wave_id, lane_id
add sub mul floordiv mod min max and or xor shl shr     on int32; some also on float32 and bool
div fma neg abs sqrt exp2          on float32
lt le eq ne                        give a bool, which is a mask of lanes
select(mask, a, b), convert, bitcast, ballot
slice (`offset`, in elements), concat
load(base, index[, mask])          `base` is a pointer argument or an `lds`; `index` counts bytes
store(base, index, value[, mask])  a masked load gives 0
barrier([condition])               with a condition, only the waves where that uniform int32 is not 0
priority (`level`), fence          no instruction is scheduled across either
fragment (`fragment`)              says that a vector holds a matrix tile
mma(a, b, c[, a_scale, b_scale])
loop(start, stop, *initial)        `step`; its body's arguments are the counter and the carried values
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple

from hotswap.compiler.rejection import Line
from hotswap.compiler.target import Target


class Element(NamedTuple):
    name: str
    bits: int

    def __repr__(self) -> str:
        return self.name


INT32, FLOAT32, FLOAT16 = Element("int32", 32), Element("float32", 32), Element("float16", 16)
INT8, UINT8, FP8, BF8 = (Element(name, 8) for name in ("int8", "uint8", "fp8", "bf8"))
FP4 = Element("fp4", 8)  # held, loaded and stored in pairs, the first in the low half of a byte
UINT64, BOOL, ADDRESS = Element("uint64", 64), Element("bool", 1), Element("address", 64)


class Type(NamedTuple):
    """`count` elements in each lane, packed from bit 0 of the first register."""

    element: Element
    count: int = 1  # type: ignore[assignment]

    @property
    def bytes(self) -> int:
        return self.element.bits * self.count // 8

    def __str__(self) -> str:
        return self.element.name if self.count == 1 else f"{self.count} x {self.element.name}"


class Fragment(NamedTuple):
    """What a vector is as a matrix. `is_native` says that its elements lie as a WMMA expects them."""

    role: str  # "a", "b" or "accumulator"
    rows: int
    columns: int  # K, for both A and B
    is_native: bool = True

    def join(self, other: "Fragment") -> "Fragment | None":
        """None if the two cannot be the same matrix."""
        return self._replace(is_native=self.is_native and other.is_native) if self[:3] == other[:3] else None

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns} {self.role}"


@dataclass(eq=False)
class Value:
    type: Type
    source: "Operation | None" = None  # None for the arguments of a loop's body

    @property
    def constant(self) -> Any:
        return self.source.attributes["value"] if self.source and self.source.name == "constant" else None


@dataclass(eq=False)
class Block:
    arguments: list[Value] = field(default_factory=list)
    operations: list["Operation"] = field(default_factory=list)
    yields: list[Value] = field(default_factory=list)

    def walk(self) -> Iterator["Operation"]:
        for operation in self.operations:
            yield operation
            if operation.body:
                yield from operation.body.walk()


@dataclass(eq=False)
class Operation:
    name: str
    operands: list[Value]
    attributes: dict[str, Any]
    line: Line | None
    results: list[Value] = field(default_factory=list)
    body: Block | None = None

    def giving(self, *types: Type) -> "Operation":
        self.results = [Value(each, self) for each in types]
        return self

    @property
    def has_effects(self) -> bool:
        return self.name in ("store", "barrier", "priority", "fence") or any(
            inner.has_effects for inner in (self.body.operations if self.body else ())
        )


class Argument(NamedTuple):
    name: str
    value: Value
    pointee: Element | None  # None for a number
    multiple_of: int  # for a pointer, its alignment in bytes
    is_size: bool  # not negative


@dataclass(eq=False)
class Module:
    name: str
    target: Target
    config: dict[str, Any]
    arguments: list[Argument] = field(default_factory=list)
    body: Block = field(default_factory=Block)
    waves: int = 1
    grid: list[Value] = field(default_factory=list)  # in workgroups, computed from arguments alone
    remarks: list[str] = field(default_factory=list)  # what passes did or could not do, for the report

    def __str__(self) -> str:
        names: dict[Value, str] = {}

        def named(values: list[Value]) -> str:
            return ", ".join(names.setdefault(value, f"%{len(names)}") for value in values)

        def lines(block: Block, indent: str) -> Iterator[str]:
            for each in block.operations:
                results = f"{named(each.results)} = " if each.results else ""
                attributes = "".join(f" {key}={value}" for key, value in each.attributes.items())
                types = f" : {', '.join(str(value.type) for value in each.results)}" if each.results else ""
                yield f"{indent}{results}{each.name} {named(each.operands)}".rstrip() + attributes + types
                if each.body:
                    yield f"{indent}  enter {named(each.body.arguments)}"
                    yield from lines(each.body, indent + "  ")
                    yield f"{indent}  yield {named(each.body.yields)}".rstrip()

        return "\n".join(
            [f"kernel {self.name} for {self.target.name}, {self.waves} wave(s)", *lines(self.body, "  ")]
        )


def remove_unused(module: Module) -> None:
    """Drop what neither has an effect nor leads to one."""

    needs: dict[Value | Operation, list[Value | Operation]] = {}
    for each in module.body.walk():
        needs[each] = [*each.operands[: 2 if each.body else None]]
        needs.update({result: [each] for result in each.results})
        if body := each.body:
            for result, argument, *sources in zip(
                each.results, body.arguments[1:], each.operands[2:], body.yields, strict=True
            ):
                needs[result], needs[argument] = [argument], [each, *sources]
    pending: list[Value | Operation] = [
        each for each in module.body.walk() if each.has_effects or each.name == "argument"
    ]
    used = set()
    while pending:
        if (item := pending.pop()) not in used:
            used.add(item)
            pending += needs.get(item, ())

    def sweep(block: Block) -> None:
        block.operations = [each for each in block.operations if each in used]
        for loop in block.operations:
            if body := loop.body:
                kept = [argument in used for argument in body.arguments[1:]]
                for values, first in (
                    (loop.operands, 2),
                    (body.arguments, 1),
                    (body.yields, 0),
                    (loop.results, 0),
                ):
                    values[first:] = compress(values[first:], kept)
                sweep(body)

    sweep(module.body)
