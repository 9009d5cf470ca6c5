"""Which VGPRs may yet be read, as one lane sees it.

An active lane is read and overwritten. An inactive one is never overwritten, and is read only by instructions
that look across lanes. A write of EXEC may turn either into the other. Each block is solved once, when the
first question reaches it.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from hotswap.isa import EXEC_LO
from hotswap.isa.dataflow import lane_crossers, only_enables_lanes
from hotswap.verifier.reading.control import Control
from hotswap.verifier.reading.modes import Settings


class Live(NamedTuple):
    active: int = 0
    inactive: int = 0


class Lanes:
    def __init__(self, control: Control, settings: Settings, unseen: Callable[[int], int]) -> None:
        """`unseen` gives the VGPRs that an instruction lets be read, besides those that it names."""
        self._control, self._settings, self._unseen = control, settings, unseen
        self._crosses = control.image.flags(lane_crossers())
        self._live: dict[int, Live] = {}  # before each instruction and hub

    def before(self, index: int) -> Live:
        if index not in self._live:
            self._solve(self._control.block_start(index))
        return self._live[index]

    def step(self, index: int, after: Live) -> Live:
        effects, unseen = self._settings.effects(index), self._unseen(index)
        active, inactive = after
        if effects.scalar_writes & EXEC_LO.mask:
            inactive |= active
            if not only_enables_lanes(self._control.image.instruction(index)):
                active = inactive
        active = active & ~(0 if unseen else effects.vector_kills) | effects.vector_reads | unseen
        return Live(active, inactive | unseen | (effects.vector_reads if self._crosses[index] else 0))

    def _solve(self, start: int) -> None:
        control, live = self._control, self._live
        sources, found = defaultdict(list), [start]
        live[start] = Live()
        for node in found:
            for successor in control.successors(node):
                sources[successor].append(node)
                if successor not in live:
                    live[successor] = Live()
                    found.append(successor)
        # In sweeps from the end, so that a block is walked again only for each loop around it.
        pending = set(found)
        while pending:
            for node in sorted(found, reverse=True):
                if node in pending:
                    pending.remove(node)
                    if self._walk(node):
                        pending.update(sources[node])

    def _walk(self, node: int) -> bool:
        """Whether what is live at the start of the node has grown."""
        control, live = self._control, self._live
        active = inactive = 0
        for successor in control.successors(node):
            active, inactive = active | live[successor].active, inactive | live[successor].inactive
        known, state = live[node], Live(active, inactive)
        if node < len(control.image):
            for index in reversed(range(node, control.block_end(node))):
                live[index] = state = self.step(index, state)
        live[node] = state
        return state != known
