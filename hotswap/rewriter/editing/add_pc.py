"""`s_add_pc_i64` faults on A0. Any jump can take its place, so choosing one is left to placement."""

from hotswap.errors import RefusedSite
from hotswap.rewriter.analysis.flow import Flow
from hotswap.rewriter.analysis.transfers import Transfer
from hotswap.rewriter.arrays import Indices, find
from hotswap.rewriter.rule import Rule

RULE = Rule(
    "add-pc",
    summary="Replaces s_add_pc_i64, which faults on A0, with another jump",
    exact=True,
    evidence="Faults that AMD saw on A0; LLVM after version 22 avoids the instruction",
)


def sites(flow: Flow) -> Indices:
    found = flow.of_kind(Transfer.ADD_PC)
    return found[flow.reachable[found]]


def refused(flow: Flow, found: Indices) -> list[RefusedSite]:
    reason = "its distance is not a constant that leads to code, so no other jump can take its place"
    return [flow.refusal(index, reason, RULE.name) for index in found[find(flow.sources, found) < 0].tolist()]
