"""Listings for people: a whole object, and each site of a rewrite before and after."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from hotswap.elf import CodeObject
from hotswap.errors import BadInput, printable
from hotswap.isa import decode
from hotswap.rewriter.arrays import distinct, indices
from hotswap.rewriter.program import Program


@lru_cache(maxsize=1 << 16)
def _text(words: tuple[int, ...]) -> str:
    return str(decode(words))


def _line(program: Program, index: int, address: int) -> str:
    words = program.code.words_of(index)
    return f"\t{_text(words):<58} // {address:012X}: {' '.join(f'{word:08X}' for word in words)}"


def disassemble(data: bytes) -> Iterator[str]:
    """Every reachable instruction, in LLVM's syntax. Other words may be data, and are only counted."""
    code_object = CodeObject(data)
    if not code_object.code_sections:
        return
    program = Program(code_object)
    flow, functions = program.flow, program.functions
    for function, (first, end) in enumerate(
        zip(functions.firsts.tolist(), functions.ends.tolist(), strict=True)
    ):
        reachable = first + np.flatnonzero(flow.reachable[first:end])
        if len(reachable):
            yield f"{functions.addresses[function]:016x} <{printable(functions.name(function))}>:"
        expected = first
        for index, address in zip(reachable.tolist(), flow.address(reachable).tolist(), strict=True):
            if index != expected:
                skipped = program.code.starts[index] - program.code.starts[expected]
                yield f"\t; {skipped} word(s) that no path reaches"
            yield _line(program, index, address)
            expected = index + 1
        if len(reachable):
            yield ""


def differences(original: bytes, rewritten: bytes) -> Iterator[str]:
    """Each changed stretch of the original, and what runs in its place."""
    objects = CodeObject(original), CodeObject(rewritten)
    if not objects[0].code_sections:
        return
    if not objects[1].code_sections:
        raise BadInput("the second object has no code, so it is not a rewrite of the first")
    before, after = map(Program, objects)
    reachable = np.flatnonzero(before.flow.reachable)
    addresses = before.flow.address(reachable)
    positions = after.text.positions(before.text.addresses(np.arange(len(before.text.words))))
    differs = np.flatnonzero(before.text.words != after.text.words[positions])
    changed = distinct(np.searchsorted(before.code.starts, differs[positions[differs] >= 0], "right") - 1)
    targets = dict(zip(after.flow.sources.tolist(), after.flow.targets.tolist(), strict=True))
    originals, done = dict(zip(addresses.tolist(), reachable.tolist(), strict=True)), 0
    for first in changed[before.flow.reachable[changed]].tolist():
        if first < done:
            continue
        address = int(before.flow.address(indices([first]))[0])
        name = before.functions.name(int(before.functions.of(indices([first]))[0]))
        yield f"{printable(name)} at {address:#x}:"
        index, done = int(after.flow.index_at(indices([address]))[0]), first + 1
        lines: list[str] = []
        while index >= 0 and len(lines) < len(after.code):
            here = int(after.flow.address(indices([index]))[0])
            if lines and here in originals and not after.paths.is_pure_jump[index - 1 : index + 1].all():
                done = max(done, originals[here])
                break
            lines.append("+" + _line(after, index, here))
            index = index + 1 if after.flow.falls[index] else targets.get(index, -1)
        for old in range(first, done):
            yield "-" + _line(before, old, int(before.flow.address(indices([old]))[0]))
        yield from lines
