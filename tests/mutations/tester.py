"""Damages a right rewrite. If `verify` accepts the damage, the emulator must find it harmless."""

import traceback
from enum import Enum
from random import Random
from typing import NamedTuple

from mutations import damage, kernels

import hotswap
from support.trace import PLACEMENTS

SUBJECTS = [(name, placement) for name in kernels.KERNELS for placement in PLACEMENTS]


class Verdict(Enum):
    REJECTED = "rejected"
    HARMLESS = "accepted, and gives the same result"
    UNNOTICED = "accepted, but faults or gives another result"
    CRASHED = "crashes verify"


class Outcome(NamedTuple):
    verdict: Verdict
    description: str

    @property
    def is_fault(self):
        return self.verdict in (Verdict.UNNOTICED, Verdict.CRASHED)


def try_mutation(seed):
    random, (name, placement) = Random(seed), SUBJECTS[seed % len(SUBJECTS)]
    subject = kernels.subject(name, placement)
    target = damage.target(subject.original, subject.rewritten)
    damaged = subject.rewritten
    while damaged == subject.rewritten:
        (kind,) = random.choices(list(damage.KINDS), damage.KINDS.values())
        damaged, change = kind(target, random)
    verdict, detail = _judge(subject, damaged)
    return Outcome(verdict, f"seed {seed}, {name}, {placement}: {change}: {verdict.value}{detail}")


def _judge(subject, damaged):
    try:
        if not hotswap.verify(subject.original, damaged).ok:
            return Verdict.REJECTED, ""
    except Exception:
        return Verdict.CRASHED, f"\n{traceback.format_exc(-3)}"
    try:
        is_same = kernels.run(damaged, "a0") == subject.expected
    except hotswap.Error as fault:
        return Verdict.UNNOTICED, f": {fault}"
    return Verdict.HARMLESS if is_same else Verdict.UNNOTICED, ""
