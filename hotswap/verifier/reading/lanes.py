"""Which VGPRs may yet be read, as one lane sees it.

An active lane is read and overwritten. An inactive one is never overwritten, and is read only by instructions
that look across lanes. A write of EXEC may turn either into the other. Each block is solved once, when the
first question reaches it.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from hotswap.isa import EXEC_LO
from hotswap.isa.dataflow import lane_crossers, only_enables_lanes
from hotswap.verifier.flow import Flow, witness
from hotswap.verifier.reading.control import Control
from hotswap.verifier.reading.modes import Settings


class Live(NamedTuple):
    active: int = 0
    inactive: int = 0

    def joined(self, other: "Live") -> "Live":
        return Live(self.active | other.active, self.inactive | other.inactive)


class Lanes:
    def __init__(self, control: Control, settings: Settings, unseen: Callable[[int], int]) -> None:
        """`unseen` gives the VGPRs that an instruction lets be read, besides those that it names."""
        self._control, self._settings, self._unseen = control, settings, unseen
        self._crosses = control.image.flags(lane_crossers())
        self._live: dict[int, Live] = {}  # before each instruction and hub
        self._blocks = Flow[int, Live](
            lambda node: (Live(), control.successors(node)), Live.joined, self._walk
        )
        self._readers: dict[int, dict[int, int]] = defaultdict(dict)  # by VGPR, then by instruction

    def before(self, index: int) -> Live:
        if index not in self._live:
            self._blocks.at(self._control.block_start(index))
        return self._live[index]

    def reader(self, start: int, vector: int) -> int:
        """For a message: an instruction that reads one VGPR, which `before` has found live."""

        def reads(index: int) -> bool:
            return index < len(self._control.image) and bool(self._step(index, Live()).active & vector)

        def onward(index: int) -> Sequence[int]:
            following = reversed(self._control.edges.get(index, [index + 1]))
            return [each for each in following if any(lanes & vector for lanes in self._live[each])]

        return witness(start, reads, onward, self._readers[vector])

    def _step(self, index: int, after: Live) -> Live:
        effects, unseen = self._settings.effects(index), self._unseen(index)
        active, inactive = after
        if effects.scalar_writes & EXEC_LO.mask:
            inactive |= active
            if not only_enables_lanes(self._control.image.instruction(index)):
                active = inactive
        active = active & ~(0 if unseen else effects.vector_kills) | effects.vector_reads | unseen
        return Live(active, inactive | unseen | (effects.vector_reads if self._crosses[index] else 0))

    def _walk(self, node: int, live: Live) -> Live:
        """From the end of a block to its start."""
        if node < len(self._control.image):
            for index in reversed(range(node, self._control.block_end(node))):
                self._live[index] = live = self._step(index, live)
        self._live[node] = live
        return live
