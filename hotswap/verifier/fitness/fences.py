"""Finds fences that are enough for B0 and too weak for A0.

An invalidation of `SCOPE_SE` in the original is the sign that its compiler trusted B0's coherent memory. Each
must be widened, and each lone fence or write that may be a release must follow a write-back on every path.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from operator import or_

from hotswap.isa import opcode_mask
from hotswap.isa.hardware import Scope
from hotswap.verifier.fitness.history import just_before
from hotswap.verifier.flow import Flow
from hotswap.verifier.reading.control import Control
from hotswap.verifier.reading.image import Image
from hotswap.verifier.reading.registers import waited_for
from hotswap.verifier.verdict import Failure, failure_at

WRITES = "(global|flat|buffer)_(store|atomic)_.*"
_SYSTEM_SCOPE = 0x000C0000  # in the second word
_IS_INVALIDATION = opcode_mask("global_inv")
_IS_WRITE = opcode_mask(WRITES)
_IS_READ = opcode_mask("(global|flat)_(load|atomic)_.*")
_DOES_NO_WORK = opcode_mask("s_wait_.*|[sv]_nop.*|s_delay_alu")
_MAY_BE_FENCE = opcode_mask("s_wait_storecnt.*|global_inv|s_(call|swap_pc|set_pc)_i64")


def widened(image: Image, index: int) -> tuple[int, ...] | None:
    """The words that must take the place of a sign. None for any other instruction."""
    if not _IS_INVALIDATION[image.opcodes[index]] or image.instruction(index).modifier("scope") != Scope.SE:
        return None
    first, second, third = image.words(index)
    return first, second | _SYSTEM_SCOPE, third


def weak_fences(old: Control, new: Control, runs: Iterable[tuple[int, int, int]]) -> Iterator[Failure]:
    """`runs` pair the two programs. An instruction whose words changed starts one."""
    for index in new.reachable("global_inv"):
        if _scope(new, index) == Scope.SE:
            yield failure_at(new.image, index, "it may be an acquire, and on A0 needs system scope")
    signs = {index for index in old.reachable("global_inv") if _scope(old, index) == Scope.SE}
    # An added write-back shows that the user holds the releases to be weak, sign or no sign.
    if not signs and len(new.reachable("global_wb")) <= len(old.reachable("global_wb")):
        return
    for before, index, _ in runs:
        if before in signs and _is_bare_fence(new, index):
            reason = "it may be a fence that also releases, and on A0 needs a finished global_wb"
            yield failure_at(new.image, index, reason)
    needs_own_write_back = Flow(partial(_may_follow_fence, new), or_)
    for index in new.reachable(WRITES):
        scope = _scope(new, index)
        if scope < Scope.DEV:
            if not _is_buffer(new, index) or not needs_own_write_back.at(index):
                continue
            scope = Scope.SYS
        if not _follows_write_back(new, index, scope, frozenset({"storecnt", "xcnt"})):
            yield failure_at(new.image, index, "it may be a release, and on A0 needs a finished global_wb")


def _scope(control: Control, index: int) -> int:
    return control.image.instruction(index).modifier("scope")


def _is_buffer(control: Control, index: int) -> bool:
    return control.image.name(index).startswith("buffer")


def _last_work(control: Control, index: int, counters: frozenset[str]) -> set[tuple[int, bool]] | None:
    """The last work on each path here, and whether the counters have drained since. None if unknown."""
    found, stack, seen = set(), [(index, counters)], {(index, counters)}
    while stack:
        later, pending = stack.pop()
        if (earlier := just_before(control, later)) is None:
            return None
        for each in earlier:
            if not _DOES_NO_WORK[control.image.opcodes[each]]:
                found.add((each, not pending))
                continue
            waits = waited_for(control.image.instruction(each))
            state = each, frozenset(counter for counter in pending if waits.get(counter) != 0)
            if state not in seen:
                seen.add(state)
                stack.append(state)
    return found


def _is(control: Control, index: int, name: str, scope: int) -> bool:
    return control.image.name(index) == name and _scope(control, index) >= scope


def _follows_write_back(control: Control, index: int, scope: int, counters: frozenset[str]) -> bool:
    work = _last_work(control, index, counters)
    return work is not None and all(done and _is(control, each, "global_wb", scope) for each, done in work)


def _is_bare_fence(control: Control, index: int) -> bool:
    """Whether some path reaches an invalidation from neither a read nor a finished write-back."""
    work = _last_work(control, index, frozenset({"storecnt"}))
    return work is None or not all(
        _IS_READ[control.image.opcodes[each]] or (done and _is(control, each, "global_wb", Scope.SYS))
        for each, done in work
    )


def _may_follow_fence(control: Control, index: int) -> tuple[bool, list[int]]:
    """Whether something like a fence may run just before, and else the instructions to look behind.

    A buffer write with no scope shares its write-back with the next, so a path ends there.
    """
    if (earlier := just_before(control, index)) is None:
        return True, []
    others = []
    for each in earlier:
        is_write = _IS_WRITE[control.image.opcodes[each]]
        if _MAY_BE_FENCE[control.image.opcodes[each]] or (is_write and _scope(control, each) >= Scope.DEV):
            return True, []
        if not (is_write and _is_buffer(control, each)):
            others.append(each)
    return False, others
