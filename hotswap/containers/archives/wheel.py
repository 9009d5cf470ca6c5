"""Python wheels: ZIP files whose RECORD has each member's digest."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from hotswap.containers.archives import record
from hotswap.containers.archives.cursor import Damaged
from hotswap.containers.archives.zip_archive import Zip
from hotswap.containers.archives.zip_records import Entry, read_directory
from hotswap.containers.base import Buffer, Outline
from hotswap.containers.search.source import Source
from hotswap.errors import BadInput, printable

RECORD = re.compile(r"[^/]+\.dist-info/RECORD")
METADATA = re.compile(r"[^/]+\.dist-info/(RECORD|WHEEL)")


def is_wheel(file: Source) -> bool:
    with suppress(Damaged):
        return any(METADATA.fullmatch(each.name) for each in read_directory(file).entries)
    return False


class Wheel(Zip):
    def __init__(self, file: Source) -> None:
        super().__init__(file)
        self._records = [each for each in self.entries if RECORD.fullmatch(each.name)]
        record.check_length(sum(each.size for each in self._records))
        self._choose_members([each for each in self.entries if not RECORD.fullmatch(each.name)])

    def _with(self, changes: Mapping[Entry, Sequence[Buffer]]) -> list[Buffer]:
        for fault in self._faults(list(changes)):
            raise BadInput(f"the wheel is damaged: {fault}")
        rows = {entry.name: record.describe(entry.name, parts) for entry, parts in changes.items()}
        records = {each: [record.updated(self._text(each), rows)] for each in self._records}
        return super()._with({**changes, **records})

    def outline(self) -> Outline:
        listed = [(row.path, bool(row.digest)) for row in self._rows()]
        return Outline((super().outline().fixed, listed), self._faults(self._members))

    def _faults(self, entries: list[Entry]) -> list[str]:
        rows = {row.path: row for row in self._rows()}
        return [
            f"RECORD is wrong about {printable(each.name)}"
            for each in entries
            if each.name in rows and not rows[each.name].describes(self.pieces(each))
        ]

    def _text(self, entry: Entry) -> bytes:
        return b"".join(self.pieces(entry))

    def _rows(self) -> list[record.Row]:
        return [row for each in self._records for row in record.rows(self._text(each))]
