"""Puts back the originals that a backup holds.

What to do with a file follows from its digest alone, so a run that is killed can be repeated. The manifest
is not trusted: no file is made, none is replaced unless it has the digest of a rewrite, no link below the
root is followed, and no file gains an owner or a set-ID bit.
"""

import os
import stat
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from hotswap import atomic_file
from hotswap.api.trees import backup, descriptions, manifest, walk
from hotswap.api.trees.manifest import Replacement
from hotswap.errors import BadInput

RESTORED, ORIGINAL, CHANGED, FAILED = "restored", "already original", "changed since", "failed"
STATUSES = (RESTORED, ORIGINAL, CHANGED, FAILED)


class Undone(NamedTuple):
    path: str
    status: str
    reason: str = ""


def undo(directory: str) -> list[Undone]:
    directory = os.path.realpath(directory)
    path = os.path.join(directory, walk.BACKUP_MANIFEST)
    if not os.path.lexists(path):
        raise BadInput(f"not a backup: it has no {walk.BACKUP_MANIFEST}")
    with walk.accessing(), manifest.lock(path, os.O_RDONLY) as file:
        histories = defaultdict(list)
        for replacement in manifest.read(file)[0]:
            histories[_locate(replacement, directory)].append(replacement)
        return _Restorer(os.path.join(directory, walk.BACKUP_ORIGINALS)).run(histories)


def _locate(replacement: Replacement, directory: str) -> str:
    """A backup inside a tree belongs to that tree, even when the two have been moved or copied."""
    root = os.path.normpath(os.path.join(directory, os.path.relpath(".", replacement.backup or ".")))
    is_inside = replacement.backup and os.path.normpath(os.path.join(root, replacement.backup)) == directory
    if not (is_inside and os.path.lexists(os.path.join(root, replacement.path))):
        root = os.path.realpath(replacement.root)
    return os.path.join(root, replacement.path)


def _earliest(history: Sequence[Replacement], digest: str) -> Replacement | None:
    """The first of the replacements that led to `digest`. An upgrade breaks the chain, and so is kept."""
    found = None
    for replacement in reversed(history):
        if replacement.rewritten == digest:
            found, digest = replacement, replacement.original
    return found


class _Restorer:
    def __init__(self, originals: str) -> None:
        self._originals = originals
        self._restored: dict[str, str] = {}  # a file that is original again, by the name of its kept link

    def run(self, histories: dict[str, list[Replacement]]) -> list[Undone]:
        for directory in set(map(os.path.dirname, histories)):
            if os.path.realpath(directory) == directory:
                atomic_file.remove_stale(directory)
                descriptions.forget_pending(directory)
        results = []
        for path, history in sorted(histories.items()):
            try:
                with walk.accessing():
                    results.append(self._file(path, history))
            except BadInput as error:
                results.append(Undone(path, FAILED, str(error)))
        if all(result.status != FAILED for result in results) and not os.path.islink(self._originals):
            for name in self._restored:
                with suppress(OSError):
                    os.unlink(os.path.join(self._originals, name))
        return results

    def _file(self, path: str, history: Sequence[Replacement]) -> Undone:
        if not os.path.lexists(path):
            return Undone(path, CHANGED, "it is missing")
        status = os.lstat(path)
        if os.path.realpath(path) != path or not stat.S_ISREG(status.st_mode):
            return Undone(path, CHANGED, "it is not a regular file, or lies behind a symbolic link")
        digest = backup.digest(walk.pieces(path))
        if replacement := _earliest(history, digest):
            self._restore(path, status, replacement)
            self._restored[replacement.link_name] = path
            return Undone(path, RESTORED)
        names = [each.link_name for each in history if each.original == digest]
        if not names:
            return Undone(path, CHANGED, "it has changed since the rewrite")
        self._restored.setdefault(names[-1], path)
        return Undone(path, ORIGINAL)

    def _restore(self, path: str, status: os.stat_result, replacement: Replacement) -> None:
        mode = replacement.mode & 0o7777 & ~(atomic_file.SET_ID & ~status.st_mode)
        if replacement.links == 1 or not self._link(path, status, replacement, mode):
            copy = os.path.join(self._originals, replacement.original)
            if not backup.holds(copy, replacement.original):
                raise BadInput(f"its kept copy, {replacement.original}, is missing, unreadable or damaged")
            with atomic_file.AtomicFile(path, replaces=status) as draft:
                draft.write(walk.pieces(copy), like=status)
                draft.stamp(mode, replacement.atime_ns, replacement.mtime_ns)
                draft.commit()
        atomic_file.sync_directory(os.path.dirname(path))

    def _link(self, path: str, status: os.stat_result, replacement: Replacement, mode: int) -> bool:
        """Make it a hard link to the very original, or else to a file that shared it, if either is intact."""
        kept = os.path.join(self._originals, replacement.link_name)
        for source in (kept, self._restored.get(replacement.link_name, kept)):
            with suppress(OSError):
                found = os.lstat(source)
                is_alike = (stat.S_IMODE(found.st_mode), found.st_uid) == (mode, status.st_uid)
                is_untouched = found.st_mtime_ns == replacement.mtime_ns
                if is_alike and is_untouched and backup.holds(source, replacement.original):
                    atomic_file.link(source, path, replaces=status)
                    return True
        return False
