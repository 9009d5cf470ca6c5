"""A file is written under a temporary name and then renamed, so it is wholly old or wholly new."""

import fcntl
import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

NAME = re.compile(r"\.hotswap-[0-9a-f]{16}")


class AtomicFile:
    """Leaving the `with` block before `commit` removes it."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._name = os.path.join(os.path.dirname(path), f".hotswap-{os.urandom(8).hex()}")

    def __enter__(self) -> Self:
        self._file = open(self._name, "xb")
        # The lock ends with the process, which tells a draft in use from one that a kill left.
        with suppress(OSError):
            fcntl.flock(self._file, fcntl.LOCK_EX)
        return self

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
                mode &= ~(stat.S_ISUID | stat.S_ISGID)
            os.fchmod(descriptor, mode)
        if os.path.lexists(self._path):
            # Otherwise a crash soon after the rename could lose both the old content and the new.
            os.fsync(descriptor)

    def commit(self) -> None:
        os.replace(self._name, self._path)


def remove_stale(directory: str) -> None:
    """Remove the drafts that killed processes left."""
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            if NAME.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                with suppress(OSError), open(entry.path, "rb") as file:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    os.unlink(entry.path)
