"""Starts each kernel with a vector memory instruction outside any clause, which resets address replay."""

from itertools import dropwhile

from hotswap.isa import decode
from hotswap.isa.hardware import V_NOP
from hotswap.rewriter.analysis.entries import may_run_again
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.arrays import distinct, indices
from hotswap.rewriter.editing.coordinates import Originals
from hotswap.rewriter.editing.workbench import Stage, Workbench, stream_rule

ZERO_PAIR = (0xBEC00180,)  # s_mov_b64 s[64:65], 0
CURRENT = (ZERO_PAIR, (V_NOP,), (0xEE174040, 0x00040000, 0))  # global_prefetch_b8 v0, s[64:65] scope:SCOPE_SE
WRITING_NOTHING = ((0xEE174000, 0x00040000, 0), (V_NOP,))  # the same prefetch through s[0:1]
IN_CIRCULATION = (CURRENT, WRITING_NOTHING, ((0xEE0B007C, 0, 0), (V_NOP,)))  # the last is global_wb
LONGEST_START = 12  # instructions: a prologue, after writes of MODE and their padding


@stream_rule(
    "entry-prologue",
    stage=Stage.CODE,
    summary="Starts each kernel with an unclaused vector memory instruction, as newer compilers do",
    exact=True,
    evidence="An option of AMD's first rewriter, for both steppings",
    default=False,
)
def add(bench: Workbench) -> Originals:
    program = bench.program
    entries = distinct(program.functions.firsts[program.functions.of_kernels])
    reachable = entries[program.flow.reachable[entries]].tolist()
    sites = indices([entry for entry in reachable if not _has_prologue(program, entry)])
    # A prologue that can run again must leave the pair alone, and so may one that would only zero it twice.
    keeps_pair = may_run_again(program, sites)
    keeps_pair |= program.code.words[program.code.starts[sites]] == ZERO_PAIR[0]
    for form, chosen in ((CURRENT, sites[~keeps_pair]), (WRITING_NOTHING, sites[keeps_pair])):
        words = [word for instruction in form for word in instruction]
        bench.prepend(Originals(chosen), words)
    return Originals(sites)


def _has_prologue(program: Program, entry: int) -> bool:
    start = tuple(dropwhile(_is_setting, program.paths.following(entry, LONGEST_START)))
    return any(start[: len(form)] == form for form in IN_CIRCULATION)


def _is_setting(words: tuple[int, ...]) -> bool:
    """Compilers write MODE first, and `mode-write` pads that."""
    return words == (V_NOP,) or decode(words).name == "s_setreg_imm32_b32"
