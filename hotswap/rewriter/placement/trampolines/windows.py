"""Chooses the stretches of code that trampolines move out.

A *window* is a run of instructions that control enters only at the top, none of which depends on its own
address. Its words are overwritten by a jump, and its *body*, the same run in the draft, runs elsewhere.

Invariant: windows never overlap and only ever widen. Only a site may be a jump, and it ends its window.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hotswap.rewriter.analysis.clauses import IS_CLAUSE, clause_members
from hotswap.rewriter.analysis.control.transfers import Transfer
from hotswap.rewriter.analysis.entries import opening_writes
from hotswap.rewriter.analysis.followers import bound_to, leaders
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.analysis.sgpr_liveness import USABLE, aligned_runs
from hotswap.rewriter.arrays import Flags, Indices, find, flagged, indices
from hotswap.rewriter.editing.draft import Draft

SHARED_GAP = 12  # copying this many untouched instructions is cheaper than two more jumps
WIDEST_SEARCH = 48  # instructions, each way, for a place where a pair is free


@dataclass(slots=True)
class Window:
    first: int
    end: int
    family: int = -1
    # The first registers of the SGPR pairs that are free on the way in and on the way out.
    entry_pairs: int = 0
    exit_pairs: int = 0


class Edge(NamedTuple):
    """An instruction before which a window could start or end, and the pairs that are free there."""

    instruction: int
    pairs: int


class Located(NamedTuple):
    """A window that has its final extent. Addresses count words."""

    window: Window
    address: int
    resume: int  # the address at which its body goes on
    length: int  # of its body, without the jump back


class Measures(NamedTuple):
    """A row for each of some windows, in words."""

    positions: Indices  # in the text
    sizes: Indices
    body_positions: Indices  # in the draft
    body_lengths: Indices  # a jump that ends the window is not copied


def _movable(program: Program, draft: Draft, is_inline: Flags) -> Flags:
    """The instructions that a window may take in beside its sites."""
    flow = program.flow
    movable: Flags = flow.reachable & (flow.kinds == Transfer.NONE) & (program.code.opcodes != 0)
    movable &= np.repeat(~is_inline, program.functions.ends - program.functions.firsts)
    # A jump in the middle of an address computation would hide its result from later analysis.
    for found in flow.sequences:
        movable[found.start : found.transfer or max(found.steps, default=0) + 1] = False
    for found in flow.gateways:
        movable[indices(found.steps)] = False
    clauses = flow.select(IS_CLAUSE)
    kept = clauses[find(draft.sites, clauses) < 0]
    movable[kept] = movable[clause_members(program, kept)[0]] = False
    movable[opening_writes(program)] = False  # after a jump, one of MODE would need padding
    firsts = leaders(program)
    movable[firsts] = movable[firsts + 1] = False
    return movable


class Windows:
    def __init__(
        self, program: Program, draft: Draft, sites: Indices, is_inline: Flags, longest_body: int = 0
    ) -> None:
        """With `longest_body`, sites share a window only within so many words of the draft."""
        self._program, self._draft = program, draft
        movable = _movable(program, draft, is_inline)
        sites = bound_to(program, sites)
        movable[sites] = True
        # Whether an instruction may share a window with the one before it.
        self._joins = np.append(False, movable[1:] & movable[:-1]) & ~program.flow.is_label
        self._unnamed_pairs: dict[int, int] = {}
        self._used = bytearray(len(program.code))
        self._starts = program.code.starts.data
        self._is_opaque = flagged(program.flow.opaque_instructions, len(program.code)).data

        # Sites share a window if they are close, and in the same run of instructions that join.
        runs = np.searchsorted(np.flatnonzero(~self._joins), sites, "right")
        opens = np.ones(len(sites), np.bool_)
        opens[1:] = (np.diff(runs) > 0) | (np.diff(sites) > SHARED_GAP + 1)
        if longest_body:
            parts = draft.position(program.code.starts[sites]) // longest_body
            parts[np.isin(sites - 1, leaders(program))] = 0  # a follower stays in the part of its leader
            opens[1:] |= np.diff(np.maximum.accumulate(parts)) > 0
        firsts, ends = sites[opens].tolist(), (sites[np.roll(opens, -1)] + 1).tolist()
        self.all = [self.claim(Window(first, end)) for first, end in zip(firsts, ends, strict=True)]

    def size(self, window: Window) -> int:
        return self._starts[window.end] - self._starts[window.first]

    def measure(self, windows: list[Window]) -> Measures:
        code, ends = self._program.code, indices([window.end for window in windows])
        low, high = code.starts[indices([window.first for window in windows])], code.starts[ends]
        body = self._draft.position(low)
        ends_in_jump = find(self._program.flow.sources, ends - 1) >= 0
        jump_words = np.where(ends_in_jump, code.lengths[ends - 1], 0)
        return Measures(low, high - low, body, self._draft.position(high) - body - jump_words)

    def resumes(self, windows: list[Window]) -> Indices:
        """The position at which each goes on: after it, or where the jump that ends it leads."""
        flow, ends = self._program.flow, indices([window.end for window in windows])
        rows = find(flow.sources, ends - 1)
        ends[rows >= 0] = flow.targets[rows[rows >= 0]]
        return indices(flow.code.starts[ends])

    def find_families(self, windows: list[Window]) -> None:
        families = self._program.graph.family_of(indices([window.first for window in windows]))
        self._program.scalars.name_all(families)
        for window, family in zip(windows, families.tolist(), strict=True):
            window.family = family

    def widen(self, window: Window, words: int, *, or_less: bool) -> bool:
        """Take in neighbours until a pair is free at both ends and the window holds so many words.

        With `or_less`, one that cannot hold them takes in only what it needs for the pairs.
        """
        entries, exits = self._entries(window), self._exits(window)
        entry, exit_ = next(entries, None), next(exits, None)
        if entry is None or exit_ is None:
            return False
        if wider := self._spread(entry, exit_, entries, exits, words):
            entry, exit_ = wider
        elif not or_less:
            return False
        window.first, window.entry_pairs = entry
        window.end, window.exit_pairs = exit_
        self.claim(window)
        return True

    def open_new(self, positions: range, words: int) -> Window | None:
        """Move out some plain instructions, only to gain their space."""
        starts = self._program.code.starts
        firsts, lasts = self._unclaimed_runs(positions)
        is_roomy = starts[lasts + 1] - starts[firsts] >= words
        for first, last in zip(firsts[is_roomy].tolist(), lasts[is_roomy].tolist(), strict=True):
            for index in range(first, last + 1, WIDEST_SEARCH):
                window = Window(index, index + 1)
                self.find_families([window])
                if self.widen(window, words, or_less=False):
                    self.all.append(window)
                    return window
        return None

    def longest_run(self, positions: range, words: int) -> Window | None:
        """Plain instructions that could move out, unclaimed: about so many words from the end of that run."""
        starts = self._program.code.starts
        firsts, lasts = self._unclaimed_runs(positions)
        if not len(firsts):
            return None
        sizes = np.minimum(starts[lasts + 1] - starts[firsts], words)
        row = np.flatnonzero(sizes == sizes.max())[-1]
        end = int(lasts[row]) + 1
        first = bisect_right(self._starts, self._starts[end] - words) - 1
        return Window(max(first, int(firsts[row])), end)

    def claim_between_pairs(self, run: Window, words: int) -> Window | None:
        """The most of a run that has a free pair at both ends, if that holds so many words."""
        self.find_families([run])
        inside = range(run.first, run.end)
        entries = (Edge(at, self.pairs_before(run.family, at)) for at in inside[:WIDEST_SEARCH])
        exits = (Edge(at + 1, self._pairs_after(run.family, at)) for at in inside[::-1][:WIDEST_SEARCH])
        entry, exit_ = (next((edge for edge in edges if edge.pairs), None) for edges in (entries, exits))
        if entry is None or exit_ is None:
            return None
        window = Window(entry.instruction, exit_.instruction, run.family, entry.pairs, exit_.pairs)
        return self.claim(window) if self.size(window) >= words else None

    def claim(self, window: Window) -> Window:
        self._used[window.first : window.end] = b"\1" * (window.end - window.first)
        return window

    def is_opaque(self, window: Window) -> bool:
        return self._is_opaque[window.first] != 0

    def pairs_before(self, family: int, index: int) -> int:
        return self._always_free(family) or aligned_runs(self._program.scalars.free_before(family, index), 2)

    def _pairs_after(self, family: int, index: int) -> int:
        return self._always_free(family) or aligned_runs(self._program.scalars.free_after(family, index), 2)

    def _spread(
        self, entry: Edge, exit_: Edge, entries: Iterator[Edge], exits: Iterator[Edge], words: int
    ) -> tuple[Edge, Edge] | None:
        """Edges that are at least so many words apart. The exit moves first."""
        while self._starts[exit_.instruction] - self._starts[entry.instruction] < words:
            if further := next(exits, None):
                exit_ = further
            elif further := next(entries, None):
                entry = further
            else:
                return None
        return entry, exit_

    def _unclaimed_runs(self, positions: range) -> tuple[Indices, Indices]:
        """The first and last instructions of each run of several that could be one window."""
        starts = self._program.code.starts
        low, high = (bisect_left(self._starts, bound) for bound in (positions.start, positions.stop))
        high -= bool(high < len(starts) and starts[high] > positions.stop)
        spare = ~np.frombuffer(self._used, np.bool_)[low:high]
        continues = self._joins[low + 1 : high] & spare[1:] & spare[:-1]
        # Runs of spare instructions start and stop by turns.
        turns = low + np.flatnonzero(np.diff(continues, prepend=False, append=False))
        return turns[0::2], turns[1::2]

    def _always_free(self, family: int) -> int:
        if family not in self._unnamed_pairs:
            self._unnamed_pairs[family] = aligned_runs(USABLE & ~self._program.scalars.named(family), 2)
        return self._unnamed_pairs[family]

    def _entries(self, window: Window) -> Iterator[Edge]:
        for first in range(window.first, window.first - WIDEST_SEARCH, -1):
            if pairs := self.pairs_before(window.family, first):
                yield Edge(first, pairs)
            if not self._joins[first] or self._used[first - 1]:
                return

    def _exits(self, window: Window) -> Iterator[Edge]:
        for end in range(window.end, window.end + WIDEST_SEARCH):
            if pairs := self._pairs_after(window.family, end - 1):
                yield Edge(end, pairs)
            if not self._joins[end] or self._used[end]:
                return
