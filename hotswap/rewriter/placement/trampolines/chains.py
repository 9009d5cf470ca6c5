"""Gets far sites out with nothing but `s_branch`, which needs no register and no gateway.

A body goes into spare words within reach if there are any. Otherwise it goes to the pool, and each of its two
branches hops there through *islands*, which take a spare word each. Where no word is spare, plain code is
moved out to make some. That *host* takes a far jump if it has free pairs, and otherwise needs a chain too.
Addresses count words here.

Invariant: a stop is within `REACH` of the one before, so a branch covers it in either direction. Every host
uses up code, so routing ends.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from hotswap.rewriter.placement import jumps
from hotswap.rewriter.placement.jumps import Jump
from hotswap.rewriter.placement.trampolines.spare import Spare
from hotswap.rewriter.placement.trampolines.windows import Located, Window, Windows

REACH = jumps.SHORT_REACH.stop - 1
EASY_REACH = REACH - 1024  # leaves room for other chains' islands in the pool
SMALLEST_HOST, LARGEST_HOST = 64, 4096
LONGEST_BODY = 4096  # about: the branch back must pass over it
MOST_CHAINS = 12_000  # to the pool, where two islands for each and a body must lie within one hop
ZONE = 8192  # the words that are searched at once for a host with free pairs


@dataclass
class Chain:
    site: Located
    cause: Window  # the window of sites on whose account it exists
    # The stops of the way out and of the way back. Both lists lead from the code towards the body.
    there: list[int]
    back: list[int]
    body: int = -1

    @property
    def hops(self) -> int:
        return len(self.there) + len(self.back)

    @property
    def lowest_stop(self) -> int:
        return min(self.there[-1], self.back[-1])

    def branches(self) -> list[Jump]:
        ways = [*self.there, self.body], [self.body + self.site.length, *reversed(self.back)]
        return [Jump(at, jumps.branch(at, to)) for way in ways for at, to in pairwise(way)]


class Chains:
    """Routes the windows `stuck`. What goes to the pool lies from `start` to `end`."""

    def __init__(
        self,
        windows: Windows,
        spare: Spare,
        locate: Callable[[list[Window]], list[Located]],
        stuck: list[Window],
        start: int,
        jump_words: int,
    ) -> None:
        self._windows, self._spare, self._locate, self._jump_words = windows, spare, locate, jump_words
        self._start = self.end = start
        self.all: list[Chain] = []
        self.far_hosts: list[Window] = []
        self.failed: list[Window] = []
        self._barren_zones: set[int] = set()
        for site in locate(stuck):
            self._add(site, site.window)
        self._body_words = sum(chain.site.length + 1 for chain in self.all)
        pooled: list[Chain] = []
        for chain in self.all:  # which grows by the hosts
            if self._house_nearby(chain):
                if not self._extend(chain, chain.back, chain.body + chain.site.length, REACH):
                    self.failed.append(chain.cause)
            elif len(pooled) < MOST_CHAINS and self._lead_to_pool(chain):
                pooled.append(chain)
            else:
                self.failed.append(chain.cause)
        self._house_in_pool(pooled)

    def _add(self, site: Located, cause: Window) -> None:
        self.all.append(Chain(site, cause, [site.address], [site.resume]))
        if not self._windows.is_opaque(site.window):
            self._spare.add(range(site.address + 1, site.address + self._windows.size(site.window)))

    def _house_nearby(self, chain: Chain) -> bool:
        site, words = chain.site, chain.site.length + 1
        # A host is there to make spare words, so it must not use them up.
        if site.window is not chain.cause or self._start - site.address <= EASY_REACH:
            return False
        reach = range(site.address - REACH + self._windows.size(site.window), site.address + REACH)
        zones = iter(range(-(-reach.start // ZONE), reach.stop // ZONE))
        while (body := self._spare.take(reach, words, highest=False)) is None:
            if (zone := next(zones, None)) is None:
                return False
            if zone not in self._barren_zones:
                wanted = max(words, min(self._body_words, LARGEST_HOST))
                if not self._move_out(range(zone * ZONE, (zone + 1) * ZONE), words, wanted, None):
                    self._barren_zones.add(zone)
        chain.body = body
        return True

    def _lead_to_pool(self, chain: Chain) -> bool:
        for stops in (chain.there, chain.back):
            self._extend(chain, stops, self._start, EASY_REACH)
        return self._start - chain.lowest_stop <= REACH

    def _extend(self, chain: Chain, stops: list[int], goal: int, distance: int) -> bool:
        """Add islands until the last stop is within `distance` of the goal."""
        while abs(goal - stops[-1]) > distance:
            if (island := self._island(stops[-1], goal > stops[-1], chain.cause)) is None:
                return False
            stops.append(island)
        return True

    def _island(self, stop: int, is_forward: bool, cause: Window) -> int | None:
        """A long hop if one can be had, and otherwise any."""
        for shortest in (REACH // 2, 1):
            low, high = (stop + shortest, stop + REACH) if is_forward else (stop - REACH, stop - shortest)
            reach, wanted = range(low, high + 1), min(2 * len(self.all), LARGEST_HOST)
            island = self._spare.take(reach, 1, highest=is_forward)
            # A host with a chain of its own takes two islands at each hop, so it must give more.
            if island is None and self._move_out(reach, 3, wanted, cause):
                island = self._spare.take(reach, 1, highest=is_forward)
            if island is not None:
                return island
        return None

    def _move_out(self, addresses: range, least: int, wanted: int, cause: Window | None) -> bool:
        """Make at least so many words spare. With no `cause`, only a host that needs no chain will do."""
        for positions in self._spare.positions(addresses):
            run = self._windows.longest_run(positions, max(wanted + self._jump_words, SMALLEST_HOST))
            if run is None or self._windows.size(run) <= least:
                continue
            if host := self._windows.claim_between_pairs(run, least + self._jump_words):
                address = self._locate([host])[0].address
                self.far_hosts.append(host)
                self._spare.add(range(address + self._jump_words, address + self._windows.size(host)))
                return True
            if cause:
                self._add(self._locate([self._windows.claim(run)])[0], cause)
                return True
        return False

    def _house_in_pool(self, chains: list[Chain]) -> None:
        """Before a body would put the pool's end out of some chain's reach, all get a further island."""
        chains.sort(key=lambda chain: -chain.lowest_stop)
        while chains:
            if self.end + chains[-1].site.length - chains[-1].lowest_stop > EASY_REACH:
                ways = [stops for chain in chains for stops in (chain.there, chain.back)]
                for stops in sorted(ways, key=lambda stops: stops[-1]):
                    stops.append(self.end)
                    self.end += 1
                chains.sort(key=lambda chain: -chain.lowest_stop)
            chain = chains.pop()
            chain.body = self.end
            self.end += chain.site.length + 1
            ways = [[*chain.there, chain.body], [*chain.back, self.end - 1]]
            if any(after - before > REACH for stops in ways for before, after in pairwise(stops)):
                self.failed.append(chain.cause)
