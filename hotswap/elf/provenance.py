"""The note in which a rewrite records hotswap's version and options. It informs, and decides nothing.

It is a section that is never loaded, with a string for each rewrite, oldest first: `hotswap VERSION FLAGS`.
Its type is not SHT_NOTE, because ROCr takes the last section of that type for the one with the metadata.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hotswap.elf.records import SHT_PROGBITS, Section, decode_name

SECTION_NAME = ".hotswap_note"
MOST_BYTES = 1 << 16  # that are read; an entry has about 80


class Provenance(NamedTuple):
    version: str
    options: str
    member: str = ""  # the object's place in a container


def find_section(sections: Sequence[Section]) -> Section | None:
    """One that is loaded is the program's data, whatever its name."""
    notes = (s for s in sections if s.name == SECTION_NAME and s.type == SHT_PROGBITS and not s.allocated)
    return next(notes, None)


def decode(contents: memoryview) -> tuple[Provenance, ...]:
    """What is not an entry is passed over."""
    *strings, _ = decode_name(bytes(contents[:MOST_BYTES])).split("\0")
    entries = (re.fullmatch(r"hotswap (\S+) (--.*)", string) for string in strings)
    return tuple(Provenance(entry[1], entry[2]) for entry in entries if entry)


def encode(entries: Iterable[Provenance]) -> bytes:
    return "".join(f"hotswap {entry.version} {entry.options}\0" for entry in entries).encode()
