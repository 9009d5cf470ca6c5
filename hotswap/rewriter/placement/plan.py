"""Gives the draft its addresses, function by function, and writes the result into the object.

Appended code is: what inline placement could not fit elsewhere, then the pool of trampolines, then a guard.
Addresses count words here.

Invariant: every edit that grows is in a function that is inline or in a trampoline, never both. Only `write`
changes the object.
"""

from typing import TYPE_CHECKING

import numpy as np

from hotswap import lazy
from hotswap.elf import Editor, Room
from hotswap.errors import Refused, RefusedSite
from hotswap.isa.hardware import S_CODE_END, S_NOP
from hotswap.rewriter.analysis.control.text import GUARD
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.arrays import Flags, Indices, distinct, flagged, indices, ranges
from hotswap.rewriter.editing.edits import Edits
from hotswap.rewriter.placement import jumps
from hotswap.rewriter.placement.inline.arrangement import LEAST_GUARD
from hotswap.rewriter.placement.inline.extents import Extents
from hotswap.rewriter.placement.inline.layout import Inline, Prepared, prepare
from hotswap.rewriter.placement.inline.obstacles import Obstacles
from hotswap.rewriter.placement.jumps import Borrowed

if TYPE_CHECKING:
    from hotswap.rewriter.placement.trampolines.pool import Pool, Trampoline


def place(program: Program, edits: Edits, editor: Editor, choice: str) -> "Placement":
    try:
        placement = Placement(program, edits, editor.rooms(), choice)
    except Refused:
        if choice != "auto":
            raise
        # With no moved functions before it, the pool may be within reach of sites that have no free pair.
        placement = Placement(program, edits, editor.rooms(), "trampoline")
    placement.write(editor)
    # The output has yet to be joined, and memory is at its peak then.
    edits.draft.compact(edits.jumps)
    return placement


