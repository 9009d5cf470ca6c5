"""What a rewrite records of itself, and what it says of an earlier one that had other options."""

from collections.abc import Sequence

from hotswap.elf.provenance import Provenance
from hotswap.errors import printable
from hotswap.options import Options, spelled_out
from hotswap.version import VERSION

# A second rewrite can do what the first left out, but can take nothing back.
LESS = ("--disable", "--policy compiler", "--target gfx1250")
MORE = ("--enable", "--policy cautious", "--target gfx1250-strict")


def record(options: Options) -> Provenance:
    return Provenance(VERSION, spelled_out(options))


def other_options(earlier: Sequence[Provenance], options: Options, *, adds: bool) -> list[str]:
    """A warning, if the last rewrite had other options. `adds` says that this one has work to do."""
    if not earlier:
        return []
    had, asked = _flags(earlier[-1].options), _flags(spelled_out(options))
    dropped, added = sorted(had - asked), sorted(asked - had)
    only_adds = all(_is_among(flag, LESS) for flag in dropped) and all(_is_among(f, MORE) for f in added)
    if had == asked or (adds and only_adds):
        return []
    then = f"with {' '.join(dropped)}" if dropped else f"without {' '.join(added)}"
    now = f"with {' '.join(added)}" if added else "without that"
    return [
        printable(
            f"already rewritten by hotswap {earlier[-1].version} {then}, and that is not done again: "
            f"for a rewrite {now}, start from the original"
        )
    ]


def _flags(text: str) -> set[str]:
    words = text.split()
    return {f"{flag} {value}" for flag, value in zip(words[::2], words[1::2], strict=False)}


def _is_among(flag: str, kinds: tuple[str, ...]) -> bool:
    """A kind is a flag with its value, or a flag alone, which stands for any value."""
    return flag in kinds or flag.partition(" ")[0] in kinds
