"""The ping-pong schedule: two groups of four waves take turns to load and to multiply.

LDS is doubled, and iteration i uses buffer i % 2. The loop becomes:

    copy tile 0;  barrier;  barrier for the lagging group alone
    for each iteration i:
        phase 0    load half 0                          barrier
        phase 1    multiply half 0, at raised priority  barrier
        phase 2    load half 1, and copy tile i + 1     barrier
        phase 3    multiply half 1, at raised priority  barrier
    barrier for the leading group alone

Why that is safe. A wave's n-th barrier meets every other wave's n-th, and finishes its accesses. So barriers
cut time into slots, and accesses in different slots are ordered. Count from 0 after the first barrier. The
leading group runs phase p of iteration i in slot 4i + p, and the lagging group in slot 4i + p + 1. Thus:

- Tile i is read only in slots 4i to 4i + 4.
- It is written in slots 4i - 2 and 4i - 1 (tile 0 before slot 0), so it is whole before its first read.
- Its buffer is next written, with tile i + 2, in slots 4i + 6 and 4i + 7, which is after its last read.
- In n iterations, even none, each wave passes 4n + 2 barriers. The last is one and the same for both groups,
  so what follows the loop comes after all of it.

The copy could not be in phase 3: the lagging group would write in slot 4i + 4, as the leading one reads. The
copy of a tile beyond the last is masked off, so no address is read that the plain loop would not read.
"""

from collections.abc import Iterable
from dataclasses import replace

from hotswap.compiler.ir.algebra import Algebra
from hotswap.compiler.ir.facts import infer
from hotswap.compiler.ir.nodes import BOOL, Block, Module, Operation, Type, Value, remove_unused
from hotswap.compiler.ir.writer import Writer
from hotswap.compiler.rejection import Rejection
from hotswap.compiler.transforms.staged_loop import StagedLoop, inputs, needed, recognise

WAVES = 8
LDS_ALIGNMENT = 16


def pipeline_loops(module: Module) -> None:
    for block in [module.body, *(each.body for each in module.body.walk() if each.body)]:
        for loop in list(block.operations):
            if loop.body and "schedule" in loop.attributes:
                _check_request(module, loop)
                _narrow_loads(loop.body)
                staged = recognise(module, loop, loop.body, Algebra(module, infer(module)))
                position = block.operations.index(loop)
                block.operations[position : position + 1] = _Schedule(loop, loop.body, staged).operations()
                remove_unused(module)
                module.remarks.append(f"{loop.line}: ping-pong, with {len(staged.halves[0])} mmas in a phase")


def _check_request(module: Module, loop: Operation) -> None:
    if (name := loop.attributes.pop("schedule")) != "ping-pong":
        message = f"there is no schedule {name!r}; the only one is 'ping-pong'"
        raise Rejection("pipeline", "unknown-schedule", message, loop.line)
    if module.waves != WAVES:
        message = f"a ping-pong loop needs {WAVES} waves in a workgroup, not {module.waves}"
        raise Rejection("pipeline", "loop-shape", message, loop.line)


def _narrow_loads(body: Block) -> None:
    """A packet of scales may cover both halves. Read each slice alone, so that it goes with its half."""
    operations: list[Operation] = []
    loads: dict[Value, Operation] = {}  # from LDS, since the last effect
    for each in body.operations:
        if each.has_effects:
            loads.clear()
        elif each.name == "slice" and each.operands[0] in loads:
            base, index, *mask = loads[each.operands[0]].operands
            offset = each.attributes.pop("offset") * each.results[0].type.element.bits // 8
            each.name = "load"
            each.operands = [base, Writer(operations, each.line).value("add", index, offset), *mask]
        if each.name == "load" and (array := each.operands[0].source) and array.name == "lds":
            loads[each.results[0]] = each
        operations.append(each)
    body.operations = operations


class _Schedule:
    def __init__(self, loop: Operation, plain: Block, staged: StagedLoop) -> None:
        self._loop, self._plain, self._staged = loop, plain, staged
        self._sizes: dict[Value, int] = {}  # of one buffer
        for buffer in staged.buffers:
            size = -(-buffer.attributes["bytes"] // LDS_ALIGNMENT) * LDS_ALIGNMENT
            self._sizes[buffer.results[0]], buffer.attributes["bytes"] = size, 2 * size

    def operations(self) -> list[Operation]:
        write = Writer([], self._loop.line)
        self._copy(write, self._loop.operands[0], write.value("constant", value=0))
        write.effect("barrier")
        is_lagging = write.value("floordiv", write.value("wave_id"), WAVES // 2)
        write.effect("barrier", is_lagging)
        self._loop.body = self._body()
        write.operations.append(self._loop)
        write.effect("barrier", write.value("sub", 1, is_lagging))
        return write.operations

    def _body(self) -> Block:
        write, plain = Writer([], self._loop.line), self._plain
        counter, step = plain.arguments[0], self._loop.attributes["step"]
        iteration = write.value("floordiv", write.value("sub", counter, self._loop.operands[0]), step)
        buffer, sums = write.value("mod", iteration, 2), dict[Value, Value]()
        for half, mmas in enumerate(self._staged.halves):
            results, copies = [mma.results[0] for mma in mmas], dict(sums)
            self._repeat(write, needed(plain, (each for mma in mmas for each in inputs(mma))), copies, buffer)
            if half == 1:
                self._copy(write, write.value("add", counter, step), write.value("xor", buffer, 1))
            _end_phase(write)
            write.effect("priority", level=1)
            self._repeat(write, needed(plain, results, copies), copies, buffer)
            write.effect("priority", level=0)
            if half == 1:
                self._repeat(write, needed(plain, plain.yields, copies), copies, buffer)
            _end_phase(write)
            sums = {each: copies[each] for each in results}
        return Block(plain.arguments, write.operations, [copies.get(each, each) for each in plain.yields])

    def _copy(self, write: Writer, counter: Value, buffer: Value) -> None:
        """Fill a buffer with the tile of the iteration that has this counter, if there is one."""
        stores = self._staged.stores
        operations = needed(self._plain, (value for store in stores for value in store.operands))
        exists = write.value("lt", counter, self._loop.operands[1], result=Type(BOOL))
        self._repeat(write, operations + stores, {self._plain.arguments[0]: counter}, buffer, exists)

    def _repeat(
        self,
        write: Writer,
        operations: Iterable[Operation],
        copies: dict[Value, Value],
        buffer: Value,
        guard: Value | None = None,
    ) -> None:
        """Write operations of the plain loop again, on one buffer. Loads happen only under the guard."""
        for old in operations:
            operands = [copies.get(each, each) for each in old.operands]
            if old.name in ("load", "store") and (size := self._sizes.get(operands[0])):
                operands[1] = write.value("add", operands[1], write.value("mul", buffer, size))
            if old.name == "load" and guard:
                masks = operands[2:]
                operands[2:] = [write.value("and", *masks, guard, result=Type(BOOL)) if masks else guard]
            new = replace(old, operands=operands, attributes=dict(old.attributes))
            write.operations.append(new.giving(*(each.type for each in old.results)))
            copies.update(zip(old.results, new.results, strict=True))


def _end_phase(write: Writer) -> None:
    """The fences keep arithmetic, which a barrier does not order, in its phase."""
    for name in ("fence", "barrier", "fence"):
        write.effect(name)
