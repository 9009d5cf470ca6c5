"""How many registers each kernel must declare, once its scratch is counted."""

import numpy as np

from hotswap.rewriter.arrays import Indices, indices
from hotswap.rewriter.patching import Patched
from hotswap.rewriter.program import Program
from hotswap.rewriter.scalars import SGPRS, VCC
from hotswap.rewriter.trampolines import Trampoline


def needed_sgprs(program: Program, patched: Patched, trampolines: list[Trampoline]) -> Indices:
    """For each kernel, or 0 where it got no scratch. A function that kernels share counts for all of them."""
    counts = patched.each([outcome.sgprs for outcome in patched.outcomes])
    users = [
        (index, 1 << count - 1) for index, count in np.stack([patched.sites, counts], 1)[counts > 0].tolist()
    ]
    users += [(trampoline.first, trampoline.scratch) for trampoline in trampolines if trampoline.scratch]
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
        numbered = (registers | named if registers & VCC else registers) & SGPRS
        needed[family] = numbered.bit_length() + 2 * bool((registers | named) & VCC)
    return needed[graph.family_of_function[program.functions.of_kernels]]
