"""Puts in the waits of the rule `wmma-wait`, for an object that has a WMMA that finishes late."""

import numpy as np

from hotswap.rewriter.arrays import distinct
from hotswap.rewriter.editing.coordinates import Drafted, Gaps, Originals
from hotswap.rewriter.editing.pending.chains import WAIT, chain_ends
from hotswap.rewriter.editing.pending.crossing import Crossing
from hotswap.rewriter.editing.pending.timeline import IS_WAIT_ALU, VA_VDST_SHIFT, Timeline, Waits, merged
from hotswap.rewriter.editing.workbench import NO_SITES, Workbench
from hotswap.rewriter.patching.waits import VA_VDST


def add_waits(bench: Workbench, late: Drafted) -> Originals:
    if bench.options.policy == "cautious":
        return bench.fill(Gaps.after(chain_ends(bench, late)), WAIT)
    if not bench.program.modes.may_be_expert(bench.stream.origin(late)).any():
        return NO_SITES
    timeline = Timeline(bench)
    near = timeline.waits_within_blocks()
    far = Crossing(timeline, merged(timeline.waits, near)).waits()
    return _put(bench, timeline, merged(near, far))


def _put(bench: Workbench, timeline: Timeline, needed: Waits) -> Originals:
    """Tighten an s_wait_alu that only other waits and hints part from the user, or else add one."""
    code, (users, counts) = bench.stream.code, needed
    firsts, waits = timeline.firsts[timeline.block_of(users)], timeline.waits.instructions
    counted = np.append(-1, waits[IS_WAIT_ALU[code.opcodes[waits]]])
    previous = counted[counted.searchsorted(users) - 1]
    is_beside = (previous >= firsts) & (timeline.elapsed[previous] == timeline.elapsed[users])
    tightened = Drafted(previous[is_beside])
    words = code.word(tightened, 0) & ~np.int64(VA_VDST) | counts[is_beside] << VA_VDST_SHIFT
    sites = [bench.retouch(tightened, words)]
    # A trampoline cannot move a call, so the instruction before it takes the wait.
    is_after = timeline.uses_any[timeline.users.searchsorted(users)] & (users > firsts)
    for count in distinct(counts[~is_beside]).tolist():
        chosen = ~is_beside & (counts == count)
        gaps = Gaps(Drafted((users - is_after)[chosen]), is_after[chosen])
        sites.append(bench.fill(gaps, WAIT | count << VA_VDST_SHIFT))
    return Originals(distinct(*sites))
