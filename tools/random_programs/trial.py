"""Rewrites one program under each placement, and judges the rewriter and the verifier by the emulator."""

import inspect
import re
import traceback
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

import hotswap
from hotswap.emulator import Fault
from random_programs.program import BuildError, Program, prepare, run

PLACEMENTS = ("auto", "trampoline", "inline")


class Kind(Enum):
    BROKEN = "does not build or run as B0"
    WRONG_VERIFIED = "wrong result, verified"
    WRONG = "wrong result, not verified"
    CRASH = "crash"
    FALSE_ALARM = "false alarm"
    NOT_IDEMPOTENT = "not idempotent"
    UNCHECKED = "right, but unchecked"
    REFUSED = "refused"
    REFUSED_INLINE = "refused inline"

    @property
    def is_failure(self) -> bool:
        return self not in (Kind.UNCHECKED, Kind.REFUSED, Kind.REFUSED_INLINE)


class Finding(NamedTuple):
    kind: Kind
    reason: str  # without numbers, so that findings with one cause have one reason
    detail: str
    placement: str = ""


class Trial(NamedTuple):
    findings: list[Finding]
    objects: dict[str, bytes]  # the original, and the rewrite under each placement


def try_program(
    program: Program,
    options: Mapping[str, Any],
    placements: Sequence[str] = PLACEMENTS,
    cache: Path | None = None,
) -> Trial:
    """`options` are keywords of `hotswap.rewrite`. `hotswap.verify` gets those that it takes."""
    try:
        original, expected = prepare(program, cache)
    except (BuildError, hotswap.Error) as error:
        return Trial([_finding(Kind.BROKEN, getattr(error, "cause", error), error)], {})
    trial = Trial([], {"original": original})
    judged: dict[bytes, list[Finding]] = {}
    for placement in placements:
        chosen = {**options, "placement": placement}
        try:
            data = trial.objects[placement] = hotswap.rewrite(original, **chosen).data
            if data not in judged:
                judged[data] = list(_judge(original, expected, data, chosen))
            findings = judged[data]
        except hotswap.Refused as refusal:
            kind = Kind.REFUSED_INLINE if placement == "inline" else Kind.REFUSED
            findings = [_finding(kind, refusal.sites[0].reason, refusal.sites[0])]
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            reason = f"{type(error).__name__} in {Path(frame.filename).name}, {frame.name}"
            findings = [Finding(Kind.CRASH, reason, f"line {frame.lineno}: {error}")]
        trial.findings.extend(finding._replace(placement=placement) for finding in findings)
    return trial


def _judge(
    original: bytes, expected: bytes, rewritten: bytes, options: Mapping[str, Any]
) -> Iterator[Finding]:
    accepted = inspect.signature(hotswap.verify).parameters
    verdict = hotswap.verify(original, rewritten, **{key: options[key] for key in options if key in accepted})
    wrong = Kind.WRONG_VERIFIED if verdict.ok else Kind.WRONG
    try:
        result = run(rewritten, "a0")
    except Fault as fault:
        yield _finding(wrong, fault.cause, fault)
    else:
        # A cached result may come from another version of the emulator.
        if result != expected and result != run(original, "b0"):
            yield Finding(wrong, "the array differs", "")
        elif verdict.failures:
            yield _finding(Kind.FALSE_ALARM, verdict.failures[0].reason, verdict.failures[0])
        elif verdict.unchecked:
            yield _finding(Kind.UNCHECKED, verdict.unchecked[0].reason, verdict.unchecked[0])
    try:
        again = hotswap.rewrite(rewritten, **options)
    except hotswap.Refused as refusal:
        yield _finding(Kind.NOT_IDEMPOTENT, refusal.sites[0].reason, refusal.sites[0])
    else:
        if again.data != rewritten:
            yield Finding(Kind.NOT_IDEMPOTENT, "a second rewrite changes it", ", ".join(again.counts))


def _finding(kind: Kind, reason: object, detail: object) -> Finding:
    return Finding(kind, re.sub(r"\b([sv]?)(0x[0-9a-f]+|\d+)\b", r"\1N", str(reason)), str(detail))
