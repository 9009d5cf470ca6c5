"""The passes, in order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from hotswap.compiler.emit.expansion import expand
from hotswap.compiler.emit.frame import Frame
from hotswap.compiler.emit.hazards import pad
from hotswap.compiler.emit.waits import insert_waits
from hotswap.compiler.frontend.kernel import Kernel, evaluate
from hotswap.compiler.ir.nodes import INT32, Module, Value, remove_unused
from hotswap.compiler.isel.select import select
from hotswap.compiler.machine.flattening import flatten
from hotswap.compiler.machine.nodes import Function
from hotswap.compiler.machine.occupancy import cliffs, occupancy
from hotswap.compiler.regalloc.allocation import Allocation, allocate
from hotswap.compiler.regalloc.scheduling import schedule
from hotswap.compiler.regalloc.two_address import choose_forms, verify
from hotswap.compiler.rejection import Rejection
from hotswap.compiler.target import TARGETS
from hotswap.compiler.transforms.merge_reads import merge_reads
from hotswap.compiler.transforms.ping_pong import pipeline_loops
from hotswap.errors import BadInput, printable
from hotswap.isa import Vgpr
from hotswap.isa.hardware import LANES


@dataclass(frozen=True)
class Compiled:
    module: Module
    frame: Frame

    @property
    def name(self) -> str:
        return self.module.name

    @property
    def data(self) -> bytes:
        return self.frame.data

    def launch_options(self, args: Sequence[Any]) -> dict[str, Any]:
        """`grid`, `block` and `args` for a launch. Refuses arguments that break what the kernel declares."""
        declared = self.module.arguments
        if len(args) != len(declared):
            raise BadInput(f"{self.name} takes {len(declared)} arguments, not {len(args)}")
        numbers: dict[Value, int] = {}
        for argument, given in zip(declared, args, strict=True):
            if argument.value.type.element != INT32:
                continue
            lowest = 0 if argument.is_size else -(1 << 31)
            if not isinstance(given, Integral) or not lowest <= int(given) < 1 << 31:
                kind = "size" if argument.is_size else "32-bit integer"
                raise Rejection("launch", "bad-argument", f"{argument.name} must be a {kind}, not {given!r}")
            if int(given) % argument.multiple_of:
                message = f"{argument.name} is declared a multiple of {argument.multiple_of}, and is {given}"
                raise Rejection("launch", "broken-assumption", message)
            numbers[argument.value] = int(given)
        grid = tuple(evaluate(size, numbers, None) for size in self.module.grid)
        return {"grid": grid, "block": LANES * self.module.waves, "args": list(args)}


def compile(kernel: Kernel, target: str = "gfx1250-a0", config: Mapping[str, Any] | None = None) -> Compiled:
    """Raises `Rejection`, which names the stage and the line, for a kernel that cannot be compiled."""
    if not isinstance(kernel, Kernel):
        raise BadInput("only a function decorated with tile.kernel can be compiled")
    if target not in TARGETS:
        raise BadInput(f"the target must be {' or '.join(TARGETS)}, not {printable(str(target))}")
    module = kernel.bind(TARGETS[target], config or {})
    for transform in (merge_reads, remove_unused, pipeline_loops, remove_unused):
        transform(module)
    return Compiled(module, lower(select(module)))


def lower(function: Function) -> Frame:
    """The back end: from the machine IR to a frame."""
    allocation = _best_allocation(function)
    return Frame(function, allocation, pad(insert_waits(expand(allocation)), function.module.target))


def _best_allocation(function: Function) -> Allocation:
    """The scheduler is greedy, so source order is kept if that alone fits, or allows more waves."""
    steps, tiers = flatten(function.body), cliffs(function)
    verify(steps, function.module.target)
    found, refusals = list[Allocation](), list[Rejection]()
    for order in (schedule(steps, tiers), steps):
        try:
            found.append(allocate(choose_forms(order), tiers))
        except Rejection as refusal:
            refusals.append(refusal)
        if found and found[0].count(Vgpr) <= tiers[0]:
            break
    if not found:
        raise refusals[-1]
    return max(found, key=lambda each: occupancy(function, each.count(Vgpr)).waves)
