"""What one path knows of its scalar registers, and what one instruction does to that.

Invariant: a value is known only if it is the same wherever the object is loaded and whatever its input is.
An address is therefore never a number, but a distance from the start of the image.
"""

from typing import Literal, NamedTuple

from hotswap.elf import CodeObject
from hotswap.elf.records import SHF_WRITE, SHT_PROGBITS
from hotswap.isa import NULL, SCC_BIT, Effects, Instruction, Sgpr, Vgpr
from hotswap.rewriter.analysis.control.pc_values import WORD, constant_value

MOST_MASK_BITS = 4  # of an index, each value of which is tried
PAIR = 1 << 64


class Symbol(NamedTuple):
    """A word of an address, the carry from adding to its low word, or what an outside caller gave."""

    kind: Literal["low", "high", "carry", "given"]
    address: int = 0
    addend: int = 0


class Lane(NamedTuple):
    register: int
    lane: int | None


Value = int | Symbol | None
Known = dict[int | Lane, int | Symbol]


def halves(address: int) -> list[Value]:
    return [Symbol("low", address & WORD), Symbol("high", address % PAIR)]


def read(known: Known, operand: object, width: int = 1) -> list[Value]:
    if isinstance(operand, Sgpr) and operand != NULL:
        return [known.get(operand.index + part) for part in range(width)]
    value = 0 if operand == NULL else constant_value(operand, width)
    return [None if value is None else value >> 32 * part & WORD for part in range(width)]


def address_in(words: list[Value]) -> int | None:
    high = words[1]
    return high.address if isinstance(high, Symbol) and words == halves(high.address) else None


def number_in(words: list[Value]) -> int | None:
    parts = [word << 32 * part for part, word in enumerate(words) if isinstance(word, int)]
    return sum(parts) if len(parts) == len(words) else None


def is_among(place: int | Lane, scalars: int, vectors: int) -> bool:
    return bool((vectors >> place.register if isinstance(place, Lane) else scalars >> place) & 1)


def loaded_address(known: Known, instruction: Instruction) -> int | None:
    """For a scalar load of whole words from a known place in the image."""
    if not instruction.name.startswith("s_load_b") or "scale_offset" in str(instruction):
        return None
    base = address_in(read(known, instruction["sbase"], 2))
    index = number_in(read(known, instruction["soffset"]))
    return None if base is None or index is None else base + index + instruction.modifier("offset")


def step(known: Known, instruction: Instruction, effect: Effects, code_object: CodeObject) -> list[Known]:
    """What may be known afterwards: one state, or one for each value of a masked index."""
    kept = {
        place: known[place]
        for place in known
        if not is_among(place, effect.scalar_writes, effect.vector_writes)
    }
    match instruction.name, *instruction.operands:
        case "v_writelane_b32", Vgpr() as vector, source, selector, *_:
            if (lane := constant_value(selector, 1)) in range(32):
                place = Lane(vector.index, lane)
                return [updated(known, {place: read(known, source)[0]})]
        case "s_cmp_eq_u32" | "s_cmp_lg_u32" as name, first, second:
            left, right = number_in(read(known, first)), number_in(read(known, second))
            if left is not None and right is not None:
                return [kept | {SCC_BIT: int((left == right) == ("_eq_" in name))}]
        case "s_add_co_u32", Sgpr() as result, first, second:
            low, addend = read(known, first)[0], number_in(read(known, second))
            if isinstance(low, Symbol) and low.kind == "low" and addend is not None:
                carry = Symbol("carry", low.address, addend)
                return [updated(kept, {result.index: halves(low.address + addend)[0], SCC_BIT: carry})]
        case _, Sgpr() as result, *_ if result.mask & effect.scalar_writes:
            options = _results(known, instruction, code_object)
            return [updated(kept, dict(enumerate(words, result.index))) for words in options]
    return [kept]


def updated(known: Known, changes: dict[int | Lane, Value]) -> Known:
    return {place: value for place, value in {**known, **changes}.items() if value is not None}


def _results(known: Known, instruction: Instruction, code_object: CodeObject) -> list[list[Value]]:
    """The words that it may write to its first operand. None of them if they are unknown."""
    match instruction.name, *instruction.operands:
        case "s_mov_b32" | "s_mov_b64", Sgpr() as result, source:
            return [read(known, source, result.count)]
        case "s_cselect_b32" | "s_cselect_b64", Sgpr() as result, first, second:
            return [read(known, source, result.count) for source in (first, second)]
        case "v_readlane_b32", _, Vgpr() as vector, selector:
            return [[known.get(Lane(vector.index, constant_value(selector, 1)))]]
        case "s_and_b32", _, _, second:
            mask = number_in(read(known, second))
            if mask is not None and mask.bit_count() <= MOST_MASK_BITS:
                return [[value] for value in _subsets(mask)]
        case "s_ashr_i32", _, first, second if constant_value(second, 1) == 31:
            if (number := number_in(read(known, first))) is not None:
                return [[WORD if number >> 31 else 0]]
        case "s_add_co_ci_u32", _, first, second:
            high, addend, carry = read(known, first)[0], number_in(read(known, second)), known.get(SCC_BIT)
            match high, carry, addend:
                case Symbol("high", whole), Symbol("carry", low, added), int(upper) if whole & WORD == low:
                    return [halves(whole + added + (upper << 32))[1:]]
        case "s_add_nc_u64", _, first, second:
            one, other = read(known, first, 2), read(known, second, 2)
            for address, addend in (address_in(one), number_in(other)), (address_in(other), number_in(one)):
                if address is not None and addend is not None:
                    return [halves(address + addend)]
        case _, Sgpr() as result, *_ if (address := loaded_address(known, instruction)) is not None:
            return [_constant_at(code_object, address, result.count)]
    return [[]]


def _subsets(mask: int) -> list[int]:
    values = [0]
    for bit in range(32):
        if mask >> bit & 1:
            values += [value | 1 << bit for value in values]
    return values


def _constant_at(code_object: CodeObject, address: int, count: int) -> list[Value]:
    """The words there, if nothing can change them once the object is loaded."""
    end = address + 4 * count
    for section in code_object.sections:
        if not 0 < section.address <= address < end <= section.address + section.size or address % 4:
            continue
        if section.type != SHT_PROGBITS or (section.flags & SHF_WRITE and section.name != ".data.rel.ro"):
            break
        slots = code_object.relocations
        slots = slots[(slots["offset"] + 8 > address) & (slots["offset"] < end)]
        if len(slots):
            is_pointer = count == 2 and slots[["offset", "defined"]].tolist() == [(address, True)]
            return halves(int(slots["value"][0])) if is_pointer else []
        start = section.offset + address - section.address
        starts = range(start, start + 4 * count, 4)
        return [int.from_bytes(code_object.data[at : at + 4], "little") for at in starts]
    return []
