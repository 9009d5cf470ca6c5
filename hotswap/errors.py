"""The errors that hotswap raises on purpose."""

from collections.abc import Iterable
from typing import NamedTuple


class Error(Exception):
    """Base of every error that hotswap raises on purpose."""


class BadInput(Error):
    """The input is not something that hotswap can read, or an option is wrong."""


class RefusedSite(NamedTuple):
    """An instruction that needs a rewrite and cannot safely get one."""

    kernel: str
    address: int
    instruction: str
    reason: str
    rule: str
    member: str = ""  # the code object's place within a container

    def __str__(self) -> str:
        where = f"{printable(self.kernel)} at {self.address:#x}: {self.instruction}: " * bool(
            self.instruction
        )
        return f"{self.member}{': ' * bool(self.member)}{where}{self.reason} [{self.rule}]"


class Refused(Error):
    """The object needs a rewrite that cannot be made safely. `sites` lists every obstacle."""

    def __init__(self, sites: Iterable[RefusedSite]) -> None:
        self.sites = tuple(sites)
        super().__init__(self.sites)

    def __str__(self) -> str:
        return "\n".join(map(str, self.sites))


def printable(name: str) -> str:
    """Escape control characters, so that a name from an input cannot steer a terminal or forge a line."""
    if name.isprintable():
        return name
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in name)
