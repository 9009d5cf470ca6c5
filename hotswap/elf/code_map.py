"""Says where code went when functions were laid out afresh."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotswap.elf.records import Integers


class CodeMap(NamedTuple):
    """The first five columns have a row for each function, ascending by old address. Ends are exclusive."""

    old_starts: Integers
    old_ends: Integers
    new_starts: Integers
    new_ends: Integers
    keeps_entry: NDArray[np.bool_]  # it has moved, and left a jump at its old address
    # From each of these ascending old addresses to the next, code has moved by the same distance.
    steps: Integers
    shifts: Integers

    @property
    def moves_anything(self) -> bool:
        return bool(self.shifts.any() or (self.old_ends != self.new_ends).any())

    def function_at(self, addresses: Integers) -> Integers:
        """The row of the function that held each address, or -1."""
        rows = self.old_starts.searchsorted(addresses, "right") - 1
        return np.where((rows >= 0) & (addresses < self.old_ends[rows]), rows, -1)

    def starts(self, addresses: Integers) -> Integers:
        """Where the code that was at each address now starts, with whatever was put before it."""
        shifts = self.shifts[self.steps.searchsorted(addresses, "right") - 1]
        return np.where(self.function_at(addresses) >= 0, addresses + shifts, addresses)

    def ends(self, addresses: Integers) -> Integers:
        """The same for the exclusive end of a range, which belongs to the function before it."""
        rows = self.function_at(addresses - 1)
        shifted = addresses + self.shifts[self.steps.searchsorted(addresses, "right") - 1]
        inside = np.where(addresses == self.old_ends[rows], self.new_ends[rows], shifted)
        return np.where(rows >= 0, inside, addresses)
