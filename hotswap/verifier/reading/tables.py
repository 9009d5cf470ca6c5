"""Tables among the code, and tables that lead into it."""

from collections.abc import Iterator
from itertools import islice, pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotswap.elf.records import SHT_NOBITS, STT_OBJECT
from hotswap.isa.hardware import RETURN_ADDRESS, S_CODE_END
from hotswap.verifier.reading.image import Image, Kind

if TYPE_CHECKING:
    from hotswap.verifier.reading.control import Control

MOST_ANCHORS = 16  # addresses in one function to which a table's entries may be added
STOPS = (Kind.JUMP, Kind.SET_PC, Kind.ADD_PC, Kind.END)


class Table(NamedTuple):
    """Bytes of a code section that the program may read."""

    start: int
    end: int
    reader: int  # the instruction that loads from it or takes its address, or else its own first


def opens_function(image: Image, index: int) -> bool:
    """By the calling convention, a function begins by waiting for its caller's loads."""
    return image.name(index) == "s_wait_loadcnt_dscnt" and not image.words(index)[0] & 0xFFFF


def reads_as_code(image: Image, index: int, *, must_return: bool) -> bool:
    """Whether every path from here is made of instructions, and ends as code does."""
    stack, seen = [index], {index}
    while stack:
        first = stack.pop()
        last = image.is_special.find(1, first)
        kind = image.kinds[last]
        if kind == Kind.PADDING or not image.code.opcodes[first:last].all():
            return False
        is_stop = kind in (Kind.SET_PC, Kind.ADD_PC, Kind.END)
        if must_return and is_stop and RETURN_ADDRESS not in image.instruction(last).operands:
            return False
        following = set() if is_stop or kind in (Kind.JUMP, Kind.TRAP) else {last + 1}
        if kind in (Kind.BRANCH, Kind.JUMP):
            target = image.index_at(image.short_target(last))
            if target is None or (must_return and kind == Kind.JUMP and target in seen and not stack):
                return False
            following.add(target)
        stack += following - seen
        seen |= following
    return True


def unreached_words(control: "Control", address: int, reader: int) -> Table:
    """Those around an address, or the first after it, up to the padding or the next function."""
    image, visited = control.image, control.visited
    first = last = visited.find(0, image.containing(address))
    while first and _may_be_data(control, first - 1):
        first -= 1
    while last >= 0 and (_may_be_data(control, last) or image.addresses[last] < address):
        last += 1
    first = _past_callees(control, first, address, image.addresses[last])
    # A word of data can read as the start of a long instruction, which ends where the code begins.
    return Table(image.addresses[first], image.addresses[last], reader)


def _past_callees(control: "Control", first: int, table: int, end: int) -> int:
    """Skips the code before a table for as long as an entry, added or subtracted, leads to its start."""
    image = control.image
    if not (control.returns or None in control.callees.values()) or not image.addresses[first] < table < end:
        return first
    section = next(each for each in image.object.code_sections if each.address <= table < each.end)
    size = (min(end, section.end) - table) // 4 * 4
    distances = np.abs(np.frombuffer(image.object.read(table, size), "<i4").astype(np.int64))
    for target in np.unique(table - distances[distances != 0]).tolist():
        entry = image.index_at(target)
        if entry is None or entry < first:
            continue
        if any(image.name(index) != "s_nop" for index in range(first, entry)):
            break
        stop = next(
            (each for each in range(entry, image.containing(table)) if image.kinds[each] in STOPS), None
        )
        if stop is None or not reads_as_code(image, entry, must_return=False):
            break
        first = stop + 1
    return first


def _may_be_data(control: "Control", index: int) -> bool:
    image = control.image
    is_padding = image.words(index)[0] == S_CODE_END
    return not (control.visited[index] or is_padding or opens_function(image, index))


def offset_targets(control: "Control") -> set[int]:
    """Where tables of offsets may lead: from the table, from the entry, or from an address in the code."""
    image, found = control.image, set()
    entries = control.called | {image.containing(address) for address in control.resolved.values()}
    jumpers = {image.function_row(jump) for jump in control.computed_jumps}
    rows: dict[int, set[int]] = {}
    anchors: dict[int, list[int]] = {}
    for index, address in control.pointers.named.items():
        rows.setdefault(address, set()).add(image.function_row(index))
        if not image.is_data(address):
            anchors.setdefault(image.function_row(index), []).append(address)
    for start, end in _extents(control):
        offsets = np.frombuffer(image.object.read(start, (end - start) // 4 * 4), "<i4").astype(np.int64)
        users = rows.get(start, set())
        bases: list[int | NDArray[np.int64]] = [
            *islice((anchor for row in users for anchor in anchors.get(row, ())), MOST_ANCHORS)
        ]
        bases += [start, start + 4 * np.arange(len(offsets))]
        for base in bases:
            targets = (base + offsets)[(offsets != 0) & (offsets != -1)]
            indices = np.minimum(np.searchsorted(image.address_array, targets), len(image) - 1)
            lands = image.address_array[indices] == targets
            # Any number may hit an instruction by chance, so the middle of a function takes more evidence.
            leading = int(np.argmin(np.append(lands, False))) if users & jumpers else 0
            for rank, index in enumerate(indices[lands].tolist()):
                is_entry = index in entries or opens_function(image, index)
                if (is_entry or rank < leading) and not image.is_data(image.addresses[index]):
                    found.add(index)
    return found - control.kernels


def _extents(control: "Control") -> Iterator[tuple[int, int]]:
    """From each address of data that the program has, to the next."""
    code_object = control.image.object
    symbols, relocations = code_object.symbols, code_object.relocations
    starts = {*control.pointers.named.values(), *symbols.addresses[symbols.types == STT_OBJECT].tolist()}
    starts.update(relocations["value"][relocations["defined"]].tolist())
    descriptors = set(code_object.kernels.descriptors.tolist())
    for section in code_object.sections:
        if section.allocated and not section.is_code and section.type != SHT_NOBITS:
            inside = sorted(start for start in starts if section.address <= start < section.end)
            yield from (span for span in pairwise([*inside, section.end]) if span[0] not in descriptors)
    yield from ((start, end) for start, end in control.image.data if start not in descriptors)
