"""What A0 lacks or gets wrong: one record for each erratum.

The table repeats what the rules know, on purpose. A rule that misses a case is caught only because the
verifier does not ask the rule.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotswap.emulator.wave import Fault, Wave
from hotswap.isa import M0, Code, Constant, Instruction, Sgpr, Unit, encode, opcode_mask
from hotswap.isa.hardware import HW_REG_WAVE_MODE
from hotswap.verifier.fitness.history import History, follows_nops, starts_wave
from hotswap.verifier.reading.image import Kind
from hotswap.verifier.reading.modes import register_field

MULTICAST_MASK = 0xFFFF
CLUSTER_BARRIER = Constant(0xC3)
SLEEP_FOREVER, LONGEST_SLEEP = 0x8000, 127
V0 = 0x100  # as a source selector
FLAT_SCRATCH_BASE_LO, FLAT_SCRATCH_BASE_HI = Constant(230), Constant(231)

Event = tuple[object, ...]
Rows = NDArray[np.intp]


class Observer(NamedTuple):
    """For instructions that leave no trace in one wave. They are not run: their events are compared."""

    opcodes: str
    event: Callable[[Instruction, Wave], Event]


class Erratum(NamedTuple):
    """An instruction is unfit for A0 if it has one of the opcodes and meets both conditions."""

    rules: tuple[str, ...]  # that repair or refuse it
    opcodes: str
    reason: str
    applies: Callable[[Instruction], bool] = lambda instruction: True
    applies_at: Callable[[History, int], bool] = lambda history, index: True
    # For common opcodes: which of some instructions are worth decoding.
    sieve: Callable[[Code, Rows], NDArray[np.bool_]] | None = None
    # The opcodes whose replacements the states of `replacements/states.py` are known to exercise. Any other
    # replacement must also meet the stricter terms of `replacements/unforeseen.py`.
    replaceable: str = ""
    observer: Observer | None = None


def _reads_whole_base(instruction: Instruction) -> bool:
    if instruction.opcode.unit == Unit.UNKNOWN:
        return False
    wrong = [FLAT_SCRATCH_BASE_HI]
    if instruction.opcode.unit != Unit.SALU:
        wrong.append(FLAT_SCRATCH_BASE_LO)
    operands = zip(instruction.opcode.operands, instruction.operands, strict=True)
    return any(spec.width == 2 and operand in wrong for spec, operand in operands)


def _may_name_base(code: Code, rows: Rows) -> NDArray[np.bool_]:
    """Whether either half's selector is in any of the places where a source can be."""
    first, second = (code.words[np.minimum(code.starts[rows] + part, len(code.words) - 1)] for part in (0, 1))
    places = [first, first >> 8, second, second >> 9, second >> 18]
    found: NDArray[np.bool_] = np.logical_or.reduce(
        [place & 0xFE == FLAT_SCRATCH_BASE_LO.selector for place in places]
    )
    return found


def _writes_mode_without_nops(history: History, index: int) -> bool:
    control = history.control
    register, _ = register_field(control.image.words(index)[0])
    return register == HW_REG_WAVE_MODE and not (
        starts_wave(control, index) or follows_nops(control, index, 2)
    )


def _may_multicast(history: History, index: int) -> bool:
    load = history.control.image.instruction(index)
    holder = load["vaddr1"] if load.name.startswith("tensor") else M0
    return not isinstance(holder, Sgpr) or not history.low_half_is_cleared(index, holder.part(0))


def _holds_jump_or_wait(history: History, index: int) -> bool:
    image = history.control.image
    members = range(index + 1, min(index + 2 + (image.words(index)[0] & 0x3F), len(image)))
    return any(image.kinds[each] != Kind.PLAIN or image.name(each).startswith("s_wait") for each in members)


def _tensor_event(instruction: Instruction, wave: Wave) -> Event:
    groups = [wave.read_scalar(group) for group in instruction.operands if isinstance(group, Sgpr)]
    if instruction.name == "tensor_load_to_lds":
        if wave.stepping == "a0" and groups[1] & MULTICAST_MASK:
            raise Fault("the multicast mask is not zero")
        groups[1] &= ~MULTICAST_MASK
    return tuple(encode(instruction)), groups


def _signal_event(instruction: Instruction, wave: Wave) -> Event:
    return "s_barrier_signal", wave.read_scalar(instruction.operands[0])


def _setreg_event(instruction: Instruction, wave: Wave) -> Event:
    field, value = instruction.operands
    return "s_setreg", field, wave.read_scalar(value)


def _sleep_event(instruction: Instruction, wave: Wave) -> Event:
    duration = instruction.immediate("simm16")
    return "s_monitor_sleep", LONGEST_SLEEP if duration & SLEEP_FOREVER else duration


