"""What one file says about another."""

from typing import NamedTuple


class Claim(NamedTuple):
    description: str  # the path of the file that makes it, from the root of the tree
    place: str  # which of that file's digests it is
    text: str  # the digest, as it is written
    target: str  # the path of the file that it is about, which may lead out of the tree
    entry: str = ""  # the part of the target, if not all of it
