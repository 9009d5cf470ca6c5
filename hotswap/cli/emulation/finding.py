"""Finds the one code object, in any file or directory, that holds the kernel to run."""

import difflib
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from hotswap import containers
from hotswap.api import extraction
from hotswap.cli import files, kernel_names, process
from hotswap.containers.base import machine
from hotswap.elf import CodeObject
from hotswap.errors import BadInput, printable

LONGEST_NAME_COMPARED = 200


class Kernel(NamedTuple):
    name: str
    member: int  # its object's number, from 1, as `extract` counts
    place: str  # of that object, or nothing for a bare one
    data: bytes


class NotOne(BadInput):
    """No kernel fits, or several do. `choices` are lines that show what to ask for."""

    def __init__(self, message: str, choices: Sequence[str]) -> None:
        super().__init__(message)
        self.choices = choices

    def complain(self) -> int:
        process.complain(str(self))
        for line in process.site_lines(self.choices):
            print(line, file=sys.stderr)
        return process.BAD_INPUT


def find(path: str, name: str | None, member: int | None) -> Kernel:
    """With no name, the only kernel. Objects with the same bytes count as one."""
    data = _read(path)
    holders, names = _search(path, data, name, member)
    if name is None and len(names) != 1:
        if not names:
            raise BadInput(f"{path}: has no kernel")
        raise NotOne(f"{path}: has {len(names):,} kernels, so --kernel must name one", names)
    if name is not None and not holders:
        holders, _ = _search(path, data, _symbol(path, name, names), member)
    if len({each.data for each in holders}) > 1:
        raise NotOne(
            f"{path}: {holders[0].name} is in {len(holders):,} code objects, so --member must choose one",
            [f"--member {each.member}: {each.place}" for each in holders],
        )
    return holders[0]


def counterpart(path: str, original: Kernel) -> Kernel:
    """The same kernel in a rewrite, which keeps the order of objects."""
    holders, _ = _search(path, _read(path), original.name, None)
    if not holders:
        raise BadInput(f"{path}: no kernel named {original.name}, so it is not a rewrite of the original")
    if len({each.data for each in holders}) > 1:
        holders = [each for each in holders if each.member == original.member and original.place]
    if not holders:
        raise BadInput(f"{path}: several code objects have {original.name}; `hotswap extract` separates them")
    return holders[0]


def _read(path: str) -> bytes | None:
    """None for a directory. A file is read once, since it may be a pipe."""
    return None if files.is_tree(path) else files.read(path)


def _search(
    path: str, file: bytes | None, name: str | None, member: int | None
) -> tuple[list[Kernel], list[str]]:
    """Each object's kernel of that name, or else its only one, and the names of all kernels."""
    holders, count = [], 0
    names: dict[str, None] = {}
    for count, (place, data) in enumerate(_objects(path, file), 1):
        if member not in (None, count):
            continue
        with files.about(path), containers.within(place):
            kernels = CodeObject(data).kernels
        names.update(dict.fromkeys(map(kernels.name, range(len(kernels)))))
        if name is not None:
            with suppress(BadInput):
                holders.append(Kernel(kernels.name(kernels.index(name)), count, place, data))
        elif len(kernels) == 1:
            holders.append(Kernel(kernels.name(0), count, place, data))
    if not count:
        raise BadInput(f"{path}: no gfx1250 code found")
    if member is not None and not 1 <= member <= count:
        raise BadInput(f"{path}: has {process.counted(count, 'code object')}, so there is no member {member}")
    return holders, list(names)


def _objects(path: str, file: bytes | None) -> Iterator[tuple[str, bytes]]:
    """What cannot be read draws a warning, since the kernel may well be elsewhere."""
    for inner, data in extraction.files(path) if file is None else [("", file)]:
        source = os.path.join(path, inner) if inner else path
        with files.about(source):
            for place, contents in [("", data)] if isinstance(data, BadInput) else _objects_of(data):
                if isinstance(contents, BadInput):
                    process.complain(f"{source}: warning: {contents}")
                else:
                    yield ": ".join(filter(None, (printable(inner), place))), contents


def _objects_of(data: bytes) -> Iterator[tuple[str, bytes | BadInput]]:
    """Of code that cannot run here, such as another GPU's, the reader's error says the most."""
    return extraction.objects(data) if machine(data) is None else iter([("", data)])


def _symbol(path: str, pattern: str, names: Sequence[str]) -> str:
    """The one name that `pattern` spells in C++, or else that it fits as in other commands' `--kernel`."""
    fitting = list(filter(kernel_names.KernelFilter([pattern]).matches, names))
    spelled = [
        each for each in fitting if pattern in (kernel_names.demangled(each), kernel_names.shortened(each))
    ]
    chosen = spelled or fitting
    if len(chosen) == 1:
        process.complain(f"{path}: taking {pattern} to mean {chosen[0]}")
        return chosen[0]
    if chosen:
        raise NotOne(f"{path}: {len(chosen):,} kernels match {pattern}, so --kernel must name one", chosen)
    short = [each for each in names if len(each) <= LONGEST_NAME_COMPARED]
    near = difflib.get_close_matches(pattern[:LONGEST_NAME_COMPARED], short)
    hint = "the nearest are" if near else f"it has {len(names):,}"
    raise NotOne(f"{path}: no kernel named {pattern}; {hint}", near or names)
