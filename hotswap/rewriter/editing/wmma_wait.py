"""Adds the waits for a dense WMMA on 8-bit or narrower floats, which finishes later on A0.

The cautious policy waits after every chain of them, which leaves no memory instruction a pending one to meet.
Otherwise only a memory instruction that meets one waits, and only for that WMMA and those before it.

Invariant: no wait is ever loosened. A split only adds WMMAs, so a count that the original had proves no less.
"""

from hotswap import lazy
from hotswap.isa.hazards import FINISHES_LATE
from hotswap.rewriter.editing.coordinates import Originals
from hotswap.rewriter.editing.workbench import NO_SITES, Stage, Workbench, stream_rule


@stream_rule(
    "wmma-wait",
    stage=Stage.WAITS,
    summary="Waits for a dense fp8, bf8, f8f6f4 or f4 WMMA to finish, which takes longer on A0",
    exact=True,
    evidence="AMD's newer rewriter",
)
def wait(bench: Workbench) -> Originals:
    late = bench.select(FINISHES_LATE)
    if not len(late):
        return NO_SITES
    return lazy.waiting.add_waits(bench, late)
