"""The same ways through a kernel and through its rewrite.

Kernels from one template have the same blocks and edges, and an inline rewrite seldom changes them. So
each distinct graph is searched once, and its ways are shifted to wherever else it lies.
"""

from typing import NamedTuple

import numpy as np

from hotswap.cycles.blocks import Blocks
from hotswap.cycles.loops import Nest, Turn, Walk, Way
from hotswap.errors import BadInput, printable


class Route(NamedTuple):
    header: int  # a block of the original
    is_loop: bool
    holds_matrix_loop: bool
    turns: list[Turn]
    before: Way
    after: Way


class _Searched(NamedTuple):
    entry: int
    conditions: list[int]
    routes: list[Route]  # as if the kernel were its own rewrite


class Routes:
    def __init__(self, old: Blocks, new: Blocks) -> None:
        self._old, self._new = old, new
        self._own_blocks = old.own_blocks()
        self._searched: dict[tuple[bytes, bytes], _Searched] = {}

    def of_kernel(self, row: int) -> list[Route]:
        """Round each loop, by address; with no loop, the longest way through."""
        old, new, own = self._old, self._new, self._own_blocks[row]
        entry, new_entry = old.entries[row], new.entries[row]
        found = self._search(entry, own)
        if own and np.array_equal(old.edges[own], new.edges[new_entry : new_entry + own.stop - own.start]):
            afters = [_shifted(route.before, new_entry - found.entry) for route in found.routes]
        else:
            walk = Walk(new, new_entry)
            if _conditions(walk) != found.conditions:
                name = printable(old.program.object.kernels.name(row))
                raise BadInput(f"{name} has other branches in the second object, which is no rewrite")
            afters = [walk.follow(route.turns, is_loop=route.is_loop) for route in found.routes]
        shift = entry - found.entry
        return [
            route._replace(header=route.header + shift, before=_shifted(route.before, shift), after=after)
            for route, after in zip(found.routes, afters, strict=True)
        ]

    def _search(self, entry: int, own: slice | None) -> _Searched:
        if own is None:
            return _search(self._old, entry)
        key = self._old.edges[own].tobytes(), self._old.work[own].tobytes()
        if key not in self._searched:
            self._searched[key] = _search(self._old, entry)
        return self._searched[key]


def _search(blocks: Blocks, entry: int) -> _Searched:
    walk = Walk(blocks, entry)
    nest = Nest(walk)
    routes = []
    for header, turns, holds_matrix_loop in sorted(nest.loops):
        way = walk.follow(turns, is_loop=True)
        routes.append(Route(header, True, holds_matrix_loop, turns, way, way))
    if not routes:
        turns = nest.longest_way()
        way = walk.follow(turns, is_loop=False)
        routes.append(Route(entry, False, False, turns, way, way))
    return _Searched(entry, _conditions(walk), routes)


def _conditions(walk: Walk) -> list[int]:
    return [walk.blocks.conditions[fork] for fork in walk.forks]


def _shifted(way: Way, shift: int) -> Way:
    return Way([block + shift for block in way.blocks], way.is_taken) if shift else way
