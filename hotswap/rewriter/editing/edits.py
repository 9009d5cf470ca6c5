"""Everything that an object needs, found by patches and then by the stream passes. Nothing is placed yet."""

from collections import Counter

import numpy as np

from hotswap.errors import RefusedSite
from hotswap.isa import UNITS, Unit
from hotswap.options import Options
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.arrays import Indices, distinct, find, flagged, indices
from hotswap.rewriter.editing.workbench import Workbench
from hotswap.rewriter.patching.memo import Patched, patcher
from hotswap.rewriter.rule import Rule


class Edits:
    def __init__(self, program: Program, rules: tuple[Rule, ...], options: Options) -> None:
        self.program = program
        self.patched = patcher(rules, options).run(program)
        found = _sites_by_rule(self.patched)

        bench = Workbench(program, self.patched, options)
        passes = {rule.name: rule.stream_pass for rule in rules if rule.stream_pass}
        for name in sorted(passes, key=lambda name: passes[name].stage):
            found[name] = passes[name].run(bench)
        found["clause"] = distinct(found.get("clause", indices()), bench.remove_touched_clauses())
        self.draft = bench.finish()
        self.jumps: Indices = bench.jumps  # those that placement must replace
        self._refused_by_passes = bench.refused

        order = dict.fromkeys([rule.name for rule in rules] + list(found))
        # The instructions that each rule matched.
        self.sites: dict[str, Indices] = {name: found[name] for name in order if len(found.get(name, ()))}

    @property
    def counts(self) -> dict[str, int]:
        return {name: len(sites) for name, sites in self.sites.items()}

    def refused(self) -> list[RefusedSite]:
        patched = self.patched
        is_refused = patched.each([bool(outcome.refusal) for outcome in patched.outcomes]) > 0
        outcomes = [patched.outcomes[kind] for kind in patched.kinds[is_refused].tolist()]
        refused = [
            self.program.flow.refusal(index, outcome.refusal, outcome.rules[0])
            for index, outcome in zip(patched.sites[is_refused].tolist(), outcomes, strict=True)
        ]
        refused += self._contested()
        return sorted(refused + self._refused_by_passes, key=lambda site: site.address)

    def _contested(self) -> list[RefusedSite]:
        flow = self.program.flow
        sites = np.concatenate([self.draft.sites, self.jumps])
        reason = "these words need a rewrite if they are code, but a load may read them as data"
        return [flow.refusal(index, reason) for index in sites[find(flow.contested, sites) >= 0].tolist()]

    def warnings(self) -> list[str]:
        """Each once, with the number of sites that it concerns."""
        counts = self._tally([outcome.warnings for outcome in self.patched.outcomes])
        unknown = self.program.flow.select(UNITS == Unit.UNKNOWN)
        if len(unknown):
            first = self.program.flow.address(unknown[:1])[0]
            counts[f"instructions that hotswap does not know are kept unchecked, the first at {first:#x}"] = (
                len(unknown)
            )
        return [
            f"{message} ({count} {'site' if count == 1 else 'sites'})" for message, count in counts.items()
        ]

    def rounding(self) -> Counter[str]:
        return self._tally([outcome.rounding for outcome in self.patched.outcomes])

    def _tally(self, messages_by_outcome: list[tuple[str, ...]]) -> Counter[str]:
        counts: Counter[str] = Counter()
        uses = np.bincount(self.patched.kinds, minlength=len(self.patched.outcomes)).tolist()
        for messages, count in zip(messages_by_outcome, uses, strict=True):
            for message in messages:
                counts[message] += count
        return counts


def _sites_by_rule(patched: Patched) -> dict[str, Indices]:
    kinds_of: dict[str, list[int]] = {}
    for kind, outcome in enumerate(patched.outcomes):
        for name in outcome.rules:
            kinds_of.setdefault(name, []).append(kind)
    return {
        name: patched.sites[flagged(indices(kinds), len(patched.outcomes))[patched.kinds]]
        for name, kinds in kinds_of.items()
    }
