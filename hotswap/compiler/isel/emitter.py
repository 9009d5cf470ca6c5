"""Writes machine steps. A pure step is made once, outside every loop that it does not depend on."""

from collections.abc import Sequence

from hotswap.compiler.machine.nodes import Loop, Operand, Step, Virtual
from hotswap.compiler.rejection import Line
from hotswap.isa import Sgpr, Vgpr

INLINE_FLOATS = (0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0)
CONSTANT_BUS = 2  # SGPRs and literals that one VALU instruction can read
# The scalar and the vector instruction. The vector shifts take their operands the other way round.
INTEGER = {
    "add": ("s_add_co_i32", "v_add_nc_u32"),
    "sub": ("s_sub_co_i32", "v_sub_nc_u32"),
    "mul": ("s_mul_i32", "v_mul_lo_u32"),
    "mulhi": ("s_mul_hi_u32", "v_mul_hi_u32"),
    "min": ("s_min_i32", "v_min_i32"),
    "max": ("s_max_i32", "v_max_i32"),
    "and": ("s_and_b32", "v_and_b32"),
    "or": ("s_or_b32", "v_or_b32"),
    "xor": ("s_xor_b32", "v_xor_b32"),
    "shl": ("s_lshl_b32", "v_lshlrev_b32"),
    "shr": ("s_ashr_i32", "v_ashrrev_i32"),
    "lshr": ("s_lshr_b32", "v_lshrrev_b32"),
}


def is_vector(operand: Operand) -> bool:
    return isinstance(operand, Virtual) and operand.kind is Vgpr


def _is_literal(operand: Operand) -> bool:
    if isinstance(operand, float):
        return operand not in INLINE_FLOATS and str(operand) != "0.0"
    return isinstance(operand, int) and not -16 <= operand <= 64


class Emitter:
    def __init__(self) -> None:
        self.body: list[Step | Loop] = []
        self.line: Line | None = None
        self._scopes: list[tuple[list[Step | Loop], dict[object, Virtual]]] = [(self.body, {})]
        self._depths: dict[Virtual, int] = {}

    def register(self, kind: type[Sgpr] | type[Vgpr], count: int = 1, depth: int | None = None) -> Virtual:
        virtual = Virtual(kind, count, self.line)
        self._depths[virtual] = len(self._scopes) - 1 if depth is None else depth
        return virtual

    def enter(self, body: list[Step | Loop]) -> None:
        self._scopes.append((body, {}))

    def leave(self) -> None:
        self._scopes.pop()

    def append(self, item: Step | Loop) -> None:
        item.line = self.line
        self._scopes[-1][0].append(item)

    def pure(
        self, name: str, kind: type[Sgpr] | type[Vgpr], count: int, *operands: Operand, **modifiers: int
    ) -> Virtual:
        depth = max((self._depths[each] for each in operands if isinstance(each, Virtual)), default=0)
        body, shared = self._scopes[depth]
        key = (
            name,
            kind,
            count,
            tuple(each if isinstance(each, Virtual) else repr(each) for each in operands),
            repr(modifiers),
        )
        if key not in shared:
            shared[key] = self.register(kind, count, depth)
            body.append(Step(name, [shared[key]], list(operands), modifiers, line=self.line))
        return shared[key]

    def vector(self, operand: Operand) -> Virtual:
        if isinstance(operand, Virtual) and operand.kind is Vgpr:
            return operand
        return self.pure("copy", Vgpr, operand.count if isinstance(operand, Virtual) else 1, operand)

    def scalar(self, operand: Operand) -> Virtual:
        """The operand must be the same in every lane."""
        if isinstance(operand, Virtual) and operand.kind is Sgpr:
            return operand
        return self.pure("v_readfirstlane_b32" if is_vector(operand) else "copy", Sgpr, 1, operand)

    def valu(
        self, name: str, *operands: Operand, kind: type[Sgpr] | type[Vgpr] = Vgpr, **modifiers: int
    ) -> Virtual:
        """A mask, which cannot be copied to a VGPR, comes last, so the last operands get the constant bus."""
        legal: list[Operand] = []
        bus: list[Operand] = []
        for operand in reversed(operands):
            if _is_literal(operand) or (isinstance(operand, Virtual) and operand.kind is Sgpr):
                if len(bus) == CONSTANT_BUS or (_is_literal(operand) and any(map(_is_literal, bus))):
                    operand = self.vector(operand)
                else:
                    bus.append(operand)
            legal.insert(0, operand)
        return self.pure(name, kind, 1, *legal, **modifiers)

    def integer(self, name: str, left: Operand, right: Operand) -> Operand:
        if (
            isinstance(right, int)
            and right == (1 if name == "mul" else 0)
            and name not in ("min", "max", "and", "mulhi")
        ):
            return left
        if isinstance(left, int) and left == 0 and name in ("add", "mul"):
            return right if name == "add" else 0
        if name == "mul" and isinstance(right, int) and right > 0 and right.bit_count() == 1:
            name, right = "shl", right.bit_length() - 1
        scalar, vector = INTEGER[name]
        if not is_vector(left) and not is_vector(right):
            return self.pure(
                scalar,
                Sgpr,
                1,
                self.scalar(left) if _is_literal(left) and _is_literal(right) else left,
                right,
            )
        # The short encoding wants its VGPR second.
        is_swapped = "rev" in vector or (name != "sub" and not is_vector(right))
        return self.valu(vector, *((right, left) if is_swapped else (left, right)))

    def part(self, whole: Operand, offset: int, count: int = 1) -> Operand:
        if not isinstance(whole, Virtual) or count == whole.count:
            return whole
        return self.pure("slice", whole.kind, count, whole, offset=offset)

    def joined(self, parts: Sequence[Operand]) -> Operand:
        count = sum(part.count if isinstance(part, Virtual) else 1 for part in parts)
        return parts[0] if len(parts) == 1 else self.pure("concat", Vgpr, count, *parts)

    def bytes_of(self, whole: Operand, offset: int, size: int) -> Operand:
        """The one place where a byte offset becomes registers and a shift. Later bits are undefined."""
        first, shift, count = offset // 4, offset % 4 * 8, -(-size // 4)
        if not shift:
            return self.part(whole, first, count)
        last = (offset + size - 1) // 4
        return self.joined(
            [
                self.valu("v_alignbit_b32", self.part(whole, low + 1), self.part(whole, low), shift)
                if low < last
                else self.integer("lshr", self.part(whole, low), shift)
                for low in range(first, first + count)
            ]
        )

    def packed(self, parts: Sequence[tuple[Operand, int]]) -> Operand:
        """Values of so many bytes each, end to end."""
        registers: list[Operand] = []
        used = 0  # bytes of the last register
        for part, size in parts:
            done = 0
            while done < size:
                length = size - done if not used and not done else min(size - done, 4 - used)
                if length > 4:
                    length -= length % 4
                piece = self.bytes_of(part, done, length)
                if used:
                    low = self.integer("and", registers.pop(), (1 << 8 * used) - 1)
                    piece = self.valu("v_lshl_or_b32", piece, 8 * used, low)
                registers.append(piece)
                done, used = done + length, (used + length) % 4
        return self.joined(registers)
