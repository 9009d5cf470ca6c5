"""What is sure to have run before an instruction, on every path to it."""

from hotswap.isa import Constant, Instruction, Literal, Sgpr
from hotswap.verifier.reading.control import Control
from hotswap.verifier.reading.image import decoded

SEARCH_LIMIT = 1000  # instructions, back from a load to what clears its mask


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


def low_half_is_cleared(control: Control, index: int, register: Sgpr) -> bool:
    stack, seen = [index], set[int]()
    while stack:
        earlier = just_before(control, stack.pop())
        if earlier is None or len(seen) > SEARCH_LIMIT:
            return False
        for each in earlier - seen:
            seen.add(each)
            instruction, effects = decoded(control.image.words(each))
            if not effects.scalar_writes & register.mask:
                stack.append(each)
            elif not clears_low_half(instruction):
                return False
    return True


def clears_low_half(instruction: Instruction) -> bool:
    sources = instruction.operands[1:]
    is_clear = [
        each == Constant(128) or (isinstance(each, Literal) and not each.value & 0xFFFF) for each in sources
    ]
    if instruction.name == "s_pack_hh_b32_b16":
        return sources[0] == Constant(128)
    return instruction.name in ("s_mov_b32", "s_and_b32") and any(is_clear)
