"""What is known of each value: its range, a divisor, whether all lanes agree, and which matrix tile it holds.

Facts belong to values, not to the operations that made them, so they survive being carried round a loop.
Sums and products of sizes are taken not to wrap where they index real arrays. `may_wrap` marks the facts that
rest on this, which arithmetic itself must not trust.
"""

from collections.abc import Sequence
from math import gcd
from typing import NamedTuple

from hotswap.compiler.ir.nodes import INT32, Block, Fragment, Module, Operation, Value
from hotswap.compiler.rejection import Rejection
from hotswap.isa.hardware import LANES

LOWEST, HIGHEST = -(1 << 31), (1 << 31) - 1
PER_LANE = ("thread_id", "lane_id", "load", "mma", "fragment")


class Facts(NamedTuple):
    low: int = LOWEST
    high: int = HIGHEST
    divisor: int = 1  # 0 for the value 0, which everything divides
    is_uniform: bool = False
    fragment: Fragment | None = None
    may_wrap: bool = False

    @property
    def may_be_negative(self) -> bool:
        return self.low < 0 or self.may_wrap

    def is_multiple_of(self, number: int) -> bool:
        return self.divisor % number == 0

    def join(self, other: "Facts") -> "Facts":
        """For a loop: a bound that moves at all is given up, so that the fixed point comes soon."""
        fragment = self.fragment and other.fragment and self.fragment.join(other.fragment)
        return Facts(
            self.low if other.low >= self.low else 0 if other.low >= 0 else LOWEST,
            self.high if other.high <= self.high else HIGHEST,
            gcd(self.divisor, other.divisor),
            self.is_uniform and other.is_uniform,
            fragment,
            self.may_wrap or other.may_wrap,
        )


def infer(module: Module) -> dict[Value, Facts]:
    known: dict[Value, Facts] = {}

    def run(block: Block) -> None:
        for operation in block.operations:
            operands = [known[value] for value in operation.operands]
            if not (body := operation.body):
                known.update(dict.fromkeys(operation.results, of_result(module, operation, operands)))
                continue
            known[body.arguments[0]] = of_counter(operands[0], operands[1], operation.attributes["step"])
            carried, previous = operands[2:], None
            while carried != previous:
                known.update(zip(body.arguments[1:], carried, strict=True))
                run(body)
                previous, yielded = carried, [known[value] for value in body.yields]
                _check_tiles_agree(operation, carried, yielded)
                carried = [before.join(after) for before, after in zip(carried, yielded, strict=True)]
            known.update(zip(operation.results, carried, strict=True))

    run(module.body)
    return known


def _check_tiles_agree(loop: Operation, before: Sequence[Facts], after: Sequence[Facts]) -> None:
    for first, second in zip(before, after, strict=True):
        if first.fragment and second.fragment and not first.fragment.join(second.fragment):
            message = f"a value enters this loop as a {first.fragment} and comes round as a {second.fragment}"
            raise Rejection("facts", "tile-mismatch", message, loop.line)


def of_counter(start: Facts, stop: Facts, step: int) -> Facts:
    return Facts(
        start.low,
        max(start.low, stop.high - 1),
        gcd(start.divisor, step),
        is_uniform=True,
        may_wrap=start.may_wrap or stop.may_wrap,
    )


def of_result(module: Module, operation: Operation, operands: Sequence[Facts]) -> Facts:
    name, attributes = operation.name, operation.attributes
    is_uniform = (name not in PER_LANE and all(each.is_uniform for each in operands)) or name == "ballot"
    if name == "fragment":
        return Facts(fragment=attributes["fragment"])
    if name == "mma":
        return Facts(fragment=operands[2].fragment)
    if name == "argument":
        argument = next(each for each in module.arguments if each.name == attributes["name"])
        return Facts(0 if argument.is_size else LOWEST, HIGHEST, argument.multiple_of, True)
    if (
        not operation.results
        or operation.results[0].type.element != INT32
        or operation.results[0].type.count > 1
    ):
        return Facts(divisor=16 if operation.results[:1] and name == "lds" else 1, is_uniform=is_uniform)
    if name == "constant":
        return Facts(attributes["value"], attributes["value"], abs(attributes["value"]), True)
    counts = {
        "thread_id": LANES * module.waves,
        "lane_id": LANES,
        "wave_id": module.waves,
        "workgroup_id": HIGHEST,
    }
    if name in counts:
        return Facts(0, counts[name] - 1, 1, is_uniform)
    low, high, divisor = _arithmetic(name, operands)
    is_bounded = name == "mod" or (name == "and" and not all(each.may_be_negative for each in operands))
    may_wrap = not is_bounded and any(each.may_wrap for each in operands)
    if low >= LOWEST and high <= HIGHEST:
        return Facts(low, high, divisor, is_uniform, may_wrap=may_wrap)
    if name in ("add", "mul") and low >= 0 and any(each.high >= HIGHEST - 1 for each in operands):
        return Facts(
            min(low, HIGHEST), HIGHEST, divisor if divisor <= HIGHEST else 1, is_uniform, may_wrap=True
        )
    return Facts(divisor=min(divisor & -divisor, 1 << 31), is_uniform=is_uniform)


def _arithmetic(name: str, operands: Sequence[Facts]) -> tuple[int, int, int]:
    if len(operands) < 2 or name == "load":
        return LOWEST, HIGHEST, 1
    a, b = operands[-2:]
    common = gcd(a.divisor, b.divisor)
    if name in ("add", "sub"):
        low, high = (b.low, b.high) if name == "add" else (-b.high, -b.low)
        return a.low + low, a.high + high, common
    if name == "mul":
        corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
        return min(corners), max(corners), a.divisor * b.divisor
    if name == "floordiv" and b.low == b.high > 0:
        return a.low // b.low, a.high // b.low, a.divisor // b.low if a.is_multiple_of(b.low) else 1
    if name == "floordiv" and b.low >= 0:
        return min(a.low, 0), max(a.high, 0), 1
    if name == "mod" and b.low >= 0:
        return 0, max(b.high - 1, 0), common
    if name in ("min", "max", "select"):
        lower, upper = {"min": (min, min), "max": (max, max), "select": (min, max)}[name]
        return lower(a.low, b.low), upper(a.high, b.high), common
    if name == "and" and max(a.low, b.low) >= 0:
        return 0, min((each.high for each in (a, b) if not each.may_be_negative), default=HIGHEST), 1
    return LOWEST, HIGHEST, 1
