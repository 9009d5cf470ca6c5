"""The passes, in order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from hotswap.compiler.backend import lower
from hotswap.compiler.emit.frame import Frame
from hotswap.compiler.frontend.kernel import Kernel, evaluate
from hotswap.compiler.ir.nodes import INT32, Module, Value, remove_unused
from hotswap.compiler.isel.select import select
from hotswap.compiler.rejection import Rejection
from hotswap.compiler.target import LANES, TARGETS
from hotswap.compiler.transforms.merge_reads import merge_reads
from hotswap.compiler.transforms.ping_pong import pipeline_loops
from hotswap.errors import BadInput, printable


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
            if (
                not isinstance(given, Integral)
                or not -(1 << 31) * (not argument.is_size) <= int(given) < 1 << 31
            ):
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
