"""A0 has memory that the hardware does not keep coherent, so its fences must reach further than B0's.

The newest LLVM acquires on B0 with `global_inv scope:SCOPE_SE`, which is the *sign*, and releases with a wait
alone. A release can therefore look like a relaxed write, and every write that may be one gets a write-back.

Invariant: no sign is left, and whatever raises a counter is added with a wait that drains it, so no counted
wait gets weaker.
"""

from collections.abc import Iterator

import numpy as np

from hotswap.isa import Instruction, decode, encode, op, opcode_mask
from hotswap.isa.hardware import Scope
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.arrays import Indices, distinct, indices
from hotswap.rewriter.editing.coordinates import Drafted, Originals
from hotswap.rewriter.editing.workbench import NO_SITES, Stage, Workbench, stream_rule

IS_INVALIDATION = opcode_mask("global_inv")
IS_WRITE = opcode_mask("(global|flat|buffer)_(store|atomic)_.*")
IS_BUFFER_WRITE = opcode_mask("buffer_(store|atomic)_.*")
IS_READ = opcode_mask("(global|flat)_(load|atomic)_.*")
IS_IDLE = opcode_mask("s_wait_.*|(s|v)_nop.*|s_delay_alu")
MAY_END_RELEASE = opcode_mask("s_wait_storecnt.*|global_inv|s_(call|swap_pc|set_pc)_i64")
SCOPE_SHIFT = 18  # in the second word
STORECNT_OF = {"s_wait_storecnt": 0x3F, "s_wait_storecnt_dscnt": 0x3F00}
EVIDENCE = "What the newest LLVM emits for gfx1250-strict and not for gfx1250"

Addition = tuple[Instruction, ...]


@stream_rule(
    "fences",
    stage=Stage.CODE,
    summary="Strengthens acquires and releases, in an object that has B0's weaker acquire",
    exact=True,
    evidence=EVIDENCE,
)
def strengthen(bench: Workbench) -> Originals:
    program = bench.program
    if not len(signs := _signs(program)):
        return NO_SITES
    _widen(bench)
    additions = {index: _for_acquire(program, index) for index in signs.tolist()} | _releases(program)
    return Originals(distinct(signs, _add(bench, additions)))


@stream_rule(
    "release-fences",
    stage=Stage.CODE,
    summary="Writes back before every possible release, in an object that shows no sign of weak fences",
    exact=True,
    evidence=EVIDENCE,
    default=False,
)
def strengthen_releases(bench: Workbench) -> Originals:
    return NO_SITES if len(_signs(bench.program)) else _add(bench, _releases(bench.program))


def _scopes(program: Program, accesses: Indices) -> Indices:
    return indices(program.code.words[program.code.starts[accesses] + 1] >> SCOPE_SHIFT & 3)


def _signs(program: Program) -> Indices:
    found = program.flow.select(IS_INVALIDATION)
    return indices(found[_scopes(program, found) == Scope.SE])


def _widen(bench: Workbench) -> None:
    found, code = bench.select(IS_INVALIDATION), bench.stream.code
    words = code.words[code.starts[found] + 1]
    is_sign = words >> SCOPE_SHIFT & 3 == Scope.SE
    bench.amend(Drafted(found[is_sign]), 1, words[is_sign] | np.uint32(Scope.SYS << SCOPE_SHIFT))


def _releases(program: Program) -> dict[int, Addition]:
    writes = program.flow.select(IS_WRITE)
    scopes = _scopes(program, writes)
    may_release = (scopes >= Scope.DEV) | IS_BUFFER_WRITE[program.code.opcodes[writes]]
    additions, continues = {}, dict[int, bool]()
    for index, scope in zip(writes[may_release].tolist(), scopes[may_release].tolist(), strict=True):
        if scope >= Scope.DEV:
            additions[index] = _for_release(program, index, scope)
        elif not _continues_buffer_writes(program, index, continues):
            # LLVM gives an atomic buffer access no scope, whatever its fence has.
            additions[index] = _for_release(program, index, Scope.SYS)
    return additions


def _for_release(program: Program, index: int, scope: int) -> Addition:
    waits, earlier = _split_at_work(_history(program, index))
    # The last wait keeps an atomic out of the write-back's replay group, as LLVM's does.
    if _is_written_back(waits, earlier, scope):
        return () if op.s_wait_xcnt(0) in waits else (op.s_wait_xcnt(0),)
    return op.global_wb(scope=scope), op.s_wait_storecnt(0), op.s_wait_xcnt(0)


def _for_acquire(program: Program, index: int) -> Addition:
    """A lone fence may release as well. LLVM orders buffer accesses with lone fences too."""
    waits, earlier = _split_at_work(_history(program, index))
    if (earlier and IS_READ[earlier.opcode.id]) or _is_written_back(waits, earlier, Scope.SYS):
        return ()
    return op.global_wb(scope=Scope.SYS), op.s_wait_storecnt(0)


def _history(program: Program, index: int) -> Iterator[Instruction]:
    """What always runs before an instruction, nearest first."""
    for earlier in program.paths.way_back(index):
        if not program.paths.is_pure_jump[earlier]:
            yield decode(program.code.words_of(earlier))


def _split_at_work(history: Iterator[Instruction]) -> tuple[list[Instruction], Instruction | None]:
    """The waits and padding that come first, and the instruction after them."""
    waits: list[Instruction] = []
    for earlier in history:
        if not IS_IDLE[earlier.opcode.id]:
            return waits, earlier
        waits.append(earlier)
    return waits, None


def _is_written_back(waits: list[Instruction], earlier: Instruction | None, scope: int) -> bool:
    if earlier is None or earlier.name != "global_wb" or earlier.modifier("scope") < scope:
        return False
    return any(each.name in STORECNT_OF and not encode(each)[0] & STORECNT_OF[each.name] for each in waits)


def _continues_buffer_writes(program: Program, index: int, known: dict[int, bool]) -> bool:
    """A release waits for earlier stores, so none lies between two buffer writes with no such wait.

    `known` has the answer for the instructions that earlier searches have passed.
    """
    passed, answer = [], False
    for earlier in program.paths.way_back(index):
        if earlier in known:
            answer = known[earlier]
            break
        passed.append(earlier)
        opcode = program.code.opcodes[earlier]
        if IS_WRITE[opcode]:
            has_scope = bool(_scopes(program, indices([earlier]))[0] >= Scope.DEV)
            if has_scope or IS_BUFFER_WRITE[opcode]:
                answer = not has_scope
                break
        elif MAY_END_RELEASE[opcode] and not program.paths.is_pure_jump[earlier]:
            break
    known.update(dict.fromkeys(passed, answer))
    return answer


def _add(bench: Workbench, additions: dict[int, Addition]) -> Originals:
    groups: dict[Addition, list[int]] = {}
    for index, addition in sorted(additions.items()):
        if addition:
            groups.setdefault(addition, []).append(index)
    for addition, group in groups.items():
        bench.prepend(Originals(indices(group)), [word for each in addition for word in encode(each)])
    return Originals(distinct(NO_SITES, *map(indices, groups.values())))
