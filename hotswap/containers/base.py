"""What every container format offers, and the limits that they share."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from hotswap.errors import BadInput, Error

Buffer = bytes | bytearray | memoryview
Changes = Mapping[int, Sequence[Buffer]]  # new contents, in parts, for some members

# Real code objects reach 750 MB, and a bundle holds one for each of some thirty targets.
MOST_BYTES = 8 << 30  # in one member, once decompressed
MOST_MEMBERS = 1 << 20
MOST_NESTING = 8

EM_AMDGPU = 224
GFX1250, GFX1250_STRICT = 0x49, 0xEB
TRIPLE, STRICT_TRIPLE = "amdgpu12.50-", "amdgpu12.50s-"  # the older `amdgcn-` serves both
HEAD_BYTES = 512  # enough for an ELF header, and for the magic of every format
WRONG_HASH = "its hash is wrong"


class Unmovable(Error):
    """A container cannot take its rewritten members."""


class Outline(NamedTuple):
    fixed: object  # all that a rewrite must keep, besides the members
    faults: Sequence[str] = ()  # ways in which it describes its members wrongly
    removable: frozenset[Hashable] = frozenset()  # what may go, as by `strip`, but may not change or come
    compression: object = None  # how it is compressed, which stays unless the container around it may do that
    compresses_members: bool = False


class Container(Protocol):
    """Its constructor checks the structure, and raises only `BadInput`. A member is read when asked for."""

    names: Sequence[str]  # from the input, so never to be used as paths

    def head(self, member: int) -> Buffer:
        """At least the first `HEAD_BYTES`, where there are so many."""

    def read(self, member: int) -> Buffer: ...

    def rebuild(self, changes: Mapping[int, Sequence[Buffer]]) -> list[Buffer]:
        """The parts of the container with new contents, in parts, for some members."""

    def outline(self) -> Outline: ...


@runtime_checkable
class Paged(Protocol):
    """A container that cuts what it holds into pages, so that a search of its own bytes would mislead."""

    def other_values(self) -> Iterator[tuple[str, bytes]]:
        """What it holds besides its members, each with its place."""


@runtime_checkable
class Warns(Protocol):
    """A container that may have something to say about how it was last rebuilt."""

    warnings: Sequence[str]


def machine(head: Buffer) -> int | None:
    """EF_AMDGPU_MACH, for an ELF file that is built for an AMD GPU."""
    is_amdgpu = len(head) >= 52 and head[:4] == b"\x7fELF" and head[18] | head[19] << 8 == EM_AMDGPU
    return head[48] if is_amdgpu else None


def has_version(head: Buffer) -> bool:
    """Tells a header from text that starts with the same four letters: a version number has zero bytes."""
    return 0 in bytes(head[4:8]).ljust(4, b"\0")


def strict_name(name: str) -> str:
    """A target's name, a triple, or a bundle's ID, as it is for `gfx1250-strict`."""
    target, colon, features = name.replace(TRIPLE, STRICT_TRIPLE).partition(":")
    return f"{target}-strict{colon}{features}" if target.endswith("gfx1250") else target + colon + features


def is_misnamed(name: str, head: Buffer) -> bool:
    """Whether a name says gfx1250 of an object built for gfx1250-strict, or the reverse."""
    if machine(head) == GFX1250_STRICT:
        return strict_name(name) != name
    says_strict = STRICT_TRIPLE in name or name.partition(":")[0].endswith("gfx1250-strict")
    return machine(head) == GFX1250 and says_strict


def size_of(parts: Sequence[Buffer]) -> int:
    return sum(map(len, parts))


def check_size(size: int, what: str) -> None:
    if size > MOST_BYTES:
        raise BadInput(f"{what} declares {size:,} bytes, and the limit is {MOST_BYTES >> 30} GiB")


def check_count(count: int, what: str) -> None:
    if count > MOST_MEMBERS:
        raise BadInput(f"{what} declares {count:,} entries, and the limit is {MOST_MEMBERS:,}")
