"""The values that an instruction's operands can have."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self


@dataclass(frozen=True, slots=True)
class Register:
    """`count` consecutive registers."""

    index: int
    count: int = 1

    def part(self, offset: int, count: int = 1) -> Self:
        if offset < 0 or count < 1 or offset + count > self.count:
            raise ValueError(f"{self} has no {count} registers at offset {offset}")
        kind: type = type(self)
        part: Self = _shared(kind, self.index + offset, count)
        return part

    def overlaps(self, other: object) -> bool:
        if not isinstance(other, type(self)):
            return False
        return self.index < other.index + other.count and other.index < self.index + self.count

    @property
    def mask(self) -> int:
        return (1 << self.count) - 1 << self.index


@lru_cache(maxsize=1 << 12, typed=True)
def _shared(kind: type, index: int, count: int) -> Any:
    """One object for equal registers, which is quicker to find than to make or to compare."""
    return kind(index, count)


class Vgpr(Register):
    """Vector registers by physical number, 0..1023."""

    __slots__ = ()


class Sgpr(Register):
    """Scalar registers by selector, 0..127."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Constant:
    """An inline constant or another special source, by selector."""

    selector: int

    @property
    def value(self) -> int | float | None:
        """The number that it stands for, or None for a special source."""
        return INLINE_VALUES.get(self.selector)


@dataclass(frozen=True, slots=True)
class Literal:
    """The unsigned contents of the one or two words that follow an instruction."""

    value: int
    words: int = 1


Operand = Vgpr | Sgpr | Constant | Literal | int

VGPR_COUNT = 1024
SGPR_SELECTORS = 128

VCC_LO = Sgpr(106)
VCC_HI = Sgpr(107)
NULL = Sgpr(124)  # of any width; also an operand that is `off` or left out
M0 = Sgpr(125)
EXEC_LO = Sgpr(126)
EXEC_HI = Sgpr(127)

# In sets of scalar registers SCC takes the place of null, which holds nothing.
SCC_BIT = 124

INLINE_VALUES: dict[int, int | float] = {
    **{128 + value: value for value in range(65)},
    **{192 + value: -value for value in range(1, 17)},
    **dict(enumerate((0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0, 0.15915494309189532), 240)),
}
