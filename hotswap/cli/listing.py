"""Listings for people: a whole object, and each site of a rewrite before and after."""

from collections.abc import Iterator
from functools import lru_cache

from hotswap import containers
from hotswap.containers.comparison import Pair, pairs
from hotswap.elf import CodeObject
from hotswap.errors import BadInput, printable
from hotswap.isa import decode
from hotswap.verifier.alignment import Alignment
from hotswap.verifier.reading.control import Control
from hotswap.verifier.reading.image import Image, Kind


@lru_cache(maxsize=1 << 16)
def _texts(words: tuple[int, ...]) -> tuple[str, str]:
    return str(decode(words)), " ".join(f"{word:08X}" for word in words)


def _line(image: Image, index: int) -> str:
    text, encoding = _texts(image.words(index))
    return f"\t{text:<58} // {image.addresses[index]:012X}: {encoding}"


def _is_container(data: bytes) -> bool:
    if containers.recognises(data):
        return True
    if containers.formats.is_archive(data):
        raise BadInput("an archive or a compressed stream in which no GPU code was found")
    return False


def disassemble(data: bytes) -> Iterator[str]:
    for place, contents in containers.objects(data) if _is_container(data) else [("", data)]:
        if place:
            yield from ("", f"; {place}")
        with containers.within(place):
            yield from _disassemble(contents)


def differences(original: bytes, rewritten: bytes) -> Iterator[str]:
    for each in pairs(original, rewritten) if _is_container(original) else [Pair("", original, rewritten)]:
        if not isinstance(each, Pair):
            yield f"; {containers.place_of(each.place, each.reason)}"
        elif each.original != each.rewritten or not each.place:
            if each.place:
                yield f"; {each.place}"
            with containers.within(each.place):
                yield from _differences(each.original, each.rewritten)


def _disassemble(data: bytes) -> Iterator[str]:
    """Every instruction but padding, in LLVM's syntax. Words that no path reaches may be data, and say so."""
    code_object = CodeObject(data)
    if not code_object.code_sections:
        return
    control = Control.of(code_object)
    image, was_reached = control.image, True
    for index in range(len(image)):
        if index in control.functions:
            yield from ("", f"{image.addresses[index]:016x} <{printable(image.function_name(index))}>:")
        if image.kinds[index] != Kind.PADDING:
            if bool(control.visited[index]) != was_reached:
                was_reached = not was_reached
                yield "; reachable:" if was_reached else "; not reachable, so perhaps data:"
            yield _line(image, index)


def _differences(original: bytes, rewritten: bytes) -> Iterator[str]:
    """What runs in place of each changed instruction. The jumps that only lead there are left out."""
    before, after = CodeObject(original), CodeObject(rewritten)
    if before.kernels.descriptors.tolist() != after.kernels.descriptors.tolist():
        raise BadInput("the two objects have different kernels, so one is not a rewrite of the other")
    if not before.code_sections:
        return
    alignment = Alignment.of(before, after)
    old, new, following = alignment.old.image, alignment.new.image, -1
    for index, change in sorted(alignment.changes.items()):
        if index != following:
            yield f"{printable(old.function_name(index))} at {old.addresses[index]:#x}:"
        if not change.is_kept:
            yield "-" + _line(old, index)
        yield from ("+" + _line(new, each) for each in change.new)
        if change.is_kept:
            yield " " + _line(old, index)
        following = index + 1
    for failure in dict.fromkeys([*alignment.failures, *alignment.unchecked]):
        yield f"the comparison stops in {failure}"
