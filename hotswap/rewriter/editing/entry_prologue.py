"""Starts each kernel with a vector memory instruction outside any clause, which resets address replay."""

from hotswap.isa.hardware import S_NOP, V_NOP
from hotswap.rewriter.analysis.clauses import IS_CLAUSE
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.arrays import distinct, indices
from hotswap.rewriter.editing.coordinates import Originals
from hotswap.rewriter.editing.workbench import Stage, Workbench, stream_rule

PREFETCH = (0xEE174000, 0x00040000, 0x00000000)  # global_prefetch_b8 v0, s[0:1] scope:SCOPE_SE
PROLOGUE = (*PREFETCH, V_NOP)
IN_CIRCULATION = (
    (PREFETCH, (V_NOP,)),
    ((0xEE0B007C, 0, 0), (V_NOP,)),  # global_wb
    ((0xBEC00180,), (V_NOP,), (0xEE174040, 0x00040000, 0)),  # s_mov_b64 s[64:65], 0; a prefetch through it
)
LONGEST_FORM = max(map(len, IN_CIRCULATION))


@stream_rule(
    "entry-prologue",
    stage=Stage.CODE,
    summary="Starts each kernel with an unclaused vector memory instruction, as newer compilers do",
    exact=True,
    evidence="An option of AMD's first rewriter, for both steppings; perhaps needless once clauses are gone",
    default=False,
)
def add(bench: Workbench) -> Originals:
    program = bench.program
    entries = distinct(program.functions.firsts[program.functions.of_kernels])
    reachable = entries[program.flow.reachable[entries]].tolist()
    sites = Originals(indices([entry for entry in reachable if not _has_prologue(program, entry)]))
    bench.prepend(sites, PROLOGUE)
    # A trampoline would part an opening s_clause from its members.
    bench.overwrite(Originals(sites[IS_CLAUSE[program.code.opcodes[sites]]]), len(PROLOGUE), S_NOP)
    return sites


def _has_prologue(program: Program, entry: int) -> bool:
    start = program.paths.following(entry, LONGEST_FORM)
    return any(start[: len(form)] == form for form in IN_CIRCULATION)
