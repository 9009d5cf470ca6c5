"""What stepping A0 lacks or gets wrong, and the distances that it needs between instructions."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hotswap.emulator.semantics.control import CLUSTER_BARRIER
from hotswap.emulator.semantics.memory.transfers import active_lanes, data_type
from hotswap.emulator.steps import Step
from hotswap.emulator.wave import (
    SRC_FLAT_SCRATCH_BASE_HI,
    SRC_FLAT_SCRATCH_BASE_LO,
    Fault,
    Wave,
    signed,
)
from hotswap.isa import M0, Constant, Instruction
from hotswap.isa.hardware import FP16_OVFL_BIT

_MULTICAST_MASK = 0xFFFF
_NO_TIME_LIMIT = 0x8000
_NOPS_BEFORE_MODE_WRITE = 2
_JUMPS = {"s_branch", "s_set_pc_i64", "s_call_i64", "s_get_pc_i64"}
_ADDS_TO_PC = ("s_add_nc_u64", "s_sub_nc_u64", "s_add_co_u32", "s_add_co_ci_u32")


def _is_misaligned(instruction: Instruction, wave: Wave) -> bool:
    addresses = wave.vgprs[instruction.vgpr("addr").index][active_lanes(wave)]
    return bool(np.any(addresses % data_type(instruction.name)[1]))


class Erratum(NamedTuple):
    opcodes: str
    cause: str
    applies: Callable[[Instruction, Wave], object] = lambda *_: True


_ERRATA = (
    Erratum(r"v_wmma_f\d\d_16x16x128_[fb][pf]8_[fb][pf]8", "A0 has no fp8 or bf8 WMMA with K=128"),
    Erratum(r"v_wmma_\w*32x16x128_f4", "A0 has no 32x16 WMMA"),
    Erratum("v_wmma_f32_16x16x128_f8f6f4", "on A0 an f8f6f4 WMMA needs a scale prefix to survive a trap"),
    Erratum(r"ds_\w+_2addr_\w+", "A0 corrupts a two-address access that is misaligned", _is_misaligned),
    Erratum(
        "tensor_load_to_lds",
        "a multicast mask hangs A0",
        lambda load, wave: wave.read_scalar(load["vaddr1"]) & _MULTICAST_MASK,
    ),
    Erratum(
        r"cluster_load_\w+",
        "A0 needs the multicast mask in M0 to be zero",
        lambda _, wave: wave.sgprs[M0.index] & _MULTICAST_MASK,
    ),
    Erratum(
        "s_barrier_signal_isfirst",
        "A0 cannot tell which wave is first at the cluster barrier",
        lambda signal, wave: (
            signal["src0"] != M0 and signed(wave.read_scalar(signal["src0"])) == CLUSTER_BARRIER
        ),
    ),
    Erratum(
        r"ds_\w+_addtid_b32",
        "A0 uses only the low 16 bits of M0",
        lambda _, wave: wave.sgprs[M0.index] & 0xF0000,
    ),
    Erratum(
        "v_cvt_(pk_fp8_f32|sr_fp8_f32|f32_fp8)",
        "A0 has no E5M3 conversions",
        lambda conversion, _: conversion.modifier("clamp"),
    ),
    Erratum(
        "s_monitor_sleep",
        "on A0 an s_monitor_sleep needs a time limit",
        lambda sleep, _: sleep.immediate("simm16") & _NO_TIME_LIMIT,
    ),
    Erratum("s_add_pc_i64", "s_add_pc_i64 is unreliable on A0"),
    Erratum(
        r"v_cvt_scale_pk(8|16)_\w+",
        "A0 has no block-16 scaled conversions",
        lambda convert, _: convert.modifier("scale_sel") > (7 if convert.name.endswith("8") else 3),
    ),
)
_FLAT_SCRATCH = Erratum("", "A0 cannot read the flat scratch base as 64 bits in this way")


@lru_cache(maxsize=1 << 12)
def _erratum_named(name: str) -> Erratum | None:
    return next((erratum for erratum in _ERRATA if re.fullmatch(erratum.opcodes, name)), None)


def _reads_flat_scratch(step: Step) -> bool:
    wrong = (
        (SRC_FLAT_SCRATCH_BASE_HI, SRC_FLAT_SCRATCH_BASE_LO) if step.is_valu else (SRC_FLAT_SCRATCH_BASE_HI,)
    )
    operands = zip(step.instruction.opcode.operands, step.instruction.operands, strict=True)
    return any(
        spec.width == 2 and isinstance(each, Constant) and each.selector in wrong for spec, each in operands
    )


class Errata(dict[Step, Erratum | None]):
    """The erratum that may apply to each step. The waves of a launch share one."""

    def __missing__(self, step: Step) -> Erratum | None:
        erratum = self[step] = _FLAT_SCRATCH if _reads_flat_scratch(step) else _erratum_named(step.name)
        return erratum


class _Running(NamedTuple):
    """A matrix instruction, and the numbers of the first slots in which others may depend on it."""

    step: Step
    valu_slot: int
    matrix_slot: int


class A0:
    """Follows one wave."""

    def __init__(self, errata: Errata) -> None:
        self._errata = errata
        self._slot = 0
        self._running: list[_Running] = []
        self._replaying: set[str] = set()  # the counters of cluster loads that can be replayed
        self._nops = 0
        self._has_begun = False  # a wave's first instruction has nothing to be ordered after
        self._holds_pc = False

    def check(self, step: Step, wave: Wave) -> None:
        name, erratum = step.name, self._errata[step]
        if erratum and erratum.applies(step.instruction, wave):
            raise Fault(erratum.cause)
        if self._replaying or (erratum and name.startswith("cluster_load")):
            self._check_replay(step, wave)
        if name in _JUMPS or (self._holds_pc and name in _ADDS_TO_PC):
            self._holds_pc = name not in ("s_branch", "s_set_pc_i64")
            return
        self._holds_pc = False
        if (
            step.writes_mode
            and self._has_begun
            and self._nops < _NOPS_BEFORE_MODE_WRITE
            and _needs_nops(step)
        ):
            raise Fault("on A0 a write of MODE needs two v_nop directly before it")
        self._has_begun = True
        self._nops = self._nops + 1 if name == "v_nop" else 0
        if not step.is_valu:
            return
        if self._running:
            self._check_distances(step)
        self._slot += 1
        if step.slots_after:
            valu_slots, matrix_slots = step.slots_after
            self._running.append(_Running(step, self._slot + valu_slots, self._slot + matrix_slots))

    def _check_replay(self, step: Step, wave: Wave) -> None:
        if wave.sgprs[M0.index] & _MULTICAST_MASK:
            raise Fault(
                "M0 got a multicast mask before s_wait_xcnt, and a replayed cluster load reads it again"
            )
        drained = {counter for counter, limit in step.waits.items() if limit == 0}
        self._replaying = set() if "xcnt" in drained else self._replaying - drained
        if step.name.startswith("cluster_load"):
            self._replaying.add("asynccnt" if "_async_" in step.name else "loadcnt")

    def _check_distances(self, step: Step) -> None:
        while self._running and self._running[0].matrix_slot <= self._slot:
            del self._running[0]  # Any other that has finished lacks no slots below.
        reads, writes = step.effects.vector_reads, step.effects.vector_writes
        for earlier, valu_slot, matrix_slot in self._running:
            result = earlier.effects.vector_writes
            if step.is_matrix:
                missing = matrix_slot - self._slot if step.factors & result else 0
            else:
                missing = (
                    valu_slot - self._slot if (reads | writes) & result or writes & earlier.factors else 0
                )
            if missing > 0:
                raise Fault(f"on A0 this needs {missing} more v_nop after {earlier.instruction}")


def _needs_nops(mode_write: Step) -> bool:
    """LLVM pads a write of bit 0 alone, but not its writes of the floating-point fields up to FP16_OVFL."""
    field = mode_write.instruction.immediate("simm16")
    highest_bit = (field >> 6 & 31) + (field >> 11 & 31)
    return not 0 < highest_bit <= FP16_OVFL_BIT
