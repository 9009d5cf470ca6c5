"""What is sure to have run before an instruction, on every path to it."""

from functools import cache, partial
from operator import or_

from hotswap.isa import Constant, Instruction, Literal, Sgpr
from hotswap.verifier.flow import Flow
from hotswap.verifier.reading.control import Control
from hotswap.verifier.reading.image import decoded


def just_before(control: Control, index: int) -> set[int] | None:
    """What can run just before, seen through jumps. None if that is not all known."""
    found, stack, seen = set(), [index], {index}
    while stack:
        index = stack.pop()
        if index >= len(control.image) or index in control.starts or index in control.taken:
            return None
        for earlier in control.predecessors(index):
            if earlier not in control.glue and earlier < len(control.image):
                found.add(earlier)
            elif earlier not in seen:
                seen.add(earlier)
                stack.append(earlier)
    return found


def starts_wave(control: Control, index: int) -> bool:
    """Whether only a dispatch leads to the instruction."""
    may_be_target = index in control.taken or index in control.opaque
    return index in control.kernels and not may_be_target and not control.predecessors(index)


def follows_nops(control: Control, index: int, count: int) -> bool:
    earlier = just_before(control, index) if count else set()
    return earlier is not None and all(
        control.image.name(each).startswith("v_nop") and follows_nops(control, each, count - 1)
        for each in earlier
    )


class History:
    """Holds what has been solved, for the questions whose answers may lie any distance back."""

    def __init__(self, control: Control) -> None:
        self.control = control
        self._uncleared = cache(lambda register: Flow(partial(self._may_be_uncleared, register), or_))

    def low_half_is_cleared(self, index: int, register: Sgpr) -> bool:
        return not self._uncleared(register).at(index)

    def _may_be_uncleared(self, register: Sgpr, index: int) -> tuple[bool, list[int]]:
        """Whether what runs just before shows that, and else the instructions that leave it open."""
        if (earlier := just_before(self.control, index)) is None:
            return True, []
        others = []
        for each in earlier:
            instruction, effects = decoded(self.control.image.words(each))
            if not effects.scalar_writes & register.mask:
                others.append(each)
            elif not clears_low_half(instruction):
                return True, []
        return False, others


def clears_low_half(instruction: Instruction) -> bool:
    sources = instruction.operands[1:]
    is_clear = [
        each == Constant(128) or (isinstance(each, Literal) and not each.value & 0xFFFF) for each in sources
    ]
    if instruction.name == "s_pack_hh_b32_b16":
        return sources[0] == Constant(128)
    return instruction.name in ("s_mov_b32", "s_and_b32") and any(is_clear)
