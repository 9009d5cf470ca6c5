"""A clause is only a hint, but one that a rewrite has put a branch or another instruction into can fault."""

from hotswap.plugin import Instruction, Site, op, rule


@rule(
    "clause",
    opcodes="s_clause",
    summary="Removes s_clause, which rewriting could make invalid",
    exact=True,
    evidence="Both of AMD's rewriters",
)
def remove(site: Site) -> list[Instruction]:
    return [op.s_nop(0)]
