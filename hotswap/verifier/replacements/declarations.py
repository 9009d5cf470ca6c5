"""Checks that each kernel declares the registers that new code uses on its behalf."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache

import numpy as np

from hotswap.elf import CodeObject
from hotswap.errors import printable
from hotswap.isa.hardware import EVERY_SGPR
from hotswap.verifier.reading.control import Control
from hotswap.verifier.reading.registers import VECTORS
from hotswap.verifier.replacements.sites import Sites
from hotswap.verifier.verdict import Failure, failure_at

ANY_POINTER = -2  # among the rows of functions: whatever is called through a pointer


def undeclared_registers(old: Control, new: CodeObject, sites: Sites) -> Iterator[Failure]:
    @cache
    def named_vgprs(function: range) -> int:
        known = (sites.settings.effects(i) for i in function if old.visited[i] and old.image.opcodes[i])
        return max(((each.vector_reads | each.vector_writes).bit_length() for each in known), default=0)

    image, kernels = old.image, new.kernels
    users = {index: registers for index, registers in sites.scratch.items() if registers}
    if not users:
        return
    rows_of = defaultdict(list)
    for row, function in enumerate(_function_rows(old, image.object.kernels.entries)):
        rows_of[function].append(row)
    callers, kernels_of = _callers(old), {}
    for index, registers in users.items():
        function = image.function_row(index)
        if function not in kernels_of:
            kernels_of[function] = [
                row for each in _closure(callers, function) for row in rows_of.get(each, ())
            ]
        sgprs, vgprs = (registers & EVERY_SGPR).bit_length(), (registers >> VECTORS).bit_length()
        if vgprs and not kernels_of[function] and vgprs > (named := named_vgprs(image.function_span(index))):
            reason = (
                f"the new code needs {vgprs} VGPRs, and the function's unknown callers may have only {named}"
            )
            yield failure_at(image, index, reason)
        for row in kernels_of[function]:
            declared = [
                ("SGPRs", sgprs, kernels.sgpr_counts[row]),
                ("VGPRs", vgprs, kernels.vgpr_counts[row]),
            ]
            for kind, needed, count in [*declared, ("VGPRs", vgprs, kernels.allocated_vgprs[row])]:
                if 0 <= count < needed:
                    name = printable(kernels.name(row))
                    reason = f"the new code needs {needed} {kind}, and {name} declares {count}"
                    yield failure_at(image, index, reason)
                    break


def _function_rows(control: Control, addresses: np.ndarray) -> list[int]:
    rows: list[int] = (
        np.searchsorted(control.image.object.functions.addresses, addresses, "right") - 1
    ).tolist()
    return rows


def _callers(control: Control) -> dict[int, set[int]]:
    """For each function, those that can call it or jump to it."""
    image, size = control.image, len(control.image)
    edges = [(source, target) for source, targets in control.edges.items() for target in targets]
    pairs = np.array([edge for edge in edges if max(edge) < size], np.int64).reshape(-1, 2)
    callers = defaultdict(set)
    for source, target in set(
        zip(*(_function_rows(control, image.address_array[end]) for end in pairs.T), strict=True)
    ):
        callers[target].add(source)
    callers[ANY_POINTER] = {
        image.function_row(call) for call, callee in control.callees.items() if callee is None
    }
    for entry in control.public:
        callers[image.function_row(entry)].add(ANY_POINTER)
    return callers


def _closure(callers: Mapping[int, set[int]], function: int) -> set[int]:
    found, stack = {function}, [function]
    while stack:
        fresh = callers.get(stack.pop(), set()) - found
        found |= fresh
        stack += fresh
    return found
