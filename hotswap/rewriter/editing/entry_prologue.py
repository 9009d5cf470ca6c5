"""Starts each kernel with a vector memory instruction outside any clause, which resets address replay."""

import numpy as np

from hotswap.rewriter.analysis.clauses import IS_CLAUSE
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.analysis.text import S_NOP
from hotswap.rewriter.arrays import Indices, distinct, indices
from hotswap.rewriter.editing.draft import Draft, Insertions
from hotswap.rewriter.rule import Rule

RULE = Rule(
    "entry-prologue",
    summary="Starts each kernel with an unclaused vector memory instruction, as newer compilers do",
    exact=True,
    evidence="An option of AMD's first rewriter, for both steppings; perhaps needless once clauses are gone",
    default=False,
)
V_NOP = (0x7E000000,)
PREFETCH = (0xEE174000, 0x00040000, 0x00000000)  # global_prefetch_b8 v0, s[0:1] scope:SCOPE_SE
IN_CIRCULATION = (
    (PREFETCH, V_NOP),
    ((0xEE0B007C, 0, 0), V_NOP),  # global_wb
    ((0xBEC00180,), V_NOP, (0xEE174040, 0x00040000, 0)),  # s_mov_b64 s[64:65], 0, and a prefetch through it
)


def missing(program: Program) -> Indices:
    """The first instruction of each kernel that has none of the known prologues."""
    entries = distinct(program.functions.firsts[program.functions.of_kernels]).tolist()
    starts = [
        (entry, program.paths.following(entry, 3)) for entry in entries if program.flow.reachable[entry]
    ]
    return indices(
        [entry for entry, start in starts if all(start[: len(form)] != form for form in IN_CIRCULATION)]
    )


def inserted(program: Program, draft: Draft, entries: Indices) -> Draft:
    positions, once = draft.position(program.code.starts[entries]), np.ones_like(entries)
    prologue = PREFETCH + V_NOP
    draft = draft.with_insertions(
        *(Insertions(RULE.name, word, positions, once, entries) for word in prologue)
    )
    # A trampoline would part an opening s_clause from its members.
    clauses = entries[IS_CLAUSE[program.code.opcodes[entries]]]
    draft.words[draft.position(program.code.starts[clauses]) + len(prologue)] = S_NOP
    return draft
