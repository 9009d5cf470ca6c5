"""Says where things are once the functions are arranged, in bytes, as the program counter counts."""

from typing import NamedTuple

import numpy as np

from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.arrays import Indices, find, indices
from hotswap.rewriter.placement.inline.arrangement import Arrangement
from hotswap.rewriter.placement.inline.coordinates import Places, TextPositions
from hotswap.rewriter.placement.inline.extents import Extents
from hotswap.rewriter.placement.inline.relaxation import Spaced


class Locator(NamedTuple):
    program: Program
    extents: Extents
    spaced: Spaced
    arrangement: Arrangement

    def address(self, instructions: Indices) -> Indices:
        """The new addresses of control instructions in inline functions."""
        owners = self.program.functions.of(instructions)
        return indices(4 * self.arrangement.address(owners, self.spaced.place(instructions)))

    def follow(self, instructions: Indices, addresses: Indices) -> Indices:
        """Where the code that was at each address now is, as seen from each instruction."""
        program = self.program
        positions = TextPositions(program.text.positions(addresses & ~3))
        functions = program.functions.at(addresses)
        is_code = (positions >= 0) & (positions < self.extents.ends[functions])
        is_inline = is_code & (find(self.arrangement.functions, functions) >= 0)
        past_end = self._follow_past_end(program.functions.of(instructions), addresses)
        followed = np.where(is_code, addresses, past_end)
        places = self._places(TextPositions(positions[is_inline]))
        followed[is_inline] = 4 * self.arrangement.address(functions[is_inline], places)
        followed[is_inline] += addresses[is_inline] % 4
        return followed

    def _places(self, positions: TextPositions) -> Places:
        """A word within an instruction keeps its distance from the instruction's start."""
        starts = self.program.code.starts
        holders = TextPositions(starts[starts.searchsorted(positions, "right") - 1])
        return Places(self.spaced.start(holders) + positions - holders)

    def _follow_past_end(self, owners: Indices, addresses: Indices) -> Indices:
        """An address after a function, where no code is, keeps its distance from the function's end."""
        extents, arrangement = self.extents, self.arrangement
        rows = arrangement.functions.searchsorted(owners)
        old_ends = self.program.functions.addresses[owners] + 4 * (extents.ends - extents.starts)[owners]
        new_ends = 4 * (arrangement.addresses[rows] + arrangement.sizes[rows])
        beyond = addresses - old_ends
        furthest = np.maximum(addresses, 4 * arrangement.end)
        return np.where(beyond < 0, addresses, np.minimum(new_ends + beyond, furthest))
