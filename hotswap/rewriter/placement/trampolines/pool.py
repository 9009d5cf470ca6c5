"""Trampoline placement: a site that grows jumps to a body in an appended pool, which jumps back.

Nothing moves, so it works on any code. The pool holds the near bodies first, since only its start is within
reach of `s_branch`; then the pages of slots and bodies that gateways lead to; then the other far bodies.
Addresses count words here.
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from hotswap.errors import Refused
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.analysis.sgpr_liveness import lowest
from hotswap.rewriter.analysis.text import S_CODE_END, S_NOP
from hotswap.rewriter.analysis.transfers import Transfer
from hotswap.rewriter.arrays import Flags, Indices, Words, indices, offsets, ranges
from hotswap.rewriter.editing.draft import Draft
from hotswap.rewriter.placement import jumps
from hotswap.rewriter.placement.trampolines.gateways import (
    RETURN_WORDS,
    Group,
    find_hosts,
    form_groups,
    form_pages,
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


class Pool:
    """Plans and builds the trampolines for `sites`, with bodies from the address `start` on."""

    def __init__(self, program: Program, draft: Draft, sites: Indices, start: int, is_inline: Flags) -> None:
        self._program, self._draft, self._sites, self.start = program, draft, sites, start
        is_jump = ~program.flow.falls[sites] & (program.flow.kinds[sites] != Transfer.CALL)
        is_fixed = (program.flow.kinds[sites] != Transfer.NONE) & ~is_jump
        self._refuse([Window(index, index + 1) for index in sites[is_fixed].tolist()], FIXED)
        self._windows = Windows(program, draft, sites, is_inline)
        self._is_wide = 4 * (start + POOL_BOUND * len(draft.words)) >= 1 << 31
        self._jump_words = 5 if self._is_wide else 4
        self.trampolines: list[Trampoline] = []
        self._cursor = start
        self._text_jumps: list[tuple[int, list[int]]] = []
        self._pool_jumps: list[tuple[int, list[int]]] = []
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
        positions, sizes, drafted, lengths = self._windows.measure(self._placed)
        pool = np.full(len(self), S_CODE_END, np.uint32)
        bodies = indices([trampoline.body for trampoline in self.trampolines]) - self.start
        pool[ranges(bodies, lengths)] = self._draft.words[ranges(drafted, lengths)]
        text[ranges(positions, sizes)] = S_NOP
        for words, pieces, origin in ((text, self._text_jumps, 0), (pool, self._pool_jumps, self.start)):
            places = ranges(
                indices([at - origin for at, _ in pieces]), indices([len(jump) for _, jump in pieces])
            )
            words[places] = [word for _, jump in pieces for word in jump]
        return pool

    def _choose_near(self) -> tuple[list[Window], list[Window]]:
        """The windows with no free pair must be near; as many of the last ones as possible join them."""
        windows = self._windows.all.copy()
        must_be_near = np.zeros(len(windows), np.bool_)
        is_prepared = np.zeros(len(windows), np.bool_)
        rows = np.arange(len(windows))
        while True:
            positions, _, _, lengths = self._windows.measure(windows)
            spans = np.stack(
                [self._address(positions), self._address(self._windows.resumes(windows)), lengths]
            )
            is_stuck = ~self._are_in_reach(*spans[:, must_be_near])
            self._refuse([windows[row] for row in rows[must_be_near][is_stuck]], NO_PAIR)

            def all_fit(first: int, spans: Indices = spans) -> bool:
                return bool(self._are_in_reach(*spans[:, must_be_near | (rows >= first)]).all())

            is_near = must_be_near | (rows >= bisect_left(range(len(windows)), True, key=all_fit))
            fresh = rows[~is_near & ~is_prepared].tolist()
            if not fresh:
                return [windows[row] for row in rows[is_near]], [windows[row] for row in rows[~is_near]]
            self._windows.find_families([windows[row] for row in fresh])
            is_prepared[fresh] = True
            must_be_near[fresh] = [
                not self._windows.widen(windows[row], self._jump_words, or_less=True) for row in fresh
            ]

    def _are_in_reach(self, addresses: Indices, resumes: Indices, lengths: Indices) -> Flags:
        bounds = self.start + offsets(lengths + 1)
        there, back = bounds[:-1] - addresses - 1, resumes - bounds[1:]
        in_reach: Flags = (there < jumps.SHORT_REACH.stop) & (back >= jumps.SHORT_REACH.start)
        return in_reach

    def _place_near(self, windows: list[Window]) -> None:
        for window, position, address, resume, length in self._rows(windows):
            body = self._cursor
            self._text_jumps.append((position, jumps.branch(address, body)))
            self._add_body(window, NEAR, length, jumps.branch(body + length, resume), 0)

    def _place_far(self, windows: list[Window]) -> None:
        for window, position, address, resume, length in self._rows(windows):
            pair = lowest(window.entry_pairs)
            self._text_jumps.append(
                (position, jumps.far_jump(pair, address, self._cursor, is_wide=self._is_wide))
            )
            self._add_far_body(window, FAR, length, resume, pair)

    def _place_page(self, page: list[Group]) -> None:
        table = self._cursor
        self._cursor += max(group.slots(group.shift)[-1] for group in page) + 1
        for group in page:
            assert group.host is not None
            pair, rows = lowest(group.pairs), self._rows(group.windows)
            _, host_position, host_address, _, _ = self._rows([group.host])[0]
            seat = self._jump_words + (self._jump_words - 1) * group.seat
            distance = table + group.shift - (rows[0][2] + 1)
            self._text_jumps.append(
                (host_position + seat, jumps.add_and_jump(pair, distance, is_wide=self._is_wide))
            )
            for window, position, address, resume, length in rows:
                slot = address + 1 + distance
                self._text_jumps.append((position, jumps.call(pair, address, host_address + seat)))
                self._pool_jumps.append((slot, jumps.branch(slot, self._cursor)))
                self._add_far_body(window, GATEWAY, length, resume, pair)

    def _add_far_body(self, window: Window, route: Route, length: int, resume: int, entry_pair: int) -> None:
        pair = lowest(window.exit_pairs)
        back = jumps.far_jump(pair, self._cursor + length, resume, is_wide=True)
        assert len(back) == RETURN_WORDS
        self._add_body(window, route, length, back, 3 << pair | 3 << entry_pair)

    def _add_body(self, window: Window, route: Route, length: int, back: list[int], scratch: int) -> None:
        self._placed.append(window)
        self._pool_jumps.append((self._cursor + length, back))
        self.trampolines.append(
            Trampoline(window.first, window.end, route, self._cursor, length + len(back), scratch)
        )
        self._cursor += length + len(back)

    def _rows(self, windows: list[Window]) -> list[tuple[Window, int, int, int, int]]:
        """Each window with its position, its address, where it resumes and the length of its body."""
        positions, _, _, lengths = self._windows.measure(windows)
        resumes = self._address(self._windows.resumes(windows))
        columns = (column.tolist() for column in (positions, self._address(positions), resumes, lengths))
        return list(zip(windows, *columns, strict=True))

    def _address(self, positions: Indices) -> Indices:
        return self._program.text.addresses(positions) // 4

    def _refuse(self, windows: list[Window], reason: str) -> None:
        if windows:
            firsts = self._sites[np.searchsorted(self._sites, sorted(window.first for window in windows))]
            raise Refused(self._program.flow.refusal(index, reason, "placement") for index in firsts.tolist())
