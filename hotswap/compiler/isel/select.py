"""Turns the tile IR into the machine IR. What all lanes agree on lives in SGPRs where it can."""

from hotswap.compiler.ir import facts
from hotswap.compiler.ir.nodes import BOOL, INT32, Block, Module, Operation, Type, Value
from hotswap.compiler.isel.arithmetic import SIGN, arithmetic, convert
from hotswap.compiler.isel.emitter import Emitter
from hotswap.compiler.isel.matrix import multiply
from hotswap.compiler.isel.memory import Memory
from hotswap.compiler.machine.nodes import Function, Loop, Operand, Step, Virtual
from hotswap.compiler.rejection import Rejection
from hotswap.isa import NULL, Sgpr, Vgpr
from hotswap.isa.hardware import LARGEST_LDS

TTMP7, TTMP9 = Sgpr(115), Sgpr(117)  # the workgroup's z and y, and its x


def select(module: Module) -> Function:
    selector = _Selector(module)
    selector.block(module.body)
    if selector.lds_bytes > LARGEST_LDS:
        message = f"the kernel needs {selector.lds_bytes:,} bytes of LDS, and there are {LARGEST_LDS:,}"
        raise Rejection("select", "out-of-lds", message, selector.lds_line)
    body = _without_unused(selector.emit.body, set())
    return Function(module, body, list(selector.offsets.values()), selector.kernarg_bytes, selector.lds_bytes)


def _without_unused(body: list[Step | Loop], used: set[object]) -> list[Step | Loop]:
    """Taking an index apart leaves the steps that computed it whole."""
    kept: list[Step | Loop] = []
    for item in reversed(body):
        if isinstance(item, Loop):
            used.update(item.yields, item.initial, (item.start, item.stop))
            item.body = _without_unused(item.body, used)
        elif item.results and used.isdisjoint(item.results):
            continue
        else:
            used.update(item.operands, [item.mask])
        kept.append(item)
    return kept[::-1]


class _Selector:
    def __init__(self, module: Module) -> None:
        self._module, self._facts, self.emit = module, facts.infer(module), Emitter()
        self._operands: dict[Value, Operand] = {}
        self._memory = Memory(self.emit, module.target, self._facts, self._operands)
        self._kernarg = self.emit.pure("live_in", Sgpr, 2, Sgpr(0, 2))
        self._thread = self.emit.pure("live_in", Vgpr, 1, Vgpr(0))
        self.lds_bytes, self.lds_line = 0, self.emit.line
        self.offsets: dict[str, int] = {}
        self.kernarg_bytes = 0
        for argument in module.arguments:
            size = argument.value.type.bytes
            self.offsets[argument.name] = -(-self.kernarg_bytes // size) * size
            self.kernarg_bytes = self.offsets[argument.name] + size

    def block(self, block: Block) -> None:
        for operation in block.operations:
            self.emit.line = operation.line
            if operation.body:
                self._loop(operation, operation.body)
            elif operation.results:
                self._operands[operation.results[0]] = self._value(operation)
            else:
                self._effect(operation)

    def _value(self, operation: Operation) -> Operand:
        emit, name, attributes, result = self.emit, operation.name, operation.attributes, operation.results[0]
        operands = [self._operands[value] for value in operation.operands]
        types = [value.type for value in operation.operands]
        match name:
            case "constant" if str(result.constant) == "-0.0":
                return SIGN  # as bits, since a cache would take it for 0.0, which it equals
            case "constant":
                return float(result.constant) if isinstance(result.constant, float) else int(result.constant)
            case "argument":
                count, offset = result.type.bytes // 4, self.offsets[attributes["name"]]
                return emit.pure(f"s_load_b{32 * count}", Sgpr, count, self._kernarg, NULL, offset=offset)
            case "workgroup_id" | "thread_id" | "wave_id" | "lane_id":
                return self._coordinate(name, attributes.get("axis", 0))
            case "lds":
                return self._reserve(attributes["bytes"])
            case "load":
                return self._memory.load(operation)
            case "fragment":
                return operands[0]
            case "bitcast":
                return emit.vector(operands[0])
            case "slice":
                return emit.bytes_of(
                    operands[0], attributes["offset"] * result.type.element.bits // 8, result.type.bytes
                )
            case "concat":
                return emit.packed(
                    [(operand, each.bytes) for operand, each in zip(operands, types, strict=True)]
                )
            case "convert":
                return convert(emit, types[0].element, result.type.element, operands[0])
            case "ballot":
                return emit.joined([operands[0], 0])
            case "mma":
                tiles = [self._facts[value].fragment for value in operation.operands[:3]]
                if not tiles[0] or not all(tile and tile.is_native for tile in tiles):
                    raise Rejection(
                        "select",
                        "not-a-tile",
                        "an operand of this mma is not a tile on every trip",
                        operation.line,
                    )
                vectors = [emit.vector(operand) for operand in operands]
                return multiply(
                    emit, self._module.target, [each.element for each in types[:2]], tiles[0].columns, vectors
                )
        return arithmetic(emit, name, types[-1].element, operands, self._facts[operation.operands[0]])

    def _effect(self, operation: Operation) -> None:
        if operation.name == "store":
            self._memory.store(operation)
        elif operation.name == "priority":
            self.emit.append(Step("s_setprio", [], [operation.attributes["level"]]))
        else:
            self.emit.append(
                Step(
                    operation.name,
                    [],
                    [self.emit.scalar(self._operands[each]) for each in operation.operands],
                )
            )

    def _coordinate(self, name: str, axis: int) -> Operand:
        emit = self.emit
        if name == "workgroup_id":
            if axis == 0:
                return emit.scalar(TTMP9)
            return emit.integer("and", TTMP7, 0xFFFF) if axis == 1 else emit.integer("lshr", TTMP7, 16)
        if name == "wave_id":
            return emit.scalar(emit.integer("lshr", self._thread, 5)) if self._module.waves > 1 else 0
        return (
            emit.integer("and", self._thread, 31)
            if name == "lane_id" and self._module.waves > 1
            else self._thread
        )

    def _reserve(self, size: int) -> int:
        offset = -(-self.lds_bytes // 16) * 16
        self.lds_bytes, self.lds_line = offset + size, self.emit.line
        self.emit.append(Step("reserve_lds", [], [], {"offset": offset, "bytes": size}))
        return offset

    def _loop(self, operation: Operation, body: Block) -> None:
        emit = self.emit
        start, stop = (self._operands[value] for value in operation.operands[:2])
        start, stop = (bound if isinstance(bound, int) else emit.scalar(bound) for bound in (start, stop))
        is_scalar = [
            each.type == Type(BOOL) or (each.type == Type(INT32) and self._facts[each].is_uniform)
            for each in body.arguments[1:]
        ]

        def carried(values: list[Value]) -> list[Virtual]:
            pairs = zip(values, is_scalar, strict=True)
            return [
                (emit.scalar if scalar else emit.vector)(self._operands[value]) for value, scalar in pairs
            ]

        initial, steps = carried(operation.operands[2:]), list[Step | Loop]()
        emit.enter(steps)
        counter, arguments = emit.register(Sgpr), [emit.register(each.kind, each.count) for each in initial]
        self._operands.update(zip(body.arguments, [counter, *arguments], strict=True))
        self.block(body)
        yields, emit.line = carried(body.yields), operation.line
        emit.leave()
        results = [emit.register(each.kind, each.count) for each in initial]
        self._operands.update(zip(operation.results, results, strict=True))
        emit.append(
            Loop(
                counter, start, stop, operation.attributes["step"], initial, arguments, steps, yields, results
            )
        )
