"""The cache of rewrites, which C reads too (c/cache.c). Nothing that goes wrong with it fails a rewrite.

    ROOT/v1/KEY.entry        the key, the SHA-256 of the output and of the message, the answer, a checksum
    ROOT/v1/NAME.manifest    see manifest.py; NAME is the SHA-256 of the library's directory and Python's path
    ROOT/v1/NAME.inventory   the same for an installation that has been copied or moved
    ROOT/v1/keys.lock        a byte of it, chosen by the key, is locked while that key is worked out

KEY is the SHA-256 of `BUILD INPUT OPTIONS`, the first two as hexadecimal SHA-256. A later format gets a
directory of its own, so that installations of different ages can share a root.

The checksum is the little-endian CRC-32 of all that comes before it. C checks it in place of the digests,
which would take as long as hashing the input. An entry without one is whole if its digests are right.
"""

import fcntl
import hashlib
import os
import re
import stat
import tempfile
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from hotswap.errors import BadInput, printable
from hotswap.runtime import HOME
from hotswap.runtime.answers import DONE, HEADER, REFUSED, Answer, answer
from hotswap.runtime.manifest import Manifest

FORMAT = 1
DEFAULT_LIMIT = 4 << 30
DIGESTS = 3 * 32
CHECKSUM_BYTES = 4
ABANDONED_SECONDS = 3600


class Entry(NamedTuple):
    used: float
    size: int
    path: str


def default_root() -> str | None:
    """The same choice is made in c/settings.c."""
    caches, home = os.environ.get("XDG_CACHE_HOME", ""), os.environ.get("HOME")
    if chosen := os.environ.get("HOTSWAP_CACHE_DIR"):
        return os.path.abspath(chosen)
    if caches.startswith("/"):
        return os.path.join(caches, "hotswap")
    return os.path.join(home, ".cache", "hotswap") if home else None


def parse_size(text: str) -> int:
    if not (found := re.fullmatch(r"(\d{1,20}) ?(?:([KMGT])i?)?B?", text.strip(), re.IGNORECASE | re.ASCII)):
        raise BadInput(f"{printable(text)} is not a size, such as 500M or 4G")
    return int(found[1]) << 10 * " KMGT".index((found[2] or " ").upper())


def size_limit() -> int:
    text = os.environ.get("HOTSWAP_CACHE_LIMIT")
    try:
        return parse_size(text) if text else DEFAULT_LIMIT
    except BadInput as error:
        raise BadInput(f"HOTSWAP_CACHE_LIMIT: {error}") from None


