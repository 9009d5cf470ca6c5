"""Reads each file of a tree that a format claims, and searches the others in a stream."""

import stat
from collections.abc import Iterator

from hotswap.api import audit
from hotswap.api.audit import Audit, Exclusions
from hotswap.api.trees import walk
from hotswap.errors import BadInput
from hotswap.options import Options


def examine(path: str, options: Options, exclude: Exclusions) -> bytes | Audit:
    """The contents of a code object or a container. Of any other file, what a search finds."""
    with walk.examining(), walk.opened(path) as source:
        data = walk.claimed(source)
        return audit.of_unclaimed(source, options, exclude) if data is None else data


def files(
    root: walk.Path, options: Options, exclude: Exclusions
) -> Iterator[tuple[str, bytes | Audit | BadInput]]:
    """Each file with GPU code of any kind, and each that cannot be read."""
    tree = walk.walk(root)
    for path, reason in tree.unreadable.items():
        if not exclude.match(tree.locate(path), path):
            yield path, BadInput(reason)
    for path, _ in tree.of_kind(stat.S_IFREG):
        location = tree.locate(path)
        if exclude.match(location, path):
            continue
        try:
            if (found := examine(location, options, exclude)) != Audit():
                yield path, found
        except BadInput as error:
            yield path, error
