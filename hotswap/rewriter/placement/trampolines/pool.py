"""Trampoline placement: a site that grows jumps to a body in an appended pool, which jumps back.

Nothing moves, so it works on any code. The pool holds the near bodies first, since only its start is within
reach of `s_branch`; then the pages of slots and bodies that gateways lead to; then the other far bodies.
Addresses count words here.

Invariant: every window has its final extent and its route before the first body is placed, and bodies are
only added at the end. So each jump is encoded once, with both of its addresses known.
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from hotswap.errors import Refused
from hotswap.isa.hardware import S_CODE_END, S_NOP
from hotswap.rewriter.analysis.control.transfers import Transfer
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.analysis.sgpr_liveness import lowest
from hotswap.rewriter.arrays import Flags, Indices, Words, indices, offsets, ranges
from hotswap.rewriter.editing.draft import Draft
from hotswap.rewriter.placement import jumps
from hotswap.rewriter.placement.jumps import Jump
from hotswap.rewriter.placement.trampolines.gateways import (
    RETURN_WORDS,
    Group,
    find_hosts,
    form_groups,
    form_pages,
    seat_offset,
)
from hotswap.rewriter.placement.trampolines.windows import Window, Windows

POOL_BOUND = 16  # times the draft: more than bodies, jumps and slots can come to
FIXED = "the instruction depends on its own address, so a trampoline cannot move it"
NO_PAIR = "the site is beyond the reach of s_branch, and no SGPR pair is free around it for a far jump"
NO_HOST = (
    "the site is too small for a far jump, and no code within reach can move out to make room for a gateway"
)


class Route(NamedTuple):
    name: str
    jumps: int  # taken each time that the site runs
    instructions: int


NEAR, FAR, GATEWAY = Route("near", 2, 2), Route("far", 2, 6), Route("gateway", 4, 7)


class Trampoline(NamedTuple):
    first: int  # the instructions that it stands for
    end: int
    route: Route
    body: int
    length: int  # of the body, with its jump back
    scratch: int  # the set of SGPRs that its jumps use


class Located(NamedTuple):
    """A window that has its final extent."""

    window: Window
    position: int  # in the text
    address: int
    resume: int  # the address at which its body goes on
    length: int  # of its body, without the jump back


class Spans(NamedTuple):
    """What decides whether `s_branch` reaches. A row for each window, with the fields of `Located`."""

    addresses: Indices
    resumes: Indices
    lengths: Indices


def _write(words: Words, pieces: list[Jump]) -> None:
    places = ranges(indices([jump.at for jump in pieces]), indices([len(jump.words) for jump in pieces]))
    words[places] = [word for jump in pieces for word in jump.words]


class Pool:
    """Plans and builds the trampolines for `sites`, with bodies from the address `start` on."""

    def __init__(self, program: Program, draft: Draft, sites: Indices, start: int, is_inline: Flags) -> None:
        self._program, self._draft, self._sites, self.start = program, draft, sites, start
        is_jump = ~program.flow.falls[sites] & (program.flow.kinds[sites] != Transfer.CALL)
        is_fixed = (program.flow.kinds[sites] != Transfer.NONE) & ~is_jump
        self._refuse([Window(index, index + 1) for index in sites[is_fixed].tolist()], FIXED)
        self._windows = Windows(program, draft, sites, is_inline)
        self._is_wide = 4 * (start + POOL_BOUND * len(draft.words)) >= 1 << 31
        self._jump_words = jumps.WIDE_FAR_WORDS if self._is_wide else jumps.FAR_WORDS
        self.trampolines: list[Trampoline] = []
        self._cursor = start
        self._text_jumps: list[Jump] = []
        self._pool_jumps: list[Jump] = []
        self._placed: list[Window] = []

        near, far = self._choose_near()
        small = [window for window in far if self._windows.size(window) < self._jump_words]
        groups = form_groups(program, self._windows, small)
        find_hosts(program, self._windows, groups, far, self._jump_words)
        self._refuse([window for group in groups if not group.host for window in group.windows], NO_HOST)
        self._place_near(near)
        for page in form_pages(groups):
            self._place_page(page)
        self._place_far([window for window in far if self._windows.size(window) >= self._jump_words])

    def __len__(self) -> int:
        return self._cursor - self.start

    def build(self, text: Words) -> Words:
        """Write the jumps into `text`, and return the pool."""
        measures = self._windows.measure(self._placed)
        pool = np.full(len(self), S_CODE_END, np.uint32)
        bodies = indices([trampoline.body for trampoline in self.trampolines]) - self.start
        drafted = self._draft.words[ranges(measures.body_positions, measures.body_lengths)]
        pool[ranges(bodies, measures.body_lengths)] = drafted
        text[ranges(measures.positions, measures.sizes)] = S_NOP
        _write(text, self._text_jumps)
        _write(pool, self._pool_jumps)
        return pool

    def _choose_near(self) -> tuple[list[Window], list[Window]]:
        """The near windows and the far ones.

        A far window must be widened to free pairs, and one that has none must be near, which may push others
        out of reach. Each round widens windows that no earlier one did, so the rounds end.
        """
        windows = self._windows.all.copy()
        must_be_near = np.zeros(len(windows), np.bool_)
        is_widened = np.zeros(len(windows), np.bool_)

        def chosen(flags: Flags) -> list[Window]:
            return [windows[row] for row in np.flatnonzero(flags).tolist()]

        while True:
            spans = self._spans(windows)
            is_stuck = must_be_near.copy()
            is_stuck[must_be_near] = ~self._are_in_reach(spans, must_be_near)
            self._refuse(chosen(is_stuck), NO_PAIR)
            is_near = self._most_near(spans, must_be_near)
            is_fresh = ~is_near & ~is_widened
            if not is_fresh.any():
                return chosen(is_near), chosen(~is_near)
            fresh = chosen(is_fresh)
            self._windows.find_families(fresh)
            has_pairs = [self._windows.widen(window, self._jump_words, or_less=True) for window in fresh]
            must_be_near[is_fresh] = np.logical_not(has_pairs)
            is_widened |= is_fresh

    def _most_near(self, spans: Spans, must_be_near: Flags) -> Flags:
        """Those that must be near, and as many of the last ones as can join them."""
        rows = np.arange(len(must_be_near))

        def all_fit(first: int) -> bool:
            return bool(self._are_in_reach(spans, must_be_near | (rows >= first)).all())

        return must_be_near | (rows >= bisect_left(range(len(rows)), True, key=all_fit))

    def _are_in_reach(self, spans: Spans, is_near: Flags) -> Flags:
        """For each near window, whether both of its branches reach when the near bodies open the pool."""
        bounds = self.start + offsets(spans.lengths[is_near] + 1)
        there, back = bounds[:-1] - spans.addresses[is_near] - 1, spans.resumes[is_near] - bounds[1:]
        in_reach: Flags = (there < jumps.SHORT_REACH.stop) & (back >= jumps.SHORT_REACH.start)
        return in_reach

    def _place_near(self, windows: list[Window]) -> None:
        for site in self._locate(windows):
            body = self._cursor
            self._text_jumps.append(Jump(site.position, jumps.branch(site.address, body)))
            self._add_body(site, NEAR, jumps.branch(body + site.length, site.resume), scratch=0)

    def _place_far(self, windows: list[Window]) -> None:
        for site in self._locate(windows):
            pair = lowest(site.window.entry_pairs)
            there = jumps.far_jump(pair, site.address, self._cursor, is_wide=self._is_wide)
            self._text_jumps.append(Jump(site.position, there))
            self._add_far_body(site, FAR, pair)

    def _place_page(self, page: list[Group]) -> None:
        table = self._cursor
        self._cursor += max(group.slots(group.shift)[-1] for group in page) + 1
        for group in page:
            assert group.host is not None
            host, *sites = self._locate([group.host, *group.windows])
            pair, seat = lowest(group.pairs), seat_offset(group.seat, self._jump_words)
            # A call leaves the address after it in the pair, and the gateway adds this to reach the slot.
            distance = table + group.shift - (sites[0].address + 1)
            gateway = jumps.add_and_jump(pair, distance, is_wide=self._is_wide)
            self._text_jumps.append(Jump(host.position + seat, gateway))
            for site in sites:
                slot = site.address + 1 + distance
                call = jumps.call(pair, site.address, host.address + seat)
                self._text_jumps.append(Jump(site.position, call))
                self._pool_jumps.append(Jump(slot - self.start, jumps.branch(slot, self._cursor)))
                self._add_far_body(site, GATEWAY, pair)

    def _add_far_body(self, site: Located, route: Route, entry_pair: int) -> None:
        exit_pair = lowest(site.window.exit_pairs)
        back = jumps.far_jump(exit_pair, self._cursor + site.length, site.resume, is_wide=True)
        assert len(back) == RETURN_WORDS
        self._add_body(site, route, back, scratch=jumps.pair_mask(entry_pair) | jumps.pair_mask(exit_pair))

    def _add_body(self, site: Located, route: Route, back: list[int], scratch: int) -> None:
        window, length = site.window, site.length + len(back)
        self._placed.append(window)
        self._pool_jumps.append(Jump(self._cursor + site.length - self.start, back))
        self.trampolines.append(Trampoline(window.first, window.end, route, self._cursor, length, scratch))
        self._cursor += length

    def _spans(self, windows: list[Window]) -> Spans:
        measures = self._windows.measure(windows)
        resumes = self._address(self._windows.resumes(windows))
        return Spans(self._address(measures.positions), resumes, measures.body_lengths)

    def _locate(self, windows: list[Window]) -> list[Located]:
        positions = self._program.code.starts[indices([window.first for window in windows])]
        columns = (column.tolist() for column in (positions, *self._spans(windows)))
        return list(map(Located._make, zip(windows, *columns, strict=True)))

    def _address(self, positions: Indices) -> Indices:
        return self._program.text.addresses(positions) // 4

    def _refuse(self, windows: list[Window], reason: str) -> None:
        if windows:
            firsts = self._sites[np.searchsorted(self._sites, sorted(window.first for window in windows))]
            raise Refused(self._program.flow.refusal(index, reason, "placement") for index in firsts.tolist())
