"""All of an object's code sections as one array of words."""

import numpy as np

from hotswap.elf import CodeObject
from hotswap.isa.hardware import S_CODE_END
from hotswap.rewriter.arrays import Indices, Words, indices, offsets

# Longer than any instruction, so that neither decoding nor control runs from one section into the next.
GUARD = np.full(8, S_CODE_END, np.uint32)


class Text:
    """A *position* counts words in `words`; an *address* counts bytes in the loaded image."""

    def __init__(self, code_object: CodeObject) -> None:
        sections = [code_object.words(section) for section in code_object.code_sections]
        self.words: Words = np.concatenate([part for words in sections for part in (words, GUARD)])
        self.section_addresses = indices([section.address for section in code_object.code_sections])
        self.section_lengths = indices([len(words) for words in sections])
        self.section_starts = offsets(self.section_lengths + len(GUARD))[:-1]

    def addresses(self, positions: Indices) -> Indices:
        section = _section(self.section_starts, positions)
        return indices(4 * indices(positions) + (self.section_addresses - 4 * self.section_starts)[section])

    def positions(self, addresses: Indices) -> Indices:
        """-1 for an address that is not that of a word of code."""
        section = _section(self.section_addresses, addresses)
        distance = addresses - self.section_addresses[section]
        inside = (distance >= 0) & (distance < 4 * self.section_lengths[section]) & (distance & 3 == 0)
        return np.where(inside, self.section_starts[section] + (distance >> 2), -1)


def _section(starts: Indices, places: Indices) -> Indices | slice:
    """Picks the section of each place. Most objects have one, which takes no search."""
    return slice(None) if len(starts) == 1 else starts[1:].searchsorted(places, "right")
