"""Puts new files in place, and sees to all that goes with that: the backup, and what describes them."""

import os
import stat
from collections.abc import Iterator, Sequence

from hotswap import atomic_file
from hotswap.api.trees import walk
from hotswap.api.trees.backup import Backup
from hotswap.api.trees.descriptions import Descriptions
from hotswap.api.trees.walk import Entry
from hotswap.containers.base import Buffer


class Replacer:
    """Without a `destination` it works in place, and replaces only the very files that the walk saw."""

    def __init__(self, tree: walk.Tree, destination: walk.Path | None, backup: Backup | None) -> None:
        self._tree, self._backup, self._in_place = tree, backup, destination is None
        self._root = tree.root if destination is None else os.fspath(destination)
        self._written: dict[str, os.stat_result] = {}
        self.descriptions = Descriptions(tree, self._root)
        if self._in_place:
            self.descriptions.resume()

    def replace(self, entry: Entry, parts: Sequence[Buffer]) -> tuple[str, ...]:
        """Returns the warnings."""
        source, expected = self._tree.locate(entry.path), entry.status if self._in_place else None
        old = walk.read(source) if self._backup or self.descriptions.cover(entry.path) else b""
        if expected:
            atomic_file.check_unchanged(source, expected)
        claims, warnings = self.descriptions.check(entry.path, old)
        if self._backup:
            expected = self._backup.keep(entry.path, entry.status, old, parts)
        if self._in_place:
            self.descriptions.note_pending(entry.path, claims)
        with atomic_file.AtomicFile(os.path.join(self._root, entry.path), replaces=expected) as draft:
            draft.write(parts, like=entry.status)
            self._written[entry.path] = draft.commit()
        self.descriptions.follow(claims)
        return warnings

    def describe(self, entry: Entry) -> tuple[str, ...]:
        """Bring a description up to date, once the files that it describes are written."""
        if self._in_place and not self.descriptions.may_change(entry.path):
            return ()
        old = walk.read(self._tree.locate(entry.path))
        if self._in_place:
            atomic_file.check_unchanged(self._tree.locate(entry.path), entry.status)
        new = self.descriptions.updated(entry.path, old, in_place=self._in_place)
        return self.replace(entry, [new]) if new != old else ()

    def disturbed(self) -> Iterator[str]:
        """The files that something else has changed or added since the walk."""
        if not self._in_place:
            return
        expected = dict(self._tree.entries) | self._written
        for path, status in walk.walk(self._tree.root).of_kind(stat.S_IFREG):
            if path not in expected or not atomic_file.is_same(status, expected[path]):
                yield path
