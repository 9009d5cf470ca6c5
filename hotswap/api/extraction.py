"""Yields every gfx1250 object that a scan sees: those that a format hands out, then those found by search."""

import os
from collections.abc import Iterator

from hotswap import containers
from hotswap.api import audit
from hotswap.api.trees import auditing, walk
from hotswap.containers.search.survey import Survey
from hotswap.elf import headers
from hotswap.errors import BadInput
from hotswap.options import Options


def files(root: str) -> Iterator[tuple[str, bytes | BadInput]]:
    """The path and contents of each file of a tree that may have some, or why it cannot be read."""
    for path, found in auditing.files(root, Options(), audit.Exclusions()):
        if not isinstance(found, audit.Audit):
            yield path, found
        elif found.found_code:
            try:
                yield path, walk.read(os.path.join(root, path))
            except BadInput as error:
                yield path, error


def objects(data: bytes) -> Iterator[tuple[str, bytes | BadInput]]:
    """The place and bytes of each, or why they cannot be had."""
    yield from containers.objects(data)
    if containers.is_lone_object(data):
        return
    survey, has_hits = Survey(lambda _: False), False
    for hit in survey.file(data):
        has_hits = True
        yield hit.place, BadInput(f"{hit.place}: {hit.problem}") if hit.data is None else hit.data
    if not (has_hits or survey.kinds or containers.recognises(data)):
        headers.read_header(data)  # says what the file is instead
