"""Finds the sites in bulk, and runs the patches once for each kind of site.

The memo is a decision tree. Its roots are an instruction's words with its modes. A patch that asked nothing
else leaves its outcome there; one that asked about its surroundings leaves the question, which is put again
at every site, and a branch for each answer.
"""

from collections.abc import Hashable
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np

from hotswap.isa import OPCODE_NAMES
from hotswap.rewriter.analysis.clauses import IS_CLAUSE, clause_members
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.analysis.text import S_NOP
from hotswap.rewriter.arrays import Indices, distinct, find, flagged, indices
from hotswap.rewriter.patching.apply import Outcome, Question, Rules, Visit
from hotswap.rewriter.rule import Rule

LONGEST_INSTRUCTION = 5  # words
MEMO_LIMIT = 200_000
NO_MATCH = Outcome()
BROKEN_CLAUSE = Outcome(("clause",), (S_NOP,))


class Patched(NamedTuple):
    """Site `sites[n]` came to `outcomes[kinds[n]]`. Sites where nothing matched are left out."""

    sites: Indices
    kinds: Indices
    outcomes: list[Outcome]

    def each(self, values: list[int]) -> Indices:
        """Spread a value for each outcome over the sites."""
        return indices(values)[self.kinds]


class Patcher:
    def __init__(self, rules: tuple[Rule, ...], k128: str) -> None:
        self._rules = Rules(rules, k128)
        self._memo: dict[Hashable, Outcome | Question] = {}
        self._opcodes = np.zeros(len(OPCODE_NAMES), np.bool_)
        for _, mask in self._rules.masks:
            self._opcodes |= mask

    def run(self, program: Program) -> Patched:
        if len(self._memo) > MEMO_LIMIT:
            self._memo = {}
        sites = self._candidates(program)
        code, columns = program.code, np.arange(LONGEST_INSTRUCTION)
        keys = np.empty((len(sites), LONGEST_INSTRUCTION + 2), np.uint32)
        keys[:, :-2] = code.words[code.starts[sites][:, None] + columns] * (
            columns < code.lengths[sites][:, None]
        )
        keys[:, -2], keys[:, -1] = program.modes.before(sites), program.modes.may_be_expert(sites)

        roots: list[bytes] = keys.view(f"V{keys.strides[0] or 28}").ravel().tolist()
        steps = list(map(self._memo.get, roots))
        for row in [row for row, step in enumerate(steps) if type(step) is not Outcome]:
            index, root = sites.item(row), roots[row]
            steps[row] = self._recall(program, index, root) or self._work_out(program, index, root, keys[row])
        # Outcomes are told apart by identity, which is quicker than comparing their words.
        by_identity = dict(zip(map(id, steps), cast(list[Outcome], steps), strict=True))
        kind_of = {identity: kind for kind, identity in enumerate(by_identity)}
        outcomes, kinds = list(by_identity.values()), indices(list(map(kind_of.__getitem__, map(id, steps))))
        matters = np.array([outcome != NO_MATCH for outcome in outcomes], np.bool_)[kinds]
        return _without_broken_clauses(program, Patched(sites[matters], kinds[matters], outcomes))

    def _candidates(self, program: Program) -> Indices:
        code, sites = program.code, program.flow.select(self._opcodes)
        opcodes = code.opcodes[sites]
        chosen = [indices()]
        present = flagged(opcodes, len(OPCODE_NAMES))
        for rule, mask in self._rules.masks:
            if (mask & present).any():
                found = sites[mask.take(opcodes)]
                if rule.sieve:
                    starts = code.starts[found]
                    found = found[rule.sieve(code.words[starts], code.words[starts + 1])]
                chosen.append(found)
        return distinct(*chosen)

    def _recall(self, program: Program, index: int, path: Hashable) -> Outcome | None:
        step = self._memo.get(path)
        while step is not None and not isinstance(step, Outcome):
            question, arguments = step
            path = path, question(program, index, *arguments)
            step = self._memo.get(path)
        return step

    def _work_out(self, program: Program, index: int, path: Hashable, key: np.ndarray) -> Outcome:
        visit = Visit(self._rules, program, index, int(key[-2]), bool(key[-1]))
        outcome = visit.outcome()
        for question, answer in visit.asked.items():
            self._memo[path] = question
            path = path, answer
        self._memo[path] = outcome
        return outcome


@lru_cache(maxsize=8)
def patcher(rules: tuple[Rule, ...], k128: str) -> Patcher:
    """The objects of one library have most of their sites in common, so the memo outlives an object."""
    return Patcher(rules, k128)


def _without_broken_clauses(program: Program, patched: Patched) -> Patched:
    """A clause with a rewritten member can fault, so it goes even when the rule for clauses is turned off."""
    clauses = program.flow.select(IS_CLAUSE)
    members, owners = clause_members(program, clauses[find(patched.sites, clauses) < 0])
    edited = patched.sites[patched.each([len(outcome.words) for outcome in patched.outcomes]) > 0]
    broken = distinct(owners[find(edited, members) >= 0])
    at = np.searchsorted(patched.sites, broken)
    kinds = np.insert(patched.kinds, at, len(patched.outcomes))
    return Patched(np.insert(patched.sites, at, broken), kinds, [*patched.outcomes, BROKEN_CLAUSE])
