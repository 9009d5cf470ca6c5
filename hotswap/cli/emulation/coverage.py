"""What a comparison left untried: results agree trivially where no rewritten instruction ran."""

from collections.abc import Set

from hotswap.api import registry
from hotswap.elf import CodeObject
from hotswap.options import Options
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.editing.edits import Edits


def default_edits(original: bytes) -> Edits | None:
    """What any rewrite of it must change."""
    code_object, options = CodeObject(original), Options()
    if code_object.strict:
        return None
    return Edits(Program(code_object), registry.choose(options).active, options)


def gap(edits: Edits | None, kernel: str, reached: Set[int]) -> str:
    """A sentence, or nothing. `reached` has the addresses that ran in the original."""
    if edits is None or not edits.counts:
        return ""
    flow, functions = edits.program.flow, edits.program.functions
    idle = {
        rule: sites for rule, sites in edits.sites.items() if reached.isdisjoint(flow.address(sites).tolist())
    }
    if len(idle) == len(edits.sites):
        return "no rewritten instruction ran with these arguments, so the rewrite was not tried"
    own = [
        rule
        for rule, sites in idle.items()
        if kernel in map(functions.name, set(functions.of(sites).tolist()))
    ]
    return f"no site of {' or '.join(own)} ran with these arguments, so that was not tried" if own else ""
