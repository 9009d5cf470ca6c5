"""Keeps a plain VALU instruction directly after every `v_perm_pk16_*` that had one.

Placement never parts the two, except at a label, across which no trampoline reaches. There a `v_nop` becomes
part of the permute's own edit, and goes wherever that goes.
"""

import numpy as np

from hotswap.isa.hardware import V_NOP
from hotswap.isa.hazards import IS_SLOT, NEEDS_FOLLOWER, SAFE_FOLLOWERS
from hotswap.rewriter.analysis.followers import bound_to, leaders
from hotswap.rewriter.editing.coordinates import Drafted, Gaps, Originals
from hotswap.rewriter.editing.workbench import NO_SITES, Stage, Workbench, stream_rule


@stream_rule(
    "perm-hazard",
    stage=Stage.SEAMS,
    summary="Adds v_nop after v_perm_pk16 where an edit would part it from the VALU instruction that follows",
    exact=True,
    evidence="LLVM after version 22, for both steppings",
)
def pad(bench: Workbench) -> Originals:
    permutes = bench.select(NEEDS_FOLLOWER)
    if not len(permutes):
        return NO_SITES
    program, stream = bench.program, bench.stream
    origins, follower = stream.origin(permutes), stream.code.opcodes[permutes + 1]
    is_original, old_follower = (
        NEEDS_FOLLOWER[program.code.opcodes[origins]],
        program.code.opcodes[origins + 1],
    )
    ends_edit = stream.origin(Drafted(permutes + 1)) != origins

    is_displaced = ~SAFE_FOLLOWERS[follower] & ~(is_original & (follower == old_follower))
    may_move = np.isin(origins, np.intersect1d(leaders(program), bound_to(program, bench.grown())))
    may_be_parted = ends_edit & (~is_original | (may_move & program.flow.is_label[origins + 1]))
    had_none = is_original & ~IS_SLOT[old_follower]
    return bench.fill(Gaps.after(Drafted(permutes[(is_displaced | may_be_parted) & ~had_none])), V_NOP)
