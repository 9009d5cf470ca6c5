"""What the rewrite of a tree did."""

from collections import Counter
from typing import Any, NamedTuple

from hotswap.errors import RefusedSite
from hotswap.records import WithAttributes

NOT_VERIFIED = "not verified: "
STATUSES = ("rewritten", "unchanged", "refused", "unsupported", "unreadable", "unwritable", "other")
FAILURES = ("refused", "unsupported", "unreadable", "unwritable")


class _FileResult(NamedTuple):
    path: str  # from the root of the tree
    status: str
    counts: dict[str, int]
    reasons: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    report: dict[str, Any] | None = None


class FileResult(WithAttributes, _FileResult):
    notes: tuple[str, ...] = ()  # on GPU code of other kinds
    refused: tuple[RefusedSite, ...] = ()


class TreeResult(NamedTuple):
    """True only if no file failed."""

    files: tuple[FileResult, ...]

    @property
    def summary(self) -> dict[str, int]:
        found = Counter(file.status for file in self.files)
        return {status: found[status] for status in STATUSES}

    @property
    def counts(self) -> dict[str, int]:
        return dict(sum((Counter(file.counts) for file in self.files if file.counts), Counter()))

    @property
    def failures(self) -> tuple[FileResult, ...]:
        return tuple(file for file in self.files if file.status in FAILURES)

    @property
    def ok(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.ok
