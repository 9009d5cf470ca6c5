"""The manifest of a backup: a line of JSON for its format, then one for each replacement, oldest first.

Lines are only added, each before its file is replaced. So a line may tell of a replacement that never
happened, and a last line without its end tells of nothing.
"""

import fcntl
import json
import os
import re
import stat
from typing import Any, BinaryIO, NamedTuple

from hotswap.errors import BadInput, printable

FORMAT = 1
HEADER = json.dumps({"format": FORMAT}).encode() + b"\n"
MOST_BYTES = 1 << 30
DIGEST = re.compile(r"[0-9a-f]{64}")


class Replacement(NamedTuple):
    root: str  # absolute
    path: str  # from the root
    backup: str  # the backup's own path from the root, if it lies inside; or else ""
    original: str  # SHA-256, and the name of the kept copy
    rewritten: str
    mode: int
    atime_ns: int
    mtime_ns: int
    device: int
    inode: int
    links: int
    hotswap: str
    options: dict[str, Any]

    @property
    def link_name(self) -> str:
        """Of the hard link that a backup keeps to an original that has others."""
        return f"{self.original}-{self.device}-{self.inode}"

    def line(self) -> bytes:
        return json.dumps(self._asdict()).encode() + b"\n"


def lock(path: str, flags: int) -> BinaryIO:
    """Open a manifest, for this process alone."""
    file = open(os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644), "rb", buffering=0)  # noqa: SIM115
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise BadInput("another hotswap is using this backup") from None
    except OSError:  # Some network file systems have no locks.
        pass
    return file


def read(file: BinaryIO) -> tuple[list[Replacement], int]:
    """And the size of the whole lines."""
    status = os.fstat(file.fileno())
    if not stat.S_ISREG(status.st_mode) or status.st_size > MOST_BYTES:
        raise BadInput(f"the manifest is not a file of at most {MOST_BYTES >> 30} GiB")
    data = file.read()
    if HEADER.startswith(data) and data != HEADER:
        return [], 0
    header, *lines = data.split(b"\n")
    if (found := _parse(header, 1).get("format")) != FORMAT or not lines:
        raise BadInput(f"the manifest has format {printable(str(found)[:40])}, and only {FORMAT} is known")
    replacements = [_replacement(line, number) for number, line in enumerate(lines[:-1], 2)]
    return replacements, len(data) - len(lines[-1])


def _parse(line: bytes, number: int) -> dict[str, Any]:
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise BadInput(f"line {number} of the manifest is damaged")
    return fields


def _replacement(line: bytes, number: int) -> Replacement:
    fields = _parse(line, number)
    for name in Replacement._fields:
        if not _is_valid(name, fields.get(name)):
            raise BadInput(f"line {number} of the manifest lacks a valid {name}")
    return Replacement(*(fields[name] for name in Replacement._fields))


def _is_valid(name: str, value: object) -> bool:
    if name == "options":
        return isinstance(value, dict)
    if Replacement.__annotations__[name] is int:
        return isinstance(value, int) and abs(value) < 1 << 64
    if not isinstance(value, str) or re.search("[\0\ud800-\udc7f\udd00-\udfff]", value):
        return False  # No file's name has these.
    if name in ("original", "rewritten"):
        return DIGEST.fullmatch(value) is not None
    if name == "root":
        return os.path.isabs(value)
    return name != "path" or {"", ".", ".."}.isdisjoint(value.split("/"))
