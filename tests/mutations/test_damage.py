"""A sample of what tools/check_mutations.py runs, and the proof that it starts from right rewrites."""

import pytest
from mutations import kernels, tester

import hotswap
from hotswap.patches import RULES

NEVER_REWRITE = {"block16-convert", "barrier-state"}


@pytest.mark.parametrize(("name", "placement"), tester.SUBJECTS)
def test_undamaged_rewrite_is_verified_and_runs_the_same(name, placement):
    subject = kernels.subject(name, placement)
    verification = hotswap.verify(subject.original, subject.rewritten)
    assert verification.failures + verification.unchecked == ()
    assert kernels.run(subject.rewritten, "a0") == subject.expected


def test_every_rule_that_rewrites_has_a_kernel():
    covered = set().union(*(kernels.subject(*each).rules for each in tester.SUBJECTS))
    assert {rule.name for rule in RULES} - NEVER_REWRITE - covered == set()


def test_damage_that_the_emulator_notices_is_rejected():
    outcomes = [tester.try_mutation(seed) for seed in range(300)]
    assert [outcome.description for outcome in outcomes if outcome.is_fault] == []
    assert {outcome.verdict for outcome in outcomes} == {tester.Verdict.REJECTED, tester.Verdict.HARMLESS}


def test_a_verifier_that_accepts_everything_is_found_out(monkeypatch):
    monkeypatch.setattr(hotswap, "verify", lambda original, rewritten: hotswap.Verification())
    assert tester.Verdict.UNNOTICED in {tester.try_mutation(seed).verdict for seed in range(10)}
