"""Selects loads and stores. An index splits into what all lanes share, what each has, and a constant."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hotswap.compiler.ir.facts import Facts
from hotswap.compiler.ir.nodes import Operation, Value
from hotswap.compiler.isel.emitter import Emitter
from hotswap.compiler.machine.nodes import Operand, Step, Virtual
from hotswap.compiler.target import Target
from hotswap.isa import Sgpr, Vgpr

GLOBAL_OFFSETS, LDS_OFFSETS = range(-(1 << 23), (1 << 23) - 1024), range((1 << 16) - 1024)
DEEPEST = 64  # below this, a term of an index is taken whole
LOADS = {1: "u8", 2: "u16", 4: "b32", 8: "b64", 16: "b128"}


class Parts(NamedTuple):
    uniform: Operand
    per_lane: Operand  # never negative, since it is added as an unsigned offset
    constant: int


class Memory:
    def __init__(
        self, emit: Emitter, target: Target, facts: Mapping[Value, Facts], operands: Mapping[Value, Operand]
    ) -> None:
        self._emit, self._target, self._facts, self._operands = emit, target, facts, operands
        self._parts: dict[Value, Parts | None] = {}

    def load(self, operation: Operation) -> Operand:
        emit, pieces = self._emit, list[tuple[Operand, int]]()
        for _, size, step in self._accesses(
            operation, "load", operation.results[0].type.bytes, operation.operands[2:]
        ):
            step.results = [emit.register(Vgpr, -(-size // 4))]
            emit.append(step)
            pieces.append((step.results[0], size))
        return emit.packed(pieces)

    def store(self, operation: Operation) -> None:
        emit, value = self._emit, operation.operands[2]
        for offset, size, step in self._accesses(
            operation, "store", value.type.bytes, operation.operands[3:]
        ):
            halves = (
                [(offset, size // 2), (offset + size // 2, size // 2)]
                if "2addr" in step.name
                else [(offset, size)]
            )
            step.operands[1:1] = [emit.vector(emit.bytes_of(self._operands[value], *half)) for half in halves]
            emit.append(step)

    def _accesses(
        self, operation: Operation, verb: str, total: int, masks: list[Value]
    ) -> Iterator[tuple[int, int, Step]]:
        """The offset and size of each piece, and its step, less the result or the data."""
        emit, (base, index) = self._emit, operation.operands[:2]
        mask = emit.scalar(self._operands[masks[0]]) if masks else None
        is_lds = base.source is not None and base.source.name == "lds"
        address, constant = self._lds_address(base, index) if is_lds else self._global_address(base, index)
        offset = 0
        while offset < total:
            size = max(size for size in LOADS if size <= total - offset)
            aligned = max(
                size for size in LOADS if self._facts[index].is_multiple_of(size) and not offset % size
            )
            at, half = constant + offset, size // 2
            paired = f"ds_{verb}_2addr_b{8 * half}"
            if (
                is_lds
                and size > aligned == half >= 4
                and not at % half
                and at // half < 255
                and self._target.has(paired)
            ):
                name, modifiers = paired, {"offset0": at // half, "offset1": at // half + 1}
            else:
                size = min(size, aligned) if is_lds else size
                suffix = LOADS[size] if verb == "load" else f"b{8 * size}"
                name, modifiers = f"{'ds' if is_lds else 'global'}_{verb}_{suffix}", {"offset": at}
            yield offset, size, Step(name, [], list(address), modifiers, mask)
            offset += size

    def _global_address(self, base: Value, index: Value) -> tuple[list[Virtual], int]:
        emit, parts = self._emit, self._split(index)
        if parts is None or parts.constant not in GLOBAL_OFFSETS:
            parts = Parts(0, self._operands[index], 0)
        pointer = emit.scalar(self._operands[base])
        if isinstance(parts.uniform, Virtual):
            wide = emit.pure("concat", Sgpr, 2, parts.uniform, emit.integer("shr", parts.uniform, 31))
            pointer = emit.pure("s_add_nc_u64", Sgpr, 2, pointer, wide)
        return [emit.vector(parts.per_lane), pointer], parts.constant

    def _lds_address(self, base: Value, index: Value) -> tuple[list[Virtual], int]:
        emit, start = self._emit, self._operands[base]
        assert isinstance(start, int)
        parts = self._split(index)
        if parts is None or not 0 <= parts.constant <= max(self._facts[index].low, 0):
            parts = Parts(0, self._operands[index], 0)
        constant = start + parts.constant
        beyond = 0 if constant in LDS_OFFSETS else constant // (1 << 15) << 15
        uniform = emit.integer("add", parts.uniform, beyond)
        return [emit.vector(emit.integer("add", parts.per_lane, uniform))], constant - beyond

    def _split(self, value: Value, depth: int = 0) -> Parts | None:
        if value not in self._parts:
            self._parts[value] = self._take_apart(value, depth + 1)
        return self._parts[value]

    def _take_apart(self, value: Value, depth: int) -> Parts | None:
        emit, facts, source = self._emit, self._facts[value], value.source if depth < DEEPEST else None
        if value.constant is not None:
            return Parts(0, 0, value.constant)
        if source and source.name == "add":
            left, right = (self._split(each, depth) for each in source.operands)
            if left and right:
                uniform, per_lane = (
                    emit.integer("add", mine, theirs)
                    for mine, theirs in zip(left[:2], right[:2], strict=True)
                )
                return Parts(uniform, per_lane, left.constant + right.constant)
        for scaled, factor in (
            (source.operands, source.operands[::-1]) if source and source.name == "mul" else ()
        ):
            known, parts = self._facts[factor], self._split(scaled, depth)
            if parts and factor.constant is not None and known.low >= 0:
                uniform, per_lane = (emit.integer("mul", part, factor.constant) for part in parts[:2])
                return Parts(uniform, per_lane, parts.constant * factor.constant)
            if parts and known.is_uniform and known.low >= 0 and not facts.is_uniform:
                by = emit.scalar(self._operands[factor])
                shared = emit.integer("add", parts.uniform, parts.constant)
                return Parts(emit.integer("mul", shared, by), emit.integer("mul", parts.per_lane, by), 0)
        if facts.is_uniform:
            return Parts(emit.scalar(self._operands[value]), 0, 0)
        return Parts(0, self._operands[value], 0) if facts.low >= 0 else None
