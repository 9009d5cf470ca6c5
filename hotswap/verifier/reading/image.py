"""An object's code as numbered instructions. The verifier's own reading: it shares none of the rewriter's."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import cached_property, lru_cache
from struct import Struct
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from hotswap.elf import CodeObject
from hotswap.isa import OPCODE_NAMES, Effects, Instruction, decode, effects, opcode_mask, scan
from hotswap.isa.hardware import S_CODE_END

GUARD_WORDS = 8
NOWHERE = -1
_UNPACK_WORDS = [Struct(f"={count}I").unpack_from for count in range(GUARD_WORDS)]


class Kind(IntEnum):
    PLAIN = 0
    BRANCH = 1
    JUMP = 2
    CALL = 3
    SET_PC = 4
    SWAP_PC = 5
    ADD_PC = 6
    GET_PC = 7
    PREFETCH = 8
    TRAP = 9
    END = 10
    PADDING = 11


_PATTERNS = {
    Kind.BRANCH: "s_cbranch.*",
    Kind.JUMP: "s_branch",
    Kind.CALL: "s_call_i64",
    Kind.SET_PC: "s_set_pc_i64|s_rfe_i64",
    Kind.SWAP_PC: "s_swap_pc_i64",
    Kind.ADD_PC: "s_add_pc_i64",
    Kind.GET_PC: "s_get_pc_i64",
    Kind.PREFETCH: "s_prefetch.*pc_rel",
    Kind.TRAP: "s_trap",
    Kind.END: "s_endpgm.*",
    Kind.PADDING: "s_code_end|v_illegal",
}
_KINDS = np.select([*map(opcode_mask, _PATTERNS.values())], list(_PATTERNS), Kind.PLAIN).astype(np.uint8)


@lru_cache(maxsize=1 << 16)
def decoded(words: tuple[int, ...], mode: int = 0) -> tuple[Instruction, Effects]:
    instruction = decode(words, mode)
    return instruction, effects(instruction)


def as_sequence(values: NDArray[Any]) -> Sequence[int]:
    """A view that Python code can index several times faster than an array."""
    return cast(Sequence[int], np.ascontiguousarray(values).data)


class Image:
    def __init__(self, code_object: CodeObject, boundaries: Iterable[int] = ()) -> None:
        """Decoding restarts at every symbol, and at each address in `boundaries`."""
        self.object = code_object
        guard = np.full(GUARD_WORDS, S_CODE_END, np.uint32)
        sections = code_object.code_sections
        self._spans = [(s.address, s.end - 3) for s in sections]  # in which a whole word can start
        words = np.concatenate(
            [guard[:0], *(part for s in sections for part in (code_object.words(s), guard))]
        )
        # The guard after a section takes the address of its end, at which no instruction can be found.
        word_addresses = np.concatenate(
            [np.zeros(0, np.int64)]
            + [
                s.address + 4 * np.minimum(np.arange(s.size // 4 + GUARD_WORDS), s.size // 4)
                for s in sections
            ]
        )
        known = [code_object.functions.addresses, code_object.code_pointers, code_object.data_in_code[:, 1]]
        wanted = np.concatenate([*known, [*boundaries, *(s.address for s in sections)]]).astype(np.int64)
        wanted = np.unique(wanted[self._are_code(wanted)])
        self.code = code = scan(words, np.searchsorted(word_addresses, wanted, "right") - 1)
        self.raw = words.tobytes()
        self._first_words, self._lengths = as_sequence(code.starts), as_sequence(code.lengths)
        self.address_array = word_addresses[code.starts]
        self.addresses, self.opcodes = as_sequence(self.address_array), as_sequence(code.opcodes)
        self.starts = as_sequence(np.append(code.starts, len(words)))
        kinds = _KINDS.take(code.opcodes)
        kinds[words.take(code.starts) == 0] = Kind.PADDING
        # A call of the next instruction only reads the program counter, unless that is a gateway.
        calls = np.flatnonzero(kinds == Kind.CALL.value)
        calls = calls[(words[code.starts[calls]] & 0xFFFF == 0) & (kinds[calls + 2] != Kind.SET_PC)]
        kinds[calls] = Kind.GET_PC
        self.kinds = kinds.tobytes()
        self.is_special = (kinds != Kind.PLAIN.value).tobytes()
        self._symbols: list[int] = code_object.functions.addresses.tolist()
        self._word_addresses, self._is_data = word_addresses, np.zeros(len(words), np.bool_)
        self.data: list[tuple[int, int]] = []  # the spans of code sections that hold none
        for start, end in code_object.data_in_code.tolist():
            self.mark_data(start, end)

    def __len__(self) -> int:
        return len(self.kinds)

    def flags(self, opcodes: NDArray[np.bool_]) -> bytes:
        """A byte for each instruction, which `find` and `rfind` search at the speed of C."""
        return opcodes.take(self.code.opcodes).tobytes()

    def is_code(self, address: int) -> bool:
        for start, end in self._spans:
            if start <= address < end:
                return not address % 4
        return False

    def _are_code(self, addresses: NDArray[np.int64]) -> NDArray[np.bool_]:
        is_inside = np.zeros(len(addresses), np.bool_)
        for start, end in self._spans:
            is_inside |= (start <= addresses) & (addresses < end)
        is_inside &= addresses % 4 == 0
        return is_inside

    def is_data(self, address: int) -> bool:
        return not self.is_code(address) or self.is_marked(address)

    def is_marked(self, address: int) -> bool:
        return bool(self.data and self._is_data[self._word_addresses.searchsorted(address, "right") - 1])

    def are_marked(self, indices: NDArray[np.intp]) -> NDArray[np.bool_]:
        return self._is_data.take(self.code.starts.take(indices))

    def mark_data(self, start: int, end: int) -> None:
        self.data.append((start, end))
        low, high = np.searchsorted(self._word_addresses, [start, end])
        self._is_data[low:high] = True

    def containing(self, address: int) -> int:
        return bisect_right(self.addresses, address) - 1

    def index_at(self, address: int) -> int | None:
        index = self.containing(address)
        return index if index >= 0 and self.addresses[index] == address and self.is_code(address) else None

    def indices_at(self, addresses: NDArray[np.int64]) -> NDArray[np.intp]:
        """`index_at` of each, with `NOWHERE` for None."""
        indices = self.address_array.searchsorted(addresses, "right") - 1
        is_start = (self.address_array[indices] == addresses) & self._are_code(addresses)
        return np.where(is_start, indices, NOWHERE)

    def end_of(self, index: int) -> int:
        return self.addresses[index] + 4 * self._lengths[index]

    def words(self, index: int) -> tuple[int, ...]:
        return _UNPACK_WORDS[self._lengths[index]](self.raw, 4 * self._first_words[index])

    def instruction(self, index: int, mode: int = 0) -> Instruction:
        return decoded(self.words(index), mode)[0]

    def name(self, index: int) -> str:
        return OPCODE_NAMES[self.opcodes[index]]

    def describe(self, index: int) -> str:
        return f"{self.instruction(index)} at {self.addresses[index]:#x}"

    def short_target(self, index: int) -> int:
        return self.addresses[index] + 4 + 4 * ((self.words(index)[0] & 0xFFFF ^ 0x8000) - 0x8000)

    def short_target_indices(self, branches: NDArray[np.intp]) -> NDArray[np.intp]:
        return self.indices_at(self.address_array[branches] + 4 + 4 * self.code.branch_offset(branches))

    @cached_property
    def is_cut_short(self) -> NDArray[np.bool_]:
        """For each instruction, whether the next starts within it."""
        return self.code.lengths > np.diff(self.starts)

    def function_row(self, index: int) -> int:
        """The nearest function symbol at or before the instruction, or -1."""
        return bisect_right(self._symbols, self.addresses[index]) - 1

    def function_name(self, index: int) -> str:
        row = self.function_row(index)
        return self.object.functions.name(row) if row >= 0 else "code with no symbol"

    def allocations(self, index: int) -> list[int]:
        """The VGPRs of each kernel whose own code holds the instruction."""
        return self._allocations.get(self.addresses[self.function_span(index).start], [])

    @cached_property
    def _allocations(self) -> dict[int, list[int]]:
        kernels, found = self.object.kernels, defaultdict(list)
        for entry, count in zip(kernels.entries.tolist(), kernels.allocated_vgprs.tolist(), strict=True):
            found[entry].append(count)
        return found

    def function_span(self, index: int) -> range:
        """The instructions of the function around one: as far as its size says, or else to the next."""
        row, address = self.function_row(index), self.addresses[index]
        section = next(s for s in self.object.code_sections if s.address <= address < s.end)
        low = max(section.address, self._symbols[row] if row >= 0 else 0)
        high = min([section.end, *self._symbols[row + 1 : row + 2]])
        if row >= 0 and (size := int(self.object.functions.sizes[row])) and address < low + size:
            high = min(high, low + size)
        return range(self.containing(low), bisect_left(self.addresses, high))
