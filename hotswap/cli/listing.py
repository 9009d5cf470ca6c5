"""Listings for people: a whole object, and each site of a rewrite before and after."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, islice

from hotswap import containers, lazy
from hotswap.cli import terminal
from hotswap.cli.kernel_names import KernelFilter
from hotswap.containers.comparison import Pair, pairs
from hotswap.elf import CodeObject
from hotswap.errors import BadInput, printable
from hotswap.isa import decode
from hotswap.options import Options
from hotswap.verifier.alignment import Alignment
from hotswap.verifier.reading.control import Control
from hotswap.verifier.reading.image import Image, Kind

Line = tuple[str, str]  # a text and its style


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
    if (found := lazy.objects.audit_of_unclaimed(data, Options(), ())) and found.found_code:
        raise BadInput("its gfx1250 code lies in no known container; take it out with `hotswap extract`")
    return False


def under(heading: str, lines: Iterator[Line], chosen: KernelFilter, gap: bool = False) -> Iterator[Line]:
    """`lines` under the name of their file or object, unless the filter leaves none of them."""
    first = list(islice(lines, 1 if chosen.patterns else 0))
    if heading and (first or not chosen.patterns):
        if gap:
            yield "", ""
        yield f"; {printable(heading)}", terminal.ASIDE
    yield from chain(first, lines)


def disassemble(data: bytes, chosen: KernelFilter) -> Iterator[Line]:
    for place, contents in containers.objects(data) if _is_container(data) else [("", data)]:
        with containers.within(place):
            yield from under(place, _disassemble(contents, chosen), chosen, gap=True)


def differences(original: bytes, rewritten: bytes, chosen: KernelFilter) -> Iterator[Line]:
    for each in pairs(original, rewritten) if _is_container(original) else [Pair("", original, rewritten)]:
        if not isinstance(each, Pair):
            yield f"; {printable(containers.place_of(each.place, each.reason))}", terminal.WARNING
            continue
        with containers.within(each.place):
            if each.original != each.rewritten or not each.place:
                yield from under(each.place, _differences(each.original, each.rewritten, chosen), chosen)
            elif chosen.unmatched:
                offer_names(each.original, chosen)


def offer_names(data: bytes, chosen: KernelFilter) -> None:
    """Let patterns match the kernels of which there is nothing to show."""
    for _, contents in containers.objects(data) if containers.recognises(data) else [("", data)]:
        if (code_object := CodeObject(contents)).code_sections:
            _chosen_rows(code_object, chosen)


def _chosen_rows(code_object: CodeObject, chosen: KernelFilter) -> set[int]:
    """Rows of `code_object.functions`. Code with no symbol has the row -1."""
    rows = range(len(code_object.functions.addresses))
    if not chosen.patterns:
        return {-1, *rows}
    return {row for row in rows if chosen.matches(code_object.functions.name(row))}


def _disassemble(data: bytes, chosen: KernelFilter) -> Iterator[Line]:
    """Every instruction but padding, in LLVM's syntax. Words that no path reaches may be data, and say so."""
    code_object = CodeObject(data)
    if not code_object.code_sections or not (rows := _chosen_rows(code_object, chosen)):
        return
    control = Control.of(code_object)
    image, was_reached, is_chosen = control.image, True, -1 in rows
    for index in range(len(image)):
        if index in control.functions and (is_chosen := image.function_row(index) in rows):
            name = terminal.kernel_name(image.function_name(index))
            yield from (("", ""), (f"{image.addresses[index]:016x} <{name}>:", terminal.HEADING))
        if is_chosen and image.kinds[index] != Kind.PADDING:
            if bool(control.visited[index]) != was_reached:
                was_reached = not was_reached
                yield "; reachable:" if was_reached else "; not reachable, so perhaps data:", terminal.ASIDE
            yield _line(image, index), ""


def _differences(original: bytes, rewritten: bytes, chosen: KernelFilter) -> Iterator[Line]:
    """What runs in place of each changed instruction. The jumps that only lead there are left out."""
    before, after = CodeObject(original), CodeObject(rewritten)
    if before.kernels.descriptors.tolist() != after.kernels.descriptors.tolist():
        raise BadInput("the two objects have different kernels, so one is not a rewrite of the other")
    if not before.code_sections or not (rows := _chosen_rows(before, chosen)):
        return
    alignment = Alignment.of(before, after)
    old, new, following = alignment.old.image, alignment.new.image, -1
    for index, change in sorted(alignment.changes.items()):
        if old.function_row(index) not in rows:
            continue
        if index != following:
            name = terminal.kernel_name(old.function_name(index))
            yield f"{name} at {old.addresses[index]:#x}:", terminal.HEADING
        if not change.is_kept:
            yield "-" + _line(old, index), terminal.BAD
        yield from (("+" + _line(new, each), terminal.GOOD) for each in change.new)
        if change.is_kept:
            yield " " + _line(old, index), ""
        following = index + 1
    for failure in dict.fromkeys([*alignment.failures, *alignment.unchecked]):
        yield printable(f"the comparison stops in {failure}"), terminal.WARNING
