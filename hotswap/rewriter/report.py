"""The JSON report of a rewrite."""

from typing import TYPE_CHECKING, Any

import numpy as np

from hotswap.elf import CodeObject
from hotswap.isa import opcode_mask, scan
from hotswap.isa.hardware import waves_on_a_simd
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.arrays import Flags, Indices, distinct, flagged, indices, offsets
from hotswap.rewriter.editing.edits import Edits
from hotswap.rewriter.placement.plan import Placement

if TYPE_CHECKING:
    from hotswap.rewriter.placement.trampolines.pool import Trampoline

FORMAT = 1
ASKED = "trampolines were asked for, or were the only way to reach the whole object's sites"
IS_WAIT = opcode_mask("s_wait_.*")


def empty_report(changed: bool, exempt: bool, warnings: tuple[str, ...], policy: str) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "policy": policy,
        "changed": changed,
        "exempt": exempt,
        "counts": {},
        "warnings": list(warnings),
        "rounding": [],
        "kernels": [],
        "sites": [],
    }


def details(program: Program, edits: Edits, placed: Placement, output: bytes) -> dict[str, Any]:
    trampolines = placed.trampolines
    edited = distinct(program.functions.of(np.concatenate([*edits.sites.values(), _firsts(trampolines)])))
    names = {function: program.functions.name(function) for function in edited.tolist()}
    return {
        "counts": edits.counts,
        "rounding": [{"change": change, "sites": count} for change, count in edits.rounding().items()],
        "kernels": _kernels(program, edits, placed, names, CodeObject(output)),
        "sites": _sites(program, edits, placed, names),
    }


def _firsts(trampolines: list["Trampoline"]) -> Indices:
    return indices([trampoline.first for trampoline in trampolines])


def _sites(program: Program, edits: Edits, placed: Placement, names: dict[int, str]) -> list[Any]:
    entries, trampolines = [], placed.trampolines
    firsts = _firsts(trampolines)
    for rule, sites in edits.sites.items():
        rows = np.searchsorted(firsts, sites, "right") - 1
        columns = np.stack([sites, program.flow.address(sites), program.functions.of(sites), rows], 1)
        for index, address, function, row in columns.tolist():
            is_moved = row >= 0 and index < trampolines[row].end
            unmoved = "inline" if placed.is_inline[function] else "in-place"
            placement = trampolines[row].route.name if is_moved else unmoved
            entries.append(
                {"kernel": names[function], "address": address, "rule": rule, "placement": placement}
            )
    return sorted(entries, key=lambda entry: entry["address"])


def _kernels(
    program: Program, edits: Edits, placed: Placement, names: dict[int, str], after: CodeObject
) -> list[Any]:
    functions, draft, before = program.functions, edits.draft, program.object
    drafted = scan(draft.words, draft.position(program.flow.forced_starts))
    old_bounds = np.append(functions.firsts, len(program.code))
    new_bounds = np.append(np.searchsorted(drafted.starts, draft.position(functions.starts)), len(drafted))

    def added(opcodes: Flags) -> Indices:
        old, new = (offsets(indices(opcodes[code.opcodes])) for code in (program.code, drafted))
        return indices(np.diff(new[new_bounds]) - np.diff(old[old_bounds]))

    instructions, waits, jumps = (
        added(np.ones_like(IS_WAIT)),
        added(IS_WAIT),
        np.zeros(len(functions), np.int64),
    )
    trampolines, addresses = placed.trampolines, functions.addresses.copy()
    if placed.inline:
        instructions, jumps = (
            instructions + placed.inline.added_instructions,
            placed.inline.added_jumps.copy(),
        )
        addresses[placed.inline.functions] = 4 * placed.inline.addresses
    owners = functions.of(_firsts(trampolines))
    np.add.at(instructions, owners, [trampoline.route.instructions for trampoline in trampolines])
    np.add.at(jumps, owners, [trampoline.route.jumps for trampoline in trampolines])

    has_trampolines = flagged(owners, len(functions))

    def placement(function: int) -> str:
        return (
            "trampoline"
            if has_trampolines[function]
            else "inline"
            if placed.is_inline[function]
            else "in-place"
        )

    def registers(code_object: CodeObject, row: int) -> dict[str, int | None]:
        kernels = code_object.kernels
        sgprs, vgprs = int(kernels.sgpr_counts[row]), int(kernels.vgpr_counts[row])
        return {
            "sgprs": sgprs if sgprs >= 0 else None,
            "vgprs": vgprs if vgprs >= 0 else int(kernels.allocated_vgprs[row]),
            "waves_on_a_simd": waves_on_a_simd(kernels.allocated_vgprs[row]),
        }

    rows = dict(zip(functions.of_kernels.tolist(), range(len(before.kernels)), strict=True))
    # A kernel that calls an edited function may need more registers without being edited itself.
    counts = [
        (each.sgpr_counts, each.vgpr_counts, each.allocated_vgprs) for each in (before.kernels, after.kernels)
    ]
    raised = functions.of_kernels[(np.array(counts[0]) != counts[1]).any(axis=0)]
    return [
        {
            "name": functions.name(function),
            "placement": placement(function),
            "why_not_inline": placed.reasons.get(function, ASKED) if has_trampolines[function] else None,
            "address_before": int(functions.addresses[function]),
            "address_after": int(addresses[function]),
            "added_instructions": int(instructions[function]),
            "added_jumps": int(jumps[function]),
            "added_waits": int(waits[function]),
            "registers_before": registers(before, rows[function]) if function in rows else None,
            "registers_after": registers(after, rows[function]) if function in rows else None,
        }
        for function in distinct(indices(list(names)), raised).tolist()
    ]
