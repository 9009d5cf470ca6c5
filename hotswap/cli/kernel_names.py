"""Kernel names as people read them, and choosing kernels by name with `--kernel PATTERN`."""

import re
import zlib
from argparse import ArgumentParser
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from hotswap import lazy
from hotswap.errors import BadInput

WIDTH = 100
_BRACKETS = re.compile(r"([<>()])")
_SCOPE = re.compile(r"\b\w+::")
_CAST = re.compile(r"\(\w+\)(?=-?\d)")


@lru_cache(maxsize=1 << 10)
def demangled(name: str) -> str:
    """The whole C++ name, or `name` if it has none. Like `name`, it may hold any character."""
    return lazy.demangler.shared().demangle(name)


@lru_cache(maxsize=1 << 10)
def shortened(name: str) -> str:
    """A C++ name less its parameters, and as many of its scopes and template arguments as make it too wide.

    One that lost arguments ends in a checksum, since thousands of a library's kernels may differ only there.
    Any other name stays whole: what tells it from its neighbours may be anywhere in it.
    """
    text = demangled(name)
    if text == name:
        return name
    text = _without_parameters(text.replace("(anonymous namespace)::", "").removeprefix("void "))
    if len(text) > WIDTH:
        text = _CAST.sub("", _SCOPE.sub("", text))
    if len(text) <= WIDTH:
        return text
    tag = f" #{zlib.crc32(name.encode()):08x}"
    text, room = _to_depth(text, 2), WIDTH - len(tag)
    return (text if len(text) <= room else text[: room - 3] + "...") + tag


def _without_parameters(text: str) -> str:
    if text.endswith(")"):
        depth = 0
        for index in reversed(range(1, len(text))):
            depth += (text[index] == ")") - (text[index] == "(")
            if depth == 0:
                return text[:index]
    return text


def _to_depth(text: str, most: int) -> str:
    """Leave out what lies within more than `most` brackets."""
    kept, depth = [], 0
    for part in _BRACKETS.split(text):
        depth -= part in (">", ")")
        if depth <= most:
            kept.append(part)
        depth += part in ("<", "(")
    return "".join(kept)


def add_filter(parser: ArgumentParser) -> None:
    """Adds `--kernel`, whose value is what `KernelFilter` takes."""
    parser.add_argument(
        "--kernel",
        action="append",
        default=[],
        metavar="PATTERN",
        help="show only kernels whose mangled or demangled name holds this text, or fits it as a whole "
        "with * and ? as wildcards; may be repeated",
    )


class KernelFilter:
    """Chooses the kernels that fit any pattern, or all if there is no pattern."""

    def __init__(self, patterns: Sequence[str] = ()) -> None:
        self.patterns = tuple(patterns)
        self.unmatched = dict.fromkeys(patterns)

    def matches(self, name: str) -> bool:
        fitting = [pattern for pattern in self.patterns if _fits(name, pattern)]
        for pattern in fitting:
            self.unmatched.pop(pattern, None)
        return bool(fitting) or not self.patterns

    def check_matched(self) -> None:
        """Call this once every kernel has been offered: a pattern that chose none is a mistake."""
        if self.unmatched:
            raise BadInput(f"no kernel matches --kernel {' or '.join(map(repr, self.unmatched))}")


def _fits(name: str, pattern: str) -> bool:
    spellings = (spell(name) for spell in (str, demangled, shortened))
    return any(pattern in spelling or fnmatchcase(spelling, pattern) for spelling in spellings)
