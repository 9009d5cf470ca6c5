"""Finds the code that tables of relative offsets lead to. No relocation marks those."""

from bisect import bisect_left
from collections.abc import Iterator

from hotswap.elf import CodeObject
from hotswap.elf.records import SHT_PROGBITS

ENTRY_BYTES = (4, 8)


def table_targets(code_object: CodeObject, bases: list[int]) -> Iterator[int]:
    """Reads a table at each of the ascending addresses, for as long as its entries lead to words of code.

    An entry is a signed distance from the start of its table, or from itself.
    """
    code = [range(each.address, each.address + each.size, 4) for each in code_object.code_sections]
    for section in code_object.sections:
        if section.type != SHT_PROGBITS or not section.address:
            continue
        end = section.address + section.size
        for base in bases[bisect_left(bases, section.address) : bisect_left(bases, end)]:
            start = section.offset + base - section.address
            table = memoryview(code_object.data)[start : start + end - base]
            for size in ENTRY_BYTES:
                yield from _targets(table, base, size, code, is_self_relative=False)
                yield from _targets(table, base, size, code, is_self_relative=True)


def _targets(
    table: memoryview, base: int, size: int, code: list[range], *, is_self_relative: bool
) -> Iterator[int]:
    end = base + len(table)
    for at in range(0, len(table), size):
        distance = int.from_bytes(table[at : at + size], "little", signed=True)
        target = base + distance + (at if is_self_relative else 0)
        past_entry = base + at + size
        if past_entry > end or base <= target < past_entry or not any(target in each for each in code):
            return
        if target > base:
            end = min(end, target)
        yield target
