"""A table of kernels in an SQLite file.

Nothing that the file's schema spells is ever run: no view is read, no constraint is checked, and what
SQLite would have to compute is refused. SQLite sees only a private copy, since it cannot hold more than
2 GiB in memory, and since it writes to a database and beside it even to read one.
"""

import hashlib
import re
import sqlite3
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from hotswap.containers.base import MOST_MEMBERS, Buffer, Unmovable, check_count
from hotswap.containers.stores.journals import has_table
from hotswap.errors import BadInput, printable

JOURNAL_MODE = slice(18, 20)  # in the header
ROLLBACK = b"\1\1"
SETTINGS = """
    PRAGMA trusted_schema = OFF; PRAGMA ignore_check_constraints = ON; PRAGMA foreign_keys = OFF;
    PRAGMA cell_size_check = ON; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
"""
EXPRESSION = -2  # in place of a column's number, in an index
STEPS_PER_BYTE, STEPS_PER_CALL = 64, 10_000


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Table:
    """`what` names the database in errors. A row is known by its rowid."""

    def __init__(self, data: Buffer, name: str, what: str) -> None:
        self._data, self._name, self._what, self._lock = memoryview(data), name, what, threading.RLock()
        with self._using(), tempfile.TemporaryDirectory() as directory:
            self._connection = self._open_copy(Path(directory, "copy"), "immutable=1")
            weakref.finalize(self, self._connection.close)
            self._schema = self._connection.execute(
                "SELECT type, name, tbl_name, sql FROM sqlite_master ORDER BY type, name"
            ).fetchall()
            self._columns = {
                table: self._plain_columns(table, sql)
                for kind, table, _, sql in self._schema
                if kind == "table"
            }
        if name not in self._columns and any(each == name for _, each, _, _ in self._schema):
            raise BadInput(f"{name} in {what} is not a table")
        if has_table(data, "kern_db") and has_table(data, "cache_v1"):
            raise BadInput(f"{what} has both MIOpen's table and rocFFT's")

    def rows(self, blob: str, kinds: Mapping[str, type]) -> list[tuple[Any, ...]]:
        """The rowid and the columns in `kinds`, of every row. `blob` is the column with the kernels."""
        if self._name not in self._columns:
            return []  # It was dropped, and only its name is left on the page.
        query = (
            f"SELECT typeof({blob}), length({blob}), _rowid_, {', '.join(kinds)} FROM {self._name} "
            f"NOT INDEXED LIMIT {MOST_MEMBERS + 1}"
        )
        rows, stored = [], 0
        with self._using():
            for kind, length, *row in self._connection.execute(query):
                if kind != "blob" or [type(each) for each in row] != [int, *kinds.values()]:
                    raise BadInput(f"a row of {self._what} has a value of the wrong type")
                stored += length + sum(len(each) for each in row if not isinstance(each, int))
                if stored > len(self._data):
                    raise BadInput(f"the rows of {self._what} are larger than the file")
                rows.append(tuple(row))
        check_count(len(rows), self._what)
        return rows

    def blob(self, column: str, rowid: int, most: int = -1) -> bytes:
        with self._using(), self._connection.blobopen(self._name, column, rowid, readonly=True) as blob:
            return blob.read(most)

    def updated(self, changes: Iterable[tuple[int, Mapping[str, object]]]) -> bytearray:
        """The file, with new values in some columns of some rows."""
        if any(kind == "trigger" and str(on).lower() == self._name for kind, _, on, _ in self._schema):
            raise Unmovable(f"{self._what} has a trigger on {self._name}, and hotswap runs none")
        with self._using(), tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "copy")
            with closing(self._open_copy(path, "mode=rw")) as connection:
                # Writing to a damaged tree of pages could spoil rows that are still whole.
                (verdict,) = connection.execute("PRAGMA quick_check(1)").fetchone()
                if verdict != "ok":
                    raise sqlite3.DatabaseError(verdict)
                connection.set_authorizer(_outside_triggers)
                for rowid, values in changes:
                    columns = ", ".join(f"{column} = ?" for column in values)
                    query = f"UPDATE OR ABORT {self._name} SET {columns} WHERE _rowid_ = ?"
                    if connection.execute(query, [*values.values(), rowid]).rowcount != 1:
                        raise sqlite3.DatabaseError(f"row {rowid} is out of order")
                connection.commit()
                connection.execute("VACUUM")  # Deleted rows would leave B0 code in the free pages.
            contents = bytearray(path.read_bytes())
        contents[JOURNAL_MODE] = self._data[JOURNAL_MODE]
        return contents

    def digest(self, *, without: Sequence[str]) -> bytes:
        """Of the schema and of every table's rows, but for some columns of this one."""
        hasher = hashlib.sha256(repr(self._schema).encode())
        for each in self._every_row(without):
            hasher.update(repr(each).encode())
        return hasher.digest()

    def blobs(self, *, without: str) -> Iterator[tuple[str, bytes]]:
        """Those of every table, but for one column of this one."""
        for table, row in self._every_row([without]):
            yield from ((f"table {table}", each) for each in row if isinstance(each, bytes))

    def _every_row(self, without: Sequence[str]) -> Iterator[tuple[str, tuple[object, ...]]]:
        for table, columns in self._columns.items():
            kept = [_quoted(each) for each in columns if table != self._name or each not in without]
            query = f"SELECT {', '.join(['0', *kept])} FROM {_quoted(table)} NOT INDEXED"
            with self._using():
                for row in self._connection.execute(query):
                    yield table, row

    @contextmanager
    def _using(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (sqlite3.Error, UnicodeError) as error:
            raise BadInput(f"{self._what} is damaged: {printable(str(error)[:200])}") from error
        except MemoryError as error:
            # SQLite also answers so, without allocating, to a record that claims to have 4 GiB.
            raise BadInput(f"{self._what} is damaged, or has a record too large for memory") from error
        except OSError as error:
            raise BadInput(f"{self._what} cannot be copied to a temporary file: {error.strerror}") from error

    def _open_copy(self, path: Path, option: str) -> sqlite3.Connection:
        with path.open("wb") as file:
            file.writelines([self._data[: JOURNAL_MODE.start], ROLLBACK, self._data[JOURNAL_MODE.stop :]])
        connection = sqlite3.connect(
            f"{path.absolute().as_uri()}?{option}", uri=True, check_same_thread=False
        )
        connection.text_factory = lambda text: text.decode(errors="surrogateescape")
        # Pages that lead to each other many times over would make a walk endless.
        calls, most = count(), len(self._data) * STEPS_PER_BYTE // STEPS_PER_CALL
        connection.set_progress_handler(lambda: next(calls) > most, STEPS_PER_CALL)
        try:
            connection.executescript(SETTINGS)
        except BaseException:
            connection.close()
            raise
        return connection

    def _plain_columns(self, table: object, sql: object) -> list[str]:
        """The names of a table's columns, if SQLite only stores them, and computes nothing."""
        if not isinstance(table, str) or not isinstance(sql, str) or not re.match(r"CREATE TABLE\s", sql):
            raise BadInput(f"{self._what} has a virtual or malformed table")
        columns = [(row["name"], row["hidden"]) for row in self._pragma("table_xinfo", table)]
        computed = any(
            index["partial"] or part["cid"] == EXPRESSION
            for index in self._pragma("index_list", table)
            for part in self._pragma("index_xinfo", index["name"])
        )
        if computed or any(hidden or name.lower() == "_rowid_" for name, hidden in columns):
            raise BadInput(f"{self._what} has a computed column or index, in {printable(table[:80])}")
        return [name for name, _ in columns]

    def _pragma(self, pragma: str, name: str) -> list[sqlite3.Row]:
        """As a statement, since a view could take the name of the function `pragma_...`."""
        cursor = self._connection.execute(f"PRAGMA {pragma}({_quoted(name)})")
        return [sqlite3.Row(cursor, row) for row in cursor.fetchall()]


def _outside_triggers(_action: int, *names: str | None) -> int:
    """SQLite's last argument names the trigger or view that asks."""
    return sqlite3.SQLITE_OK if names[-1] is None else sqlite3.SQLITE_DENY
