"""Gets far sites out that are too small to hold a far jump.

Such a site becomes `s_call_i64`, which takes one word and leaves the site's address in a free pair. It calls
a *gateway* nearby, which adds a constant and jumps. That lands each site of the gateway's group on a *slot*,
an `s_branch` to its body, in a table that mirrors the sites' positions. A gateway lives in the dead tail of
another window, its *host*, so nothing depends on padding. Failing that, it takes spare words.

Invariant: the sites of a group share a section and a free pair, and each reaches the gateway. No two slots of
a page coincide, and each reaches its body.
"""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field

from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.placement import jumps
from hotswap.rewriter.placement.trampolines.windows import WIDEST_SEARCH, Window, Windows

# In words. A table and the bodies beside it must all lie within the reach of a slot.
GROUP_SPAN = 6_000
PAGE_BODIES = 20_000
PAGE_SHIFTS = 4_000
HOST_DISTANCE = 0x7FFF - 16 * WIDEST_SEARCH  # leaves room for a host to widen, and for its gateways
HOST_GATEWAYS = 32
RETURN_WORDS = jumps.WIDE_FAR_WORDS


def seat_offset(seat: int, jump: int) -> int:
    """Of a gateway in its host, whose own far jump takes `jump` words. A gateway has no `s_get_pc_i64`."""
    return jump + (jump - 1) * seat


@dataclass
class Group:
    """Sites that share a gateway."""

    pairs: int
    windows: list[Window] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    body_words: int = 0
    host: Window | None = None
    seat: int = 0  # among the gateways of that host
    spare_seat: int | None = None  # the address of its gateway, if it has no host
    shift: int = 0  # of its first slot, in its page's table

    def slots(self, shift: int) -> list[int]:
        return [position - self.positions[0] + shift for position in self.positions]


def form_groups(program: Program, windows: Windows, small: list[Window]) -> list[Group]:
    groups: list[Group] = []
    recent: list[Group] = []
    measures = windows.measure(small)
    positions, lengths = measures.positions.tolist(), measures.body_lengths.tolist()
    sections = program.text.section_starts.searchsorted(measures.positions, "right").tolist()
    for row, (window, position, length) in enumerate(zip(small, positions, lengths, strict=True)):
        if row and sections[row] != sections[row - 1]:
            recent = []
        recent = [group for group in recent if position - group.positions[0] < GROUP_SPAN]
        words = length + RETURN_WORDS
        fitting = (g for g in recent if g.pairs & window.entry_pairs and g.body_words + words <= PAGE_BODIES)
        if (group := next(fitting, None)) is None:
            group = Group(window.entry_pairs)
            groups.append(group)
            recent.append(group)
        group.pairs &= window.entry_pairs
        group.windows.append(window)
        group.positions.append(position)
        group.body_words += words
    return groups


def find_hosts(program: Program, windows: Windows, groups: list[Group], far: list[Window], jump: int) -> None:
    """Give each group a host among the `far` windows, whose own jump takes `jump` words, or add one."""
    text, starts = program.text, program.code.starts
    hosts = [window for window in far if windows.size(window) >= jump]
    seats: Counter[int] = Counter()

    def room_for_another(host: Window) -> int:
        return seat_offset(seats[id(host)] + 1, jump)

    def position(window: Window) -> int:
        return int(starts[window.first])

    def choose_host(reach: range) -> Window | None:
        first, end = (bisect_left(hosts, bound, key=position) for bound in (reach.start, reach.stop))
        near = [host for host in hosts[first:end] if seats[id(host)] < HOST_GATEWAYS]
        for host in near:
            if windows.size(host) >= room_for_another(host):
                return host
        for host in near:
            # Widening moves the start of a window, and with it any gateway that is already there.
            if not seats[id(host)] and windows.widen(host, room_for_another(host), or_less=False):
                return host
        if new := windows.open_new(reach, seat_offset(1, jump)):
            hosts.insert(bisect_left(hosts, position(new), key=position), new)
            far.append(new)
        return new

    for group in groups:
        section = int(text.section_starts.searchsorted(group.positions[0], "right")) - 1
        low = int(text.section_starts[section])
        high = low + int(text.section_lengths[section])
        group.host = choose_host(
            range(
                max(low, group.positions[-1] - HOST_DISTANCE), min(high, group.positions[0] + HOST_DISTANCE)
            )
        )
        group.seat = seats[id(group.host)]
        seats[id(group.host)] += 1


def form_pages(groups: list[Group]) -> list[list[Group]]:
    """Slots are sparse, so several groups share a table, each shifted until it fits."""
    pages: list[list[Group]] = []
    used: set[int] = set()
    body_words = 0
    for group in groups:
        shifts = (shift for shift in range(PAGE_SHIFTS) if used.isdisjoint(group.slots(shift)))
        shift = next(shifts, None) if pages and body_words + group.body_words <= PAGE_BODIES else None
        if shift is None:
            pages.append([])
            used, body_words, shift = set(), 0, 0
        group.shift = shift
        used.update(group.slots(shift))
        body_words += group.body_words
        pages[-1].append(group)
    return pages