def _sha256(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def _checksum(parts: Sequence[bytes]) -> bytes:
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return checksum.to_bytes(CHECKSUM_BYTES, "little")


def _is_trusted(status: os.stat_result) -> bool:
    """Whoever can write an entry chooses the code that the GPU runs."""
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


class Cache:
    def __init__(self, root: str | None, limit: int) -> None:
        self.root, self.limit = root, limit
        self.directory = os.path.join(root or "", f"v{FORMAT}")
        self._room: int | None = None  # bytes that can be added before the entries must be counted again

    def problem(self) -> str | None:
        """Why the cache cannot be used at all. It is created if need be."""
        if not self.root:
            return "neither HOTSWAP_CACHE_DIR nor HOME is set"
        try:
            for path, status in ((self.root, os.stat), (self.directory, os.lstat)):
                os.makedirs(path, 0o700, exist_ok=True)
                if not _is_trusted(status(path)):
                    return f"others can write to {printable(path)}, so it is not trusted"
        except OSError as error:
            return f"{printable(self.root)}: {error.strerror}"
        return None

    def rewrite(self, data: bytes, options: str, manifest: Manifest) -> tuple[Answer, bool]:
        """And whether it was cached already."""
        if self.problem():
            return answer(data, options), False
        build, digest = _sha256(manifest.build.encode()).hex(), _sha256(data).hex()
        key = _sha256(os.fsencode(f"{build} {digest} {options}"))
        with self._locked(key):
            if found := self._read(key):
                return found, True
            fresh = answer(data, options)
            if fresh.status in (DONE, REFUSED):
                parts = [key, _sha256(fresh.output), _sha256(fresh.message), *fresh.parts()]
                self._add(key, [*parts, _checksum(parts)])
        return fresh, False

    def publish(self, manifest: Manifest, python: str) -> None:
        """Let the C library, when it would run that Python, find entries by itself."""
        if not self.problem():
            name = _sha256(os.fsencode(f"{HOME}\n{python}")).hex()
            self._write(f"{name}.manifest", [manifest.text])
            self._write(f"{name}.inventory", [manifest.inventory])

    def share(self) -> None:
        """Let every user read it, whatever the umask. A directory with other things in it keeps its mode."""
        if not self.root:
            return
        with suppress(OSError):
            for path in reversed(Path(self.directory).parents):
                if not path.exists():
                    path.mkdir(0o700)
                    path.chmod(0o755)
            if not self.problem():
                os.chmod(self.directory, 0o755)
                if os.listdir(self.root) == [os.path.basename(self.directory)]:
                    os.chmod(self.root, 0o755)

    def entries(self, suffix: str = ".entry") -> list[Entry]:
        """The least recently used first."""
        found = []
        with suppress(OSError), os.scandir(self.directory) as listing:
            for each in (each for each in listing if each.name.endswith(suffix)):
                with suppress(OSError):
                    status = each.stat(follow_symlinks=False)
                    found.append(Entry(status.st_mtime, status.st_size, each.path))
        return sorted(found)

    def prune(self, limit: int) -> list[Entry]:
        """Remove entries until at most `limit` bytes are left, and drafts that a killed writer left."""
        entries, removed = self.entries(), []
        total = sum(entry.size for entry in entries)
        for entry in entries:
            with suppress(OSError):
                if total > limit:
                    os.unlink(entry.path)
                    total -= entry.size
                    removed.append(entry)
        for draft in self.entries(".draft"):
            with suppress(OSError):
                if draft.used < time.time() - ABANDONED_SECONDS:
                    os.unlink(draft.path)
        # Others add entries too, so only a part of the room is taken for granted.
        self._room = (self.limit - total) // 16
        return removed

    @contextmanager
    def _locked(self, key: bytes) -> Iterator[None]:
        """The kernel releases the lock if its holder dies."""
        lock = None
        with suppress(OSError):
            path = os.path.join(self.directory, "keys.lock")
            lock = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            fcntl.lockf(lock, fcntl.LOCK_EX, 1, int.from_bytes(key[:7]))
        try:
            yield
        finally:
            if lock is not None:
                os.close(lock)

    def _read(self, key: bytes) -> Answer | None:
        path = os.path.join(self.directory, f"{key.hex()}.entry")
        try:
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                status = os.fstat(file.fileno())
                head = file.read(DIGESTS + HEADER.size) if stat.S_ISREG(status.st_mode) else b""
                if not _is_trusted(status) or len(head) < DIGESTS + HEADER.size:
                    return None
                outcome, output_size, message_size = HEADER.unpack_from(head, DIGESTS)
                if status.st_size - len(head) - output_size - message_size not in (0, CHECKSUM_BYTES):
                    return None
                found = Answer(outcome, file.read(output_size), file.read(message_size))
                if (checksum := file.read()) and checksum != _checksum([head, found.output, found.message]):
                    return None
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path)
        is_whole = head[:DIGESTS] == key + _sha256(found.output) + _sha256(found.message)
        return found if is_whole and outcome == (DONE if output_size else REFUSED) else None

    def _add(self, key: bytes, parts: Sequence[bytes]) -> None:
        if (size := sum(map(len, parts))) > self.limit:
            return
        if self._room is None or self._room < size:
            self.prune(self.limit - size)
        self._room = (self._room or 0) - size
        self._write(f"{key.hex()}.entry", parts)

    def _write(self, name: str, parts: Sequence[bytes]) -> None:
        with suppress(OSError):
            descriptor, draft = tempfile.mkstemp(".draft", dir=self.directory)
            try:
                with open(descriptor, "wb") as file:
                    os.fchmod(descriptor, 0o644)  # the directory's mode decides who can read it
                    file.writelines(parts)
                os.replace(draft, os.path.join(self.directory, name))
            except BaseException:
                os.unlink(draft)
                raise
