"""Has both symbol tables follow moved code, and adds local symbols to `.symtab`."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hotswap.elf.code_map import CodeMap
from hotswap.elf.code_object import CodeObject
from hotswap.elf.layout import Layout
from hotswap.elf.records import (
    RELA,
    S_CODE_END,
    SHT_RELA,
    SHT_SYMTAB,
    STT_FUNC,
    STT_NOTYPE,
    SYMBOL,
    Integers,
    Section,
)
from hotswap.elf.symbols import R_AMDGPU_RELATIVE64

LONGEST_ENTRY_JUMP = 7  # words


def move_symbols(obj: CodeObject, layout: Layout, moves: CodeMap) -> None:
    """A function that leaves a jump behind is named in both places, because analysis finds it by symbol."""
    is_kernel = _among(moves.old_starts, np.sort(obj.kernels.entries))
    jump_sizes = _jump_sizes(obj, layout, moves)
    is_code = np.zeros(1 << 16, np.bool_)
    is_code[[section.number for section in obj.code_sections]] = True
    names = np.zeros(len(is_kernel), np.int64)
    for number in obj.symbols.tables:
        table = np.frombuffer(layout.contents(number), np.uint8).copy().view(SYMBOL)
        values, sizes, info = table["value"], table["size"], table["info"]
        rows = np.flatnonzero(is_code[table["section"]] & (info & 0xF <= STT_FUNC))
        starts, is_label = values[rows], info[rows] == STT_NOTYPE
        # A local label just after a function's last instruction marks its end.
        functions = moves.function_at(starts)
        closes = is_label & (functions < 0)
        if closes.any():
            closes &= ~_among(starts, obj.functions.addresses)
            functions = moves.function_at(starts - closes)
        rows, starts, is_label, closes, functions = (
            column[functions >= 0] for column in (rows, starts, is_label, closes, functions)
        )
        is_entry = (starts == moves.old_starts[functions]) & ~is_label
        stays = is_entry & moves.keeps_entry[functions] & ~is_kernel[functions]
        new = np.where(closes, moves.new_ends[functions], moves.starts(starts))
        ends = moves.ends(starts + np.clip(sizes[rows], 0, moves.old_ends[functions] - starts))
        values[rows] = np.where(stays, starts, new)
        sizes[rows] = np.where(stays, jump_sizes[functions], ends - new) * (sizes[rows] > 0)
        table["section"][rows] = _homes(layout, values[rows])
        layout.replace(number, table.view(np.uint8).data)
        _keep_relocated_values(obj, layout, number, values)
        if obj.sections[number].type == SHT_SYMTAB:
            naming = is_entry & (info[rows] & 0xF == STT_FUNC)
            names[functions[naming][::-1]] = table["name"][rows[naming][::-1]]
    if moves.keeps_entry.any():
        added = np.zeros(len(names), SYMBOL)
        added["name"], added["info"] = names, STT_FUNC
        added["value"] = np.where(is_kernel, moves.old_starts, moves.new_starts)
        added["size"] = np.where(is_kernel, jump_sizes, moves.new_ends - moves.new_starts)
        added = added[moves.keeps_entry]
        unnamed = moves.old_starts[moves.keeps_entry & (names == 0)].tolist()
        add_local_symbols(layout, added, [f"hotswap.moved.{address:x}" for address in unnamed])


def _among(values: Integers, ascending: Integers) -> NDArray[np.bool_]:
    return ascending.searchsorted(values, "right") > ascending.searchsorted(values)


def _homes(layout: Layout, addresses: Integers) -> Integers:
    starts, numbers = np.array(sorted((s.address, s.number) for s in layout.sections if s.is_code)).T
    homes: Integers = numbers[starts.searchsorted(addresses, "right") - 1]
    return homes


def _jump_sizes(obj: CodeObject, layout: Layout, moves: CodeMap) -> Integers:
    """The jump at an old entry runs up to `s_code_end`, or to the next function."""
    sizes = np.zeros(len(moves.old_starts), np.int64)
    for section in obj.code_sections if moves.keeps_entry.any() else ():
        is_own = (moves.old_starts >= section.address) & (moves.old_starts < section.end)
        rows = np.flatnonzero(moves.keeps_entry & is_own)
        words = np.frombuffer(layout.contents(section.number), "<u4", section.size // 4)
        following = moves.old_starts[rows, None] + 4 * np.arange(1, LONGEST_ENTRY_JUMP)
        is_jump = words.take((following - section.address) // 4, mode="clip") != S_CODE_END
        is_jump &= (following < section.end) & ~_among(following, obj.functions.addresses)
        sizes[rows] = 4 + 4 * is_jump.cumprod(1).sum(1)
    return sizes


def _keep_relocated_values(obj: CodeObject, layout: Layout, table: int, values: Integers) -> None:
    for section in obj.sections:
        if section.type == SHT_RELA and section.link == table and not section.info:
            relocations = np.frombuffer(layout.contents(section.number), RELA).copy()
            distances = (values - obj.symbols.tables[table]["value"])[relocations["symbol"]]
            # Symbols outside the code may have moved with `.dynamic`, but no relocation names those.
            relocations["addend"] -= distances * (relocations["type"] != R_AMDGPU_RELATIVE64)
            layout.replace(section.number, relocations.tobytes())


def add_local_symbols(layout: Layout, added: NDArray[np.void], names: Sequence[str]) -> None:
    """Add symbols within the code to `.symtab`, if there is one. `names` are for those that have none."""
    table = next((section for section in layout.sections if section.type == SHT_SYMTAB), None)
    if table is None or not table.size:
        return
    added["section"] = _homes(layout, added["value"])
    if names:
        strings = layout.contents(table.link)
        joined = ("\0".join(names) + "\0").encode("utf-8", "backslashreplace")
        ends = np.flatnonzero(np.frombuffer(joined, np.uint8) == 0) + 1
        if len(ends) != len(names):
            raise ValueError("a label has a NUL in its name")
        added["name"][added["name"] == 0] = len(strings) + np.concatenate([[0], ends[:-1]])
        layout.replace(table.link, b"".join([strings, joined]))
    _insert(layout, table, added)


def _insert(layout: Layout, table: Section, added: NDArray[np.void]) -> None:
    """Local symbols come first, so new ones push every other symbol to a higher index."""
    locals_end, symbols = max(table.info, 1), memoryview(layout.contents(table.number))
    split = locals_end * SYMBOL.itemsize
    layout.replace(table.number, b"".join([symbols[:split], added.tobytes(), symbols[split:]]))
    layout.sections[table.number] = table._replace(info=locals_end + len(added))
    for section in layout.sections:
        if section.type == SHT_RELA and section.link == table.number:
            relocations = np.frombuffer(layout.contents(section.number), RELA).copy()
            relocations["symbol"][relocations["symbol"] >= locals_end] += len(added)
            layout.replace(section.number, relocations.tobytes())
