"""Finds the sites in bulk, and runs the patches once for each kind of site.

The memo is a decision tree. Its roots are an instruction's words with its modes. A patch that asked nothing
else leaves its outcome there; one that asked about its surroundings leaves the question, which is put again
at every site, and a branch for each answer.

Invariant: an outcome depends on nothing but its path in the tree. Whatever a patch can learn about a site
must therefore be in `ROOT`, in the options, or asked through `Visit.ask`.
"""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from hotswap.isa import OPCODE_NAMES
from hotswap.options import Options
from hotswap.rewriter.analysis.modes import MODE_ZERO
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.arrays import Indices, distinct, find, flagged, indices
from hotswap.rewriter.patching.apply import Outcome, Question, Rules, Visit, sift
from hotswap.rewriter.rule import Rule

LONGEST_INSTRUCTION = 5  # words
MEMO_LIMIT = 200_000
# All that is known of a site before any question. Words past the end of the instruction are 0.
ROOT = np.dtype([("words", np.uint32, LONGEST_INSTRUCTION), ("modes", np.uint32), ("is_expert", np.bool_)])
AS_BYTES = np.dtype((np.void, ROOT.itemsize))
NO_MATCH = Outcome()


class Patched(NamedTuple):
    """Site `sites[n]` came to `outcomes[kinds[n]]`. Sites where nothing matched are left out."""

    sites: Indices
    kinds: Indices
    outcomes: list[Outcome]

    def each(self, values: Sequence[int]) -> Indices:
        """Spread a value for each outcome over the sites."""
        return indices(values)[self.kinds]


class Patcher:
    def __init__(self, rules: tuple[Rule, ...], options: Options) -> None:
        self._rules = Rules(rules, options)
        self._memo: dict[Hashable, Outcome | Question] = {}
        self._opcodes = np.zeros(len(OPCODE_NAMES), np.bool_)
        for _, mask in self._rules.masks:
            self._opcodes |= mask

    def run(self, program: Program) -> Patched:
        if len(self._memo) > MEMO_LIMIT:
            self._memo = {}
        sites = self._candidates(program)
        roots = _roots(program, sites)
        keys: list[bytes] = roots.view(AS_BYTES).tolist()
        steps = list(map(self._memo.get, keys))
        modes, is_expert = roots["modes"], roots["is_expert"]
        is_plain = (modes == MODE_ZERO) & ~is_expert
        for row in [row for row, step in enumerate(steps) if type(step) is not Outcome]:
            index, key = sites.item(row), keys[row]
            step = self._recall(program, index, key)
            if not step:
                step = self._take_shortcut(program, index, key, is_plain.item(row))
            steps[row] = step or self._work_out(
                key, Visit(self._rules, program, index, modes.item(row), is_expert.item(row))
            )
        # Outcomes are told apart by identity, which is quicker than comparing their words.
        by_identity = dict(zip(map(id, steps), cast(list[Outcome], steps), strict=True))
        kind_of = {identity: kind for kind, identity in enumerate(by_identity)}
        outcomes, kinds = list(by_identity.values()), indices(list(map(kind_of.__getitem__, map(id, steps))))
        matters = np.array([outcome != NO_MATCH for outcome in outcomes], np.bool_)[kinds]
        return Patched(sites[matters], kinds[matters], outcomes)

    def _candidates(self, program: Program) -> Indices:
        code, sites = program.code, program.flow.select(self._opcodes)
        opcodes = code.opcodes[sites]
        chosen, options = [indices()], self._rules.options
        present = flagged(opcodes, len(OPCODE_NAMES))
        for rule, mask in self._rules.masks:
            if (mask & present).any():
                found = sites[mask.take(opcodes)]
                if rule.sieve:
                    starts = code.starts[found]
                    found = found[sift(rule, code.words[starts], code.words[starts + 1])]
                if rule.spares and options.policy == "compiler":
                    found = found[find(rule.spares(program, options), found) < 0]
                chosen.append(found)
        return distinct(*chosen)

    def _recall(self, program: Program, index: int, path: Hashable) -> Outcome | None:
        step = self._memo.get(path)
        while step is not None and not isinstance(step, Outcome):
            question, arguments = step
            path = path, question(program, index, *arguments)
            step = self._memo.get(path)
        return step

    def _take_shortcut(self, program: Program, index: int, root: bytes, is_plain: bool) -> Outcome | None:
        code = program.code
        if outcome := self._rules.by_shortcut(code.opcodes.item(index), code.words_of(index), is_plain):
            self._memo[root] = outcome
        return outcome

    def _work_out(self, path: Hashable, visit: Visit) -> Outcome:
        outcome = visit.outcome()
        for question, answer in visit.asked.items():
            self._memo[path] = question
            path = path, answer
        self._memo[path] = outcome
        return outcome


@lru_cache(maxsize=8)
def patcher(rules: tuple[Rule, ...], options: Options) -> Patcher:
    """The objects of one library have most of their sites in common, so the memo outlives an object."""
    return Patcher(rules, options)


def _roots(program: Program, sites: Indices) -> NDArray[np.void]:
    code, columns = program.code, np.arange(LONGEST_INSTRUCTION)
    roots = np.empty(len(sites), ROOT)
    is_own_word = columns < code.lengths[sites][:, None]
    roots["words"] = np.where(is_own_word, code.words[code.starts[sites][:, None] + columns], 0)
    roots["modes"] = program.modes.before(sites)
    roots["is_expert"] = program.modes.may_be_expert(sites)
    return roots
