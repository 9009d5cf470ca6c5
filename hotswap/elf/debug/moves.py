"""The code map for single addresses and ranges, which DWARF may give any value."""

from bisect import bisect_right

import numpy as np

from hotswap.elf.code_map import CodeMap
from hotswap.elf.code_object import CodeObject
from hotswap.elf.debug.reader import Unsupported
from hotswap.elf.records import S_CODE_END, S_NOP

PADDING = (S_CODE_END, S_NOP, 0)  # the linker fills with zero
# Records can share lists and tables, so without a limit the work could be the square of their size.
STEPS_FOR_EACH_BYTE = 16


class Moves:
    """Knows only the functions that changed. The padding after one has gone: other code may be there now."""

    def __init__(self, obj: CodeObject, code_map: CodeMap, debug_size: int) -> None:
        changed = (code_map.old_starts != code_map.new_starts) | (code_map.old_ends != code_map.new_ends)
        self._starts: list[int] = code_map.old_starts[changed].tolist()
        self._ends: list[int] = code_map.old_ends[changed].tolist()
        self._new_ends: list[int] = code_map.new_ends[changed].tolist()
        self._steps: list[int] = code_map.steps.tolist()
        self._shifts: list[int] = code_map.shifts.tolist()
        self._code = obj.code_sections
        self._limits = [self._padding_end(obj, end) for end in self._ends]
        self._budget = STEPS_FOR_EACH_BYTE * (debug_size + len(self._starts))

    def _padding_end(self, obj: CodeObject, end: int) -> int:
        section = next(section for section in self._code if section.address < end <= section.end)
        entries = obj.functions.addresses
        limit = int(entries[entries.searchsorted(end) :][:1].min(initial=section.end))
        words = obj.words(section)[(end - section.address) // 4 : (limit - section.address) // 4]
        code = np.flatnonzero((words[:, None] != PADDING).all(1))
        return end + 4 * int(code[0]) if len(code) else limit

    def spend(self, steps: int) -> None:
        self._budget -= steps
        if self._budget < 0:
            raise Unsupported("its records overlap too much")

    def start(self, address: int) -> int:
        row = bisect_right(self._starts, address) - 1
        if row < 0 or address >= self._limits[row]:
            return address
        if address >= self._ends[row]:
            return self._new_ends[row]
        return address + self._shifts[bisect_right(self._steps, address) - 1]

    def end(self, address: int) -> int:
        """An exclusive end belongs to the code before it."""
        row = bisect_right(self._starts, address - 1) - 1
        if row < 0 or address > self._limits[row]:
            return address
        return self._new_ends[row] if address >= self._ends[row] else self.start(address)

    def pieces(self, low: int, high: int) -> list[tuple[int, int]]:
        """The parts of an old range that each stay in one piece."""
        # The linker gives discarded code an address such as 0, from which it may seem to reach real code.
        if not any(section.address <= low < section.end for section in self._code):
            return [(low, high)] if low < high else []
        pieces: list[tuple[int, int]] = []
        row = max(bisect_right(self._starts, low) - 1, 0)
        while row < len(self._starts) and self._starts[row] < high:
            start = self._starts[row]
            pieces += (low, start), (max(low, start), min(high, self._ends[row]))
            low, row = max(low, self._limits[row]), row + 1
        self.spend(len(pieces))
        return [(start, end) for start, end in (*pieces, (low, high)) if start < end]

    def ranges(self, low: int, high: int) -> list[tuple[int, int]]:
        """The new ranges that hold the code of an old one."""
        ranges: list[tuple[int, int]] = []
        for old_start, old_end in self.pieces(low, high):
            start, end = self.start(old_start), self.end(old_end)
            if ranges and ranges[-1][1] == start:
                start = ranges.pop()[0]
            if start < end:
                ranges.append((start, end))
        return ranges
