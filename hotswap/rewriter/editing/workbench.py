"""The contract between the rewriter and a rule that works on the whole stream of instructions.

A pass is a function from a `Workbench` to the original instructions that it matched, sorted and distinct.
Passes run by stage, and within a stage in the order of the rules.

Invariant: drafted numbers stay valid for as long as anything is pending. What goes into a gap is only noted,
and is spliced in after the last pass, so all passes after `Stage.CODE` share one reading of the draft.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hotswap import lazy
from hotswap.errors import RefusedSite
from hotswap.isa import scan
from hotswap.isa.hardware import S_NOP, V_NOP
from hotswap.options import Options
from hotswap.rewriter.analysis.clauses import IS_CLAUSE, touched_clauses
from hotswap.rewriter.analysis.followers import bound_to
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.arrays import Flags, Indices, Words, distinct, find, indices
from hotswap.rewriter.editing.coordinates import Drafted, Gaps, Originals
from hotswap.rewriter.editing.draft import Draft, Insertions
from hotswap.rewriter.patching.memo import Patched
from hotswap.rewriter.rule import Rule, StreamPass

if TYPE_CHECKING:
    from hotswap.rewriter.editing.stream import Stream

NO_SITES = Originals(indices())


class Stage(IntEnum):
    CODE = 0  # adds instructions that later passes must see, with `prepend` and `amend`
    PADDING = 1  # fills gaps to keep instructions apart
    WAITS = 2  # fills gaps with waits, knowing where the padding goes
    SEAMS = 3  # fills gaps, knowing every instruction that grows


class Filling(NamedTuple):
    """`counts` copies of `word` for each of `gaps`."""

    gaps: Gaps
    word: int
    counts: Indices


class Workbench:
    """The code with the edits so far, and the means to make more."""

    def __init__(self, program: Program, patched: Patched, options: Options) -> None:
        self.program, self.patched, self.options = program, patched, options
        self.refused: list[RefusedSite] = []
        self.jumps = NO_SITES  # those that placement must replace
        self._draft = Draft.of(program.code, patched)
        self._stream: Stream | None = None
        self._pending: list[Filling] = []
        self._retouched: list[tuple[Drafted, Indices]] = []
        self._added_opcodes = {opcode for outcome in patched.outcomes for opcode in outcome.opcodes}

    @property
    def stream(self) -> "Stream":
        """This is costly, so a pass should first `select`, and stop if that finds nothing."""
        if self._stream is None:
            self._stream = lazy.stream.Stream(self.program, self._draft)
        return self._stream

    def select(self, opcodes: Flags) -> Drafted:
        """The reachable instructions with one of the opcodes, whether original or generated."""
        if self._stream is None and not self.holds(opcodes):
            return Drafted(indices())
        return self.stream.select(opcodes)

    def generates(self, opcodes: Flags) -> bool:
        return any(map(opcodes.item, self._added_opcodes))

    def holds(self, opcodes: Flags) -> bool:
        """Whether the original or an edit has one of the opcodes."""
        return self.generates(opcodes) or bool(len(self.program.flow.select(opcodes)))

    def grown(self) -> Originals:
        """The instructions whose edits, with what is in their gaps, are longer than they are."""
        filled = [self.stream.origin(filling.gaps.instructions) for filling in self._pending]
        return Originals(distinct(self._draft.sites[self._draft.growth > 0], *filled))

    def prepend(self, sites: Originals, words: Sequence[int]) -> None:
        """Put whole instructions before each site, and before its replacement if it has one."""
        if not len(sites):
            return
        positions, once = self._draft.position(self.program.code.starts[sites]), np.ones_like(sites)
        self._redraft(self._draft.with_insertions(*(Insertions(w, positions, once, sites) for w in words)))
        self._added_opcodes.update(scan(np.array(words, np.uint32), indices()).opcodes.tolist())

    def amend(self, instructions: Drafted, offset: int, words: Words | int) -> None:
        """Change one word of each instruction, whether original or generated. Its length must stay."""
        draft = self._draft.with_sites(self.stream.origin(instructions))
        draft.words[self.stream.code.starts[instructions] + offset] = words
        self._redraft(draft)

    def fill(self, gaps: Gaps, word: int, counts: Indices | None = None) -> Originals:
        """Put a one-word instruction in each gap, once or `counts` times. Gives the sites that this edits.

        Within one gap, what is put later comes first: a wait goes before the padding.
        """
        if counts is None:
            counts = np.ones(len(gaps.instructions), np.int64)
        if not len(counts):
            return NO_SITES
        self._pending.append(Filling(gaps, word, counts))
        return Originals(distinct(self.stream.origin(gaps.instructions)))

    def retouch(self, instructions: Drafted, words: Indices) -> Originals:
        """Change one-word instructions in a way that no later pass needs to see. Gives the edited sites."""
        if len(instructions):
            self._retouched.append((instructions, words))
        return Originals(distinct(self.stream.origin(instructions)))

    def padding(self) -> tuple[Indices, Indices]:
        """How many `v_nop` earlier passes have put before each drafted instruction, and how many after it."""
        found = np.zeros((2, len(self.stream.code)), np.int16)
        for gaps, word, counts in self._pending:
            if word == V_NOP:
                found[gaps.is_after.astype(np.intp), gaps.instructions] += counts
        return found[0], found[1]

    def is_filled(self, gaps: Gaps) -> Flags:
        """Whether an earlier pass has put anything in each gap."""
        found = np.zeros(len(gaps.instructions), np.bool_)
        for filled, _, _ in self._pending:
            before, after = filled.instructions[~filled.is_after], filled.instructions[filled.is_after]
            places = [find(np.sort(side), gaps.instructions) for side in (after, before)]
            found |= np.where(gaps.is_after, *places) >= 0
        return found

    def refuse(self, sites: Originals, reason: str, rule: Rule) -> None:
        self.refused += [self.program.flow.refusal(index, reason, rule.name) for index in sites.tolist()]

    def remove_touched_clauses(self) -> Originals:
        """After the last pass. A clause with an edit inside can fault, whichever rules are on."""
        program, patched = self.program, self.patched
        clauses = program.flow.select(IS_CLAUSE)
        replaced = patched.sites[patched.each([len(outcome.words) for outcome in patched.outcomes]) > 0]
        clauses = clauses[find(replaced, clauses) < 0]
        if not len(clauses):
            return NO_SITES
        retouched = [self.stream.origin(instructions) for instructions, _ in self._retouched]
        edited = distinct(self._draft.sites, self.jumps, self.grown(), *retouched)
        touched = touched_clauses(program, clauses, bound_to(program, edited) if len(edited) else edited)
        # Until the gaps are filled, an instruction that no patch replaced is the end of its own edit.
        self._draft = self._draft.with_sites(touched)
        self._draft.words[self._draft.position(program.code.starts[touched] + 1) - 1] = S_NOP
        return Originals(touched)

    def finish(self) -> Draft:
        """The draft with the gaps filled."""
        for instructions, words in self._retouched:
            self._draft = self._draft.with_sites(self.stream.origin(instructions))
            self._draft.words[self.stream.code.starts[instructions]] = words
        if not self._pending:
            return self._draft
        stream = self.stream
        insertions = [
            Insertions(word, stream.position(gaps), counts, stream.origin(gaps.instructions))
            for gaps, word, counts in reversed(self._pending)
        ]
        return self._draft.with_insertions(*insertions)

    def _redraft(self, draft: Draft) -> None:
        assert not self._pending, "only a pass of Stage.CODE may change the draft"
        self._draft, self._stream = draft, None


def stream_rule(
    name: str, *, stage: Stage, summary: str, exact: bool, evidence: str, default: bool = True
) -> Callable[[Callable[[Workbench], Originals]], Rule]:
    """Make a rule of a pass."""
    return lambda run: Rule(name, summary, exact, evidence, default, stream_pass=StreamPass(stage, run))
