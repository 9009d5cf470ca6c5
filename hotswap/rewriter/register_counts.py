"""How many registers each kernel must declare, once its scratch is counted."""

import numpy as np

from hotswap.errors import printable
from hotswap.isa.hardware import EVERY_SGPR, VCC, waves_on_a_simd
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.arrays import Indices, indices
from hotswap.rewriter.patching.memo import Patched


def needed_sgprs(program: Program, patched: Patched, borrowed: list[tuple[int, int]]) -> Indices:
    """For each kernel, or 0 where it got no scratch. A function that kernels share counts for all of them."""
    counts = patched.each([outcome.sgprs for outcome in patched.outcomes])
    has_scratch = counts > 0
    # Each is an instruction and a set of SGPRs. Of a site's scratch, only the highest matters.
    users = [
        (index, 1 << (count - 1))
        for index, count in zip(
            patched.sites[has_scratch].tolist(), counts[has_scratch].tolist(), strict=True
        )
    ]
    users += borrowed
    if not users:
        return np.zeros(len(program.object.kernels), np.int64)

    graph, used = program.graph, dict[int, int]()
    for family, (_, registers) in zip(
        graph.family_of(indices([i for i, _ in users])).tolist(), users, strict=True
    ):
        used[family] = used.get(family, 0) | registers
    needed = np.zeros(len(program.functions), np.int64)
    for family, registers in used.items():
        named = program.scalars.named(family)
        # The count includes two for VCC. Where jumps borrow VCC, it comes on top of all that the code names.
        numbered = (registers | named if registers & VCC.mask else registers) & EVERY_SGPR
        needed[family] = numbered.bit_length()
        if (registers | named) & VCC.mask:
            needed[family] += VCC.count
    return needed[graph.family_of_function[program.functions.of_kernels]]


def needed_vgprs(program: Program, patched: Patched) -> Indices:
    counts = patched.each([outcome.vgprs for outcome in patched.outcomes])
    if not counts.any():
        return np.zeros(len(program.object.kernels), np.int64)
    needed = np.zeros(len(program.functions), np.int64)
    np.maximum.at(needed, program.graph.family_of(patched.sites), counts)
    return indices(needed[program.graph.family_of_function[program.functions.of_kernels]])


def lost_occupancy(program: Program, vgprs: Indices) -> list[str]:
    """A warning, if larger allocations leave room for fewer waves. hsa_reports.c knows its start."""
    kernels = program.object.kernels
    rows = np.flatnonzero(vgprs > kernels.allocated_vgprs).tolist()
    waves = {
        row: (waves_on_a_simd(kernels.allocated_vgprs[row]), waves_on_a_simd(vgprs[row])) for row in rows
    }
    losers = [row for row in rows if waves[row][1] < waves[row][0]]
    if not losers:
        return []
    (before, after), name = waves[losers[0]], printable(kernels.name(losers[0]))
    others = f", and that of {len(losers) - 1} more" if len(losers) > 1 else ""
    return [f"scratch VGPRs lower the occupancy of {name} from {before} to {after} waves on a SIMD{others}"]
