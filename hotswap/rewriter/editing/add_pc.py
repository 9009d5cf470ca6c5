"""`s_add_pc_i64` faults on A0. Any jump can take its place, so choosing one is left to placement."""

from hotswap.rewriter.analysis.control.transfers import Transfer
from hotswap.rewriter.arrays import find
from hotswap.rewriter.editing.coordinates import Originals
from hotswap.rewriter.editing.workbench import Stage, Workbench, stream_rule

UNKNOWN_TARGET = "its distance is not a constant that leads to code, so no other jump can take its place"


@stream_rule(
    "add-pc",
    stage=Stage.CODE,
    summary="Replaces s_add_pc_i64, which faults on A0, with another jump",
    exact=True,
    evidence="Faults that AMD saw on A0; LLVM after version 22 avoids the instruction",
)
def replace(bench: Workbench) -> Originals:
    flow = bench.program.flow
    found = flow.of_kind(Transfer.ADD_PC)
    sites = bench.jumps = Originals(found[flow.reachable[found]])
    bench.refuse(Originals(sites[find(flow.sources, sites) < 0]), UNKNOWN_TARGET, replace)
    return sites
