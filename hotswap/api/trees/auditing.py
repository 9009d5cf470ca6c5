"""Reads each file of a tree that a format claims, and searches the others in a stream."""

import os
import stat
from collections.abc import Iterator

from hotswap import lazy
from hotswap.api import audit
from hotswap.api.audit import Audit, Exclusions
from hotswap.api.trees import sharing, walk
from hotswap.containers import formats
from hotswap.containers.base import HEAD_BYTES, machine
from hotswap.errors import BadInput
from hotswap.options import Options


def examine(path: str, options: Options, exclude: Exclusions) -> bytes | Audit:
    """The contents of a code object or a container. Of any other file, what a search finds."""
    with walk.examining(), walk.opened(path) as source:
        data = walk.claimed(source)
        return audit.of_unclaimed(source, options, exclude) if data is None else data


def examine_named(path: str, options: Options, exclude: Exclusions) -> bytes | Audit:
    """For a file that is an input by itself, and so is bad input unless it has GPU code or is an archive."""
    path = os.path.realpath(path)
    with walk.accessing(), walk.opened(path) as source:
        head = source.read(0, HEAD_BYTES)
    if machine(head) is not None:
        return walk.read(path)
    found = examine(path, options, exclude)
    if found == Audit() and not formats.is_archive(head):
        lazy.elf.CodeObject(head)  # raises, and says best what the file is instead
    return found


def files(
    root: walk.Path, options: Options, exclude: Exclusions, *, may_fork: bool = False
) -> Iterator[tuple[str, bytes | Audit | BadInput]]:
    """Each file with GPU code of any kind, and each that cannot be read.

    `may_fork` is for a process that is hotswap's own.
    """
    tree = walk.walk(root)
    for path, reason in tree.unreadable.items():
        if not exclude.match(tree.locate(path), path):
            yield path, BadInput(reason)
    prefix = tree.locate("")
    regular = tree.of_kind(stat.S_IFREG)
    entries = [each for each in regular if not exclude.match(prefix + each.path, each.path)]
    known = sharing.audits(prefix, entries, options, exclude) if may_fork else {}
    for path, _ in entries:
        try:
            if (found := known.get(path) or examine(prefix + path, options, exclude)) != Audit():
                yield path, found
        except BadInput as error:
            yield path, error
