"""Checks that each kernel declares the registers that new code uses on its behalf."""

from collections.abc import Iterator, Mapping

from hotswap.elf import CodeObject
from hotswap.errors import printable
from hotswap.isa.hardware import EVERY_SGPR
from hotswap.verifier.reading.calls import ANY_POINTER, Calls
from hotswap.verifier.reading.control import Control
from hotswap.verifier.reading.registers import VECTORS
from hotswap.verifier.replacements.sites import Sites
from hotswap.verifier.verdict import Failure, failure_at


def undeclared_registers(old: Control, new: CodeObject, sites: Sites) -> Iterator[Failure]:
    users = {index: registers for index, registers in sites.scratch.items() if registers}
    if not users:
        return
    image, kernels, calls = old.image, new.kernels, sites.registers.calls
    # Whatever a kernel's metadata says, it has the VGPRs of its descriptor, even after a tail call.
    jumps = {calls.row(jump) for jump in old.computed_jumps}
    with_jumps = calls.callees | {row: calls.callees.get(row, set()) | {ANY_POINTER} for row in jumps}
    limits = [
        ("SGPRs", _tightest(calls, calls.callees, kernels.sgpr_counts.tolist())),
        ("VGPRs", _tightest(calls, calls.callees, kernels.vgpr_counts.tolist())),
        ("VGPRs", _tightest(calls, with_jumps, kernels.allocated_vgprs.tolist())),
    ]
    for index, registers in users.items():
        function = calls.row(index)
        needs = {"SGPRs": (registers & EVERY_SGPR).bit_length(), "VGPRs": (registers >> VECTORS).bit_length()}
        if (
            needs["VGPRs"]
            and calls.is_open(function)
            and needs["VGPRs"] > (sure := calls.sure_vgprs(function))
        ):
            reason = f"the function's unknown callers may have only {sure}"
            yield failure_at(image, index, f"the new code needs {needs['VGPRs']} VGPRs, and {reason}")
        for kind, tightest in limits:
            if function in tightest and tightest[function][0] < needs[kind]:
                count, row = tightest[function]
                reason = f"{printable(kernels.name(row))} declares {count}"
                yield failure_at(image, index, f"the new code needs {needs[kind]} {kind}, and {reason}")
                break


def _tightest(calls: Calls, callees: Mapping[int, set[int]], counts: list[int]) -> dict[int, tuple[int, int]]:
    """For each function, the least count among the kernels that run it, and the row of that kernel."""
    found: dict[int, tuple[int, int]] = {}
    for count, row in sorted((count, row) for row, count in enumerate(counts) if count >= 0):
        stack = [calls.kernel_rows[row]]
        while stack:
            if (function := stack.pop()) not in found:
                found[function] = count, row
                stack += callees.get(function, ())
    return found
