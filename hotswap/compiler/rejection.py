"""The one way in which a kernel fails to compile."""

from typing import NamedTuple

from hotswap.errors import Error, printable


class Line(NamedTuple):
    """A place in the user's source."""

    file: str
    number: int

    def __str__(self) -> str:
        return f"{printable(self.file)}:{self.number}"


class Rejection(Error):
    """`stage` names the pass, and `kind` the sort of problem in a few hyphenated words."""

    def __init__(self, stage: str, kind: str, message: str, line: Line | None = None) -> None:
        super().__init__(stage, kind, message, line)
        self.stage, self.kind, self.message, self.line = stage, kind, message, line

    def __str__(self) -> str:
        return f"{self.line}: {self.message}" if self.line else self.message
