"""Where the two halves of a link are held, and what one instruction does to that."""

from enum import Enum
from typing import NamedTuple

from hotswap.isa import NULL, Effects, Instruction, Sgpr, Unit, Vgpr
from hotswap.rewriter.analysis.control.pc_values import constant_value

SCALAR_COPIES = ("s_mov_b32", "s_mov_b64")
SPILLS = tuple(f"scratch_store_b{bits}" for bits in (32, 64, 96, 128))
RELOADS = tuple(f"scratch_load_b{bits}" for bits in (32, 64, 96, 128))


class Part(Enum):
    LOW = "low"
    HIGH = "high"
    DERIVED = "derived"  # computed from a link, or a link on some paths only


class Place(NamedTuple):
    """An SGPR; with a lane, one of a VGPR; with an offset too, one of a stack slot that an SGPR addresses."""

    register: int
    lane: int | None = None
    offset: int | None = None

    @property
    def is_vector(self) -> bool:
        return self.lane is not None and self.offset is None


Held = dict[Place, Part]


class Step(NamedTuple):
    held: Held
    is_observed: bool = False  # the instruction used a link for more than a copy
    may_load: bool = False  # and memory may be read through it


def linked(pair: int) -> Held:
    return {Place(pair): Part.LOW, Place(pair + 1): Part.HIGH}


def joined(first: Held, second: Held) -> Held:
    return {
        place: part if first.get(place) == second.get(place) else Part.DERIVED
        for place, part in (first | second).items()
    }


def step(held: Held, instruction: Instruction, effect: Effects) -> Step:
    after: Held = {}
    for place, part in held.items():
        if not (effect.vector_writes if place.is_vector else effect.scalar_writes) >> place.register & 1:
            after[place] = part
    if _copy(held, after, instruction):
        return Step(after)
    reads = (
        (effect.vector_reads if place.is_vector else effect.scalar_reads) >> place.register & 1
        for place in held
        if place.offset is None
    )
    if not any(reads):
        return Step(after)
    result = instruction.operands[0] if instruction.operands else None
    if isinstance(result, Sgpr) and result.mask & effect.scalar_writes:
        after |= {Place(result.index + part): Part.DERIVED for part in range(result.count)}
    return Step(after, is_observed=True, may_load=instruction.opcode.unit not in (Unit.SALU, Unit.CONTROL))


def _copy(before: Held, after: Held, instruction: Instruction) -> bool:
    """If the instruction only moves values between places, add where they arrive to `after`."""
    if instruction.name in SPILLS + RELOADS:
        return _copy_with_stack(before, after, instruction)
    moves: list[tuple[Place, Place]]
    match instruction.name, *instruction.operands:
        case name, Sgpr() as target, Sgpr() as source if name in SCALAR_COPIES:
            moves = [(Place(source.index + n), Place(target.index + n)) for n in range(target.count)]
        case "v_mov_b32", Vgpr() as vector, Vgpr() as original if not instruction.opcode.dpp:
            lanes = [place for place in before if place.is_vector and place.register == original.index]
            moves = [(place, Place(vector.index, place.lane)) for place in lanes]
        case "v_writelane_b32", Vgpr() as vector, value, selector, *_:
            if (lane := constant_value(selector, 1)) is None:
                return False
            others = [place for place in before if place.is_vector and place.register == vector.index]
            moves = [(place, place) for place in others if place.lane != lane]
            if isinstance(value, Sgpr):
                moves.append((Place(value.index), Place(vector.index, lane)))
        case "v_readlane_b32", Sgpr() as target, Vgpr() as vector, selector:
            if (lane := constant_value(selector, 1)) is None:
                return False
            moves = [(Place(vector.index, lane), Place(target.index))]
        case _:
            return False
    after |= {new: before[old] for old, new in moves if old in before}
    return True


def _copy_with_stack(before: Held, after: Held, instruction: Instruction) -> bool:
    base = instruction["saddr"]
    if instruction["vaddr"] != NULL or not isinstance(base, Sgpr) or Place(base.index) in before:
        return False
    data = next(operand for operand in instruction.operands if isinstance(operand, Vgpr))
    slots = {data.index + n: instruction.modifier("offset") + 4 * n for n in range(data.count)}
    registers = {offset: register for register, offset in slots.items()}
    is_spill = instruction.name in SPILLS
    for place, part in before.items():
        if place.register == base.index and place.offset in registers:
            if is_spill:
                del after[place]
            else:
                after[Place(registers[place.offset], place.lane)] = part
    if is_spill:
        for place, part in before.items():
            if place.is_vector and place.register in slots:
                after[Place(base.index, place.lane, slots[place.register])] = part
    return True
