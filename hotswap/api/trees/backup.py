"""Keeps originals. When `keep` returns, the copy and its line of the manifest would outlast a power cut."""

import hashlib
import os
import threading
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from typing import Self

from hotswap import atomic_file
from hotswap.api.trees import manifest, walk
from hotswap.containers.base import Buffer
from hotswap.errors import BadInput, printable
from hotswap.options import Options
from hotswap.version import VERSION


def digest(parts: Iterable[Buffer]) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(part)
    return hasher.hexdigest()


def holds(path: str, expected: str) -> bool:
    """Whether it is a regular file with that digest."""
    try:
        return os.path.isfile(path) and digest(walk.pieces(path)) == expected
    except BadInput:
        return False


def _link(path: str, name: str, status: os.stat_result) -> os.stat_result:
    """Linking copies a file up from a lower layer of a container's image, which may give it another inode."""
    os.link(path, name, follow_symlinks=False)
    linked = os.lstat(name)
    return linked if (linked.st_size, linked.st_mtime_ns) == (status.st_size, status.st_mtime_ns) else status


class Backup:
    """Copies are named by their digests, so no run can put one original in the place of another."""

    def __init__(self, directory: walk.Path, root: walk.Path, options: Options) -> None:
        self._name, self._options = os.fspath(directory), options
        self._directory, self._root = os.path.realpath(directory), os.path.realpath(root)
        self._originals = os.path.join(self._directory, walk.BACKUP_ORIGINALS)
        self._version = VERSION
        self._adding = threading.Lock()

    def __enter__(self) -> Self:
        try:
            with walk.accessing(), ExitStack() as stack:
                self._open(stack)
                stack.pop_all()
        except BadInput as error:
            raise BadInput(f"the backup, {printable(self._name)}: {error}") from error
        return self

    def __exit__(self, *_: object) -> None:
        self._manifest.close()

    def _open(self, stack: ExitStack) -> None:
        if not self._name:
            raise BadInput("it has no name")
        if walk.is_within(self._root, self._originals):
            raise BadInput("the input is one of its originals")
        changed = [self._directory]
        while not os.path.exists(changed[-1]):
            changed.append(os.path.dirname(changed[-1]))
        os.makedirs(self._directory, exist_ok=True)
        path = os.path.join(self._directory, walk.BACKUP_MANIFEST)
        self._manifest = stack.enter_context(manifest.lock(path, os.O_RDWR | os.O_CREAT | os.O_APPEND))
        _, self._size = manifest.read(self._manifest)
        if not self._size:
            self._add(manifest.HEADER)
        os.makedirs(self._originals, 0o700, exist_ok=True)  # An original may be private.
        atomic_file.remove_stale(self._originals)
        for directory in changed:
            atomic_file.sync_directory(directory)

    def keep(self, path: str, status: os.stat_result, old: bytes, new: Sequence[Buffer]) -> os.stat_result:
        """`path` is from the root. Returns the status that the file should then have."""
        is_inside = walk.is_within(self._directory, self._root)
        replacement = manifest.Replacement(
            root=self._root,
            path=path,
            backup=os.path.relpath(self._directory, self._root) if is_inside else "",
            original=digest([old]),
            rewritten=digest(new),
            mode=status.st_mode & 0o7777,
            atime_ns=status.st_atime_ns,
            mtime_ns=status.st_mtime_ns,
            device=status.st_dev,
            inode=status.st_ino,
            links=status.st_nlink,
            hotswap=self._version,
            options=self._options._asdict(),
        )
        copy = os.path.join(self._originals, replacement.original)
        if not holds(copy, replacement.original):
            with atomic_file.AtomicFile(copy) as draft:
                draft.write([old], like=None)
                draft.sync()
                draft.commit()
        atomic_file.sync_directory(self._originals)
        self._add(replacement.line())
        if status.st_nlink > 1:
            # Only this can join the file to its other links again. It is no substitute for the copy, since
            # it can be written through them, and cannot be made on another file system.
            with suppress(OSError):
                status = _link(
                    os.path.join(self._root, path),
                    os.path.join(self._originals, replacement.link_name),
                    status,
                )
        return status

    def _add(self, line: bytes) -> None:
        with self._adding:
            descriptor = self._manifest.fileno()
            os.ftruncate(descriptor, self._size)  # A kill or a full disk may have left part of a line.
            with open(descriptor, "ab", closefd=False) as file:
                file.write(line)
            os.fsync(descriptor)
            self._size += len(line)
