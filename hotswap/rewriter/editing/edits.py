"""Everything that an object needs, found by patches and then by the hazard passes. Nothing is placed yet."""

from collections import Counter

import numpy as np

from hotswap.errors import RefusedSite
from hotswap.isa import UNITS, Unit
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.arrays import Indices, distinct, flagged, indices
from hotswap.rewriter.editing import add_pc, entry_prologue, wmma_hazard, wmma_wait
from hotswap.rewriter.editing.draft import Draft, Insertions
from hotswap.rewriter.editing.stream import Stream
from hotswap.rewriter.patching.memo import patcher
from hotswap.rewriter.rule import Rule


class Edits:
    def __init__(self, program: Program, rules: tuple[Rule, ...], k128: str) -> None:
        self._program = program
        self.patched = patched = patcher(rules, k128).run(program)
        self.draft = Draft.of(program.code, patched)

        kinds_of: dict[str, list[int]] = {}
        for kind, outcome in enumerate(patched.outcomes):
            for name in outcome.rules:
                kinds_of.setdefault(name, []).append(kind)
        found = {
            name: patched.sites[flagged(indices(kinds), len(patched.outcomes))[patched.kinds]]
            for name, kinds in kinds_of.items()
        }
        # The jumps that placement must replace.
        self.jumps = found[add_pc.RULE.name] = (
            add_pc.sites(program.flow) if add_pc.RULE in rules else indices()
        )
        if entry_prologue.RULE in rules:
            entries = found[entry_prologue.RULE.name] = entry_prologue.missing(program)
            self.draft = entry_prologue.inserted(program, self.draft, entries)
        found.update(self._space_matrix_instructions(rules))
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
            self._program.flow.refusal(index, outcome.refusal, outcome.rules[0])
            for index, outcome in zip(patched.sites[is_refused].tolist(), outcomes, strict=True)
        ]
        return sorted(refused + add_pc.refused(self._program.flow, self.jumps), key=lambda site: site.address)

    def warnings(self) -> list[str]:
        """Each once, with the number of sites that it concerns."""
        counts = self._tally("warnings")
        unknown = self._program.flow.select(UNITS == Unit.UNKNOWN)
        if len(unknown):
            first = self._program.flow.address(unknown[:1])[0]
            counts[f"instructions that hotswap does not know are kept unchecked, the first at {first:#x}"] = (
                len(unknown)
            )
        return [f"{message} ({count} site{'s' * (count != 1)})" for message, count in counts.items()]

    def rounding(self) -> Counter[str]:
        return self._tally("rounding")

    def _tally(self, field: str) -> Counter[str]:
        counts: Counter[str] = Counter()
        uses = np.bincount(self.patched.kinds, minlength=len(self.patched.outcomes)).tolist()
        for outcome, count in zip(self.patched.outcomes, uses, strict=True):
            for message in getattr(outcome, field):
                counts[message] += count
        return counts

    def _space_matrix_instructions(self, rules: tuple[Rule, ...]) -> dict[str, Indices]:
        generated = (outcome.has_matrix for outcome in self.patched.outcomes)
        if not len(self._program.flow.select(wmma_hazard.IS_MATRIX)) and not any(generated):
            return {}
        stream = Stream(self._program, self.draft)
        pads = wmma_hazard.padding(stream) if wmma_hazard.RULE in rules else {}
        waits = wmma_wait.missing_waits(stream, pads) if wmma_wait.RULE in rules else indices()

        def insertions(rule: Rule, word: int, gaps: Indices, counts: Indices) -> Insertions:
            positions = stream.code.starts[(gaps + 1) // 2]
            return Insertions(rule.name, word, positions, counts, stream.origin(gaps // 2))

        groups = [
            insertions(wmma_wait.RULE, wmma_wait.WAIT, 2 * waits + 1, np.ones_like(waits)),
            insertions(
                wmma_hazard.RULE, wmma_hazard.V_NOP, indices(list(pads)), indices(list(pads.values()))
            ),
        ]
        self.draft = self.draft.with_insertions(*groups)
        return {group.rule: distinct(group.owners) for group in groups}
