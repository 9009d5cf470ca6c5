"""Works out the addresses that code computes from the program counter.

`s_get_pc_i64` leaves no relocation behind, so the only way to learn what it names is to run the scalar
arithmetic that follows it. That covers LLVM's long branches, calls and references to data, Tensile's long
branches, AITER's instruction prefetch, and the far jumps and gateways that hotswap itself generates.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from hotswap.isa import (
    NULL,
    SCC_BIT,
    Code,
    Constant,
    Effects,
    Instruction,
    Literal,
    Sgpr,
    Unit,
    decode,
    effects,
)
from hotswap.rewriter.analysis.control.transfers import TRANSFERS, Transfer
from hotswap.rewriter.arrays import Flags

# Compilers keep the arithmetic next to the s_get_pc_i64; its first use may be a little further on.
LONGEST = 48
WORD = 0xFFFFFFFF
ADDRESS_SPACE = 1 << 63  # so that every address fits a signed array

# Operands and carry in; the bit above the result is the carry out.
ARITHMETIC: dict[str, Callable[[int, int, int], int]] = {
    "s_add_nc_u64": lambda a, b, _: a + b,
    "s_sub_nc_u64": lambda a, b, _: a - b,
    "s_add_co_u32": lambda a, b, _: a + b,
    "s_add_co_i32": lambda a, b, _: a + b,
    "s_sub_co_u32": lambda a, b, _: a - b,
    "s_sub_co_i32": lambda a, b, _: a - b,
    "s_add_co_ci_u32": lambda a, b, carry: a + b + carry,
    "s_sub_co_ci_u32": lambda a, b, borrow: a - b - borrow,
    "s_abs_i32": lambda a, *_: min(a, WORD + 1 - a),
    "s_mov_b32": lambda a, *_: a,
}
CARRIES = {"s_add_co_u32", "s_sub_co_u32", "s_add_co_ci_u32", "s_sub_co_ci_u32"}
COPIES = ("s_mov_", "s_cselect", "s_cmp", "v_mov_", "v_cndmask", "v_cmp", "v_writelane")


class PcValue(NamedTuple):
    """What became of one copy of the program counter. Instructions are given by index."""

    start: int
    pair: Sgpr
    address: int  # in the pair once the arithmetic is done
    steps: tuple[int, ...]  # that arithmetic
    transfer: int | None = None  # the s_set_pc_i64 or s_swap_pc_i64 that goes to the address
    is_read_from: bool = False  # a load or a prefetch goes through the pair, so it is no jump target
    is_variable: bool = False  # something unknown is then added to it, or may be
    prefetches: tuple[int, ...] = ()  # the s_prefetch_inst that use it as a base
    load: int | None = None  # the first instruction that reads memory through it


@lru_cache(maxsize=1 << 14)
def decoded(words: tuple[int, ...]) -> tuple[Instruction, Effects]:
    instruction = decode(words)
    return instruction, effects(instruction)


def constant_value(operand: object, width: int) -> int | None:
    """The unsigned value of an integer constant that is read as `width` registers."""
    if isinstance(operand, Literal):
        # Whether a short literal with its top bit set is sign-extended depends on the opcode.
        return None if operand.words < width and operand.value >> 31 else operand.value
    if isinstance(operand, Constant) and 128 <= operand.selector <= 208:
        value = operand.selector - 128 if operand.selector <= 192 else 192 - operand.selector
        return value % (1 << 32 * width)
    return None


class _Registers(dict[int, int]):
    """The scalar registers, and SCC, whose values are known."""

    def read(self, operand: object, width: int) -> int | None:
        if not isinstance(operand, Sgpr):
            return constant_value(operand, width)
        if any(operand.index + part not in self for part in range(width)):
            return None
        return sum(self[operand.index + part] << 32 * part for part in range(width))

    def write(self, register: Sgpr, value: int) -> None:
        for part in range(register.count):
            self[register.index + part] = value >> 32 * part & WORD

    def run(self, instruction: Instruction, written: int) -> bool:
        """Carry out the instruction if its result can be known; otherwise forget what it writes."""
        result = self._result(instruction)
        for register in [register for register in self if written >> register & 1]:
            del self[register]
        if result is None:
            return False
        self.write(*result)
        if instruction.name in CARRIES:
            self[SCC_BIT] = result[1] >> 32 & 1
        return True

    def _result(self, instruction: Instruction) -> tuple[Sgpr, int] | None:
        if instruction.name not in ARITHMETIC or ("_ci_" in instruction.name and SCC_BIT not in self):
            return None
        destination, *sources = instruction.operands
        if not isinstance(destination, Sgpr):
            return None
        first, last = (self.read(source, destination.count) for source in (sources[0], sources[-1]))
        if first is None or last is None:
            return None
        return destination, ARITHMETIC[instruction.name](first, last, self.get(SCC_BIT, 0))


def _only_copies(instruction: Instruction, pair: Sgpr) -> bool:
    """Whether it copies, selects or compares the pair, and so makes no new address of it."""
    parts = (instruction,) if "v_dual_dot2" in instruction.name else instruction.components
    return all(part.name.startswith(COPIES) for part in parts if effects(part).scalar_reads & pair.mask)


def follow(code: Code, start: int, counter: int, first: int, is_label: Flags | None) -> PcValue | None:
    """Follow the value `counter`, which instruction `start` leaves in a pair, from instruction `first` on."""
    pair = decoded(code.words_of(start))[0].operands[0]
    if not isinstance(pair, Sgpr) or pair.count != 2:
        return None
    known = _Registers()
    known.write(pair, counter)
    found = PcValue(start, pair, counter, ())
    for index in range(first, len(code)):
        if is_label is not None and is_label[index]:
            break
        if index >= max(first, *found.prefetches[-1:], 0) + LONGEST:
            break
        instruction, effect = decoded(code.words_of(index))
        transfer = TRANSFERS[instruction.opcode.id]
        goes_there = transfer in (Transfer.SET_PC, Transfer.SWAP_PC) and instruction.operands[-1] == pair
        if goes_there and not found.prefetches:
            return found if found.is_variable else found._replace(transfer=index)
        if transfer not in (Transfer.NONE, Transfer.GET_PC, Transfer.PREFETCH):
            break
        reads, writes = effect.scalar_reads & pair.mask, effect.scalar_writes & pair.mask
        if instruction.name == "s_prefetch_inst" and instruction["sbase"] == pair:
            found = found._replace(is_read_from=True, prefetches=(*found.prefetches, index))
            continue
        if found.prefetches and (reads or writes):
            return found
        if reads and instruction.opcode.unit in (Unit.SMEM, Unit.VMEM):
            return found._replace(is_read_from=True, load=index)
        if instruction.name == "s_sext_i32_i16" and instruction.operands == (pair.part(1, 1),) * 2:
            continue  # canonicalises the address
        is_known = known.run(instruction, effect.scalar_writes)
        if reads and writes and is_known and not found.is_variable:
            address = (known[pair.index] | known[pair.index + 1] << 32) % ADDRESS_SPACE
            found = found._replace(address=address, steps=(*found.steps, index))
        elif reads or writes:
            is_copy = bool(found.steps) and _only_copies(instruction, pair)
            found = found._replace(is_variable=found.is_variable or (bool(reads) and not is_copy))
            if not (reads and writes):
                return found
    # A bare program counter is of no use, so its arithmetic lies beyond what was followed.
    return found._replace(is_variable=found.is_variable or not (found.steps or found.prefetches))


def loaded_range(code: Code, found: PcValue) -> range:
    """The addresses that its load reads. Where a register is added to them, it is empty, at their base."""
    if found.load is None:
        return range(found.address, found.address)
    words = code.words_of(found.load)
    load = decoded(words)[0]
    is_scalar = load.opcode.unit == Unit.SMEM
    offset = words[1] & 0xFFFFFF if is_scalar else words[-1] >> 8
    first = found.address + (offset - (1 << 24) if offset >> 23 else offset)
    result = load.operands[0]
    if is_scalar and load["soffset"] == NULL and isinstance(result, Sgpr) and not found.is_variable:
        return range(first, first + 4 * result.count)
    return range(first, first)
