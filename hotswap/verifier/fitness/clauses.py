"""Checks that a clause which is kept covers the very instructions that it covered, with nothing between."""

from collections.abc import Iterator

from hotswap.verifier.fitness.neighbours import NONE, Origins
from hotswap.verifier.reading.control import Control
from hotswap.verifier.reading.image import Image
from hotswap.verifier.verdict import Failure, failure_at


def changed_clauses(old: Control, new: Control, origins: Origins) -> Iterator[Failure]:
    for index in new.reachable("s_clause"):
        origin = int(origins.of[index])
        is_kept = origin != NONE and old.image.opcodes[origin] == new.image.opcodes[index]
        if is_kept and _with_members(old.image, origin) != _with_members(new.image, index):
            yield failure_at(new.image, index, "the clause is kept, but its members were changed or parted")


def _with_members(image: Image, clause: int) -> bytes:
    end = min(clause + 2 + (image.words(clause)[0] & 0x3F), len(image))
    return image.raw[4 * image.starts[clause] : 4 * image.starts[end]]
