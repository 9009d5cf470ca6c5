"""Merges neighbouring reads into wide ones.

Probes propose: reads of one array whose indices keep their distance at a few sample points form a group. One
pass over a group cuts it into aligned windows. A window becomes one load if it meets three obligations, which
the algebra decides; each failure is a remark. No read moves across a store, a barrier or a fence.
"""

from collections.abc import Hashable, Iterator, Mapping
from itertools import groupby, takewhile
from random import Random
from typing import NamedTuple

from hotswap.compiler.ir.algebra import Algebra
from hotswap.compiler.ir.builder import FOLDS, wrapped
from hotswap.compiler.ir.facts import Facts, infer
from hotswap.compiler.ir.nodes import Block, Module, Operation, Type, Value, remove_unused
from hotswap.compiler.ir.writer import INDEX, Writer

WIDTHS = (16, 8, 4, 2)  # in bytes
PROBES = 6


class Read(NamedTuple):
    offset: int  # in bytes, at the first probe
    position: int  # among the reads that no effect separates
    load: Operation

    @property
    def address(self) -> Value:
        return self.load.operands[1]

    @property
    def end(self) -> int:
        return self.offset + self.load.results[0].type.bytes


Window = list[Read]  # by offset


def merge_reads(module: Module) -> None:
    facts = infer(module)
    algebra, probes = Algebra(module, facts), _probe(module, facts)
    remarks: list[str] = []
    for block in [module.body, *(each.body for each in module.body.walk() if each.body)]:
        added: dict[Operation, list[Operation]] = {}
        for group in _groups(block, probes):
            for window in _windows(group, algebra, remarks):
                first = min(window, key=lambda read: read.position)
                added[first.load] = _merge(window, first, facts)
        block.operations = [each for old in block.operations for each in (*added.get(old, ()), old)]
        block.operations = [each for old in block.operations for each in (*_join_slices(old), old)]
    module.remarks += [each for each in dict.fromkeys(remarks) if each not in module.remarks]
    remove_unused(module)


def _probe(module: Module, facts: Mapping[Value, Facts]) -> dict[Value, list[int]]:
    """Each integer at a few points. They respect divisibility, or they would fall on impossible sizes."""
    random, samples = Random(0), dict[Value, list[int]]()
    for operation in module.body.walk():
        for value in (*operation.results, *(operation.body.arguments if operation.body else ())):
            if value.type != INDEX:
                continue
            if operation.name in FOLDS:
                pairs = zip(*(samples[each] for each in operation.operands), strict=True)
                divides, fold = operation.name in ("floordiv", "mod"), FOLDS[operation.name]
                samples[value] = [0 if divides and not b else wrapped(fold(a, b)) for a, b in pairs]
            else:
                low, high, divisor = facts[value][:3]
                multiples = (divisor * random.randrange(1, 32) for _ in range(PROBES))
                samples[value] = [max(low, min(each, high - high % (divisor or 1))) for each in multiples]
    return samples


def _groups(block: Block, probes: Mapping[Value, list[int]]) -> Iterator[list[Read]]:
    for _, operations in groupby(block.operations, lambda each: each.has_effects):
        groups: dict[Hashable, list[Read]] = {}
        for position, each in enumerate(operations):
            if each.name == "load" and each.results[0].type.bytes < WIDTHS[0]:
                first, *others = probes[each.operands[1]]
                key = each.operands[0], each.results[0].type.element, *(other - first for other in others)
                groups.setdefault(key, []).append(Read(first, position, each))
        yield from map(sorted, groups.values())


def _windows(group: list[Read], algebra: Algebra, remarks: list[str]) -> Iterator[Window]:
    """From each read that is still unmerged, the widest window that meets the obligations."""
    start = 0
    while start < len(group):
        taken, line, failures = 1, group[start].load.line, []
        for width in WIDTHS:
            window = _within(group, start, width)
            if len(window) < 2:
                break
            failure = _address(window, algebra) or _mask(window, algebra) or _lowering(window, algebra)
            if not failure:
                remarks.append(f"{line}: merged {len(window)} reads into one of {_width(window)} bytes")
                taken = len(window)
                yield window
                break
            failures.append(f"{line}: reads not merged, {failure}")
        remarks += failures[:1]
        start += taken


def _within(group: list[Read], start: int, width: int) -> Window:
    following = (group[each] for each in range(start, len(group)))
    return list(takewhile(lambda read: read.end <= group[start].offset + width, following))


def _width(window: Window) -> int:
    return max(read.end for read in window) - window[0].offset


def _address(window: Window, algebra: Algebra) -> str | None:
    """Every element keeps its address, and no other byte is read."""
    lowest = window[0]
    if any(algebra.distance(lowest.address, read.address) != read.offset - lowest.offset for read in window):
        return "address: they are neighbours at the probes, but not provably everywhere"
    if len({byte for read in window for byte in range(read.offset, read.end)}) < _width(window):
        return "address: there is a gap between them"
    return None


def _mask(window: Window, algebra: Algebra) -> str | None:
    """Every element keeps its mask, and a load has just one for each lane."""
    if len({tuple(map(algebra.mask, read.load.operands[2:])) for read in window}) > 1:
        return "mask: a bound may fall between them"
    return None


def _lowering(window: Window, algebra: Algebra) -> str | None:
    """One aligned instruction can do the read."""
    width = _width(window)
    if width not in (*WIDTHS, 1):
        return f"lowering: no load is {width} bytes wide"
    if algebra.index(window[0].address).divisor % width:
        return f"lowering: their start is not known to be a multiple of {width} bytes"
    return None


def _merge(window: Window, first: Read, facts: Mapping[Value, Facts]) -> list[Operation]:
    """Turn the reads into slices, and give the operations that must come before the first to run."""
    write, width = Writer([], first.load.line), _width(window)
    base, index, *mask = first.load.operands
    if not facts[index].is_multiple_of(width):
        # The lowest read's index may be computed later. Rounding down also shows selection the alignment.
        index = write.value("mul", write.value("floordiv", index, width), width)
    element = first.load.results[0].type.element
    wide = write.value("load", base, index, *mask, result=Type(element, 8 * width // element.bits))
    for read in window:
        read.load.name, read.load.operands = "slice", [wide]
        read.load.attributes = {"offset": 8 * (read.offset - window[0].offset) // element.bits}
    return write.operations


def _join_slices(concat: Operation) -> list[Operation]:
    """Make each run of neighbouring slices in a concat one slice, and give those new operations."""
    if concat.name != "concat":
        return []
    write, position = Writer([], concat.line), 0
    # Slices of one vector are neighbours if they all move by the same distance.
    parts: list[tuple[tuple[Value, int] | None, int, Value]] = []
    for part in concat.operands:
        cut = part.source if part.source and part.source.name == "slice" else None
        parts.append(
            ((cut.operands[0], cut.attributes["offset"] - position) if cut else None, position, part)
        )
        position += part.type.count
    concat.operands = []
    for origin, members in groupby(parts, lambda each: each[0]):
        _, positions, values = zip(*members, strict=True)
        if origin and len(values) > 1:
            joined = Type(values[0].type.element, sum(each.type.count for each in values))
            values = (write.value("slice", origin[0], result=joined, offset=origin[1] + positions[0]),)
        concat.operands += values
    if len(concat.operands) == 1 and write.operations:
        whole = write.operations.pop()
        concat.name, concat.operands, concat.attributes = whole.name, whole.operands, whole.attributes
    return write.operations
