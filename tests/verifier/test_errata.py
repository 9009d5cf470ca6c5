"""The verifier's table of errata keeps up with the rules."""

import pytest

from hotswap.isa import opcode_mask
from hotswap.patches import RULES
from hotswap.verifier.fitness.errata import ERRATA, EXEMPT_RULES

COVERED = {name for erratum in ERRATA for name in erratum.rules}


def test_every_default_rule_has_an_erratum_or_an_exemption():
    assert {rule.name for rule in RULES if rule.default} == COVERED | EXEMPT_RULES.keys()
    assert not COVERED & EXEMPT_RULES.keys()


@pytest.mark.parametrize("erratum", ERRATA, ids=lambda erratum: erratum.rules[0])
def test_erratum_is_about_instructions_that_its_rules_see(erratum):
    opcodes = opcode_mask(erratum.opcodes)
    patterns = {rule.name: rule.opcodes or ".*" for rule in RULES}
    for name in erratum.rules:
        assert (opcodes & opcode_mask(patterns[name])).any(), name
