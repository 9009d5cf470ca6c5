"""Lists and reads a tree. No symbolic link is followed, and only regular files are opened."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

from hotswap import atomic_file, containers
from hotswap.containers import formats
from hotswap.containers.base import HEAD_BYTES, MOST_BYTES
from hotswap.containers.search import sieve
from hotswap.containers.search.source import Source
from hotswap.errors import BadInput, printable, unexpected

Path = str | os.PathLike[str]
PIECE = 1 << 20
# A backup holds B0 code on purpose, so it is no part of a tree that it lies in.
BACKUP_MANIFEST, BACKUP_ORIGINALS = "manifest.jsonl", "hotswap-originals"
# These matter if a link or a pipe has taken a file's place since the walk.
FLAGS = os.O_NOFOLLOW | os.O_NONBLOCK


class Entry(NamedTuple):
    path: str  # from the root, which is itself ""
    status: os.stat_result

    @property
    def kind(self) -> int:
        return stat.S_IFMT(self.status.st_mode)


class Tree(NamedTuple):
    root: str
    entries: list[Entry]  # each directory before its contents
    unreadable: dict[str, str]  # the reason, by path

    def locate(self, path: str) -> str:
        return os.path.join(self.root, path)

    def of_kind(self, kind: int) -> list[Entry]:
        return [entry for entry in self.entries if entry.kind == kind]


@contextmanager
def accessing() -> Iterator[None]:
    """What goes wrong with one file is bad input, so that the others can go on."""
    try:
        yield
    except OSError as error:
        raise BadInput(error.strerror or str(error)) from error
    except MemoryError as error:
        raise BadInput("out of memory") from error


@contextmanager
def examining() -> Iterator[None]:
    """The same for work on a file's contents, where even a fault of hotswap's own is that file's alone."""
    try:
        with accessing():
            yield
    except BadInput:
        raise
    except Exception as error:
        raise BadInput(unexpected(error)) from error


def walk(root: Path) -> Tree:
    tree = Tree(os.fspath(root), [], {})
    if not os.path.isdir(root):
        raise BadInput(f"{printable(tree.root)}: not a directory")
    pending, prefix = [("", "")], tree.locate("")
    while pending:
        path, name = pending.pop()
        try:
            status = os.lstat(prefix + path)
            if atomic_file.NAME.fullmatch(name) and stat.S_ISREG(status.st_mode):
                continue
            tree.entries.append(Entry(path, status))
            if stat.S_ISDIR(status.st_mode):
                names = sorted(os.listdir(prefix + path), reverse=True)
                if BACKUP_ORIGINALS in names and BACKUP_MANIFEST in names:
                    names = [name for name in names if name not in (BACKUP_MANIFEST, BACKUP_ORIGINALS)]
                    if path and not names:
                        tree.entries.pop()
                directory = os.path.join(path, "")
                pending += ((directory + name, name) for name in names)
        except OSError as error:
            tree.unreadable[path] = error.strerror or str(error)
    return tree


def is_within(path: Path, directory: Path) -> bool:
    outer = os.path.realpath(directory)
    return os.path.commonpath([os.path.realpath(path), outer]) == outer


def _open(path: str) -> BinaryIO:
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | FLAGS))


@contextmanager
def opened(path: str) -> Iterator[Source]:
    descriptor = os.open(path, os.O_RDONLY | FLAGS)
    try:
        source = Source.of_file(descriptor, os.fstat(descriptor).st_size)
        formats.check_whole(path, source.read(0, HEAD_BYTES))
        yield source
    finally:
        os.close(descriptor)


def pieces(path: str) -> Iterator[bytes]:
    with accessing(), _open(path) as file:
        while piece := file.read(PIECE):
            yield piece


def read(path: str) -> bytes:
    with accessing(), opened(path) as source:
        return _whole(source)


def _whole(source: Source) -> bytes:
    if source.size > MOST_BYTES:
        raise BadInput(f"larger than the limit of {MOST_BYTES >> 30} GiB")
    return source.read(0, source.size)


def claimed(source: Source) -> bytes | None:
    """The contents, if it is a gfx1250 code object or a container."""
    head = source.read(0, HEAD_BYTES)
    if containers.is_object(head):
        return _whole(source)
    if not containers.may_hold_objects(head) or not sieve.is_worth_reading(source):
        return None
    data = _whole(source)
    return data if containers.recognises(data) else None


def read_code(path: str) -> bytes | None:
    with examining(), opened(path) as source:
        return claimed(source)


def code_files(root: Path) -> Iterator[tuple[str, bytes | BadInput]]:
    """The path and contents of each code object and container, or why a path cannot be read."""
    tree = walk(root)
    yield from ((path, BadInput(reason)) for path, reason in tree.unreadable.items())
    for path, _ in tree.of_kind(stat.S_IFREG):
        try:
            if (data := read_code(tree.locate(path))) is not None:
                yield path, data
        except BadInput as error:
            yield path, error
