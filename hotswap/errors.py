"""The errors that hotswap raises on purpose, and how a failure is put into words."""

from collections.abc import Iterable
from typing import NamedTuple

from hotswap.records import WithAttributes


class Error(Exception):
    """Base of every error that hotswap raises on purpose."""


class BadInput(Error):
    """The input is not something that hotswap can read, or an option is wrong."""


class NotElf(BadInput):
    """It lacks even the magic. A command that looked for more may say so."""


class _RefusedSite(NamedTuple):
    kernel: str
    address: int
    instruction: str
    reason: str
    rule: str
    member: str = ""  # the code object's place within a container


class RefusedSite(WithAttributes, _RefusedSite):
    """An instruction that needs a rewrite and cannot safely get one."""

    source: str = ""  # `file:line:column`, where there is debug information

    def __str__(self) -> str:
        where = location(self.member, self.kernel, self.address, self.instruction)
        source = f"{printable(self.source)}: " if self.source else ""
        return f"{source}{where}{self.reason} [{self.rule}]"


def as_json(site: RefusedSite) -> dict[str, object]:
    return site._asdict() | ({"source": site.source} if site.source else {})


class Refused(Error):
    """The object needs a rewrite that cannot be made safely. `sites` lists every obstacle."""

    def __init__(self, sites: Iterable[RefusedSite]) -> None:
        self.sites = tuple(sites)
        super().__init__(self.sites)

    def __str__(self) -> str:
        return "\n".join(map(str, self.sites))


class Unsupported(Refused):
    """B0 code lies where no rewrite reaches. `data` is the file with all its other code rewritten."""

    def __init__(self, reasons: Iterable[str], data: bytes) -> None:
        reasons = tuple(reasons)
        super().__init__(RefusedSite("", 0, "", reason, "unsupported") for reason in reasons)
        self.args, self.data = (reasons, data), data

    def __repr__(self) -> str:
        return f"Unsupported({self.args[0]!r})"


class WorkerFault(Exception):
    """What `unexpected` says of a failure in another process, whose exception may not survive the trip."""


def location(member: str, kernel: str, address: int, instruction: str) -> str:
    """What goes before a reason. A fault of the whole object has no instruction, and a bare one no member."""
    text = f"{member}: " if member else ""
    if instruction:
        text += f"{printable(kernel)} at {address:#x}: {instruction}: "
    return text


def unexpected(error: Exception) -> str:
    """One line for a failure that says nothing about the input, and so is neither a refusal nor cached."""
    if isinstance(error, MemoryError):
        return "out of memory"
    if isinstance(error, WorkerFault):
        return str(error)
    text, frame = f"internal error: {error!r}", error.__traceback__
    while frame and frame.tb_next:
        frame = frame.tb_next
    if frame:
        text += f" in {frame.tb_frame.f_globals.get('__name__')}, line {frame.tb_lineno}"
    return printable(text)


def printable(name: str) -> str:
    """Escape control characters, so that a name from an input cannot steer a terminal or forge a line."""
    if name.isprintable():
        return name
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in name)
