"""What a verification found."""

from typing import NamedTuple

from hotswap.errors import location
from hotswap.records import WithAttributes
from hotswap.verifier.reading.image import Image

UNSUPPORTED = "unsupported: "


class Failure(NamedTuple):
    """The kernel, address and instruction are empty or 0 for a fault in the file's structure."""

    kernel: str
    address: int
    instruction: str
    reason: str
    member: str = ""  # the code object's place within a container

    def __str__(self) -> str:
        return location(self.member, self.kernel, self.address, self.instruction) + self.reason


def failure_at(image: Image, index: int, reason: str) -> Failure:
    return Failure(image.function_name(index), image.addresses[index], str(image.instruction(index)), reason)


class OtherSites(NamedTuple):
    """Sites with no replacement of their own to run. Other checks cover them."""

    shared: int = 0  # a second erratum of a replaced instruction
    padding: int = 0
    waits: int = 0
    fences: int = 0
    jumps: int = 0
    prologues: int = 0

    def plus(self, more: "OtherSites") -> "OtherSites":
        return OtherSites(*(mine + theirs for mine, theirs in zip(self, more, strict=True)))


class _Verification(NamedTuple):
    failures: tuple[Failure, ...] = ()
    unchecked: tuple[Failure, ...] = ()  # sites that could be shown neither right nor wrong
    sites: int = 0  # instructions whose replacement was shown to do the same
    exempt: bool = False  # built for gfx1250-strict, so its compiler vouches for it


class Verification(WithAttributes, _Verification):
    """True only if every site was checked and nothing failed."""

    other_sites: OtherSites = OtherSites()

    @property
    def unsupported(self) -> tuple[Failure, ...]:
        """The failures that are B0 code which no rewrite reaches."""
        return tuple(failure for failure in self.failures if failure.reason.startswith(UNSUPPORTED))

    @property
    def ok(self) -> bool:
        return not self.failures and not self.unchecked

    def __bool__(self) -> bool:
        return self.ok
