"""Builds instructions by name: `op.ds_load_b32(Vgpr(1), Vgpr(2), offset=8)` or `op[name](...)`."""

from collections.abc import Callable
from functools import cache, lru_cache

from .formats import Format, Unit
from .instruction import Argument, Instruction, checked
from .opcodes import Opcode, opcodes_named
from .operands import NULL

_DPP_MODIFIERS = frozenset({"dpp_ctrl", "dpp8", "row_mask", "bank_mask"})


class Mnemonic:
    """Builds the shortest encoding of a name that the operands and modifiers fit."""

    def __init__(self, name: str) -> None:
        self._opcodes = opcodes_named(name)
        self._plain = tuple(opcode for opcode in self._opcodes if not opcode.dpp)

    def __call__(self, *operands: Argument, **modifiers: int) -> Instruction:
        opcodes = self._plain
        if not opcodes or not _DPP_MODIFIERS.isdisjoint(modifiers):
            dpp = 8 if "dpp8" in modifiers else 16
            opcodes = tuple(opcode for opcode in self._opcodes if opcode.dpp == dpp) or self._opcodes
        for opcode in opcodes[:-1]:
            try:
                return _build(opcode, operands, modifiers)
            except ValueError:
                continue
        return _build(opcodes[-1], operands, modifiers)


def _build(opcode: Opcode, operands: tuple[Argument, ...], modifiers: dict[str, int]) -> Instruction:
    """Fill in what the assembly syntax lets one leave out."""
    missing = len(opcode.operands) - len(operands)
    if missing == 1 and opcode.name == "s_endpgm":
        operands = (0,)
    elif missing == 2 and opcode.format is Format.TENSOR:
        operands = (*operands, NULL, NULL)
    elif missing > 0:
        if (
            opcode.operands[0].name == "vdst"
            and opcode.operands[0].width == 0
            and not modifiers.get("th", 0) & 1
        ):
            operands = (NULL, *operands)
        if opcode.format is Format.FLAT and len(operands) < len(opcode.operands):
            operands = (*operands, NULL)
    elif opcode.format is Format.SMEM and opcode.name.startswith(("s_load", "s_buffer_load")):
        offset = operands[-1]
        if isinstance(offset, int) and "offset" not in modifiers:
            operands, modifiers = (*operands[:-1], NULL), {**modifiers, "offset": offset}
    return checked(opcode, operands, modifiers)


@cache
def _mnemonic(name: str) -> Callable[..., Instruction]:
    """Patches build the same few instructions over and over. No cache can tell 0.0 from -0.0."""
    plain = Mnemonic(name)
    if opcodes_named(name)[0].unit is Unit.MATRIX:
        return plain  # with so many operands, few are built twice
    cached = lru_cache(maxsize=1 << 12, typed=True)(plain)

    def build(*operands: Argument, **modifiers: int) -> Instruction:
        return (plain if float in map(type, operands) else cached)(*operands, **modifiers)

    return build


class Builder:
    def __getitem__(self, name: str) -> Callable[..., Instruction]:
        return _mnemonic(name)

    def __getattr__(self, name: str) -> Callable[..., Instruction]:
        if name.startswith("_"):
            raise AttributeError(name)
        build = self.__dict__[name] = _mnemonic(name)  # where the next look-up finds it at once
        return build


op = Builder()
