"""Finds gfx1250 code objects inside other files, by content, and puts new ones in their place."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from hotswap.containers import formats
from hotswap.containers.base import (
    GFX1250,
    GFX1250_STRICT,
    MOST_NESTING,
    Buffer,
    Container,
    Warns,
    machine,
    strict_name,
)
from hotswap.errors import BadInput, printable

# Takes an object's place within the file, its bytes, and whether it may become gfx1250-strict.
Change = Callable[[str, bytes, bool], bytes | None]
Mapper = Callable[[Callable[[int], list[Buffer] | None], list[int]], Iterable[list[Buffer] | None]]
Warn = Callable[[str], None]
ET_REL = 1


def is_object(head: Buffer) -> bool:
    """Relocatable objects do not count: nothing can load one."""
    return machine(head) in (GFX1250, GFX1250_STRICT) and head[16] != ET_REL


def is_lone_object(data: Buffer) -> bool:
    """An object that ends with its table of sections, so that nothing follows it."""
    table, count = int.from_bytes(data[40:48], "little"), int.from_bytes(data[60:62], "little")
    return is_object(data) and table + 64 * count >= len(data)


def may_hold_objects(head: Buffer) -> bool:
    """Judged from the first `HEAD_BYTES`, to spare reading the rest."""
    return is_object(head) or (machine(head) is None and formats.has_magic(head))


def recognises(data: Buffer) -> bool:
    """Whether it is a container, though perhaps a damaged one."""
    return _reader_of(data) is not None


def open_container(data: Buffer, depth: int = 0) -> Container | None:
    """None for a bare code object, and for anything that is no container."""
    reader = _reader_of(data)
    if reader is None:
        return None
    if depth >= MOST_NESTING:
        raise BadInput(f"containers are nested more than {MOST_NESTING} deep")
    container = reader.open_container(data)
    formats.check_members_whole(container)
    return container


def _reader_of(data: Buffer) -> formats.Reader | None:
    """Code for any AMD GPU is no container, whatever its bytes spell at the offset of some magic."""
    return formats.reader_of(data) if machine(data) is None else None


def place_of(outer: str, name: str) -> str:
    return f"{outer}: {printable(name)}" if outer else printable(name)


@contextmanager
def within(place: str) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        if not place or str(error).startswith(place):
            raise
        raise BadInput(f"{place}: {error}") from error


def objects(data: Buffer, place: str = "", depth: int = 0) -> Iterator[tuple[str, bytes]]:
    """Each gfx1250 code object and its place, one at a time."""
    if is_object(data):
        yield place, bytes(data)
        return
    with within(place):
        container = open_container(data, depth)
        if container is None:
            return
        for member in _candidates(container):
            yield from objects(container.read(member), place_of(place, container.names[member]), depth + 1)


def transform(
    data: Buffer, change: Change, mapper: Mapper = map, warn: Warn = lambda _: None
) -> list[Buffer] | None:
    """The parts of the file with each object changed, or None if none is. `mapper` may work in parallel."""
    return _transform(data, change, mapper, warn, "", 0, may_retarget=True)


def _transform(
    data: Buffer, change: Change, mapper: Mapper, warn: Warn, place: str, depth: int, *, may_retarget: bool
) -> list[Buffer] | None:
    with within(place):
        if is_object(data):
            changed = change(place, bytes(data), may_retarget)
            return None if changed is None else [changed]
        container = open_container(data, depth)
        if container is None:
            return None
        members, names = _candidates(container), set(container.names)

        def one(member: int) -> list[Buffer] | None:
            name = container.names[member]
            # A container that already has code for gfx1250-strict cannot take a second entry of that name.
            is_free = may_retarget and (strict_name(name) == name or strict_name(name) not in names)
            inner = mapper if len(members) == 1 else map
            return _transform(
                container.read(member),
                change,
                inner,
                warn,
                place_of(place, name),
                depth + 1,
                may_retarget=is_free,
            )

        results = zip(members, (map if len(members) == 1 else mapper)(one, members), strict=True)
        changes: dict[int, Sequence[Buffer]] = {member: parts for member, parts in results if parts}
        if not changes:
            return None
        rebuilt = container.rebuild(changes)
        for warning in container.warnings if isinstance(container, Warns) else ():
            warn(place_of(place, warning))
        return rebuilt


def _candidates(container: Container) -> list[int]:
    return [member for member in range(len(container.names)) if may_hold_objects(container.head(member))]
