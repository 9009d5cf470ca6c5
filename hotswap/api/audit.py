"""Judges the code that a search finds and no rewrite reaches."""

from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import NamedTuple

from hotswap import lazy
from hotswap.containers.base import Buffer
from hotswap.containers.search.source import Source
from hotswap.containers.search.survey import Hit, Kind, Survey
from hotswap.errors import BadInput
from hotswap.options import Options

WAY_OUT = "run its program under `hotswap exec`, and acknowledge the file with --exclude"
MOST_HITS = 1000  # that are named in one file, which has failed by then
NOTES = {
    Kind.OTHER_GPU: "has code for other GPUs only",
    Kind.GENERIC: "has gfx12-5-generic code, which hotswap does not rewrite",
    Kind.BITCODE: "has bitcode, which is compiled later: rewrite what is made of it, or use `hotswap exec`",
    Kind.RELOCATABLE: "has relocatable gfx1250 code: rewrite what is linked from it",
    Kind.KPACK: "keeps its code in a kpack archive: rewrite that",
}


class Exclusions:
    """Globs. One matches a path if it matches any run of the path's components."""

    def __init__(self, globs: Iterable[str] = ()) -> None:
        listed = [globs] if isinstance(globs, str) or not isinstance(globs, Iterable) else list(globs)
        if not all(isinstance(glob, str) for glob in listed):
            raise BadInput(f"exclude must be a list of globs, not {globs!r}")
        self._globs = [str(PurePosixPath(glob)) for glob in listed]

    def __iter__(self) -> Iterator[str]:
        return iter(self._globs)

    def match(self, path: str, inner: str | None = None) -> bool:
        """For a file of a tree, `inner` is the part below the root, and `path` counts only as a whole."""
        if not self._globs:
            return False
        parts = PurePosixPath(path if inner is None else inner).parts
        runs = ["/".join(parts[first:last]) for last in range(len(parts) + 1) for first in range(last)]
        return any(
            fnmatchcase(run, glob) for run in (str(PurePosixPath(path)), *runs) for glob in self._globs
        )


class Audit(NamedTuple):
    unsupported: tuple[str, ...] = ()  # each names a place, and the way out
    notes: tuple[str, ...] = ()
    has_gfx1250: bool = False

    @property
    def found_code(self) -> bool:
        return self.has_gfx1250 or bool(self.unsupported)


def of_data(data: Buffer, options: Options, exclude: Exclusions) -> Audit:
    return _judge(lambda survey: survey.file(data), options, exclude)


def of_unclaimed(source: Source, options: Options, exclude: Exclusions) -> Audit:
    return _judge(lambda survey: survey.unclaimed(source), options, exclude)


def _judge(search: Callable[[Survey], Iterator[Hit]], options: Options, exclude: Exclusions) -> Audit:
    survey, unsupported = Survey(exclude.match), []
    for hit in search(survey):
        if problem := _problem(hit, options):
            unsupported.append(f"{hit.place}: {problem}; {WAY_OUT}")
            if len(unsupported) == MOST_HITS:
                break
    kinds = survey.kinds
    if not kinds and not unsupported:
        return Audit()
    if kinds != {Kind.OTHER_GPU} or unsupported:
        kinds.discard(Kind.OTHER_GPU)
    notes = tuple(note for kind, note in NOTES.items() if kind in kinds)
    return Audit(tuple(unsupported), notes, Kind.GFX1250 in kinds)


def _problem(hit: Hit, options: Options) -> str:
    if hit.data is None:
        return f"it may be B0 code, and cannot be checked: {hit.problem}"
    try:
        found = lazy.pipeline.scan(hit.data, lazy.registry.choose(options), options)
    except BadInput as error:
        return f"it may be B0 code, and cannot be checked: {error}"
    return (
        "a gfx1250 object needs rewriting, and cannot be replaced where it is" if found.needs_rewrite else ""
    )
