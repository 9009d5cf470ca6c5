"""A file is written under a temporary name and then renamed, so it is wholly old or wholly new."""

import errno
import fcntl
import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

NAME = re.compile(r"\.hotswap-[0-9a-f]{16}")
SET_ID = stat.S_ISUID | stat.S_ISGID
CHANGED = "it was changed during the run, so it is left alone; run the command again"


def is_same(now: os.stat_result, before: os.stat_result) -> bool:
    """Whether it is the same file, untouched. The time of its last change also follows its hard links."""
    fields = ["st_dev", "st_ino", "st_size", "st_mtime_ns", "st_mode"]
    if now.st_nlink == before.st_nlink == 1:
        fields.append("st_ctime_ns")
    return all(getattr(now, field) == getattr(before, field) for field in fields)


def check_unchanged(path: str, before: os.stat_result) -> None:
    if not os.path.lexists(path) or not is_same(os.lstat(path), before):
        raise OSError(errno.ESTALE, CHANGED)


def _draft_name(path: str) -> str:
    return os.path.join(os.path.dirname(path), f".hotswap-{os.urandom(8).hex()}")


class AtomicFile:
    """Leaving the `with` block before `commit` removes it. With `replaces`, it replaces no other file."""

    def __init__(self, path: str, replaces: os.stat_result | None = None) -> None:
        self._path, self._replaces = path, replaces

    def __enter__(self) -> Self:
        while True:
            self._name = _draft_name(self._path)
            self._file = open(self._name, "xb")
            # The lock ends with the process, which tells a draft in use from one that a kill left.
            with suppress(OSError):
                fcntl.flock(self._file, fcntl.LOCK_EX)
            if os.path.lexists(self._name):
                return self
            self._file.close()  # Another run found it before it was locked, and removed it.

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            os.unlink(self._name)
        with suppress(OSError):  # Closing repeats a write that has failed.
            self._file.close()

    def write(self, parts: Iterable[bytes | bytearray | memoryview], like: os.stat_result | None) -> None:
        """`like` gives the owner and the mode."""
        descriptor = self._file.fileno()
        if like:
            os.fchmod(descriptor, like.st_mode & 0o777)
        self._file.writelines(parts)
        self._file.flush()
        if like:
            mode = stat.S_IMODE(like.st_mode)
            try:
                os.fchown(descriptor, like.st_uid, like.st_gid)
            except OSError:  # Only a privileged user may give a file away.
                mode &= ~SET_ID
            os.fchmod(descriptor, mode)
        if os.path.lexists(self._path):
            # Otherwise a crash soon after the rename could lose both the old content and the new.
            self.sync()

    def stamp(self, mode: int, atime_ns: int, mtime_ns: int) -> None:
        """Give it another mode and other times. It gains no set-ID bit."""
        descriptor = self._file.fileno()
        os.fchmod(descriptor, mode & ~(SET_ID & ~os.fstat(descriptor).st_mode))
        os.utime(descriptor, ns=(atime_ns, mtime_ns))

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def commit(self) -> os.stat_result:
        if self._replaces:
            check_unchanged(self._path, self._replaces)
        os.replace(self._name, self._path)
        return os.fstat(self._file.fileno())


def link(source: str, path: str, replaces: os.stat_result) -> None:
    """Replace a file with a hard link to `source`."""
    name = _draft_name(path)
    descriptor = os.open(source, os.O_RDONLY | os.O_NONBLOCK)
    try:
        with suppress(OSError):  # The draft is the same file, so this marks it as in use.
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.link(source, name, follow_symlinks=False)
        check_unchanged(path, replaces)
        os.replace(name, path)
    finally:
        os.close(descriptor)
        with suppress(FileNotFoundError):
            os.unlink(name)


def sync_directory(path: str) -> None:
    """Make the names in it outlast a crash."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some file systems cannot sync a directory.
            raise
    finally:
        os.close(descriptor)


def remove_stale(directory: str) -> None:
    """Remove the drafts that killed processes left."""
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            if NAME.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                with suppress(OSError), open(entry.path, "rb") as file:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    os.unlink(entry.path)
