"""The machine IR: gfx1250 instructions over virtual registers, in SSA form, with structured loops.

Besides mnemonics, a step's name may be one of these, which need no instruction if allocation goes well:

    live_in                  its operand is the physical register that holds the result when the wave starts
    slice (`offset`)         some registers of a tuple
    concat                   a tuple from its parts, which may also be numbers or, for VGPRs, SGPRs
    copy                     to the result's bank, from a register or a number
    reserve_lds              `offset` and `bytes`; it has no location
    fence                    nothing is scheduled across it, nor across s_setprio
    barrier                  all LDS and global accesses finish, then the workgroup meets. With an SGPR
                             operand, only the waves where that is not 0 take part.

The back end flattens each loop to `carry`, `loop`, the body, `carry` and `repeat`: see `flattening`.

No step reads SCC or VCC or writes EXEC, so SALU steps may clobber SCC freely. A mask is one SGPR.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from hotswap.compiler.ir.nodes import Module
from hotswap.compiler.rejection import Line
from hotswap.isa import Constant, Opcode, Sgpr, Unit, Vgpr, opcode

MOVES = ("slice", "concat", "copy", "carry")
STRUCTURAL = (*MOVES, "live_in", "reserve_lds", "fence", "barrier", "loop", "repeat")
MEMORY = (Unit.SMEM, Unit.DS, Unit.VMEM)

Bank = type[Sgpr] | type[Vgpr]


@dataclass(eq=False)
class Virtual:
    kind: Bank
    count: int = 1
    line: Line | None = None  # where the value comes from, for refusals


Operand = Virtual | int | float | Sgpr | Vgpr | Constant


@dataclass(eq=False)
class Step:
    """`results` and then `operands` are the instruction's operands in assembly order.

    A memory step with a `mask` runs only in those lanes, and a load gives 0 in the others.
    With `is_tied`, the result overwrites the last operand, which the assembly syntax leaves out.
    """

    name: str
    results: list[Virtual]
    operands: list[Operand]
    modifiers: dict[str, int] = field(default_factory=dict)
    mask: Virtual | None = None
    line: Line | None = None
    is_tied: bool = False

    @property
    def opcode(self) -> Opcode | None:
        return None if self.name in STRUCTURAL else opcode(self.name)

    @property
    def unit(self) -> Unit | None:
        return None if self.name in STRUCTURAL else opcode(self.name).unit

    @property
    def inputs(self) -> list[Virtual]:
        return [each for each in (*self.operands, self.mask) if isinstance(each, Virtual)]


@dataclass(eq=False)
class Loop:
    """`for counter in range(start, stop, step)`, perhaps with no trips. Bounds are SGPRs or numbers.

    `arguments` take `initial` on entry and `yields` on each later trip; `results` are their last values.
    """

    counter: Virtual
    start: Operand
    stop: Operand
    step: int
    initial: list[Virtual]
    arguments: list[Virtual]
    body: list["Step | Loop"]
    yields: list[Virtual]
    results: list[Virtual]
    line: Line | None = None


@dataclass(eq=False)
class Function:
    """The kernarg pointer arrives in s[0:1], the thread's number in v0, and workgroup ids in ttmps."""

    module: Module
    body: list[Step | Loop]
    argument_offsets: list[int]
    kernarg_bytes: int
    lds_bytes: int

    def __str__(self) -> str:
        names: dict[Virtual, str] = {}

        def named(operands: list[Operand] | list[Virtual]) -> str:
            return ", ".join(map(name, operands))

        def name(operand: Operand) -> str:
            if not isinstance(operand, Virtual):
                return str(operand)
            return names.setdefault(
                operand, f"%{operand.kind.__name__[0].lower()}{len(names)}:{operand.count}"
            )

        def lines(body: list[Step | Loop], indent: str) -> Iterator[str]:
            for each in body:
                results = f"{named(each.results)} = " if each.results else ""
                if isinstance(each, Step):
                    modifiers = "".join(f" {key}:{value}" for key, value in each.modifiers.items())
                    mask = f" if {name(each.mask)}" if each.mask else ""
                    yield f"{indent}{results}{each.name} {named(each.operands)}".rstrip() + modifiers + mask
                    continue
                bounds = named([each.start, each.stop, each.step])
                yield f"{indent}{results}loop {name(each.counter)} in {bounds} with {named(each.initial)}"
                yield f"{indent}  enter {named(each.arguments)}"
                yield from lines(each.body, indent + "  ")
                yield f"{indent}  yield {named(each.yields)}"

        return "\n".join(lines(self.body, ""))
