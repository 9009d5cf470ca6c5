"""Trampoline placement: a site that grows jumps to a body in an appended pool, which jumps back.

Nothing moves, so it works on any code. The pool holds the near bodies first, since only its start is within
reach of `s_branch`; then the pages of slots and bodies that gateways lead to; then the other far bodies.
If that leaves a site with no route, chains open the pool in place of the near bodies. Stubs come last.
Addresses count words here.

Invariant: every window has its final extent and its route before the first body is placed, and bodies are
only added at the end. So each jump is encoded once, with both of its addresses known.
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from hotswap.errors import Refused
from hotswap.isa.hardware import S_CODE_END, S_NOP
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.analysis.sgpr_liveness import lowest
from hotswap.rewriter.arrays import Flags, Indices, Words, find, indices, offsets, ranges
from hotswap.rewriter.editing.edits import Edits
from hotswap.rewriter.placement import jumps
from hotswap.rewriter.placement.inline.arrangement import KERNEL_ALIGNMENT
from hotswap.rewriter.placement.jumps import Jump
from hotswap.rewriter.placement.trampolines.chains import LONGEST_BODY, REACH, Chains
from hotswap.rewriter.placement.trampolines.gateways import (
    RETURN_WORDS,
    Group,
    find_hosts,
    form_groups,
    form_pages,
    seat_offset,
)
from hotswap.rewriter.placement.trampolines.spare import Spare
from hotswap.rewriter.placement.trampolines.stubs import is_fixed, stubbed_entries
from hotswap.rewriter.placement.trampolines.windows import Located, Window, Windows

POOL_BOUND = 16  # times the draft: more than bodies, jumps and slots can come to
FIXED = "the instruction depends on its own address, so a trampoline cannot move it"
NO_PAIR = "the entry is beyond the reach of s_branch, and no SGPR pair is free there for a far jump"
NO_ROUTE = (
    "the site is beyond the reach of s_branch, it lacks a free SGPR pair or the room for a far jump, "
    "and too little code on the way can move out to make room for a chain of branches"
)
PROLOGUE_PAIRS = 1 << 0 | 1 << 64  # a prologue's prefetch may replay, and read one of these again


class Route(NamedTuple):
    name: str
    jumps: int  # taken each time that the site runs
    instructions: int


NEAR, FAR, GATEWAY = Route("near", 2, 2), Route("far", 2, 6), Route("gateway", 4, 7)
NEAR_STUB, FAR_STUB = Route("stub", 1, 1), Route("stub", 1, 3)


class Trampoline(NamedTuple):
    first: int  # the instructions that it stands for
    end: int
    route: Route
    body: int
    length: int  # of the body, with its jump back
    scratch: int  # the set of SGPRs that its jumps use


class Spans(NamedTuple):
    """What decides whether `s_branch` reaches. A row for each window, with the fields of `Located`."""

    addresses: Indices
    resumes: Indices
    lengths: Indices


class Built(NamedTuple):
    front: Words  # what goes directly before the first code section
    pool: Words


class Pool:
    """Plans and builds the trampolines for `sites`, with bodies from the address `start` on."""

    def __init__(self, program: Program, edits: Edits, sites: Indices, start: int, is_inline: Flags) -> None:
        draft = edits.draft
        self._program, self._draft, self._sites, self.start = program, draft, sites, start
        stubbed = stubbed_entries(program, edits, sites)
        moved = sites[find(stubbed, sites) < 0]
        self._refuse([Window(index, index + 1) for index in moved[is_fixed(program, moved)].tolist()], FIXED)
        self._is_wide = 4 * (start + POOL_BOUND * len(draft.words)) >= 1 << 31
        self._jump_words = jumps.WIDE_FAR_WORDS if self._is_wide else jumps.FAR_WORDS
        self.trampolines: list[Trampoline] = []
        self.stubs: dict[int, int] = {}  # the address of each, by the instruction that it leads to
        self._cursor = start
        self._jumps: list[Jump] = []  # by address
        self._placed: list[Window] = []
        self._bodies: list[int] = []  # the address for each of those

        self._windows = Windows(program, draft, moved, is_inline)
        if len(moved) and not self._place_with_near_bodies():
            self._windows = Windows(program, draft, moved, is_inline, LONGEST_BODY)
            self._place_with_chains(Spare(program, is_inline))
        for entry in stubbed.tolist():
            self._place_stub(entry)

    @property
    def size(self) -> int:
        return self._cursor - self.start

    def build(self, text: Words) -> Built:
        """Write what lies among the code into `text`, and return the rest."""
        measures = self._windows.measure(self._placed)
        text[ranges(measures.positions, measures.sizes)] = S_NOP
        starts = indices([*self._bodies, *(jump.at for jump in self._jumps)])
        lengths = np.append(measures.body_lengths, indices([len(jump.words) for jump in self._jumps]))
        addresses = ranges(starts, lengths)
        drafted = self._draft.words[ranges(measures.body_positions, measures.body_lengths)]
        words = np.append(drafted, np.array([word for jump in self._jumps for word in jump.words], np.uint32))

        first = int(self._program.text.section_addresses[0]) // 4
        in_front, in_pool = addresses < first, addresses >= self.start
        in_text = ~in_front & ~in_pool
        front = np.full(first - int(addresses.min(initial=first)), S_CODE_END, np.uint32)
        front[addresses[in_front] - first] = words[in_front]
        text[self._program.text.positions(4 * addresses[in_text])] = words[in_text]
        pool = np.full(self.size, S_CODE_END, np.uint32)
        pool[addresses[in_pool] - self.start] = words[in_pool]
        return Built(front, pool)

    def _place_with_near_bodies(self) -> bool:
        """Places nothing unless every window has a route."""
        if (chosen := self._choose_near()) is None:
            return False
        near, far = chosen
        groups = self._form_groups(far)
        if not all(group.host for group in groups):
            return False
        self._place_near(near)
        self._place_beyond_reach(groups, far)
        return True

    def _place_with_chains(self, spare: Spare) -> None:
        far: list[Window] = []
        stuck: list[Window] = []
        self._windows.find_families(self._windows.all)
        for window in self._windows.all:
            (far if self._windows.widen(window, self._jump_words, or_less=True) else stuck).append(window)
        groups = []
        for group in self._form_groups(far):
            if not group.host:
                first, last = self._address(indices([group.positions[0], group.positions[-1]])).tolist()
                reach = range(last - REACH, first + REACH)
                group.spare_seat = spare.take(reach, self._jump_words - 1, highest=True)
            if group.host or group.spare_seat is not None:
                groups.append(group)
            else:
                stuck += group.windows
        stuck.sort(key=lambda window: window.first)

        chains = Chains(self._windows, spare, self._locate, stuck, self.start, self._jump_words)
        self._refuse(chains.failed, NO_ROUTE)
        for chain in chains.all:
            route = NEAR if chain.hops == NEAR.jumps else Route("chain", chain.hops, chain.hops)
            self._jumps += chain.branches()
            self._record(chain.site.window, route, chain.body, chain.site.length + 1, scratch=0)
        self._cursor = chains.end
        self._place_beyond_reach(groups, far + chains.far_hosts)

    def _form_groups(self, far: list[Window]) -> list[Group]:
        """Of those that are too small for a far jump. Any new hosts are added to `far`."""
        small = [window for window in far if self._windows.size(window) < self._jump_words]
        groups = form_groups(self._program, self._windows, small)
        find_hosts(self._program, self._windows, groups, far, self._jump_words)
        return groups

    def _place_beyond_reach(self, groups: list[Group], far: list[Window]) -> None:
        for page in form_pages(groups):
            self._place_page(page)
        self._place_far([window for window in far if self._windows.size(window) >= self._jump_words])

    def _place_stub(self, entry: int) -> None:
        stub = self._cursor + -self._cursor % KERNEL_ALIGNMENT
        (site,) = self._locate([Window(entry, entry + 1)])
        code = self._program.code
        first, end = self._draft.position(code.starts[entry : entry + 2]).tolist()
        words: list[int] = self._draft.words[first : end - int(code.lengths[entry])].tolist()
        if jumps.reaches(stub + len(words), site.address):
            route, scratch = NEAR_STUB, 0
            words += jumps.branch(stub + len(words), site.address)
        else:
            self._windows.find_families([site.window])
            pairs = self._windows.pairs_before(site.window.family, entry) & ~PROLOGUE_PAIRS
            self._refuse([] if pairs else [site.window], NO_PAIR)
            route, scratch = FAR_STUB, jumps.pair_mask(lowest(pairs))
            words += jumps.far_jump(lowest(pairs), stub + len(words), site.address, is_wide=True)
        self._jumps.append(Jump(stub, words))
        self.trampolines.append(Trampoline(entry, entry + 1, route, stub, len(words), scratch))
        self.stubs[entry], self._cursor = stub, stub + len(words)

    def _choose_near(self) -> tuple[list[Window], list[Window]] | None:
        """The near windows and the far ones, unless one can be neither.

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
            if not self._are_in_reach(spans, must_be_near).all():
                return None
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
            self._jumps.append(Jump(site.address, jumps.branch(site.address, body)))
            self._add_body(site, NEAR, jumps.branch(body + site.length, site.resume), scratch=0)

    def _place_far(self, windows: list[Window]) -> None:
        for site in self._locate(windows):
            pair = lowest(site.window.entry_pairs)
            there = jumps.far_jump(pair, site.address, self._cursor, is_wide=self._is_wide)
            self._jumps.append(Jump(site.address, there))
            self._add_far_body(site, FAR, pair)

    def _place_page(self, page: list[Group]) -> None:
        table = self._cursor
        self._cursor += max(group.slots(group.shift)[-1] for group in page) + 1
        for group in page:
            sites, pair, seat = self._locate(group.windows), lowest(group.pairs), self._seat(group)
            # A call leaves the address after it in the pair, and the gateway adds this to reach the slot.
            distance = table + group.shift - (sites[0].address + 1)
            gateway = jumps.add_and_jump(pair, distance, is_wide=self._is_wide)
            self._jumps.append(Jump(seat, gateway))
            for site in sites:
                slot = site.address + 1 + distance
                call = jumps.call(pair, site.address, seat)
                self._jumps.append(Jump(site.address, call))
                self._jumps.append(Jump(slot, jumps.branch(slot, self._cursor)))
                self._add_far_body(site, GATEWAY, pair)

    def _seat(self, group: Group) -> int:
        if group.host:
            return self._locate([group.host])[0].address + seat_offset(group.seat, self._jump_words)
        assert group.spare_seat is not None
        return group.spare_seat

    def _add_far_body(self, site: Located, route: Route, entry_pair: int) -> None:
        exit_pair = lowest(site.window.exit_pairs)
        back = jumps.far_jump(exit_pair, self._cursor + site.length, site.resume, is_wide=True)
        assert len(back) == RETURN_WORDS
        self._add_body(site, route, back, scratch=jumps.pair_mask(entry_pair) | jumps.pair_mask(exit_pair))

    def _add_body(self, site: Located, route: Route, back: list[int], scratch: int) -> None:
        self._jumps.append(Jump(self._cursor + site.length, back))
        self._record(site.window, route, self._cursor, site.length + len(back), scratch)
        self._cursor += site.length + len(back)

    def _record(self, window: Window, route: Route, body: int, length: int, scratch: int) -> None:
        self._placed.append(window)
        self._bodies.append(body)
        self.trampolines.append(Trampoline(window.first, window.end, route, body, length, scratch))

    def _spans(self, windows: list[Window]) -> Spans:
        measures = self._windows.measure(windows)
        resumes = self._address(self._windows.resumes(windows))
        return Spans(self._address(measures.positions), resumes, measures.body_lengths)

    def _locate(self, windows: list[Window]) -> list[Located]:
        columns = (column.tolist() for column in self._spans(windows))
        return list(map(Located._make, zip(windows, *columns, strict=True)))

    def _address(self, positions: Indices) -> Indices:
        return self._program.text.addresses(positions) // 4

    def _refuse(self, windows: list[Window], reason: str) -> None:
        if windows:
            firsts = self._sites[np.searchsorted(self._sites, sorted({window.first for window in windows}))]
            raise Refused(self._program.flow.refusal(index, reason, "placement") for index in firsts.tolist())
