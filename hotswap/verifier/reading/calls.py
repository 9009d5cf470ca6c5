"""Which functions call which, and what follows from that by the calling convention.

Functions are named by their rows among the symbols. Each fact takes one pass over the calls.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np

from hotswap.isa.hardware import ARGUMENT_VGPRS, KERNEL_TWIN_PREFIX, VGPR_BLOCK, VGPR_COUNT, result_vgprs
from hotswap.verifier.reading.control import Control
from hotswap.verifier.reading.image import decoded
from hotswap.verifier.reading.modes import Settings

ANY_POINTER = -2  # among the rows of functions: whatever is called through a pointer


def spread(edges: Mapping[int, Iterable[int]], seeds: Mapping[int, int]) -> dict[int, int]:
    """For each node, the union of the seeds that lead to it."""
    found = defaultdict(int, seeds)
    stack = sorted(seeds, key=seeds.__getitem__)
    while stack:
        node = stack.pop()
        for target in edges.get(node, ()):
            if found[node] & ~found[target]:
                found[target] |= found[node]
                stack.append(target)
    return found


class Calls:
    def __init__(self, control: Control, settings: Settings) -> None:
        self._control, self._settings, image = control, settings, control.image
        self._symbols = image.object.functions.addresses
        self._rows = np.searchsorted(self._symbols, image.address_array, "right") - 1
        edges = [(source, target) for source, targets in control.edges.items() for target in targets]
        edges += [(source, first) for first in control.functions for source in control.predecessors(first)]
        pairs = np.array([edge for edge in edges if max(edge) < len(image)], np.int64).reshape(-1, 2)
        self._callers: dict[int, set[int]] = defaultdict(set)  # direct ones
        self.callees: dict[int, set[int]] = defaultdict(set)
        for source, target in set(map(tuple, self._rows[pairs].tolist())):
            if source != target:
                self._callers[target].add(source)
                self.callees[source].add(target)
        self._by_pointer = {self.row(call) for call, callee in control.callees.items() if callee is None}
        for row in self._by_pointer:
            self.callees[row].add(ANY_POINTER)
        self.callees[ANY_POINTER] = set(map(self.row, control.public))
        self.kernel_rows = list(map(int, self._row_at(image.object.kernels.entries)))

    def row(self, index: int) -> int:
        return int(self._rows[index])

    def is_open(self, row: int) -> bool:
        """Whether code outside the object may lead to the function."""
        return bool(self._from_outside[row]) or not self._is_run[row]

    def sure_vgprs(self, row: int) -> int:
        """How many the unseen callers of an open function must have. With no way in, it has no callers."""
        lacking = self._lacking[row]
        return max(self._allocation(row), (~lacking).bit_length()) if lacking else VGPR_COUNT

    def results(self, row: int) -> int:
        """The VGPRs in which the function may return something."""
        if row >= 0 and self._control.image.object.functions.name(row).startswith(KERNEL_TWIN_PREFIX):
            return 0
        return result_vgprs(self._written[row])

    def _row_at(self, addresses: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._symbols, addresses, "right") - 1

    def _allocation(self, row: int) -> int:
        return -(-(self._named[row] | ARGUMENT_VGPRS).bit_length() // VGPR_BLOCK) * VGPR_BLOCK

    @cached_property
    def _is_run(self) -> dict[int, int]:
        return spread(self.callees, dict.fromkeys(self.kernel_rows, 1))

    @cached_property
    def _entrances(self) -> set[int]:
        unrun = {row for row in map(self.row, self._control.taken) if not self._is_run[row]}
        return unrun | set(map(self.row, self._control.exported))

    @cached_property
    def _from_outside(self) -> dict[int, int]:
        return spread(self.callees, dict.fromkeys(self._entrances, 1))

    @cached_property
    def _lacking(self) -> dict[int, int]:
        return spread(self.callees, {row: -1 << self._allocation(row) for row in self._entrances})

    @cached_property
    def _named(self) -> dict[int, int]:
        return spread(self._callers, self._own[0])

    @cached_property
    def _written(self) -> dict[int, int]:
        return spread(self._callers, self._own[1] | dict.fromkeys(self._by_pointer, ARGUMENT_VGPRS))

    @cached_property
    def _own(self) -> tuple[dict[int, int], dict[int, int]]:
        """The VGPRs that each function needs, in the bank mode that needs fewest, and that it writes."""
        control, image = self._control, self._control.image
        named, written = defaultdict[int, int](int), defaultdict[int, int](int)
        is_wanted = np.frombuffer(control.visited, np.bool_) & (image.code.opcodes != 0)
        # A stripped function has the row of the kernel before it, and is asked about only if it returns.
        kernels = set(self.kernel_rows) - set(map(self.row, control.returns))
        for index in np.flatnonzero(is_wanted & ~np.isin(self._rows, list(kernels))).tolist():
            uses = [decoded(image.words(index), mode)[1] for mode in self._settings.banks.at(index)]
            named[self.row(index)] |= min(use.vector_reads | use.vector_writes for use in uses)
            written[self.row(index)] |= self._settings.effects(index).vector_writes
        return named, written
