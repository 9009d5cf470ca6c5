"""The rule that keeps matrix instructions apart from what depends on them. `wmma_padding` does the work."""

from hotswap import lazy
from hotswap.isa import UNITS, Unit
from hotswap.rewriter.editing.coordinates import Originals
from hotswap.rewriter.editing.workbench import NO_SITES, Stage, Workbench, stream_rule


@stream_rule(
    "wmma-hazard",
    stage=Stage.PADDING,
    summary="Adds v_nop between a matrix instruction and a dependent one, to A0's longer distances",
    exact=True,
    evidence="LLVM's distances for A0; AMD's rewriters pad only the integer forms",
)
def pad(bench: Workbench) -> Originals:
    producers = bench.select(UNITS == Unit.MATRIX)
    if not len(producers):
        return NO_SITES
    return lazy.wmma_padding.pad_after(bench, producers)
