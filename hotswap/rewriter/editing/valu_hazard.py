"""Keeps a slot between VALU instructions that must not be neighbours, where an edit has made them so.

These hazards are the same on both steppings, so one between two untouched instructions is left as it is.

Invariant: what all paths bring to an instruction is joined in one record, which only grows. So the work does
not depend on how many producers can reach it.
"""

from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from hotswap.isa import decode, effects
from hotswap.isa.hardware import V_NOP
from hotswap.isa.hazards import COMPARE_TO_PERMLANE, NOTHING, TRANSCENDENTAL, Neighbours, Use, use_of
from hotswap.rewriter.arrays import Flags, Indices, distinct, find, indices, looked_up
from hotswap.rewriter.editing.coordinates import Drafted, Gaps, Originals
from hotswap.rewriter.editing.workbench import NO_SITES, Stage, Workbench, stream_rule

ELSEWHERE = -1  # where a return or a computed jump leads, and from there to any of the stream's arrivals
NO_FILLER = "the replacement puts a v_permlane directly after a v_cmpx, and v_nop does not keep those apart"


class Pending(NamedTuple):
    """The registers of the producers that no slot has followed yet."""

    every: Use
    edited: Use  # of those that are generated, or whose slot an edit has taken away

    def joined(self, other: "Pending") -> "Pending":
        return Pending(self.every.joined(other.every), self.edited.joined(other.edited))


@stream_rule(
    "valu-hazard",
    stage=Stage.PADDING,
    summary="Adds v_nop where an edit puts a dependent instruction directly after a transcendental one",
    exact=True,
    evidence="LLVM's hazard pass, for both steppings",
)
def pad(bench: Workbench) -> Originals:
    if len(stuck := _victims(bench, COMPARE_TO_PERMLANE)):
        bench.refuse(Originals(distinct(bench.stream.origin(stuck))), NO_FILLER, pad)
    gaps = Gaps.before(_victims(bench, TRANSCENDENTAL))
    if not len(gaps.instructions):
        return NO_SITES
    return bench.fill(Gaps.before(Drafted(gaps.instructions[~bench.is_filled(gaps)])), V_NOP)


def _victims(bench: Workbench, hazard: Neighbours) -> Drafted:
    patched, code = bench.patched, bench.program.code
    is_slot = hazard.slots.item
    lacks_slot = [bool(each.words) and not any(map(is_slot, each.opcodes)) for each in patched.outcomes]
    emptied = patched.sites[patched.each(lacks_slot) > 0]
    emptied = emptied[hazard.slots.take(code.opcodes.take(emptied))]
    if not len(emptied) and not bench.generates(hazard.producers | hazard.victims):
        return Drafted(indices())
    if not bench.holds(hazard.victims) or not len(producers := bench.select(hazard.producers)):
        return Drafted(indices())
    is_edited = patched.each([len(outcome.words) for outcome in patched.outcomes]) > 0
    return _Flow(bench, hazard, patched.sites[is_edited], emptied).victims(producers)


class _Flow:
    def __init__(self, bench: Workbench, hazard: Neighbours, edited: Indices, emptied: Indices) -> None:
        self._stream = stream = bench.stream
        self._hazard, self._edited = hazard, edited
        self._turns = ~stream.falls | (stream.target >= 0) | stream.leaves
        is_stop = self._turns | looked_up(hazard.slots | hazard.victims, stream.code.opcodes)
        is_stop[stream.first_of(emptied)] = True
        self._emptied = set(stream.first_of(emptied).tolist())
        self._stops = np.flatnonzero(is_stop)
        self._reaching: dict[int, Pending] = {}
        self._queue: list[int] = []
        self._queued: set[int] = set()

    def victims(self, producers: Drafted) -> Drafted:
        opcodes, hazard = self._stream.code.opcodes, self._hazard
        # Most producers run straight into a slot with no edit in sight.
        stops = Drafted(self._stops[self._stops.searchsorted(producers + 1)])
        is_plain = hazard.slots[opcodes[stops]] & ~self._is_edited(stops) & ~self._is_edited(producers)
        producers = Drafted(producers[~is_plain])
        rows = zip(producers.tolist(), self._uses(producers), self._is_edited(producers), strict=True)
        for producer, use, is_edited in rows:
            held = hazard.held(use)
            self._reach(producer + 1, Pending(held, held if is_edited else NOTHING))
        while self._queue:
            self._queued.remove(stop := heappop(self._queue))
            self._pass(stop)

        met = indices(sorted(self._reaching.keys() - {ELSEWHERE}))
        met = Drafted(met[hazard.victims[opcodes[met]]])
        found = []
        for victim, use, is_edited in zip(met.tolist(), self._uses(met), self._is_edited(met), strict=True):
            pending = self._reaching[victim]
            if (pending.every if is_edited else pending.edited).clash(use):
                found.append(victim)
        return Drafted(indices(found))

    def _pass(self, stop: int) -> None:
        stream, pending = self._stream, self._reaching[stop]
        if stop == ELSEWHERE:
            following = stream.arrivals().tolist()
        elif self._hazard.slots[stream.code.opcodes[stop]]:
            following = []
        elif stream.leaves[stop]:
            following = [stream.target.item(stop) if stream.target[stop] >= 0 else ELSEWHERE]
        else:
            following = stream.successors(stop)
        if stop in self._emptied:
            pending = Pending(pending.every, pending.every)
        for start in following:
            self._reach(start, pending)

    def _reach(self, start: int, pending: Pending) -> None:
        stop = start if start == ELSEWHERE else self._stops.item(self._stops.searchsorted(start))
        known = self._reaching.get(stop)
        self._reaching[stop] = joined = pending.joined(known) if known else pending
        if joined != known and stop not in self._queued:
            self._queued.add(stop)
            heappush(self._queue, stop)

    def _is_edited(self, instructions: Drafted) -> Flags:
        return find(self._edited, self._stream.origin(instructions)) >= 0

    def _uses(self, instructions: Drafted) -> list[Use]:
        if not len(instructions):
            return []
        uses, physical = [], self._stream.operands(instructions).registers()
        for index, vectors in zip(instructions.tolist(), physical, strict=True):
            instruction = decode(self._stream.code.words_of(index))
            effect = effects(instruction)._replace(vector_reads=vectors.reads, vector_writes=vectors.writes)
            uses.append(use_of(instruction.opcode.id, effect))
        return uses
