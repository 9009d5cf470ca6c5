"""Divisibility that depends on the configuration, which an annotation cannot see."""

from math import lcm

from hotswap.compiler.frontend.values import Traced
from hotswap.compiler.ir.builder import current, misuse


def assume_multiple(size: Traced, number: int) -> None:
    """Promise, before its first use, that `number` divides a size argument. Launches are held to it."""
    builder = current()
    arguments = builder.module.arguments
    found = [
        each for each in arguments if each.is_size and isinstance(size, Traced) and each.value is size.value
    ]
    if (
        not found
        or not isinstance(number, int)
        or number <= 0
        or lcm(number, found[0].multiple_of) >= 1 << 31
    ):
        raise misuse("bad-type", "assume_multiple takes a size argument and a positive integer")
    divisor = lcm(number, found[0].multiple_of)
    arguments[arguments.index(found[0])] = found[0]._replace(multiple_of=divisor)
    builder.facts[size.value] = builder.facts[size.value]._replace(divisor=divisor)
