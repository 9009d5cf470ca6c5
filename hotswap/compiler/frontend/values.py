"""What a kernel's variables hold while it is traced. Operators on them build the IR."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from hotswap.compiler.ir.builder import current, misuse
from hotswap.compiler.ir.facts import HIGHEST
from hotswap.compiler.ir.nodes import (
    BOOL,
    FLOAT16,
    FLOAT32,
    INT8,
    INT32,
    UINT8,
    Element,
    Fragment,
    Type,
    Value,
)

ACCEPTS = {
    INT32: ("add", "sub", "mul", "floordiv", "mod", "min", "max", "and", "or", "xor", "shl", "shr"),
    FLOAT32: ("add", "sub", "mul", "div", "min", "max", "fma", "neg", "abs", "sqrt", "exp2"),
    BOOL: ("and", "or", "xor"),
}
FLOATS = (FLOAT32, FLOAT16)
COMPARISONS = ("lt", "le", "eq", "ne")
# The element through which each of the others is converted.
WIDER = {INT8: INT32, UINT8: INT32, BOOL: INT32, FLOAT16: FLOAT32}


def _binary(name: str, *, swapped: bool = False) -> Callable[["Traced", Any], Any]:
    def method(self: "Traced", other: Any) -> Any:
        if isinstance(other, Pointer):
            return NotImplemented
        return elementwise(name, other, self) if swapped else elementwise(name, self, other)

    return method


class Traced:
    """A number, a mask or a short vector in each lane. A fragment is a vector that holds a matrix tile."""

    __array_ufunc__ = None  # so that NumPy's scalars defer to the operators here

    def __init__(self, value: Value) -> None:
        self.value = value

    @property
    def element(self) -> Element:
        return self.value.type.element

    @property
    def fragment(self) -> Fragment | None:
        return current().facts[self.value].fragment

    def __len__(self) -> int:
        return self.value.type.count

    def __repr__(self) -> str:
        return f"a {self.fragment or self.value.type} value"

    def __getitem__(self, index: int | slice) -> "Traced":
        chosen = range(len(self))[index]
        chosen = chosen if isinstance(chosen, range) else range(chosen, chosen + 1)
        if chosen.step != 1 or not chosen:
            raise misuse("bad-slice", "a slice must hold one or more neighbouring elements")
        source = self.value.source
        if source and source.name == "concat" and len(source.operands) == len(self) and len(chosen) == 1:
            return Traced(source.operands[chosen.start])
        if len(self) == 1:
            return self
        return Traced(
            current().value("slice", [self.value], Type(self.element, len(chosen)), offset=chosen.start)
        )

    def to(self, element: Element) -> "Traced":
        """Convert each element. Floats round to nearest as float16, and towards zero as integers."""
        if element == self.element:
            return self
        if (
            not isinstance(element, Element)
            or not {element, self.element} <= {*WIDER, *WIDER.values()}
            or element == BOOL
        ):
            raise misuse("bad-type", f"{self.element} cannot be converted to {element}")
        if len(self) > 1:
            return _like(self, concat([self[index].to(element) for index in range(len(self))]))
        for step in (WIDER.get(self.element), WIDER.get(element)):
            if step not in (None, self.element, element):
                return self.to(step).to(element)
        return Traced(current().value("convert", [self.value], Type(element)))

    def view(self, element: Element) -> "Traced":
        """The same bits, as elements of another type."""
        if (
            not isinstance(element, Element)
            or BOOL in (element, self.element)
            or self.value.type.bytes * 8 % element.bits
        ):
            raise misuse("bad-type", f"{self.value.type} cannot be viewed as {element}")
        return Traced(
            current().value("bitcast", [self.value], Type(element, self.value.type.bytes * 8 // element.bits))
        )

    def __bool__(self) -> NoReturn:
        raise misuse(
            "not-static",
            "a run-time value cannot decide `while`, `break`, `assert`, `in`, `match`, a `return` in a loop, "
            "or anything in a helper that is not a tile.function",
        )

    def __index__(self) -> NoReturn:
        raise misuse(
            "not-static",
            "this needs a number that is known when the kernel is compiled; .to(type) converts at run time",
        )

    def __neg__(self) -> "Traced":
        return elementwise("neg", self) if self.element in FLOATS else elementwise("sub", 0, self)

    def __pos__(self) -> "Traced":
        return self

    def __pow__(self, exponent: int) -> "Traced":
        if not isinstance(exponent, int) or not 0 < exponent <= 64:
            raise misuse("bad-type", "an exponent must be a constant from 1 to 64")
        return elementwise("mul", self ** (exponent - 1), self) if exponent > 1 else self

    def __divmod__(self, divisor: Any) -> tuple["Traced", "Traced"]:
        return self // divisor, self % divisor

    def __abs__(self) -> "Traced":
        return elementwise("abs", self) if self.element in FLOATS else elementwise("max", self, -self)

    def __invert__(self) -> "Traced":
        return elementwise("xor", self, True if self.element == BOOL else -1)

    __add__, __radd__ = _binary("add"), _binary("add", swapped=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swapped=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swapped=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swapped=True)
    __floordiv__, __rfloordiv__ = _binary("floordiv"), _binary("floordiv", swapped=True)
    __mod__, __rmod__ = _binary("mod"), _binary("mod", swapped=True)
    __and__, __rand__ = _binary("and"), _binary("and", swapped=True)
    __or__, __ror__ = _binary("or"), _binary("or", swapped=True)
    __xor__, __rxor__ = _binary("xor"), _binary("xor", swapped=True)
    __lshift__, __rlshift__ = _binary("shl"), _binary("shl", swapped=True)
    __rshift__, __rrshift__ = _binary("shr"), _binary("shr", swapped=True)
    __lt__, __gt__ = _binary("lt"), _binary("lt", swapped=True)
    __le__, __ge__ = _binary("le"), _binary("le", swapped=True)
    __eq__, __ne__ = _binary("eq"), _binary("ne")


@dataclass(frozen=True, eq=False)
class Pointer:
    """To global memory or LDS. Adding to it, and indexing it, count elements; fp4 counts pairs."""

    base: Value
    element: Element
    offset: Any = 0

    def __add__(self, elements: Any) -> "Pointer":
        return Pointer(self.base, self.element, self.offset + elements)

    __radd__ = __add__

    def __sub__(self, elements: Any) -> "Pointer":
        return self.__add__(-elements)

    def __getitem__(self, index: Any) -> Traced:
        return load(self, _flat(index), 1, None)

    def __setitem__(self, index: Any, value: Any) -> None:
        store(self, _flat(index), value, None)

    def __iter__(self) -> NoReturn:
        raise misuse("bad-type", "a pointer has no length, so it cannot be iterated over")


def _flat(index: Any) -> Any:
    if isinstance(index, tuple | slice):
        raise misuse(
            "bad-type", "a pointer takes one flat index; tile.load(count=...) reads several elements"
        )
    return index


def traced(thing: Any, element: Element | None = None) -> Traced:
    """A Python number becomes a constant, of the given element if it can be one."""
    if isinstance(thing, Traced):
        return thing
    if isinstance(thing, bool | np.bool_) and element in (None, BOOL):
        return Traced(current().constant(-1 if thing else 0, BOOL))
    if not isinstance(thing, int | float | np.number | np.bool_):
        raise misuse("bad-type", f"expected a number or a value of the kernel, not {thing!r}")
    if isinstance(thing, float | np.floating) or element in FLOATS:
        return Traced(current().constant(float(thing), FLOAT32))
    if not -(1 << 31) <= int(thing) < 1 << 32:
        raise misuse("bad-type", f"{thing} does not fit in 32 bits")
    return Traced(current().constant(int(thing), INT32))


def checked(thing: Any, element: Element, what: str) -> Value:
    value = traced(thing, element).value
    if value.type != Type(element):
        raise misuse("bad-type", f"{what} must be {element}, not {value.type}")
    return value


def truth(thing: Any) -> Traced:
    value = traced(thing)
    return value if value.element == BOOL else elementwise("ne", value, 0)


def elementwise(name: str, *things: Any) -> Traced:
    """Narrow elements widen, integers meet floats as floats, and a scalar goes with every element."""
    elements = {INT32 if type(thing) is int else traced(thing).element for thing in things}
    is_float = not elements.isdisjoint(FLOATS) or name in ("div", "fma", "sqrt", "exp2")
    element = FLOAT32 if is_float else BOOL if elements == {BOOL} and name in ACCEPTS[BOOL] else INT32
    if not elements <= {*WIDER, *ACCEPTS} or name not in (*ACCEPTS[element], *COMPARISONS):
        raise misuse("bad-type", f"there is no `{name}` for {' and '.join(sorted(map(str, elements)))}")
    operands = [traced(thing, element).to(element) for thing in things]
    vectors = [each for each in operands if len(each) > 1]
    if not vectors:
        values = [each.value for each in operands]
        if name in ("floordiv", "mod") and current().facts[values[1]].may_be_negative:
            return _signed_division(name, *operands)
        return Traced(current().value(name, values, Type(BOOL if name in COMPARISONS else element)))
    if name in COMPARISONS or len({(len(each), each.fragment) for each in vectors}) > 1:
        raise misuse("shape-mismatch", f"there is no `{name}` for {' and '.join(map(repr, operands))}")
    columns = ([each[index if len(each) > 1 else 0] for each in operands] for index in range(len(vectors[0])))
    return _like(vectors[0], concat([elementwise(name, *column) for column in columns]))


def _signed_division(name: str, *operands: Traced) -> Traced:
    """The IR divides only by what is not negative. x // -d is -(x // d), less one if there is a remainder."""
    dividend, divisor = operands
    sign, magnitude = divisor >> 31, abs(divisor) & HIGHEST
    is_inexact = elementwise("min", dividend % magnitude, 1)
    quotient: Traced = ((dividend // magnitude + (is_inexact & sign)) ^ sign) - sign
    return quotient if name == "floordiv" else elementwise("sub", dividend, quotient * divisor)


def common_type(first: Traced, second: Traced) -> Type | None:
    """The type of a value that may be either, if there is one."""
    shapes = {(len(each), each.fragment) for each in (first, second) if len(each) > 1}
    elements, count = {first.element, second.element}, max(len(first), len(second))
    if len(shapes) > 1 or (len(elements) > 1 and not elements <= {*WIDER, *ACCEPTS}):
        return None
    return Type(
        first.element if len(elements) == 1 else INT32 if elements.isdisjoint(FLOATS) else FLOAT32, count
    )


def widened(value: Traced, common: Type, fragment: Fragment | None) -> Traced:
    value = value.to(common.element)
    if len(value) == common.count:
        return value
    vector = concat([value] * common.count)
    return as_fragment(vector, fragment) if fragment else vector


def select(condition: Any, chosen: Any, otherwise: Any) -> Traced:
    mask, first, second = truth(condition), traced(chosen), traced(otherwise)
    if not (common := common_type(first, second)):
        raise misuse("shape-mismatch", f"there is no choosing between {first!r} and {second!r}")
    fragment = first.fragment or second.fragment
    first, second = (widened(each, common, fragment) for each in (first, second))
    if common.count == 1 and common.bytes <= 4:
        return Traced(current().value("select", [mask.value, first.value, second.value], common))
    if common.element.bits != 32 and not common.bytes % 4:
        vector = select(mask, first.view(INT32), second.view(INT32)).view(common.element)
    else:
        vector = concat([select(mask, first[index], second[index]) for index in range(common.count)])
    return as_fragment(vector, fragment) if fragment else vector


def concat(parts: Sequence[Any]) -> Traced:
    """One vector of the parts' elements."""
    values = [traced(part).value for part in parts]
    elements = {value.type.element for value in values}
    if len(elements) != 1 or BOOL in elements:
        raise misuse("bad-type", "the parts of a vector must be numbers of one type")
    total = Type(elements.pop(), sum(value.type.count for value in values))
    return Traced(values[0] if len(values) == 1 else current().value("concat", values, total))


def as_fragment(vector: Traced, fragment: Fragment) -> Traced:
    return Traced(current().value("fragment", [vector.value], vector.value.type, fragment=fragment))


def _like(model: Traced, vector: Traced) -> Traced:
    return as_fragment(vector, model.fragment) if model.fragment else vector


def _access(pointer: Any, index: Any, mask: Any) -> tuple[list[Value], list[Value]]:
    """The base and the index in bytes, and the mask if there is one."""
    if not isinstance(pointer, Pointer):
        raise misuse("bad-type", f"expected a pointer, not {pointer!r}")
    elements = Traced(checked(pointer.offset + index, INT32, "an index"))
    masks = [Traced(each) for each in current().masks[-1:]]
    masks += [] if mask is None or mask is True else [Traced(checked(mask, BOOL, "a mask"))]
    joined = [(masks[0] & masks[1] if len(masks) == 2 else masks[0]).value] if masks else []
    return [pointer.base, (elements * (pointer.element.bits // 8)).value], joined


def load(pointer: Pointer, index: Any, count: int, mask: Any) -> Traced:
    address, masks = _access(pointer, index, mask)
    if not isinstance(count, int) or not 0 < count <= 256:
        raise misuse("bad-type", "a load's count must be a number from 1 to 256")
    return Traced(current().value("load", [*address, *masks], Type(pointer.element, count)))


def store(pointer: Pointer, index: Any, thing: Any, mask: Any) -> None:
    address, masks = _access(pointer, index, mask)
    value = traced(thing, pointer.element)
    current().effect("store", [*address, value.to(pointer.element).value, *masks])
