"""Counts the sites that have no replacement to run, from the differences that the alignment has met.

A rewrite counts an instruction once for each rule that edits it, so one that is replaced, padded and waited
for is three sites here too. The counts only explain a verdict, and never decide one.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from hotswap.isa import Unit
from hotswap.isa.hardware import V_NOP
from hotswap.isa.timing import IS_LOW_PRECISION
from hotswap.verifier.alignment import Alignment
from hotswap.verifier.fitness.errata import errata_met
from hotswap.verifier.fitness.neighbours import Origins
from hotswap.verifier.gaps import VA_VDST
from hotswap.verifier.reading.image import Image, decoded
from hotswap.verifier.verdict import OtherSites


def other_sites(alignment: Alignment, origins: Origins) -> OtherSites:
    old, new = alignment.old.image, alignment.new.image
    # Each holds instructions of the original.
    padded, prologues = set(), set()
    fences = {index for index in alignment.amended if old.name(index) == "global_inv"}
    for index, change in alignment.every_change:
        names = [new.name(member) for member in change.new]
        has_prologue = "global_prefetch_b8" in names
        if has_prologue:
            prologues.add(index)
        if sum(new.words(member) == (V_NOP,) for member in change.new) > has_prologue:  # which has one
            padded.add(index)
        if "global_wb" in names or (change.is_kept and "s_wait_xcnt" in names):
            fences.add(index)
    jumps = len(alignment.old.reachable("s_add_pc_i64")) - len(alignment.new.reachable("s_add_pc_i64"))
    replaced = Counter(old.words(index) for index, change in alignment.changes.items() if not change.is_kept)
    return OtherSites(
        shared=sum(count * max(errata_met(decoded(words)[0]) - 1, 0) for words, count in replaced.items()),
        padding=len(padded),
        waits=len(_waiting(alignment, origins)),
        fences=len(fences),
        jumps=max(jumps, 0),
        prologues=len(prologues),
    )


def _waiting(alignment: Alignment, origins: Origins) -> set[int]:
    """The instructions of the original that wait, or are waited for. A full wait belongs to its WMMA."""
    old, new = alignment.old.image, alignment.new.image
    tightened = {index for index in alignment.amended if old.name(index) == "s_wait_alu"}
    found = set()
    for index, change in alignment.every_change:
        for wait in _waits_for_wmmas(new, change.new):
            if IS_LOW_PRECISION[new.opcodes[wait - 1]] and not new.words(wait)[0] & VA_VDST:
                found.add(int(origins.of[wait - 1]))
            elif index >= 2 and new.words(wait) == old.words(index - 1):
                # This is the original's own wait. The alignment took the one added before it for its copy.
                tightened.discard(index - 1)
                found.add(index - 2)
            else:
                found.add(index)
    return found | tightened


def _waits_for_wmmas(image: Image, members: Sequence[int]) -> Iterator[int]:
    """A wait that follows a replacement's own arithmetic is part of the replacement."""
    if all(image.name(member) != "s_wait_alu" for member in members):
        return
    follows_arithmetic = False
    for member in members:
        word = image.words(member)[0]
        if image.name(member) == "s_wait_alu":
            if word & VA_VDST != VA_VDST and not follows_arithmetic:
                yield member
        elif IS_LOW_PRECISION[image.opcodes[member]]:
            follows_arithmetic = False
        elif word != V_NOP and image.instruction(member).opcode.unit == Unit.VALU:
            follows_arithmetic = True
