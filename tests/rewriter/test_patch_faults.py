"""Whose fault an exception is, and rules that never finish."""

import pytest

from hotswap.elf import CodeObject
from hotswap.errors import BadInput
from hotswap.options import Options
from hotswap.plugin import Refusal, Sgpr, op, rule
from hotswap.rewriter.analysis.paths import Paths
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.editing.edits import Edits
from support import build, words


def as_rule(patch, name="mine", opcodes="s_sleep", **more):
    return rule(name, opcodes=opcodes, summary="", exact=True, evidence="", **more)(patch)


def edit(*rules):
    return Edits(Program(CodeObject(build("s_sleep 1\ns_endpgm"))), rules, Options())


def refusal(*rules):
    (site,) = edit(*rules).refused()
    return site


def result(*rules):
    edits = edit(*rules)
    assert edits.refused() == []
    (kind,) = edits.patched.kinds
    return list(edits.patched.outcomes[kind].words)


def raising(error):
    def fail(*_):
        raise error

    return fail


def guarded_sleep(site):
    return None if list(site.preceding(1)) == [op.s_nop(7)] else [op.s_nop(7), site.instruction]


def catching_everything(site):
    try:
        return guarded_sleep(site)
    except Exception:
        return None


@pytest.mark.parametrize("patch", [guarded_sleep, catching_everything])
@pytest.mark.parametrize("error", [MemoryError, IndexError])
def test_fault_in_an_analysis_propagates_and_is_not_remembered(monkeypatch, patch, error):
    mine = as_rule(patch)
    with monkeypatch.context() as broken:
        broken.setattr(Paths, "preceding", raising(error()))
        with pytest.raises(error):
            edit(mine)
    assert result(mine) == list(words("s_nop 7\ns_sleep 1"))


def test_lack_of_memory_in_a_patch_propagates():
    with pytest.raises(MemoryError):
        edit(as_rule(raising(MemoryError())))


@pytest.mark.parametrize(
    ("patch", "reason"),
    [
        (raising(AssertionError()), "AssertionError"),
        (raising(KeyError("vdst")), "KeyError: 'vdst'"),
        (raising(Refusal()), "gives no reason"),
        (lambda site: site.scratch_sgprs(0), "ValueError"),
        (lambda site: site.scratch_vgprs("two"), "TypeError"),
        (lambda site: site.preceding(1.5), "TypeError"),
        (lambda site: ["s_nop 0"], "AttributeError"),
    ],
)
def test_fault_of_a_patch_is_a_refusal_that_names_it(patch, reason):
    assert reason in refusal(as_rule(patch)).reason


def test_fault_in_a_sieve_names_the_rule():
    with pytest.raises(BadInput, match="sieve of the rule mine fails: KeyError"):
        edit(as_rule(guarded_sleep, sieve=raising(KeyError())))


@pytest.mark.parametrize(
    "patch",
    [
        lambda site: [op.s_nop(0), site.instruction],
        lambda site: [op.s_sleep(site.instruction.immediate("simm16") + 1)],
        lambda site: [op.s_mov_b32(site.scratch_sgprs(), Sgpr(0)), site.instruction],
        lambda site: [op.s_sleep(2)] if site.instruction == op.s_sleep(1) else raising(Refusal("no"))(),
    ],
    ids=["kept", "generated", "with scratch", "refused the second time"],
)
def test_rule_that_matches_its_own_output_is_refused(patch):
    site = refusal(as_rule(patch))
    assert site.rule == "mine"
    assert "matches its own replacement, at s_sleep" in site.reason


def test_two_rules_that_undo_each_other_are_refused():
    there = as_rule(lambda site: [op.s_nop(1)])
    back = as_rule(lambda site: [op.s_sleep(2)], "other", "s_nop")
    assert "matches its own replacement" in refusal(there, back).reason


def test_rule_may_generate_its_own_opcode_where_it_would_leave_it_alone():
    always = lambda site: [op.s_nop(0), op.s_sleep(2)]  # noqa: E731
    sieved = as_rule(always, sieve=lambda first, _: first & 0xFFFF == 1)
    assert result(sieved) == list(words("s_nop 0\ns_sleep 2"))
    assert result(as_rule(lambda site: [op.s_sleep(2)])) == list(words("s_sleep 2"))