ERRATA = (
    Erratum(
        ("wmma-k128", "wmma-m32", "wmma-scaled-m32"),
        r"v_wmma_f\d+_16x16x128_[fb][pf]8_[fb][pf]8|v_wmma.*_32x16x128_f4",
        "A0 has no such instruction",
        replaceable="v_wmma.*",
    ),
    Erratum(
        ("wmma-wrap",), "v_wmma_f32_16x16x128_f8f6f4", "on A0 it needs a scale prefix", replaceable="v_wmma.*"
    ),
    Erratum(
        ("scale-src2",),
        "v_wmma_scale.*",
        "its unused scale source is not v0",
        applies=lambda each: each.modifier("scale_src2") != V0,
        replaceable="v_wmma.*",
    ),
    Erratum(
        ("ds-2addr",),
        "ds_.*_2addr_.*",
        "A0 gets it wrong when it is not aligned",
        replaceable="ds_.*_2addr_.*",
    ),
    Erratum(
        ("ds-addtid",), "ds_.*_addtid_b32", "A0 uses only 16 bits of M0 for it", replaceable="ds_.*_addtid_.*"
    ),
    Erratum(
        ("monitor-sleep",),
        "s_monitor_sleep",
        "it may not sleep with no time limit",
        applies=lambda each: bool(each.immediate("simm16") & SLEEP_FOREVER),
        replaceable="s_monitor_sleep",
        observer=Observer("s_monitor_sleep", _sleep_event),
    ),
    Erratum(("add-pc",), "s_add_pc_i64", "it faults on A0"),
    Erratum(
        ("barrier-isfirst",),
        "s_barrier_signal_isfirst",
        "its result is unreliable on A0",
        applies=lambda each: each.operands[0] == CLUSTER_BARRIER,
        replaceable="s_barrier_signal_isfirst",
        observer=Observer("s_barrier_signal.*", _signal_event),
    ),
    Erratum(
        ("e5m3",),
        "v_cvt_(pk_fp8_f32|sr_fp8_f32|f32_fp8)",
        "A0 has no E5M3 format",
        applies=lambda each: bool(each.modifier("clamp")),
        replaceable="v_cvt_(pk_fp8_f32|sr_fp8_f32|f32_fp8)",
    ),
    Erratum(
        ("block16-convert",),
        "v_cvt_scale_pk8_.*_[fb][pf]8",
        "A0 has no block-16 scales here",
        applies=lambda each: each.modifier("scale_sel") > 7,
    ),
    Erratum(
        ("block16-convert",),
        "v_cvt_scale_pk.*_[fb][pf][46]",
        "A0 has no block-16 scales here",
        applies=lambda each: each.modifier("scale_sel") > 3,
    ),
    Erratum(
        ("flat-scratch-base",),
        ".*",
        "A0 reads the flat scratch base wrongly this way",
        applies=_reads_whole_base,
        sieve=_may_name_base,
    ),
    Erratum(
        ("mode-write",),
        "s_setreg.*",
        "on A0 a write of MODE needs two v_nop directly before it",
        applies_at=_writes_mode_without_nops,
        observer=Observer("s_setreg.*", _setreg_event),
    ),
    Erratum(
        ("tensor-mask", "cluster-load"),
        "tensor_load_to_lds|cluster_load_.*",
        "its multicast mask may not be zero, which hangs A0",
        applies_at=_may_multicast,
        replaceable="tensor_load_to_lds|cluster_load_.*",
        observer=Observer("tensor_.*", _tensor_event),
    ),
    Erratum(("clause",), "s_clause", "the clause holds a jump or a wait", applies_at=_holds_jump_or_wait),
)

# The default rules that have no record, and why.
EXEMPT_RULES = {
    "wmma-hazard": "it concerns pairs of instructions, which hazards.py checks along every path",
    "valu-hazard": "both steppings have it, so neighbours.py compares with the original",
    "perm-hazard": "both steppings have it, so neighbours.py compares with the original",
    "wmma-wait": "it concerns chains of instructions, which completion.py checks along every path",
    "fences": "it concerns the whole object, which fences.py checks along every path",
    "barrier-state": "it only warns, and changes no code",
}

_IS_REPLACEABLE = opcode_mask(
    "|".join(dict.fromkeys(each.replaceable for each in ERRATA if each.replaceable))
)
_OBSERVERS = {
    opcode: each.observer
    for each in ERRATA
    if each.observer
    for opcode in np.flatnonzero(opcode_mask(each.observer.opcodes)).tolist()
}


def is_foreseen(instruction: Instruction) -> bool:
    """Whether an erratum expects the instruction to be replaced."""
    # The flat scratch base is an operand, which any opcode can have.
    return bool(_IS_REPLACEABLE[instruction.opcode.id]) or _reads_whole_base(instruction)


def errata_met(instruction: Instruction) -> int:
    """How many errata the instruction has, wherever it stands."""
    return sum(
        bool(re.fullmatch(each.opcodes, instruction.name)) and each.applies(instruction) for each in ERRATA
    )


def observer_of(instruction: Instruction) -> Observer | None:
    return _OBSERVERS.get(instruction.opcode.id)
