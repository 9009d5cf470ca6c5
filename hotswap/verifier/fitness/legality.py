"""Finds reachable instructions that A0 lacks or gets wrong."""

from collections.abc import Callable, Iterator

import numpy as np

from hotswap.isa import Constant, Instruction, Literal, Sgpr, Unit, opcode_mask
from hotswap.verifier.reading.control import Control
from hotswap.verifier.reading.image import Kind, decoded
from hotswap.verifier.reading.modes import HW_REG_WAVE_MODE, register_field
from hotswap.verifier.verdict import Failure, failure_at

SEARCH_LIMIT = 1000  # instructions, back from a load to what clears its mask
M0 = Sgpr(125)


def reads_whole_base(instruction: Instruction) -> bool:
    wrong = (Constant(231),) if instruction.opcode.unit == Unit.SALU else (Constant(230), Constant(231))
    operands = zip(instruction.opcode.operands, instruction.operands, strict=True)
    return any(spec.width == 2 and operand in wrong for spec, operand in operands)


# Opcodes, what makes one of them wrong, and why.
FORBIDDEN: tuple[tuple[str, Callable[[Instruction], object], str], ...] = (
    (r"v_wmma_f\d+_16x16x128_[fb][pf]8_[fb][pf]8|v_wmma.*_32x16x128_f4", bool, "A0 has no such instruction"),
    ("v_wmma_f32_16x16x128_f8f6f4", bool, "on A0 it needs a scale prefix"),
    (
        "v_wmma_scale.*",
        lambda each: each.modifier("scale_src2") != 0x100,
        "its unused scale source is not v0",
    ),
    ("ds_.*_2addr_.*", bool, "A0 gets it wrong when it is not aligned"),
    ("ds_.*_addtid_b32", bool, "A0 uses only 16 bits of M0 for it"),
    ("s_add_pc_i64", bool, "it faults on A0"),
    (
        "s_barrier_signal_isfirst",
        lambda each: each.operands[0] == Constant(0xC3),
        "its result is unreliable on A0",
    ),
    ("v_cvt_(pk_fp8_f32|sr_fp8_f32|f32_fp8)", lambda each: each.modifier("clamp"), "A0 has no E5M3 format"),
    (
        "v_cvt_scale_pk8_.*_[fb][pf]8",
        lambda each: each.modifier("scale_sel") > 7,
        "A0 has no block-16 scales here",
    ),
    (
        "v_cvt_scale_pk.*_[fb][pf][46]",
        lambda each: each.modifier("scale_sel") > 3,
        "A0 has no block-16 scales here",
    ),
)


def illegal_instructions(control: Control) -> Iterator[Failure]:
    image, code = control.image, control.image.code
    reachable = np.flatnonzero(np.frombuffer(control.visited, np.bool_))
    opcodes = code.opcodes[reachable]

    def select(pattern: str) -> list[int]:
        found: list[int] = reachable[opcode_mask(pattern)[opcodes]].tolist()
        return found

    for pattern, is_wrong, reason in FORBIDDEN:
        yield from (failure_at(image, i, reason) for i in select(pattern) if is_wrong(image.instruction(i)))

    # Selectors 230 and 231, in any of the places where a source can be.
    words = [code.words[np.minimum(code.starts[reachable] + part, len(code.words) - 1)] for part in (0, 1)]
    places = [words[0], words[0] >> 8, words[1], words[1] >> 9, words[1] >> 18]
    for index in reachable[np.logical_or.reduce([place & 0xFE == 230 for place in places])].tolist():
        if image.opcodes[index] and reads_whole_base(image.instruction(index)):
            yield failure_at(image, index, "A0 reads the flat scratch base wrongly this way")

    for index in select("s_setreg.*"):
        if register_field(image.words(index)[0])[0] == HW_REG_WAVE_MODE and not _follows_nops(
            control, index, 2
        ):
            yield failure_at(image, index, "on A0 a write of MODE needs two v_nop directly before it")
    for index in select("tensor_load_to_lds|cluster_load_.*"):
        load = image.instruction(index)
        holder = load["vaddr1"] if load.name.startswith("tensor") else M0
        if not isinstance(holder, Sgpr) or not _mask_is_cleared(control, index, holder.part(0)):
            yield failure_at(image, index, "its multicast mask may not be zero, which hangs A0")
    for index in select("s_clause"):
        members = range(index + 1, min(index + 2 + (image.words(index)[0] & 0x3F), len(image)))
        if any(
            image.kinds[member] != Kind.PLAIN or image.name(member).startswith("s_wait") for member in members
        ):
            yield failure_at(image, index, "the clause holds a jump or a wait")


def _earlier(control: Control, index: int) -> set[int] | None:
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


def _follows_nops(control: Control, index: int, count: int) -> bool:
    earlier = _earlier(control, index) if count else set()
    return earlier is not None and all(
        control.image.name(each).startswith("v_nop") and _follows_nops(control, each, count - 1)
        for each in earlier
    )


def _mask_is_cleared(control: Control, index: int, register: Sgpr) -> bool:
    stack, seen = [index], set[int]()
    while stack:
        earlier = _earlier(control, stack.pop())
        if earlier is None or len(seen) > SEARCH_LIMIT:
            return False
        for each in earlier - seen:
            seen.add(each)
            instruction, effects = decoded(control.image.words(each))
            if not effects.scalar_writes & register.mask:
                stack.append(each)
            elif not _clears_low_half(instruction):
                return False
    return True


def _clears_low_half(instruction: Instruction) -> bool:
    sources = instruction.operands[1:]
    is_clear = [
        each == Constant(128) or (isinstance(each, Literal) and not each.value & 0xFFFF) for each in sources
    ]
    if instruction.name == "s_pack_hh_b32_b16":
        return sources[0] == Constant(128)
    return instruction.name in ("s_mov_b32", "s_and_b32") and any(is_clear)
