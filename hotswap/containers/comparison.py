"""Pairs the objects of a container with those of its rewrite, and finds any other difference."""

from collections.abc import Iterator
from typing import NamedTuple

from hotswap.containers import is_object, open_container, place_of, within
from hotswap.containers.base import WRONG_HASH, Buffer
from hotswap.errors import BadInput


class Pair(NamedTuple):
    place: str
    original: bytes
    rewritten: bytes


class Difference(NamedTuple):
    place: str
    reason: str


def pairs(
    original: Buffer, rewritten: Buffer, place: str = "", depth: int = 0, *, may_compress: bool = False
) -> Iterator[Pair | Difference]:
    if is_object(original):
        yield Pair(place, bytes(original), bytes(rewritten))
        return
    with within(place):
        before = open_container(original, depth)
    if before is None:
        if not _are_equal(original, rewritten):
            yield Difference(place, "it holds no gfx1250 code, but it has changed")
        return
    compresses_members = False
    try:
        after = open_container(rewritten, depth)
        if after is None or type(after) is not type(before) or len(after.names) != len(before.names):
            yield Difference(place, "it is no longer the same kind of container, with as many members")
            return
        if not _are_equal(original, rewritten):
            old, new = before.outline(), after.outline()
            compresses_members = old.compresses_members
            keeps_form = new.compression == old.compression or (may_compress and old.compression is None)
            if new.fixed != old.fixed or not new.removable <= old.removable or not keeps_form:
                yield Difference(place, "something other than its members has changed")
            yield from (Difference(place, fault) for fault in new.faults if fault not in old.faults)
            if WRONG_HASH in old.faults:
                yield Difference(place, f"the original is damaged: {WRONG_HASH}")
    except BadInput as error:
        yield Difference(place, str(error))
        return
    for member, name in enumerate(before.names):
        with within(place):
            contents = before.read(member), after.read(member)
        yield from pairs(*contents, place_of(place, name), depth + 1, may_compress=compresses_members)


def _are_equal(first: Buffer, second: Buffer) -> bool:
    """Comparing memoryviews goes a byte at a time, so it is done in pieces of bytes."""
    pieces = (slice(start, start + (1 << 20)) for start in range(0, len(first), 1 << 20))
    return len(first) == len(second) and all(bytes(first[piece]) == bytes(second[piece]) for piece in pieces)
