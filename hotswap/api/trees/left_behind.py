"""Descriptions above the input of a rewrite in place. Most inputs have none, and import nothing more."""

import os
from collections.abc import Iterable, Iterator
from glob import escape, glob

from hotswap import lazy
from hotswap.errors import printable


def warnings(given: str, changed: Iterable[str]) -> Iterator[str]:
    """Warnings of descriptions that lie outside the file or tree that was given, and so do not follow."""
    wanted, found = set(map(os.path.realpath, changed)), []
    directory = os.path.realpath(given)
    while wanted and directory != (parent := os.path.dirname(directory)):
        if os.path.basename(os.path.dirname(parent)) == "hip-kernel-provider":
            found += glob(f"{escape(parent)}/**/*.json", recursive=True)
        found += glob(f"{escape(parent)}/*.dist-info/RECORD")
        directory = parent
    for path in sorted(found):
        claims = (
            lazy.descriptions.claims_of("/", path)
            if os.path.isfile(path) and not lazy.walk.is_within(path, given)
            else []
        )
        if any(os.path.join("/", claim.target) in wanted for claim in claims):
            yield f"{printable(path)} lies outside the input, so it still has the digest of the original"
