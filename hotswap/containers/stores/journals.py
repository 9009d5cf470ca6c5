"""Tells, without SQLite, whether a file is a database of kernels, and whether part of it lies beside it."""

import os
import re
from collections.abc import Iterable, Iterator

from hotswap.containers.base import Buffer, Container
from hotswap.containers.formats import SQLITE
from hotswap.errors import BadInput, printable

TABLES = ("kern_db", "cache_v1")
FIRST_PAGE_KIND, LEAF = slice(100, 101), b"\x0d"
LARGEST_PAGE = 1 << 16
PIECE = 1 << 22


def _schema_row(table: str) -> bytes:
    """How the row for a table starts: its type, and its name twice."""
    return f"table{table}{table}".encode()


def schema_end(head: Buffer, size: int) -> int:
    """The schema starts on the first page, and ends there if that is a leaf."""
    return LARGEST_PAGE if head[FIRST_PAGE_KIND] == LEAF else size


def has_table(data: Buffer, table: str) -> bool:
    return re.search(_schema_row(table), memoryview(data)[: schema_end(data, len(data))]) is not None


def names_a_table(pieces: Iterable[Buffer]) -> bool:
    rows, last = [_schema_row(table) for table in TABLES], b""
    for piece in pieces:
        last = last[-max(map(len, rows)) :] + piece
        if any(row in last for row in rows):
            return True
    return False


def check_whole(path: str) -> None:
    """Refuses a database of kernels that is in use, or whose last user died.

    Its rows may be in the journal, and SQLite would play that journal back over a rewritten file.
    """
    path = os.path.realpath(path)
    log, journal = f"{path}-wal", f"{path}-journal"
    if os.path.isfile(log):
        beside = log
    elif os.path.isfile(journal) and os.path.getsize(journal):
        beside = journal
    else:
        return
    if names_a_table(_pieces(path)) or names_a_table(_pieces(beside)):
        raise _unfinished(beside)


def check_members_whole(archive: Container) -> None:
    """The same for the databases in an archive."""
    members = {name: member for member, name in enumerate(archive.names)}
    for name, member in members.items():
        database, _, suffix = name.rpartition("-")
        if suffix not in ("wal", "journal") or database not in members:
            continue
        if archive.head(members[database])[: len(SQLITE)] != SQLITE:
            continue
        if suffix == "wal" or len(archive.head(member)):
            both = map(archive.read, (members[database], member))
            if names_a_table(both):
                raise _unfinished(name)


def _unfinished(journal: str) -> BadInput:
    return BadInput(
        f"part of a database may be in {printable(os.path.basename(journal))}: "
        "stop what uses it, then run `sqlite3 DATABASE vacuum`"
    )


def _pieces(path: str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        while piece := file.read(PIECE):
            yield piece
