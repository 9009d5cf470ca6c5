"""Gets far sites out that are too small to hold a far jump.

Such a site becomes `s_call_i64`, which takes one word and leaves the site's address in a free pair. It calls
a *gateway* nearby, which adds a constant and jumps. That lands each site of the gateway's group on a *slot*,
an `s_branch` to its body, in a table that mirrors the sites' positions. A gateway lives in the dead tail of
another window, its *host*, so nothing depends on padding.
"""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field

from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.placement.trampolines.windows import WIDEST_SEARCH, Window, Windows

# In words. A table and the bodies beside it must all lie within the reach of a slot.
GROUP_SPAN = 6_000
PAGE_BODIES = 20_000
PAGE_SHIFTS = 4_000
HOST_DISTANCE = 0x7FFF - 16 * WIDEST_SEARCH  # leaves room for a host to widen, and for its gateways
HOST_GATEWAYS = 32
RETURN_WORDS = 5


@dataclass
class Group:
    """Sites that share a gateway."""

    pairs: int
    windows: list[Window] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    body_words: int = 0
    host: Window | None = None
    seat: int = 0  # among the gateways of that host
    shift: int = 0  # of its first slot, in its page's table

    def slots(self, shift: int) -> list[int]:
        return [position - self.positions[0] + shift for position in self.positions]


def form_groups(program: Program, windows: Windows, small: list[Window]) -> list[Group]:
    groups: list[Group] = []
    recent: list[Group] = []
    positions, _, _, lengths = windows.measure(small)
    sections = program.text.section_starts.searchsorted(positions, "right").tolist()
    for row, (window, position, length) in enumerate(
        zip(small, positions.tolist(), lengths.tolist(), strict=True)
    ):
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
        return jump + (jump - 1) * (seats[id(host)] + 1)

    def position(window: Window) -> int:
        return int(starts[window.first])

    for group in groups:
        section = int(text.section_starts.searchsorted(group.positions[0], "right")) - 1
        low = int(text.section_starts[section])
        high = low + int(text.section_lengths[section])
        reach = range(
            max(low, group.positions[-1] - HOST_DISTANCE), min(high, group.positions[0] + HOST_DISTANCE)
        )
        near = hosts[
            bisect_left(hosts, reach.start, key=position) : bisect_left(hosts, reach.stop, key=position)
        ]
        near = [host for host in near if seats[id(host)] < HOST_GATEWAYS]
        roomy = (host for host in near if windows.size(host) >= room_for_another(host))
        # Widening moves the start of a window, and with it any gateway that is already there.
        widened = (
            h for h in near if not seats[id(h)] and windows.widen(h, room_for_another(h), or_less=False)
        )
        group.host = next(roomy, None) or next(widened, None)
        if group.host is None and (host := windows.open_new(reach, 2 * jump - 1)):
            hosts.insert(bisect_left(hosts, position(host), key=position), host)
            far.append(host)
            group.host = host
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
