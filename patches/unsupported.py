"""Differences that hotswap recognises and has no rewrite for. An object that needs one is refused."""

from collections.abc import Callable

from hotswap.plugin import Constant, Instruction, Refusal, Site, rule
from hotswap.rewriter.rule import Rule

CLUSTER_BARRIER = Constant(0xC3)
FLAT_SCRATCH_BASE = (Constant(230), Constant(231))


def _refuse(name: str, opcodes: str, what: str, when: Callable[[Instruction], object] = bool) -> Rule:
    def patch(site: Site) -> None:
        if when(site.instruction):
            raise Refusal(f"hotswap has no rewrite for {what}")

    evidence = "AMD's rewriters or LLVM's target for A0"
    return rule(name, opcodes=opcodes, summary=f"Refuses {what}", exact=True, evidence=evidence)(patch)


def _reads_whole_base(instruction: Instruction) -> bool:
    operands = zip(instruction.opcode.operands, instruction.operands, strict=True)
    wrong = FLAT_SCRATCH_BASE[1:] if instruction.name.startswith("s_") else FLAT_SCRATCH_BASE
    return any(spec.width == 2 and operand in wrong for spec, operand in operands)


def _selects_block16(conversion: Instruction) -> bool:
    return conversion.modifier("scale_sel") > (7 if conversion.name.endswith(("fp8", "bf8")) else 3)


RULES = (
    _refuse("cluster-load", "cluster_load_.*", "a cluster load"),
    _refuse(
        "barrier-isfirst",
        "s_barrier_signal_isfirst",
        "first arrival at the cluster barrier",
        lambda signal: signal.operands[0] == CLUSTER_BARRIER,
    ),
    _refuse("ds-addtid", "ds_(load|store)_addtid_b32", "an addtid DS instruction"),
    _refuse(
        "e5m3",
        "v_cvt_(pk_fp8_f32|sr_fp8_f32|f32_fp8)",
        "an E5M3 conversion",
        lambda conversion: conversion.modifier("clamp"),
    ),
    _refuse(
        "flat-scratch-base",
        r"[sv]_(\w*[biuf]64\w*|pk_\w+_f32|m?qsad\w+)|.* :: .*64.*|.*64.* :: .*",
        "a 64-bit read of the flat scratch base",
        _reads_whole_base,
    )._replace(
        sieve=lambda first, second: (
            (first & 0xFE == 230)
            | (first >> 8 & 0xFE == 230)
            | (second & 0x1FE == 230)
            | (second >> 9 & 0x1FE == 230)
            | (second >> 18 & 0x1FE == 230)
        )
    ),
    _refuse("block16-convert", "v_cvt_scale_pk(8|16)_.*", "a block-16 scaled conversion", _selects_block16),
)
