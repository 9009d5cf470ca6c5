"""A normal form for indices and masks, so that two of them can be proved neighbours, or equal.

An index is a polynomial over atoms: values that are not looked into, quotients and remainders. A value that
256 is known to divide is 256 times an atom. Equal forms mean equal values, even where 32 bits wrap; unequal
forms prove nothing.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from math import gcd

from hotswap.compiler.ir.facts import HIGHEST, LOWEST, Facts
from hotswap.compiler.ir.nodes import INT32, Module, Type, Value

MOST_TERMS, HIGHEST_DEGREE = 64, 8  # a larger index becomes an atom

Term = tuple[tuple[int, ...], int]  # the numbers of some atoms, in order, and their product's coefficient


@dataclass(frozen=True)
class Polynomial:
    terms: frozenset[Term]

    @staticmethod
    def of(terms: Iterable[Term]) -> "Polynomial":
        sums = Counter[tuple[int, ...]]()
        for atoms, coefficient in terms:
            sums[atoms] += coefficient
        return Polynomial(frozenset(term for term in sums.items() if term[1]))

    def __add__(self, other: "Polynomial") -> "Polynomial":
        return Polynomial.of([*self.terms, *other.terms])

    def __sub__(self, other: "Polynomial") -> "Polynomial":
        return self + other * number(-1)

    def __mul__(self, other: "Polynomial") -> "Polynomial":
        return Polynomial.of((tuple(sorted(a + b)), m * n) for a, m in self.terms for b, n in other.terms)

    @property
    def constant(self) -> int | None:
        """None if there is an atom."""
        return None if any(atoms for atoms, _ in self.terms) else dict(self.terms).get((), 0)

    @property
    def divisor(self) -> int:
        return gcd(*(coefficient for _, coefficient in self.terms))

    def split(self, unit: int) -> tuple["Polynomial", "Polynomial"]:
        """`whole` and `rest` such that this is `unit * whole + rest`."""
        whole = Polynomial.of((atoms, n // unit) for atoms, n in self.terms if not atoms or not n % unit)
        return whole, self - whole * number(unit)


def number(value: int) -> Polynomial:
    return Polynomial.of([((), value)])


class Algebra:
    def __init__(self, module: Module, facts: Mapping[Value, Facts]) -> None:
        self._facts = facts
        self._atoms: dict[Hashable, int] = {}
        self._ranges: dict[int, tuple[int, int]] = {}
        self._indices: dict[Value, Polynomial] = {}
        self._masks: dict[Value, frozenset[Hashable]] = {}
        for operation in module.body.walk():
            if all(each.type == Type(INT32) for each in operation.operands) and len(operation.operands) == 2:
                self._learn(operation.name, operation.results, *operation.operands)
            elif operation.name == "and":
                left, right = map(self.mask, operation.operands)
                self._masks[operation.results[0]] = left | right

    def index(self, value: Value) -> Polynomial:
        if value in self._indices:
            return self._indices[value]
        known = self._facts[value]
        if known.may_wrap:  # only a power of two still divides what has wrapped
            return self._atom(value, LOWEST, HIGHEST, gcd(known.divisor, 1 << 30))
        if known.low == known.high or not known.divisor:
            return number(known.low if known.divisor else 0)
        return self._atom(value, known.low, known.high, known.divisor)

    def distance(self, start: Value, end: Value) -> int | None:
        """None unless it is always the same."""
        return (self.index(end) - self.index(start)).constant

    def mask(self, value: Value) -> frozenset[Hashable]:
        """The conditions that all hold in the lanes of a mask."""
        return self._masks.get(value, frozenset([value]))

    def _learn(self, name: str, results: list[Value], left: Value, right: Value) -> None:
        a, b = self.index(left), self.index(right)
        if name in ("lt", "le"):
            # 4t + j < 4s says no more than 4t < 4s, and 4s <= 4t + j no more than 4s <= 4t.
            sides = (self._rounded(a, b)[0], b) if name == "lt" else (a, self._rounded(b, a)[0])
            self._masks[results[0]] = frozenset([(name, *sides)])
            return
        known = self._facts[left]
        form = self._arithmetic(name, a, b, may_wrap=known.may_wrap or known.low == LOWEST)
        if (
            form
            and len(form.terms) <= MOST_TERMS
            and all(len(each) <= HIGHEST_DEGREE for each, _ in form.terms)
        ):
            self._indices[results[0]] = form

    def _arithmetic(self, name: str, a: Polynomial, b: Polynomial, *, may_wrap: bool) -> Polynomial | None:
        match name, b.constant:
            case "add", _:
                return a + b
            case "sub", _:
                return a - b
            case "mul", _:
                return a * b
            case "floordiv" | "mod", divisor if divisor is None or 0 < divisor <= HIGHEST:
                return self._divide(a, b, may_wrap)[name == "mod"]
            case "shl", int(bits) if 0 <= bits < 31:
                return a * number(1 << bits)
            case "shr", int(bits) if 0 <= bits < 31:
                return self._divide(a, number(1 << bits), may_wrap)[0]
            case "and", int(ones) if 0 <= ones < HIGHEST and not ones & (ones + 1):
                return self._divide(a, number(ones + 1), may_wrap)[1]
        return None

    def _divide(self, a: Polynomial, b: Polynomial, may_wrap: bool) -> tuple[Polynomial, Polynomial]:
        """For 0 <= j < 4, (4t + j) // 4s is 4t // 4s, and (4t + j) % 4s is 4t % 4s + j."""
        whole = number(0)
        if b.constant and not may_wrap:
            whole, rest = a.split(b.constant)
            low, high = self._range(rest)
            # An atom stands for a 32-bit division, so what is left must fit too.
            whole, a = (whole, rest) if low >= LOWEST and high <= HIGHEST else (number(0), a)
        rounded, unit = self._rounded(a, b)
        if not rounded.terms:
            return whole, a
        low, high = self._range(rounded)
        low, high = (low, high) if low >= LOWEST and high <= HIGHEST else (LOWEST, HIGHEST)
        least = b.constant or 1
        quotient = self._atom(("floordiv", rounded, b), min(low // least, 0), max(high // least, 0))
        remainder = self._atom(("mod", rounded, b), 0, (b.constant or HIGHEST) - 1, unit)
        return whole + quotient, (number(0) if b.constant == unit else remainder) + (a - rounded)

    def _rounded(self, a: Polynomial, b: Polynomial) -> tuple[Polynomial, int]:
        """`a` rounded down to the largest unit that divides `b` and for which that is a polynomial.

        The unit is a power of two, so the rounding commutes with wrapping.
        """
        unit = gcd(b.divisor, 1 << 30)
        while True:
            rest = a.split(unit)[1]
            low, high = self._range(rest)
            if low >= 0 and high < unit:
                return a - rest, unit
            unit //= 2

    def _atom(self, key: Hashable, low: int, high: int, divisor: int = 1) -> Polynomial:
        atom = self._atoms.setdefault((key, divisor), len(self._atoms))
        self._ranges[atom] = low // divisor, high // divisor
        return Polynomial.of([((atom,), divisor)])

    def _range(self, form: Polynomial) -> tuple[int, int]:
        low = high = 0
        for atoms, coefficient in form.terms:
            ends = [coefficient]
            for atom in atoms:
                ends = [end * bound for end in (min(ends), max(ends)) for bound in self._ranges[atom]]
            low, high = low + min(ends), high + max(ends)
        return low, high
