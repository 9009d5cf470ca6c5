"""A clause is only a hint, but one that a rewrite has put a branch or another instruction into can fault.

One that is spared here still goes if an edit touches it: see `Workbench.remove_touched_clauses`.
"""

from hotswap.plugin import Instruction, Site, op, rule
from hotswap.rewriter.analysis.clauses import sound_clauses


@rule(
    "clause",
    opcodes="s_clause",
    summary="Removes an s_clause that rewriting could make invalid",
    exact=True,
    evidence="Both of AMD's rewriters",
)
def _remove(site: Site) -> list[Instruction]:
    return [op.s_nop(0)]


remove = _remove._replace(spares=lambda program, options: sound_clauses(program))