class Placement:
    def __init__(self, program: Program, edits: Edits, rooms: list[Room], choice: str) -> None:
        self._program, self._edits, self._choice = program, edits, choice
        self._words = program.text.words.copy()
        self.inline: Inline | None = None
        self.is_inline = np.zeros(len(program.functions), np.bool_)
        self.reasons: dict[int, str] = {}  # why each of some functions is not inline
        self._prepared: Prepared | None = None
        self._pool: Pool | None = None
        self._room: Room | None = None
        self._start = self._end = 0  # of the appended code

        draft = edits.draft
        self._grown = distinct(draft.sites[draft.growth > 0], self._edit_in_place())
        if not len(self._grown):
            return
        self._owners = program.functions.of(self._grown)
        if choice != "trampoline":
            self._extents = Extents(program)
            self._obstacles = Obstacles(program, self._extents)
            self.reasons = dict(self._obstacles.reasons)
        *tight, unlimited = rooms
        # An opaque function of unknown size would seem to take in any code added to its section.
        if len(program.functions) - 1 in program.flow.unbounded:
            tight = []
        for room in [*(room for room in tight if room.capacity >= self._least_bytes()), unlimited]:
            self._room, self._start = room, room.address // 4
            self._plan()
            if 4 * (self._end - self._start) <= room.capacity:
                break

    @property
    def trampolines(self) -> list["Trampoline"]:
        return sorted(self._pool.trampolines) if self._pool else []

    def borrowed_sgprs(self) -> list[tuple[int, int]]:
        """Instructions at which jumps use SGPRs, and which."""
        by_trampolines = [Borrowed(each.first, each.scratch) for each in self.trampolines if each.scratch]
        by_entries = self.inline.borrowed if self.inline else []
        return [*by_trampolines, *by_entries]

    def write(self, editor: Editor) -> None:
        """This uses the placement's words up."""
        text = self._program.text
        if self._room:
            appended = np.full(self._end - self._start, S_CODE_END, np.uint32)
            if self._pool:
                first = self._pool.start - self._start
                front, appended[first : first + self._pool.size] = self._pool.build(self._words)
                editor.prepend_code(front)
                self._label_bodies(editor, self._pool.trampolines)
            if self.inline:
                self.inline.write(self._words, appended, self._start)
                editor.move_code(self.inline.code_map())
            if self._prepared:
                self._prepared.spaced.release()
            if self._pool and self._pool.stubs:
                self._enter_through_stubs(editor, self._pool.stubs)
            editor.append_code(self._room, appended)
        if self._edits.sites:
            for address, start, length in np.stack(
                [text.section_addresses, text.section_starts, text.section_lengths], 1
            ).tolist():
                editor.write(address, self._words[start : start + length])
        del self._words

    def _edit_in_place(self) -> Indices:
        """Make the edits that need no more room. Returns the jumps that `s_branch` cannot replace."""
        flow, draft, words = self._program.flow, self._edits.draft, self._words
        same = draft.sites[draft.growth == 0]
        starts, lengths = flow.code.starts[same], flow.code.lengths[same].astype(np.int64)
        words[ranges(starts, lengths)] = draft.words[ranges(draft.position(starts), lengths)]
        sites = self._edits.jumps
        targets, far = flow.address(flow.targets[np.searchsorted(flow.sources, sites)]) // 4, []
        for index, source, target in np.stack([sites, flow.address(sites) // 4, targets], 1).tolist():
            if jumps.reaches(source, target):
                start, length = int(flow.code.starts[index]), int(flow.code.lengths[index])
                words[start : start + length] = jumps.branch(source, target) + [S_NOP] * (length - 1)
            else:
                far.append(index)
        return indices(far)

    def _least_bytes(self) -> int:
        """Of appended code. It only saves planning for a room that is plainly too small."""
        growth = int(self._edits.draft.growth.sum())
        if self._choice == "trampoline":
            return 4 * growth
        owners = distinct(self._owners)
        return 4 * (growth - int((self._extents.limits - self._extents.ends)[owners].sum()))

    def _plan(self) -> None:
        """Lay out everything that grows, appending from the start of the present room."""
        program, end = self._program, self._start
        # The last words of the code, whatever they are, must not seem to run on into what is appended.
        if program.flow.falls[len(program.code) - len(GUARD) - 1]:
            end += 1
        if self._choice != "trampoline":
            self.inline = self._plan_inline(end)
        self.is_inline = np.zeros(len(program.functions), np.bool_)
        if self.inline:
            self.is_inline[self.inline.functions] = True
            end = self.inline.end

        left = self._grown[~self.is_inline[self._owners]]
        self._pool = (
            lazy.trampoline_pool.Pool(program, self._edits, left, end, self.is_inline) if len(left) else None
        )
        if self._pool:
            prefetched = int(program.object.kernels.prefetch_bytes.max(initial=0)) // 4
            self._end = end + self._pool.size + max(LEAST_GUARD, prefetched)
        elif self.inline and self.inline.needs_guard:
            self._end = end + LEAST_GUARD
        else:
            self._end = self._start

    def _plan_inline(self, start: int) -> Inline | None:
        """A layout with no obstacles. Each round that finds one rules out a function, so the rounds end."""
        program = self._program
        while (is_inline := self._candidates()).any():
            if self._prepared is None or (self._prepared.is_inline != is_inline).any():
                self._prepared = prepare(program, self._edits.draft, is_inline)
            layout = Inline(program, self._extents, self._obstacles, self._prepared, start)
            if not layout.obstacles:
                return layout
            for obstacle in layout.obstacles:
                for function in obstacle.functions.tolist():
                    self.reasons.setdefault(function, obstacle.reason)
        return None

    def _candidates(self) -> Flags:
        """The functions that grow and have not been ruled out. Refuses if all must be inline."""
        is_inline = flagged(self._owners, len(self._program.functions))
        is_inline[indices(list(self.reasons))] = False
        stuck = self._grown[~is_inline[self._owners]]
        if self._choice == "inline" and len(stuck):
            raise Refused(map(self._refusal, stuck.tolist()))
        return is_inline

    def _refusal(self, index: int) -> RefusedSite:
        reason = self.reasons[int(self._program.functions.of(indices([index]))[0])]
        return self._program.flow.refusal(
            index, f"its function cannot be laid out in line: {reason}", "placement"
        )

    def _enter_through_stubs(self, editor: Editor, stubs: dict[int, int]) -> None:
        functions = self._program.functions
        entries = functions.firsts[functions.of_kernels].tolist()
        rows = [row for row, entry in enumerate(entries) if entry in stubs]
        editor.set_entries(rows, [4 * stubs[entries[row]] for row in rows])

    def _label_bodies(self, editor: Editor, trampolines: list["Trampoline"]) -> None:
        origins = self._program.flow.address(indices([trampoline.first for trampoline in trampolines]))
        editor.add_labels(
            [f"hotswap.{origin:x}" for origin in origins.tolist()],
            4 * indices([trampoline.body for trampoline in trampolines]),
            4 * indices([trampoline.length for trampoline in trampolines]),
        )
