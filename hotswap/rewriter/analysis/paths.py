"""What runs directly before or after an instruction, along the path and not in the file."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice

import numpy as np

from hotswap.rewriter.analysis.control.flow import Flow
from hotswap.rewriter.analysis.control.transfers import Transfer
from hotswap.rewriter.arrays import Flags, flagged, indices

MOST_JUMPS = 64  # followed in a row, which also ends a search around an endless loop


class Paths:
    def __init__(self, flow: Flow) -> None:
        self._flow = flow

    @cached_property
    def _entries(self) -> set[int]:
        return set(self._flow.entries.tolist())

    @cached_property
    def is_pure_jump(self) -> Flags:
        """The instructions that do nothing but take control to one known place."""
        flow = self._flow
        pure = flagged(flow.sources[~flow.falls[flow.sources]], len(flow.code))
        for found in flow.sequences:
            is_jump = found.transfer is not None and flow.kinds[found.transfer] == Transfer.SET_PC
            if is_jump and found.transfer == found.start + len(found.steps) + 1:
                pure[found.start : found.transfer] = True
        return pure

    @cached_property
    def _only_source(self) -> dict[int, int]:
        """For each label with a single way in, the transfer that leads there."""
        flow = self._flow
        others = np.concatenate([flow.entries, flow.taken, flow.opaque_instructions])
        arrivals = np.sort(np.concatenate([flow.targets, others]))
        ways_in = np.searchsorted(arrivals, flow.targets, "right") - np.searchsorted(arrivals, flow.targets)
        ways_in += flow.reachable[flow.targets - 1] & flow.falls[flow.targets - 1]
        single = indices(np.flatnonzero(ways_in == 1))
        return dict(zip(flow.targets[single].tolist(), flow.sources[single].tolist(), strict=True))

    def way_back(self, index: int) -> Iterator[int]:
        """The instructions that always run before this one, nearest first, and jumps among them."""
        if index not in self._entries:
            is_label = self._flow.is_label
            while (index := self._only_source.get(index, -1) if is_label[index] else index - 1) >= 0:
                yield index

    def preceding(self, index: int, count: int) -> tuple[tuple[int, ...], ...]:
        """The words of up to `count` instructions that always run just before this one, nearest first."""
        found = []
        for earlier in islice(self.way_back(index), count + MOST_JUMPS):
            if not self.is_pure_jump[earlier]:
                found.append(self._flow.code.words_of(earlier))
                if len(found) == count:
                    break
        return tuple(found)

    def following(self, index: int, count: int) -> tuple[tuple[int, ...], ...]:
        """The words of up to `count` instructions that run first from this one on."""
        flow, found = self._flow, []
        for _ in range(count + MOST_JUMPS):
            if not self.is_pure_jump[index]:
                found.append(flow.code.words_of(index))
                if len(found) == count or flow.kinds[index]:
                    break
            index = index + 1 if flow.falls[index] else int(flow.targets[flow.sources.searchsorted(index)])
        return tuple(found)
